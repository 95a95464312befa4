//! The limits that users can meet. `docs/limits.md` lists them.

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub const CORES_MAX: usize = 256;
/// Queues are hashed over this many slots.
pub const SLOTS: u64 = 1 << 16;

/// A cluster's replicated queues share this many Raft groups.
pub const GROUPS: u64 = 24;

pub const BODY_BYTES_MAX: usize = 16 * MIB;
pub const FRAME_BYTES_MAX: u32 = 131_072;
pub const FRAME_BYTES_MIN: u32 = 4096;
pub const CHANNELS_MAX: u16 = 2047;
pub const TABLE_DEPTH_MAX: usize = 64;
/// What one channel may publish between two commits.
pub const TRANSACTION_BYTES_MAX: usize = 256 * MIB;
/// What the unfinished messages of one connection's channels may add up to.
pub const UNFINISHED_BYTES_MAX: usize = 4 * BODY_BYTES_MAX;

pub const HEARTBEAT_SECONDS: u16 = 60;
pub const HANDSHAKE_TIMEOUT_MS: u64 = 10_000;
/// How long a closing connection may take to answer and to read what is left for it.
pub const CLOSE_TIMEOUT_MS: u64 = 10_000;
/// How long a delivery may stay unacknowledged, unless its queue says otherwise.
pub const CONSUMER_TIMEOUT_MS: u64 = 30 * 60 * 1000;

/// How often a message may return to a quorum queue, unless the queue says otherwise.
pub const QUORUM_DELIVERY_LIMIT: u64 = 20;
/// How many messages of busy groups a queue passes over to find one of another group.
pub const GROUP_LOOKAHEAD: usize = 1 << 18;

pub const PATTERN_BYTES_MAX: usize = 4 * KIB;
/// How often a regular expression may backtrack over one name.
pub const PATTERN_STEPS_MAX: usize = 100_000;
