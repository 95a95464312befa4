//! Between a running store and its image: starting from one, and writing one to the log.

use std::collections::BTreeMap;
use std::io;

use super::disk::{Disk, During, Failure};
use super::image::{Image, LaneImage, RunImage};
use super::lane::{Lane, Run};
use super::layout::LogDir;
use super::log::{Log, Need};
use super::record::Entry;
use super::segments::Segments;
use super::{Compactor, Store, Tuning};

impl Store {
    /// A store of `image`, whose records must be synced and in `dir`. Nothing counts until it is started.
    pub(super) fn of(mut disk: Box<dyn Disk>, dir: LogDir, image: Image, tuning: Tuning) -> Result<Self, Failure> {
        let segments = Segments::found(dir.segments(&mut *disk)?.into_iter());
        let mut store = Self {
            log: Log::start(disk, dir, segments, &tuning),
            blobs: Default::default(),
            lanes: Default::default(),
            by_key: BTreeMap::new(),
            runs: 0,
            settled: Vec::new(),
            targets: Vec::new(),
            grouping: false,
            drafting: Default::default(),
            edits: Vec::new(),
            compactor: Compactor::new(&tuning),
            upkeep: Default::default(),
            tuning,
        };
        store.load(image);
        store.update_headroom();
        Ok(store)
    }

    /// Makes the store's state the log's, with a checkpoint in its new segment.
    pub(super) fn start(mut self) -> Result<Self, Failure> {
        if !self.checkpoint() {
            let no_room = Err(io::ErrorKind::StorageFull.into()).during("start a segment in", &self.log.dir.path);
            return self.log.failure.take().map_or(no_room, Err);
        }
        self.finish_jobs()?;
        // On a full disk, this takes back as headroom what the checkpoint has freed.
        self.log.full = false;
        self.log.reserve(0, Need::Ordinary);
        self.finish_jobs().map(|()| self)
    }

    fn load(&mut self, image: Image) {
        let mut shared = BTreeMap::new();
        for (key, LaneImage { next, delivered, live, runs }) in image.lanes {
            let id = self.open_lane(key.queue, key.number, true);
            let (lane, segments) = (&mut self.lanes[id.0 as usize], &mut self.log.segments);
            for run in runs {
                let RunImage { count, body_bytes, time, extent, .. } = run;
                let live = live.within(run.seqs()).map(|seqs| (seqs.end - seqs.start) as u32).sum();
                let blob = *shared.entry(extent).or_insert_with(|| self.blobs.add(None, Some(extent), 0, segments));
                self.blobs.adjust(blob, 1, i32::from(live == count), segments);
                let loaded = Run { blob, count, live, bytes: extent.bytes, body_bytes, time, durable: true };
                lane.runs.insert(run.seqs().end, loaded);
            }
            (lane.next, lane.delivered, lane.live) = (next, delivered, live);
            self.runs += lane.runs.len();
        }
    }

    fn lane_image(&self, lane: &Lane) -> LaneImage {
        let durable = lane.runs.iter().filter(|(_, run)| run.durable).filter_map(|(end, run)| {
            let Run { count, body_bytes, time, .. } = *run;
            Some(RunImage {
                first: run.seqs(*end).start,
                count,
                body_bytes,
                time,
                extent: self.blobs.extent(run.blob)?,
            })
        });
        let runs: Vec<_> = durable.collect();
        let live = if runs.len() == lane.runs.len() {
            lane.live.clone()
        } else {
            runs.iter().flat_map(|run| lane.live.within(run.seqs())).collect()
        };
        LaneImage { next: lane.next, delivered: lane.delivered, live, runs }
    }

    /// Appends a checkpoint, unless the last one is still on its way to the disk or there is no room.
    pub(super) fn checkpoint(&mut self) -> bool {
        if self.log.commits.is_checkpointing() {
            return false;
        }
        let lanes = self.lanes.iter().map(|(_, lane)| lane).filter(|lane| lane.durable && lane.next > 0);
        let image = Image { lanes: lanes.map(|lane| (lane.key, self.lane_image(lane))).collect() };
        let payload = postcard::to_vec(&image).expect("a vector takes any image");
        if !self.log.reserve(payload.len(), Need::Checkpoint) {
            // Trying again on every turn would cost an image each time.
            self.log.commits.bytes_since_checkpoint = 0;
            self.upkeep.checkpoint_owed = true;
            return false;
        }
        let place = self.log.append(&Entry::Checkpoint, &payload);
        self.log.commits.checkpointed(place, self.log.segments.take_dead());
        self.upkeep.checkpoint_owed = false;
        true
    }

    /// Syncs everything and marks the stop as clean. No job may be running.
    pub fn close(mut self) -> Result<(), Failure> {
        self.sync_all();
        self.finish_jobs()?;
        if self.checkpoint() {
            self.finish_jobs()?;
            self.log.commits.control.clean = !self.log.commits.is_checkpointing();
            self.log.write_control();
        }
        let path = self.log.dir.control();
        self.log.failure.take().map_or_else(|| self.log.disk.sync(&path).during("sync", &path), Err)
    }
}
