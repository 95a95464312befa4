//! The store's sizes and budgets. The simulation shrinks them, to reach in a few messages what takes gigabytes.

use crate::base::limits::{KIB, MIB};

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// A segment is sealed once it holds this much.
    pub segment_bytes: usize,
    /// Allocated ahead of the messages, so that a full disk still takes acks, deletes and checkpoints.
    pub headroom_bytes: usize,
    /// How much log there may be to replay.
    pub checkpoint_bytes: usize,
    /// Past this, publishers wait for the disk.
    pub unsynced_bytes: usize,
    /// Dead bytes that a busy core does not bother to compact.
    pub slack_bytes: usize,
    /// The same for one that is idle or short of disk.
    pub idle_slack_bytes: usize,
    /// The message bytes that a core keeps in memory.
    pub resident_bytes: usize,
    /// Small transient batches of a lane are joined into ones of about this size.
    pub joined_bytes: usize,
    /// Past this many index entries, neighbouring ones are merged.
    pub runs: usize,
}

impl Tuning {
    /// The cores share the memory budgets, so that a backlog costs about the same with any number of them.
    pub fn for_cores(cores: usize) -> Self {
        Self {
            segment_bytes: 32 * MIB,
            headroom_bytes: (4 * MIB / cores).clamp(64 * KIB, 512 * KIB),
            checkpoint_bytes: (128 * MIB / cores).clamp(16 * MIB, 64 * MIB),
            unsynced_bytes: 64 * MIB,
            slack_bytes: 64 * MIB,
            idle_slack_bytes: 2 * MIB,
            resident_bytes: (24 * MIB / cores).max(12 * MIB),
            joined_bytes: 64 * KIB,
            runs: (65_536 / cores).max(16_384),
        }
    }
}
