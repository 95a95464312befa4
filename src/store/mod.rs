//! One core's messages: an index in memory over a log on disk. `docs/storage.md` has the format and the guarantees.
//!
//! A queue keeps its messages in lanes. The store knows which messages are live and where their bytes are;
//! whether one is ready or delivered is the queue's business.

mod blobs;
mod checkpoint;
mod commit;
mod compaction;
mod crumbs;
mod disk;
mod drafts;
mod edits;
mod generation;
mod image;
mod lane;
mod layout;
mod log;
mod names;
mod record;
mod recovery;
mod repair;
mod salvage;
mod seek;
mod segments;
mod tuning;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use slab::Slab;

use self::blobs::Blobs;
use self::compaction::Compactor;
pub use self::disk::{COPIED_BYTES_MAX, Disk, During, Failure, Job, Scratch};
use self::drafts::Draft;
pub use self::drafts::LaneEnd;
pub use self::edits::{Edit, Step};
pub use self::generation::{Setup, open};
use self::image::Extent;
use self::lane::{Lane, ReadLimit, Run};
pub use self::layout::{FORMAT_VERSION, Position};
use self::log::Log;
pub use self::log::Need;
use self::record::{Entry, LaneKey, Messages};
pub use self::repair::{Finding, Report, check};
pub use self::tuning::Tuning;
use self::upkeep::Upkeep;
use crate::base::{LaneNumber, QueueId, RangeSet, Seq};
use crate::message::Batch;

/// What replaying one lane's share of a record costs, in bytes of log. It bounds the replay of wide fan-outs.
const REPLAY_ITEM_BYTES: u64 = 256;

/// An open lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneId(u32);

/// The disk has no room for the messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

pub struct Store {
    log: Log,
    blobs: Blobs,
    lanes: Slab<Lane>,
    by_key: BTreeMap<LaneKey, LaneId>,
    /// How many runs the lanes have between them.
    runs: usize,
    /// Durable messages that were settled in this turn.
    settled: Vec<(LaneKey, Range<Seq>)>,
    /// Reused by `append`.
    targets: Vec<(LaneKey, Seq)>,
    /// Inside a group, whose room is reserved already.
    grouping: bool,
    /// The queues whose lanes have drafts, and what has been done in those.
    drafting: BTreeSet<QueueId>,
    edits: Vec<Edit>,
    compactor: Compactor,
    upkeep: Upkeep,
    tuning: Tuning,
}

impl Store {
    /// Opens a lane, with whatever it held before a restart.
    pub fn open_lane(&mut self, queue: QueueId, number: LaneNumber, durable: bool) -> LaneId {
        let key = LaneKey { queue, number };
        *self.by_key.entry(key).or_insert_with(|| {
            let mut lane = Lane::new(key, durable);
            lane.draft = self.drafting.contains(&queue).then(|| Draft::over(&lane));
            LaneId(self.lanes.insert(lane) as u32)
        })
    }

    pub fn scratch(&self) -> Scratch {
        self.log.scratch
    }

    /// The queues that have lanes here.
    pub fn queues(&self) -> Vec<QueueId> {
        let mut queues: Vec<_> = self.by_key.keys().map(|key| key.queue).collect();
        queues.dedup();
        queues
    }

    /// Drops a queue's lanes. That needs no record: recovery drops those of any queue that the topology lacks.
    pub fn remove_queue(&mut self, queue: QueueId) {
        self.drafting.remove(&queue);
        for (_, id) in self.by_key.extract_if(LaneKey::all_of(queue), |_, _| true) {
            let lane = self.lanes.remove(id.0 as usize);
            self.runs -= lane.runs.len();
            lane.runs.values().for_each(|run| run.release(&mut self.blobs, &mut self.log.segments));
        }
    }

    fn lane(&self, id: LaneId) -> &Lane {
        &self.lanes[id.0 as usize]
    }

    pub fn live(&self, lane: LaneId) -> &RangeSet {
        let lane = self.lane(lane);
        lane.draft.as_ref().map_or(&lane.live, |draft| &draft.live)
    }

    /// The sequence that the lane's next message will get.
    pub fn next(&self, lane: LaneId) -> Seq {
        let lane = self.lane(lane);
        lane.draft.as_ref().map_or(lane.next, |draft| draft.next)
    }

    /// Messages before this one may have been delivered.
    pub fn delivered(&self, lane: LaneId) -> Seq {
        let lane = self.lane(lane);
        lane.draft.as_ref().map_or(lane.delivered, |draft| draft.delivered)
    }

    pub fn mark_delivered(&mut self, lane: LaneId, end: Seq) {
        if self.lane(lane).draft.is_some() {
            return self.draft(lane, Step::Delivered(end));
        }
        let delivered = &mut self.lanes[lane.0 as usize].delivered;
        *delivered = end.max(*delivered);
    }

    /// The room in the log that [`append`](Self::append) needs.
    pub fn room_for(batch: &Batch, lanes: usize) -> usize {
        batch.bytes.len() + record::OVERHEAD_BYTES + lanes * record::ITEM_BYTES
    }

    /// Adds a batch to the end of each lane, and says whether it went to the log. All have drafts, or none.
    pub fn append(&mut self, lanes: &[LaneId], batch: &Batch, persistent: bool) -> Result<bool, Full> {
        if lanes.first().is_some_and(|lane| self.lane(*lane).draft.is_some()) {
            lanes.iter().for_each(|lane| self.draft(*lane, Step::Append(0, batch.clone())));
            return Ok(false);
        }
        self.append_firmly(lanes, batch, persistent)
    }

