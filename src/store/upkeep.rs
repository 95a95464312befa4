//! What a store does between and after the turns of its core: write, sync, evict, compact and reclaim.

use std::ops::Range;
use std::path::PathBuf;

use super::Store;
use super::disk::{During, Failure, Job};
use super::log::Need;
use crate::base::Time;

/// How long a store must be left alone to count as idle.
const IDLE_MS: u64 = 2000;
/// About what a run or a lane adds to a checkpoint.
const IMAGE_ITEM_BYTES: usize = 40;

#[derive(Default)]
pub struct Upkeep {
    /// Messages came or went since the last tick.
    pub active: bool,
    pub checkpoint_owed: bool,
    last_active: Time,
    /// Idle or short of disk, so that space matters more than work.
    frugal: bool,
    short_of_memory: bool,
}

impl Store {
    /// Ends a turn. It must succeed before anything that the turn produced leaves the core.
    pub fn flush(&mut self) -> Result<(), Failure> {
        self.log_settled(Need::Settle);
        let share = if self.upkeep.short_of_memory { 16 } else { 1 };
        self.blobs.evict(self.tuning.resident_bytes / share, &mut self.log);
        self.compact();
        let since = self.log.commits.bytes_since_checkpoint;
        if since >= (self.tuning.checkpoint_bytes as u64).max(8 * u64::from(self.log.commits.control.checkpoint.len)) {
            self.checkpoint();
            self.plan_compaction(self.upkeep.frugal);
        }
        self.update_headroom();
        self.log.commits.wanted |= self.log.commits.waiting_bytes >= self.tuning.unsynced_bytes as u64 / 8;
        self.log.commit();
        self.log.failure.take().map_or(Ok(()), Err)
    }

    pub(super) fn update_headroom(&mut self) {
        let image_bytes = (self.runs + self.lanes.len()) * IMAGE_ITEM_BYTES;
        let image_bytes = image_bytes.max(self.log.commits.control.checkpoint.len as usize);
        self.log.headroom_bytes = (self.tuning.headroom_bytes + 4 * image_bytes) as u64;
    }

    /// While this is set, few bodies stay in memory.
    pub fn set_short_of_memory(&mut self, short: bool) {
        self.upkeep.short_of_memory = short;
    }

    /// Called a few times a second.
    pub fn tick(&mut self, now: Time, short_of_disk: bool) {
        if std::mem::take(&mut self.upkeep.active) {
            self.upkeep.last_active = now;
        }
        let was_full = std::mem::take(&mut self.log.full);
        if was_full {
            self.log.reserve(0, Need::Ordinary);
        }
        self.upkeep.frugal = short_of_disk || now.ms_since(self.upkeep.last_active) >= IDLE_MS;
        if self.upkeep.frugal && !self.log.full {
            self.shrink();
        }
        if self.log.segments.has_dead() || (self.upkeep.checkpoint_owed && !self.log.full) {
            self.checkpoint();
        }
        self.plan_compaction(self.upkeep.frugal);
        self.log.commits.want_everything();
        self.log.disk.release(None);
    }

    /// Gives up the spare segments, the unused end of the current one, and all of it if it is large and mostly dead.
    fn shrink(&mut self) {
        while let Some((id, _)) = self.log.segments.take_spare() {
            self.log.discard(id);
        }
        let (used, headroom) = (u64::from(self.log.end().offset), self.log.headroom_bytes);
        self.log.shorten(used + 2 * headroom);
        let live = self.log.segments.get(self.log.end().segment).whole_bytes;
        if used > 4 * live + headroom + self.tuning.idle_slack_bytes as u64 {
            self.log.roll();
            // There may be no space for a new segment while this one still has room.
            self.log.full = false;
        }
    }

    /// Whether another [`flush`](Self::flush) would have work to do, with no new input.
    pub fn is_busy(&self) -> bool {
        self.is_compacting() && !self.compactor.waiting && !self.is_behind_on_syncs()
    }

    pub(super) fn is_behind_on_syncs(&self) -> bool {
        self.log.commits.unsynced_bytes() > self.tuning.unsynced_bytes as u64
    }

    /// Whether publishers should wait for the disk or for the index to be merged.
    pub fn is_congested(&self) -> bool {
        self.is_behind_on_syncs() || (self.is_compacting() && self.runs > self.compactor.runs_max / 2 * 3)
    }

    /// Whether the last attempt to get space failed.
    pub fn is_full(&self) -> bool {
        self.log.full
    }

    pub fn resident_bytes(&self) -> usize {
        self.blobs.resident_bytes()
    }

    /// How many entries the index has.
    pub fn runs(&self) -> usize {
        self.runs
    }

    pub fn take_jobs(&mut self) -> std::vec::Drain<'_, Job> {
        self.log.jobs.drain(..)
    }

    /// A [`Job::Sync`] has succeeded. If one fails, the store must not be used again.
    pub fn synced(&mut self) {
        let spare_bytes_min =
            if self.upkeep.frugal && !self.log.full { u64::MAX } else { self.tuning.segment_bytes as u64 };
        self.log.synced(spare_bytes_min);
    }

    /// A [`Job::Warm`] has ended.
    pub fn warmed(&mut self, path: PathBuf, range: Range<u64>) {
        self.log.warmed(&(path, range));
        self.compactor.waiting = false;
    }

    /// Whether a sync or a read that the store asked for is still to be answered.
    pub fn awaits_jobs(&self) -> bool {
        self.log.commits.is_syncing() || self.log.is_warming()
    }

    /// Does the store's jobs on this thread until none is left. Only starting and stopping may.
    pub fn finish_jobs(&mut self) -> Result<(), Failure> {
        loop {
            self.log.commit();
            self.log.failure.take().map_or(Ok(()), Err)?;
            if self.log.jobs.is_empty() {
                return Ok(());
            }
            for job in std::mem::take(&mut self.log.jobs) {
                match job {
                    Job::Sync(paths) => {
                        paths.iter().try_for_each(|path| self.log.disk.sync(path).during("sync", path))?;
                        self.synced();
                    }
                    Job::Warm(path, range) => self.warmed(path, range),
                    Job::Remove(path) => self.log.disk.remove(&path).during("remove", &path)?,
                }
            }
        }
    }
}
