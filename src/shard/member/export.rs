//! A group's lanes for a replica that the log cannot bring up to date. They are read bit by bit while they change.
//! That is safe, because edits can be applied again: the receiver replays the log from where the export began.

use std::collections::BTreeMap;

use crate::base::limits::MIB;
use crate::base::{LaneNumber, QueueId, Seq, Slot};
use crate::shard::Shard;
use crate::store::{Edit, LaneEnd, Step};
use crate::topology::Change;

/// The receiver syncs each.
const CHUNK_BYTES: usize = 2 * MIB;
const STEP_BYTES: usize = 256;

pub struct Export {
    /// The last is being read, and has been up to `cursor`.
    lanes: Vec<LaneEnd>,
    cursor: Seq,
    theirs: BTreeMap<(QueueId, LaneNumber), Seq>,
}

impl Export {
    pub fn new(ours: Vec<LaneEnd>, theirs: &[LaneEnd]) -> Self {
        Self { lanes: ours, cursor: 0, theirs: theirs.iter().map(|it| ((it.queue, it.lane), it.next)).collect() }
    }

    pub fn is_done(&self) -> bool {
        self.lanes.is_empty()
    }
}

impl Shard {
    fn is_in_group(&self, queue: QueueId, slot: Slot) -> bool {
        queue.slot() == slot && self.keeps_replica(queue)
    }

    /// `None` while a full disk keeps the lanes behind the log.
    pub fn lane_ends(&mut self, slot: Slot) -> Option<Vec<LaneEnd>> {
        self.apply_backlog(slot).ok()?;
        self.member.chores.is_empty().then(|| self.cx.store.lane_ends(|queue| self.is_in_group(queue, slot)))
    }

    /// The same for the topology, and its version.
    pub fn topology_snapshot(&mut self) -> Option<(u64, Vec<Change>)> {
        let topology = &self.sequencer.as_mut()?.journal().topology;
        self.member.chores.is_empty().then(|| (topology.version(), topology.snapshot()))
    }

    /// The next edits. There may be none while messages are being fetched.
    pub fn export(&mut self, export: &mut Export) -> Vec<Edit> {
        let (mut edits, mut bytes) = (Vec::new(), 0);
        while let Some(&LaneEnd { queue, lane, next }) = export.lanes.last().filter(|_| bytes < CHUNK_BYTES) {
            let known = export.theirs.get(&(queue, lane)).copied().unwrap_or(0);
            let step = if export.cursor < next {
                let Some((step, reached)) = self.cx.store.export((queue, lane), export.cursor..next, known) else {
                    break;
                };
                export.cursor = reached;
                step
            } else {
                (export.cursor, _) = (0, export.lanes.pop());
                Some(Step::Delivered(self.cx.store.firmly_delivered(queue, lane).min(next)))
            };
            bytes += STEP_BYTES + if let Some(Step::Append(_, batch)) = &step { batch.bytes.len() } else { 0 };
            edits.extend(step.map(|step| Edit { queue, lane, step }));
        }
        edits
    }

    /// This node is no replica of the group any more.
    pub(super) fn abandon(&mut self, slot: Slot) {
        self.follow(slot);
        self.member.backlogs.remove(&slot);
        for LaneEnd { queue, .. } in self.cx.store.lane_ends(|queue| self.is_in_group(queue, slot)) {
            self.cx.store.remove_queue(queue);
            self.cx.store.note_removals();
        }
    }
}
