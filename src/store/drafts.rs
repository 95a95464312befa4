//! Replicated lanes. They hold only what their group has committed. The queue on the leader works on a draft over
//! them, and what it does there is noted as edits, which every replica applies once they are committed. Losing the
//! lead is dropping the draft.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::edits::{Edit, Step};
use super::lane::Lane;
use super::record::LaneKey;
use super::{Full, LaneId, Need, Store};
use crate::base::{LaneNumber, QueueId, RangeSet, Seq};
use crate::message::Batch;

pub struct Draft {
    pub live: RangeSet,
    pub next: Seq,
    pub delivered: Seq,
    /// What follows the lane's own end, by first sequence.
    batches: VecDeque<(Seq, Batch)>,
}

impl Draft {
    pub fn over(lane: &Lane) -> Box<Self> {
        Box::new(Self { live: lane.live.clone(), next: lane.next, delivered: lane.delivered, batches: VecDeque::new() })
    }

    pub fn read(&self, seqs: Range<Seq>, bytes_max: usize) -> Option<Batch> {
        let (first, batch) =
            &self.batches[self.batches.partition_point(|(first, _)| *first <= seqs.start).checked_sub(1)?];
        let count = (seqs.end - seqs.start).min(u32::MAX.into()) as u32;
        batch.after(seqs.start - first).map(|rest| Batch::prefix(&rest.bytes, 0, count, bytes_max))
    }
}

/// Where a lane ends, as one replica tells another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LaneEnd {
    pub queue: QueueId,
    pub lane: LaneNumber,
    pub next: Seq,
}

impl Store {
    /// Lays a draft over each of the queue's lanes, those to come included, or drops the drafts.
    pub fn set_drafting(&mut self, queue: QueueId, drafting: bool) {
        if drafting {
            self.drafting.insert(queue)
        } else {
            self.drafting.remove(&queue)
        };
        for id in self.by_key.range(LaneKey::all_of(queue)).map(|(_, id)| id) {
            let lane = &mut self.lanes[id.0 as usize];
            lane.draft = drafting.then(|| Draft::over(lane));
        }
    }

