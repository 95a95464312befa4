//! Committed edits on their way into the lanes. They wait until the group's log is about to forget them, and a message
//! that is settled meanwhile is never written again. So a queue that keeps up writes each body once, in its entry.

use std::collections::BTreeMap;

use crate::base::limits::MIB;
use crate::base::{RangeSet, Slot};
use crate::shard::Shard;
use crate::store::{Edit, Full, Step};

/// It bounds the memory, and the work of one turn.
const BACKLOG_BYTES: usize = 8 * MIB;

#[derive(Default)]
pub struct Backlog {
    edits: Vec<Edit>,
    bytes: usize,
}

impl Shard {
    /// After [`Full`] it can be called again.
    pub(super) fn add_edits(&mut self, slot: Slot, encoded: &[u8]) -> Result<(), Full> {
        if self.member.backlogs.get(&slot).is_some_and(|backlog| backlog.bytes > BACKLOG_BYTES) {
            self.apply_backlog(slot)?;
        }
        let edits = Edit::decode_all(encoded);
        let backlog = self.member.backlogs.entry(slot).or_default();
        backlog.bytes += encoded.len() + edits.len() * size_of::<Edit>();
        backlog.edits.extend(edits);
        Ok(())
    }

    /// After [`Full`] it can be called again.
    pub(super) fn apply_backlog(&mut self, slot: Slot) -> Result<(), Full> {
        let Some(Backlog { edits, .. }) = self.member.backlogs.get(&slot) else { return Ok(()) };
        let mut settled = BTreeMap::<_, RangeSet>::new();
        for Edit { queue, lane, step } in edits {
            if let Step::Settle(seqs) = step {
                settled.entry((*queue, *lane)).or_default().include(seqs.clone());
            }
        }
        let is_moot = |edit: &Edit| {
            let Step::Append(first, batch) = &edit.step else { return false };
            let seqs = *first..first + u64::from(batch.count);
            settled.get(&(edit.queue, edit.lane)).is_some_and(|all| all.first_within(seqs.clone()) == Some(seqs))
        };
        let topology = &self.cx.desk.topology;
        let due: Vec<_> = edits.iter().filter(|edit| !topology.has_lost(edit.queue) && !is_moot(edit)).collect();
        self.member.strangers.extend(due.iter().map(|edit| edit.queue).filter(|queue| topology.home(*queue).is_none()));
        due.chunk_by(|edit, next| edit.shares_batch(next)).try_for_each(|edits| self.cx.store.apply(edits))?;
        self.member.backlogs.remove(&slot);
        Ok(())
    }
}