    fn append_firmly(&mut self, lanes: &[LaneId], batch: &Batch, persistent: bool) -> Result<bool, Full> {
        self.targets.clear();
        if persistent {
            let lanes = lanes.iter().map(|id| &self.lanes[id.0 as usize]);
            self.targets.extend(lanes.filter(|lane| lane.durable).map(|lane| (lane.key, lane.next)));
        }
        let mut extent = None;
        if !self.targets.is_empty() {
            if !self.grouping && !self.log.reserve(Self::room_for(batch, lanes.len()), Need::Ordinary) {
                return Err(Full);
            }
            let messages = Messages { count: batch.count, body_bytes: batch.body_bytes, lanes: (&self.targets).into() };
            extent =
                Some(Extent::payload_of(self.log.append(&Entry::Append(messages), &batch.bytes), batch.bytes.len()));
            self.log.commits.bytes_since_checkpoint += REPLAY_ITEM_BYTES * self.targets.len() as u64;
        } else if lanes.is_empty() {
            return Ok(false);
        }
        let blob = self.blobs.add(Some(batch.bytes.clone()), extent, lanes.len() as u32, &mut self.log.segments);
        for id in lanes {
            let lane = &mut self.lanes[id.0 as usize];
            lane.push(Run::of(batch, blob, persistent && lane.durable));
        }
        self.runs += lanes.len();
        if extent.is_none() {
            self.keep_in_memory(lanes, batch, blob);
        }
        self.upkeep.active = true;
        Ok(extent.is_some())
    }

    /// Starts appends that survive a crash all or not at all, and that cannot run out of room.
    pub fn begin_group(&mut self, room_bytes: usize, need: Need) -> Result<(), Full> {
        self.grouping = self.log.reserve(room_bytes + 2 * record::OVERHEAD_BYTES, need);
        self.grouping.then(|| self.log.append(&Entry::Begin, &[])).map(drop).ok_or(Full)
    }

    pub fn end_group(&mut self) {
        if std::mem::take(&mut self.grouping) {
            self.log.append(&Entry::End, &[]);
        }
    }

    /// Some messages from the start of `seqs`, which are live: at least one, and about `bytes_max` at most.
    /// `None` means that they are being fetched; try again after [`warmed`](Self::warmed).
    #[inline]
    pub fn read(&mut self, lane: LaneId, seqs: Range<Seq>, bytes_max: usize) -> Option<Batch> {
        let limit = ReadLimit { bytes: bytes_max, wait: false };
        self.lanes[lane.0 as usize].read(seqs, limit, &mut self.blobs, &mut self.log)
    }

    /// Visits all the live messages among `seqs`, waiting for the disk. Only starting up may.
    pub fn scan(&mut self, lane: LaneId, mut seqs: Range<Seq>, mut each: impl FnMut(&Batch)) -> Result<(), Failure> {
        let (lane, limit) = (&mut self.lanes[lane.0 as usize], ReadLimit { bytes: usize::MAX, wait: true });
        while let Some(live) = lane.live.first_within(seqs.clone()) {
            let Some(batch) = lane.read(live.clone(), limit, &mut self.blobs, &mut self.log) else { break };
            each(&batch);
            seqs.start = live.start + u64::from(batch.count);
        }
        self.log.failure.take().map_or(Ok(()), Err)
    }

    /// Removes the live ones of these messages for good.
    #[inline]
    pub fn settle(&mut self, lane: LaneId, seqs: Range<Seq>) {
        if self.lane(lane).draft.is_some() {
            self.draft(lane, Step::Settle(seqs.start..seqs.end.min(self.next(lane))))
        } else {
            self.settle_firmly(lane, seqs)
        }
    }

    #[inline]
    fn settle_firmly(&mut self, lane: LaneId, seqs: Range<Seq>) {
        let lane = &mut self.lanes[lane.0 as usize];
        // The record is written at the end of the turn, and must not cover what is appended until then.
        let seqs = seqs.start..seqs.end.min(lane.next);
        let (durable, ended) = lane.remove(seqs.clone(), &mut self.blobs, &mut self.log.segments);
        self.runs -= ended;
        self.upkeep.active = true;
        match self.settled.last_mut() {
            _ if !durable => {}
            Some((key, last)) if *key == lane.key && last.end == seqs.start => last.end = seqs.end,
            _ => self.settled.push((lane.key, seqs)),
        }
    }

    /// On a full disk the record is left out, and a later checkpoint makes up for it.
    fn log_settled(&mut self, need: Need) {
        if self.settled.is_empty() || self.grouping {
            return;
        }
        if self.log.reserve(self.settled.len() * record::ITEM_BYTES, need) {
            self.log.append(&Entry::Settle((&self.settled).into()), &[]);
        } else {
            self.upkeep.checkpoint_owed = true;
        }
        self.settled.clear();
    }

    /// Asks for a sync of the appends so far, and gives the position that [`is_synced`](Self::is_synced) takes.
    pub fn sync_appends(&mut self) -> Position {
        self.log.commits.wanted = true;
        self.log.commits.last_end
    }

    /// The same, for what has been settled too.
    pub fn sync_all(&mut self) -> Position {
        self.log_settled(Need::Delete);
        self.sync_appends()
    }

    pub fn is_synced(&self, position: Position) -> bool {
        position <= self.log.commits.control.synced
    }
}
