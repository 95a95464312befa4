//! Rewriting runs, a little each turn. One sweep over the lanes serves two ends: it moves live messages out of
//! sparse segments, and it merges small runs when the index has too many. A copy counts from the next checkpoint.

use std::ops::Range;

use super::image::Extent;
use super::lane::{ReadLimit, Run};
use super::layout::Place;
use super::log::Need;
use super::record::{Entry, LaneKey, Messages, Record};
use super::{Store, Tuning};
use crate::base::Seq;
use crate::base::limits::{KIB, MIB};
use crate::message::{Batch, BatchBuilder};

/// The work of one turn, in bytes copied.
const STEP_BYTES: usize = 256 * KIB;
/// What looking at a run counts for, and what reading one does besides its bytes.
const VISIT_BYTES: usize = 64;
const READ_BYTES: usize = 512;
/// Finding a message walks its run, so runs are bounded in number as well as in size.
const MERGED_COUNT_MAX: u32 = 8192;
const MERGED_RUNS_MAX: usize = 1024;

pub struct Compactor {
    /// The lane, and the message in it, that the sweep has reached.
    sweep: Option<(usize, Seq)>,
    /// Runs below this size are merged in this sweep.
    small_bytes: usize,
    /// How far its copies may reach on a full disk.
    need: Need,
    /// How many runs the sweep has left behind it. If newer ones counted too, the limit would rise with the load.
    passed: usize,
    /// The number of runs that starts a sweep.
    pub runs_max: usize,
    /// For the disk to read something.
    pub waiting: bool,
}

impl Compactor {
    pub fn new(tuning: &Tuning) -> Self {
        Self { sweep: None, small_bytes: 0, need: Need::Ordinary, passed: 0, runs_max: tuning.runs, waiting: false }
    }
}

/// Why a rewrite could not be done now.
enum Stall {
    Cold,
    Full,
}

impl Store {
    pub(super) fn is_compacting(&self) -> bool {
        self.compactor.sweep.is_some()
    }

    pub(super) fn plan_compaction(&mut self, frugal: bool) {
        if self.is_compacting() {
            return;
        }
        let slack = if frugal { self.tuning.idle_slack_bytes } else { self.tuning.slack_bytes };
        if self.log.full {
            // The headroom is spent only if nothing is about to be freed anyway.
            let room = self.log.room_for(Need::Rescue);
            if !self.log.commits.is_checkpointing() && self.log.segments.choose_rescue(room) {
                (self.compactor.sweep, self.compactor.need) = (Some((0, 0)), Need::Rescue);
            }
        } else if self.log.segments.choose_victims(slack as u64 + self.log.headroom_bytes) {
            self.compactor.sweep = Some((0, 0));
        }
        self.compactor.runs_max = self.compactor.runs_max.min(self.runs_limit(self.runs));
    }

    /// Runs that cannot be merged, such as one in each of many queues, must not start sweep after sweep.
    fn runs_limit(&self, runs: usize) -> usize {
        self.tuning.runs.max(runs / 2 * 3)
    }

    pub(super) fn compact(&mut self) {
        if self.runs > self.compactor.runs_max && self.compactor.small_bytes == 0 && !self.log.full {
            let average_bytes = (self.log.segments.whole_bytes() as usize) / self.runs;
            self.compactor.small_bytes = (2 * average_bytes).clamp(STEP_BYTES / 2, 2 * MIB);
            self.compactor.sweep.get_or_insert((0, 0));
            self.compactor.need = Need::Ordinary;
        }
        let mut work_bytes = 0;
        while let Some((index, seq)) = self.compactor.sweep.filter(|_| work_bytes < STEP_BYTES && self.is_busy()) {
            work_bytes += VISIT_BYTES;
            let Some((seqs, run)) = self.lanes.get(index).and_then(|lane| lane.run_from(seq)) else {
                self.compactor.sweep = Some((index + 1, 0));
                if index >= self.lanes.capacity() {
                    self.end_sweep(self.compactor.passed);
                }
                continue;
            };
            match self.rewrite(index, seqs, run, &mut work_bytes) {
                Ok(next) => {
                    self.compactor.sweep = Some((index, next));
                    self.compactor.passed += 1;
                }
                Err(Stall::Cold) => self.compactor.waiting = true,
                Err(Stall::Full) => self.end_sweep(self.runs),
            }
        }
    }

    /// `unmerged` is how many runs it has had to leave as they are.
    fn end_sweep(&mut self, unmerged: usize) {
        self.compactor.passed = 0;
        if self.compactor.small_bytes > 0 {
            self.compactor.runs_max = self.runs_limit(unmerged);
        }
        (self.compactor.sweep, self.compactor.small_bytes, self.compactor.need) = (None, 0, Need::Ordinary);
        self.log.segments.end_evacuation();
    }

    /// Does whatever one run needs, and says where the sweep goes on.
    fn rewrite(&mut self, index: usize, seqs: Range<Seq>, run: Run, work_bytes: &mut usize) -> Result<Seq, Stall> {
        let (end, neighbours) = self.mergeable(index, seqs.clone());
        let place = self.blobs.extent(run.blob).map(|extent| extent.place);
        let leaving = place.filter(|place| self.log.segments.get(place.at.segment).evacuating);
        if neighbours > 1 {
            *work_bytes += self.replace(index, seqs.start..end)? + neighbours * READ_BYTES;
            return Ok(end);
        }
        let Some(place) = leaving else { return Ok(seqs.end) };
        if run.is_whole() {
            // Moving the blob serves every lane that shares it.
            let batch = self.gather(index, seqs.clone())?;
            let owners = match self.blobs.is_shared(run.blob) {
                true => self.owners_of(place)?,
                false => run.durable.then_some((self.lanes[index].key, seqs.start)).into_iter().collect(),
            };
            let extent = self.copy(&owners, &batch).ok_or(Stall::Full)?;
            self.blobs.relocate(run.blob, extent, &mut self.log.segments);
        } else {
            self.replace(index, seqs.clone())?;
        }
        *work_bytes += run.bytes as usize + READ_BYTES;
        Ok(seqs.end)
    }

