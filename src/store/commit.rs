//! Group commit. One sync runs at a time and covers all that was written before it began. A checkpoint frees
//! segments in three steps: it is synced, the control file names it, and the control file is synced.

use std::path::PathBuf;

use super::disk::{During, Job};
use super::layout::{Control, Place, Position, SegmentId, seal};
use super::log::Log;
use super::segments::Segment;
use crate::base::limits::KIB;

/// Below this, a sync costs more in the file system's journal than in data.
const SMALL_SYNC_BYTES: u64 = 64 * KIB as u64;

type Freed = Vec<(SegmentId, Segment)>;

pub struct Commits {
    pub control: Control,
    pub directory_changed: bool,
    /// Somebody is waiting for what has been appended.
    pub wanted: bool,
    /// Appended since the last sync began.
    pub waiting_bytes: u64,
    pub bytes_since_checkpoint: u64,
    /// Where the last record ends.
    pub last_end: Position,
    /// The control file is to be synced too.
    control_wanted: bool,
    /// How far the control file on the device says that the log is synced.
    recorded: Position,
    control_path: PathBuf,
    dirty: Vec<SegmentId>,
    running: Option<Running>,
    checkpoint: Checkpoint,
}

struct Running {
    reaches: Position,
    bytes: u64,
    names_checkpoint: bool,
}

#[derive(Default)]
enum Checkpoint {
    #[default]
    None,
    Appended(Place, Freed),
    Named(Freed),
}

impl Commits {
    pub fn new(control_path: PathBuf) -> Self {
        Self {
            control: Control::default(),
            directory_changed: false,
            wanted: false,
            waiting_bytes: 0,
            bytes_since_checkpoint: 0,
            last_end: Position::default(),
            control_wanted: false,
            recorded: Position::default(),
            control_path,
            dirty: Vec::new(),
            running: None,
            checkpoint: Checkpoint::None,
        }
    }

    pub fn appended(&mut self, place: Place) {
        self.last_end = place.end();
        self.waiting_bytes += u64::from(place.len);
        self.bytes_since_checkpoint += u64::from(place.len);
        if self.dirty.last() != Some(&place.at.segment) {
            self.dirty.push(place.at.segment);
        }
    }

    /// Asks for a sync of what nobody waits for, and of the mark that tells damage from a torn tail.
    pub fn want_everything(&mut self) {
        self.wanted = true;
        self.control_wanted = self.recorded < self.control.synced;
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.waiting_bytes + self.running.as_ref().map_or(0, |running| running.bytes)
    }

    pub fn is_syncing(&self) -> bool {
        self.running.is_some()
    }

    pub fn is_checkpointing(&self) -> bool {
        !matches!(self.checkpoint, Checkpoint::None)
    }

    /// Notes a checkpoint that was just appended, and the segments that it does not need.
    pub fn checkpointed(&mut self, place: Place, freed: Freed) {
        self.checkpoint = Checkpoint::Appended(place, freed);
        self.bytes_since_checkpoint = 0;
    }
}

impl Log {
    /// Writes what is buffered, and starts a sync if one is due.
    pub fn commit(&mut self) {
        self.write(&[]);
        let commits = &mut self.commits;
        commits.wanted &= commits.waiting_bytes > 0;
        let is_due = commits.wanted || commits.control_wanted || commits.is_checkpointing();
        if commits.is_syncing() || !is_due || self.failure.is_some() {
            return;
        }
        if commits.wanted && commits.waiting_bytes < SMALL_SYNC_BYTES {
            self.initialize_ahead();
        }
        let (reaches, commits) = (self.commits.last_end, &mut self.commits);
        let names_checkpoint = matches!(commits.checkpoint, Checkpoint::Named(_));
        let mut paths: Vec<_> = commits.dirty.drain(..).map(|id| self.dir.segment(id)).collect();
        paths.extend(std::mem::take(&mut commits.directory_changed).then(|| self.dir.path.clone()));
        if std::mem::take(&mut commits.control_wanted) || names_checkpoint {
            commits.recorded = commits.control.synced;
            paths.push(commits.control_path.clone());
        }
        commits.running =
            Some(Running { reaches, bytes: std::mem::take(&mut commits.waiting_bytes), names_checkpoint });
        commits.wanted = false;
        self.jobs.push(Job::Sync(paths));
    }

    /// The running sync has succeeded. Freed segments shorter than `spare_bytes_min` are not worth keeping.
    pub fn synced(&mut self, spare_bytes_min: u64) {
        let Some(running) = self.commits.running.take() else { return };
        self.commits.control.synced = running.reaches;
        self.commits.checkpoint = match std::mem::take(&mut self.commits.checkpoint) {
            Checkpoint::Appended(place, freed) if place.end() <= running.reaches => {
                self.commits.control.checkpoint = place;
                Checkpoint::Named(freed)
            }
            Checkpoint::Named(freed) if running.names_checkpoint => {
                for (id, segment) in freed {
                    // A view may outlive the segment's use, and must not see it overwritten.
                    let is_viewed = self.disk.is_viewed(&self.dir.segment(id));
                    if is_viewed || !self.segments.keep_as_spare(id, &segment, spare_bytes_min) {
                        self.discard(id);
                    }
                }
                Checkpoint::None
            }
            unchanged => unchanged,
        };
        self.write_control();
    }

    pub fn write_control(&mut self) {
        if self.failure.is_none() {
            let path = &self.commits.control_path;
            let written = self.disk.write(path, 0, [&seal(&self.commits.control), &[]]).during("write", path);
            self.check(written);
        }
    }

    /// Stops the store, and leaves a note so that the next start looks at this record and refuses too.
    pub fn report_damage(&mut self, place: Place) {
        self.commits.control.suspect = Some(place);
        self.write_control();
        self.check::<()>(Err(self.dir.damaged(place.at)));
    }
}
