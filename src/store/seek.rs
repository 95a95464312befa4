//! Questions that the index answers with little or no reading.

use std::ops::Range;

use super::lane::ReadLimit;
use super::record::LaneKey;
use super::{LaneId, Store};
use crate::base::{LaneNumber, QueueId, Seq, Time};
use crate::message::Batch;

impl Store {
    /// Those of a queue's lanes that hold messages.
    pub fn filled_lanes(&self, queue: QueueId) -> Vec<LaneNumber> {
        let lanes = self.by_key.range(LaneKey::all_of(queue));
        lanes.filter(|(_, id)| !self.live(**id).is_empty()).map(|(key, _)| key.number).collect()
    }

    /// Like [`read`](Self::read), but it waits for the disk: for starting up, and for messages that were just read.
    /// `None` means that the store has failed, which the next [`flush`](Self::flush) reports.
    pub fn read_now(&mut self, lane: LaneId, seqs: Range<Seq>) -> Option<Batch> {
        let limit = ReadLimit { bytes: usize::MAX, wait: true };
        self.lanes[lane.0 as usize].read(seqs, limit, &mut self.blobs, &mut self.log)
    }

    /// The size of the bodies of live messages. At most the runs at the two ends are read.
    pub fn body_bytes(&mut self, lane: LaneId, mut seqs: Range<Seq>) -> u64 {
        let mut total = 0;
        while let Some((held, run)) = self.lane(lane).run_from(seqs.start).filter(|_| !seqs.is_empty()) {
            let covered = seqs.start <= held.start && held.end <= seqs.end;
            let bytes =
                if covered { Some(run.body_bytes) } else { self.read_now(lane, seqs.clone()).map(|it| it.body_bytes) };
            total += u64::from(bytes.unwrap_or(0));
            seqs.start = held.end;
        }
        // The rest is in a draft.
        while let Some(batch) = (!seqs.is_empty()).then(|| self.read_now(lane, seqs.clone())).flatten() {
            (total, seqs.start) = (total + u64::from(batch.body_bytes), seqs.start + u64::from(batch.count));
        }
        total
    }

    /// When a live message entered its queue. While it is being fetched, the time of an earlier neighbour.
    pub fn time_of(&mut self, lane: LaneId, seq: Seq) -> Option<Time> {
        let (held, run) = self.lane(lane).run_from(seq)?;
        let read = (held.start < seq).then(|| self.read(lane, seq..seq + 1, 1)).flatten();
        Some(read.map_or(run.time, |batch| batch.first().time()))
    }

    /// The start of the last run that began before `time`. No earlier message is that recent.
    pub fn seek(&self, lane: LaneId, time: Time) -> Seq {
        let lane = self.lane(lane);
        let (mut found, mut unknown) = (0, 0..lane.next);
        while !unknown.is_empty() {
            let middle = unknown.start.midpoint(unknown.end);
            match lane.run_from(middle) {
                Some((held, run)) if run.time < time => (found, unknown.start) = (held.start, held.end),
                _ => unknown.end = middle,
            }
        }
        found
    }
}