    pub fn take_edits(&mut self) -> std::vec::Drain<'_, Edit> {
        self.edits.drain(..)
    }

    /// Lets a draft that has had no message begin at this sequence.
    pub fn start_at(&mut self, lane: LaneId, first: Seq) {
        if self.next(lane) == 0 {
            self.draft(lane, Step::Settle(0..first));
        }
    }

    /// Takes a step in the lane's draft.
    pub(super) fn draft(&mut self, id: LaneId, mut step: Step) {
        let Lane { key, draft: Some(draft), .. } = &mut self.lanes[id.0 as usize] else { return };
        match &mut step {
            Step::Append(first, batch) => {
                (*first, draft.next) = (draft.next, draft.next + u64::from(batch.count));
                draft.live.insert(*first..draft.next);
                draft.batches.push_back((*first, batch.clone()));
            }
            Step::Settle(seqs) => {
                draft.next = draft.next.max(seqs.end);
                draft.live.remove(seqs.clone());
            }
            Step::Delivered(end) if *end <= draft.delivered => return,
            Step::Delivered(end) => draft.delivered = *end,
        }
        let last = self.edits.last_mut().filter(|last| (last.queue, last.lane) == (key.queue, key.number));
        match (last.map(|last| &mut last.step), step) {
            (Some(Step::Settle(last)), Step::Settle(seqs)) if last.end == seqs.start => last.end = seqs.end,
            (Some(Step::Delivered(last)), Step::Delivered(end)) => *last = end,
            (_, step) => self.edits.push(Edit { queue: key.queue, lane: key.number, step }),
        }
    }

    /// Applies one committed edit to the lane itself, or several that [share a batch](Edit::shares_batch).
    pub fn apply(&mut self, edits: &[&Edit]) -> Result<(), Full> {
        let ids: SmallVec<_, 1> = edits.iter().map(|edit| self.open_lane(edit.queue, edit.lane, true)).collect();
        let (mut takers, mut whole) = (SmallVec::<_, 1>::new(), None);
        for (&id, edit) in ids.iter().zip(edits) {
            let lane = &mut self.lanes[id.0 as usize];
            match &edit.step {
                Step::Append(first, batch) if lane.next <= *first => {
                    self.skip_to(id, *first);
                    takers.push(id);
                    whole = Some(batch);
                }
                Step::Append(first, batch) => {
                    batch.after(lane.next - first).map(|new| self.append_firmly(&[id], &new, true)).transpose()?;
                }
                Step::Settle(seqs) => {
                    self.settle_firmly(id, seqs.clone());
                    self.skip_to(id, seqs.end);
                }
                Step::Delivered(end) => lane.delivered = lane.delivered.max(*end),
            }
        }
        whole.map(|batch| self.append_firmly(&takers, batch, true)).transpose()?;
        for id in ids {
            if let Lane { next, draft: Some(draft), .. } = &mut self.lanes[id.0 as usize] {
                while draft.batches.pop_front_if(|(first, batch)| *first + u64::from(batch.count) <= *next).is_some() {}
            }
        }
        Ok(())
    }

    /// The record keeps these sequences from being given out after a restart.
    fn skip_to(&mut self, id: LaneId, next: Seq) {
        let lane = &mut self.lanes[id.0 as usize];
        if lane.next < next {
            self.settled.push((lane.key, std::mem::replace(&mut lane.next, next)..next));
        }
    }

    /// Appends notes behind everything that was done before, so that they can vouch for it.
    pub fn append_notes(&mut self, lane: LaneId, notes: &Batch) -> Result<(), Full> {
        self.log_settled(Need::Delete);
        if self.upkeep.checkpoint_owed && !self.checkpoint() {
            return Err(Full);
        }
        self.grouping = self.log.reserve(Self::room_for(notes, 1), Need::Delete);
        let appended = if self.grouping { self.append_firmly(&[lane], notes, true).map(drop) } else { Err(Full) };
        self.grouping = false;
        appended
    }

    pub fn lane_ends(&self, is_wanted: impl Fn(QueueId) -> bool) -> Vec<LaneEnd> {
        let wanted = self.by_key.iter().filter(|(key, _)| is_wanted(key.queue));
        wanted.map(|(key, id)| LaneEnd { queue: key.queue, lane: key.number, next: self.lane(*id).next }).collect()
    }

    /// The step, if any, that brings a replica closer to this one within `seqs`, and how far that reaches. The replica
    /// has had all before `known`. `None` means that messages are being fetched.
    pub fn export(
        &mut self,
        (queue, number): (QueueId, LaneNumber),
        seqs: Range<Seq>,
        known: Seq,
    ) -> Option<(Option<Step>, Seq)> {
        let Some(id) = self.by_key.get(&LaneKey { queue, number }) else { return Some((None, seqs.end)) };
        let lane = &mut self.lanes[id.0 as usize];
        let live = lane.live.first_within(seqs.clone()).unwrap_or(seqs.end..seqs.end);
        if seqs.start < live.start {
            return Some((Some(Step::Settle(seqs.start..live.start)), live.start));
        }
        if live.start < known {
            return Some((None, live.end.min(known)));
        }
        let limit = super::lane::ReadLimit { bytes: usize::MAX, wait: false };
        let batch = lane.read_firm(live.clone(), limit, &mut self.blobs, &mut self.log)?;
        let end = live.start + u64::from(batch.count);
        Some((Some(Step::Append(live.start, batch)), end))
    }

    /// Makes sure that removed lanes stay so, although their queues still exist.
    pub fn note_removals(&mut self) {
        self.upkeep.checkpoint_owed = true;
    }

    pub fn firmly_delivered(&self, queue: QueueId, number: LaneNumber) -> Seq {
        self.by_key.get(&LaneKey { queue, number }).map_or(0, |id| self.lane(*id).delivered)
    }
}