    /// The lanes that a record names and that still need it. A repair without a checkpoint goes by these names.
    fn owners_of(&mut self, place: Place) -> Result<Vec<(LaneKey, Seq)>, Stall> {
        let record = self.log.read(place, false).ok_or(Stall::Cold)?;
        let Some(Messages { count, lanes, .. }) = Record::unverified(place.at, &record).and_then(Record::messages)
        else {
            return Ok(Vec::new());
        };
        let is_needed = |(key, first): &(LaneKey, Seq)| {
            let live = self.by_key.get(key).map(|lane| self.live(*lane));
            live.is_some_and(|live| live.first_within(*first..first + u64::from(count)).is_some())
        };
        Ok(lanes.iter().copied().filter(is_needed).collect())
    }

    /// Where the small, whole, neighbouring runs from this one on end, and how many they are. A run is left
    /// out until those after it have half its size, or else each sweep would copy it again for a few more messages.
    fn mergeable(&self, index: usize, first: Range<Seq>) -> (Seq, usize) {
        let (small_bytes, mut end) = (self.compactor.small_bytes, first.start);
        let (mut bytes, mut count, mut runs, mut first_bytes) = (0, 0, 0, 0);
        for (run_end, run) in self.lanes[index].runs.range(first.end..).take(MERGED_RUNS_MAX) {
            let (run_bytes, is_few) = (run.bytes as usize, count + run.count <= MERGED_COUNT_MAX);
            let fits = run_bytes < small_bytes && bytes + run_bytes <= 2 * small_bytes && is_few;
            if !fits || !run.is_whole() || run.seqs(*run_end).start != end {
                break;
            }
            first_bytes = if runs == 0 { run_bytes } else { first_bytes };
            (end, runs, bytes, count) = (*run_end, runs + 1, bytes + run_bytes, count + run.count);
        }
        if 3 * first_bytes > 2 * bytes { (first.end, 1) } else { (end, runs) }
    }

    /// Replaces the runs that make up `seqs` by one for each stretch of live messages. A transient message that is
    /// merged with a persistent one becomes as durable as that is.
    fn replace(&mut self, index: usize, seqs: Range<Seq>) -> Result<usize, Stall> {
        let durable = self.lanes[index].runs.range(seqs.start + 1..=seqs.end).any(|(_, run)| run.durable);
        let stretches: Vec<_> = self.lanes[index].live.within(seqs.clone()).collect();
        let batches = stretches.iter().map(|live| self.gather(index, live.clone())).collect::<Result<Vec<_>, _>>()?;
        let (key, named) = (self.lanes[index].key, usize::from(durable));
        let copies =
            stretches.iter().zip(&batches).map(|(live, batch)| self.copy(&[(key, live.start)][..named], batch));
        let extents = copies.collect::<Option<Vec<_>>>().ok_or(Stall::Full)?;

        self.drop_runs(index, seqs);
        let (lane, segments) = (&mut self.lanes[index], &mut self.log.segments);
        for ((live, batch), extent) in stretches.iter().zip(&batches).zip(extents) {
            lane.runs.insert(live.end, Run::of(batch, self.blobs.add(None, Some(extent), 1, segments), durable));
            self.runs += 1;
        }
        Ok(batches.iter().map(|batch| batch.bytes.len()).sum())
    }

    /// Takes out the runs that make up `seqs`, whose live messages are about to get others.
    pub(super) fn drop_runs(&mut self, index: usize, seqs: Range<Seq>) {
        for (_, old) in self.lanes[index].runs.extract_if(seqs.start + 1..=seqs.end, |_, _| true) {
            old.release(&mut self.blobs, &mut self.log.segments);
            self.runs -= 1;
        }
    }

    /// Live messages of any number of runs, as one batch.
    fn gather(&mut self, index: usize, mut seqs: Range<Seq>) -> Result<Batch, Stall> {
        let (mut joined, limit) = (BatchBuilder::default(), ReadLimit { bytes: usize::MAX, wait: false });
        while !seqs.is_empty() {
            let batch =
                self.lanes[index].read(seqs.clone(), limit, &mut self.blobs, &mut self.log).ok_or(Stall::Cold)?;
            seqs.start += u64::from(batch.count);
            if seqs.is_empty() && joined.count() == 0 {
                return Ok(batch);
            }
            joined.extend(&batch);
        }
        joined.finish().ok_or(Stall::Cold)
    }

    fn copy(&mut self, owners: &[(LaneKey, Seq)], batch: &Batch) -> Option<Extent> {
        let entry = Entry::Copy(Messages { count: batch.count, body_bytes: batch.body_bytes, lanes: owners.into() });
        let has_room = self.log.reserve(Self::room_for(batch, owners.len()), self.compactor.need);
        has_room.then(|| Extent::payload_of(self.log.append(&entry, &batch.bytes), batch.bytes.len()))
    }
}
