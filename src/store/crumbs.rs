//! Small transient batches that pile up in a lane are joined while they are in memory. Otherwise each would be paged
//! out as a record of its own, and be written again when compaction merges the runs.

use super::blobs::BlobId;
use super::lane::Run;
use super::{LaneId, Store};
use crate::base::Seq;
use crate::message::{Batch, BatchBuilder};

/// Fewer are not worth a copy.
const CRUMBS_MIN: usize = 8;

/// The small batches that a lane has had since the last were joined.
#[derive(Default)]
pub struct Crumbs {
    count: usize,
    bytes: usize,
}

impl Store {
    /// Follows an append that did not go to the log.
    #[inline]
    pub(super) fn keep_in_memory(&mut self, lanes: &[LaneId], batch: &Batch, blob: BlobId) {
        let (joined_bytes, is_crumb) = (self.tuning.joined_bytes, batch.bytes.len() < self.tuning.joined_bytes / 2);
        if let [id] = *lanes {
            let lane = &mut self.lanes[id.0 as usize];
            if !is_crumb || lane.crumbs.bytes + batch.bytes.len() > joined_bytes {
                let (crumbs, end) = (std::mem::take(&mut lane.crumbs), lane.next - u64::from(batch.count));
                if crumbs.count >= CRUMBS_MIN {
                    self.join(id, crumbs, end);
                }
            }
            if is_crumb {
                let crumbs = &mut self.lanes[id.0 as usize].crumbs;
                (crumbs.count, crumbs.bytes) = (crumbs.count + 1, crumbs.bytes + batch.bytes.len());
                return;
            }
        }
        self.pass_if_deep(lanes, batch, blob);
    }

    /// Behind so much, a batch would be paged out before its turn comes.
    #[inline]
    fn pass_if_deep(&mut self, lanes: &[LaneId], batch: &Batch, blob: BlobId) {
        if lanes.iter().all(|id| self.lane(*id).estimated_bytes(batch) > 2 * self.tuning.resident_bytes as u64) {
            self.blobs.pass_through(blob);
        }
    }

    /// Replaces the crumbs before `end` by one run, as far back as they are untouched.
    fn join(&mut self, id: LaneId, crumbs: Crumbs, end: Seq) {
        let (mut start, mut pieces) = (end, Vec::new());
        for (&run_end, run) in self.lane(id).runs.range(..=end).rev().take(crumbs.count) {
            let Some(bytes) = self.blobs.unwritten(run.blob).filter(|_| run_end == start && run.is_whole()) else {
                break;
            };
            pieces.push(Batch { bytes: bytes.clone(), count: run.count, body_bytes: run.body_bytes });
            start = run.seqs(run_end).start;
        }
        if pieces.len() < CRUMBS_MIN {
            return;
        }
        let mut joined = BatchBuilder::with_capacity(crumbs.bytes);
        pieces.iter().rev().for_each(|piece| joined.extend(piece));
        let Some(batch) = joined.finish() else { return };
        self.drop_runs(id.0 as usize, start..end);
        let run = Run::of(&batch, self.blobs.add(Some(batch.bytes.clone()), None, 1, &mut self.log.segments), false);
        self.lanes[id.0 as usize].runs.insert(end, run);
        self.runs += 1;
        self.pass_if_deep(&[id], &batch, run.blob);
    }
}
