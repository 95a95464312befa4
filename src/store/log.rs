//! The tail of a core's log: finding room for records, writing them, and reading them back.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::commit::Commits;
use super::disk::{Disk, During, Failure, Job, Scratch, is_out_of_space};
use super::layout::{BLOCK_BYTES, LogDir, Place, Position, SegmentHeader, SegmentId, seal};
use super::record::{self, Entry};
use super::segments::{Segment, Segments};
use super::tuning::Tuning;
use crate::base::limits::{KIB, MIB};

/// A payload of this size is written from where it is, without a copy.
const DIRECT_BYTES: usize = 16 * KIB;
const GROWTH_BYTES: u64 = 4 * MIB as u64;
const WARM_BYTES: u64 = 2 * MIB as u64;
static ZEROS: [u8; 256 * KIB] = [0; 256 * KIB];

/// How far into the headroom a record may reach when the disk is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Not at all: it adds data.
    Ordinary,
    /// A quarter of the way: without it, work may be repeated after a crash.
    Settle,
    /// Half of the way: it moves the last messages out of a segment.
    Rescue,
    /// Five eighths of the way: it makes data dead.
    Delete,
    /// All the way: it gives space back.
    Checkpoint,
}

pub struct Log {
    pub disk: Box<dyn Disk>,
    pub dir: LogDir,
    pub scratch: Scratch,
    pub segments: Segments,
    pub commits: Commits,
    pub jobs: Vec<Job>,
    /// The first thing that went wrong. From then on nothing is written.
    pub failure: Option<Failure>,
    pub headroom_bytes: u64,
    /// An allocation failed. No other is tried until this is cleared.
    pub full: bool,
    segment_bytes: u32,
    end: Position,
    path: PathBuf,
    /// The bytes before `end` that are not written yet.
    buffer: Vec<u8>,
    warming: Vec<(PathBuf, Range<u64>)>,
}

impl Log {
    /// Starts a new segment after those that exist.
    pub fn start(disk: Box<dyn Disk>, dir: LogDir, segments: Segments, tuning: &Tuning) -> Self {
        let id = segments.last().map_or(dir.first, SegmentId::next).max(dir.first);
        let mut log = Self {
            commits: Commits::new(dir.control()),
            path: dir.segment(id),
            scratch: disk.scratch(&dir.path),
            disk,
            dir,
            segments,
            jobs: Vec::new(),
            failure: None,
            headroom_bytes: tuning.headroom_bytes as u64,
            full: false,
            segment_bytes: tuning.segment_bytes as u32,
            end: Position::start_of(id),
            buffer: Vec::new(),
            warming: Vec::new(),
        };
        let created = log.disk.create(&log.path).during("create", &log.path);
        log.check(created);
        log.enter(id, Segment::fresh());
        log
    }

    pub fn end(&self) -> Position {
        self.end
    }

    pub fn check<T>(&mut self, result: Result<T, Failure>) -> Option<T> {
        result.map_err(|failure| self.failure.get_or_insert(failure)).ok()
    }

    fn enter(&mut self, id: SegmentId, segment: Segment) {
        self.segments.insert(id, segment);
        (self.end, self.path) = (Position::start_of(id), self.dir.segment(id));
        self.buffer.extend_from_slice(&seal(&SegmentHeader { id, secret: self.dir.secret }));
        self.commits.directory_changed = true;
    }

    /// Makes sure that records of this size can be appended, in one segment.
    pub fn reserve(&mut self, bytes: usize, need: Need) -> bool {
        if self.end.offset >= self.segment_bytes {
            self.roll();
        }
        let bytes = (bytes + record::OVERHEAD_BYTES) as u64;
        if self.room() < bytes + self.headroom_bytes && !self.grow(bytes) && self.segments.has_spare() {
            self.roll();
        }
        bytes <= self.room_for(need)
    }

    /// What can be appended without another allocation.
    pub fn room_for(&self, need: Need) -> u64 {
        self.room().saturating_sub(self.headroom_bytes * [8, 6, 4, 3, 0][need as usize] / 8)
    }

    fn room(&self) -> u64 {
        self.segments.get(self.end.segment).allocated.saturating_sub(self.end.offset.into())
    }

    fn grow(&mut self, bytes: u64) -> bool {
        let allocated = self.segments.get(self.end.segment).allocated;
        let needed = u64::from(self.end.offset) + bytes + self.headroom_bytes;
        let step = u64::from(self.end.offset).min(GROWTH_BYTES);
        let wanted = (needed + step).min(u64::from(self.segment_bytes) + self.headroom_bytes + step / 16).max(needed);
        if self.full || needed > u64::from(u32::MAX) {
            return false;
        }
        let path = self.path.clone();
        let reached = [wanted, needed].into_iter().find(|len| self.allocate(&path, allocated..*len));
        self.full = reached.is_none();
        let len = reached.unwrap_or_else(|| self.gather_scraps(&path, allocated..needed - bytes));
        self.segments.get_mut(self.end.segment).allocated = len;
        !self.full
    }

    /// Allocates what a nearly full disk has left of the range, which still serves as headroom. Says how far it got.
    fn gather_scraps(&mut self, path: &Path, range: Range<u64>) -> u64 {
        let missing = range.end.saturating_sub(range.start);
        let scraps = (1..8).map(|halvings| missing >> halvings).filter(|scrap| *scrap > 0);
        scraps.fold(range.start, |len, scrap| if self.allocate(path, len..len + scrap) { len + scrap } else { len })
    }

    /// Gives back what the current segment has allocated past `len`.
    pub fn shorten(&mut self, len: u64) {
        let segment = self.segments.get_mut(self.end.segment);
        if len < segment.allocated && self.failure.is_none() {
            (segment.allocated, segment.initialized) = (len, segment.initialized.min(len));
            let shortened = self.disk.truncate(&self.path, len).during("shorten", &self.path);
            self.check(shortened);
        }
    }

    fn allocate(&mut self, path: &Path, range: Range<u64>) -> bool {
        let outcome = match self.disk.allocate(path, range.clone()) {
            // A failed allocation may keep the blocks that it did find.
            Err(error) if is_out_of_space(&error) => self.disk.truncate(path, range.start).map(|()| false),
            other => other.map(|()| true),
        };
        self.check(outcome.during("allocate space for", path)).unwrap_or(false)
    }

    /// Seals the segment and starts the next, unless there is no space for one.
    pub fn roll(&mut self) {
        let id = self.end.segment.next();
        let Some(next) = self.prepare(id) else { return };
        self.append(&Entry::Seal, &[]);
        self.write(&[]);
        let sealed = self.segments.get_mut(self.end.segment);
        sealed.used = self.end.offset.into();
        if sealed.allocated > sealed.used + u64::from(self.segment_bytes / 16) {
            self.shorten(self.end.offset.into());
        }
        self.enter(id, next);
    }

    fn prepare(&mut self, id: SegmentId) -> Option<Segment> {
        let path = self.dir.segment(id);
        if let Some((old, spare)) = self.segments.take_spare() {
            let renamed = self.disk.rename(&self.dir.segment(old), &path).during("rename a segment to", &path);
            return self.check(renamed).map(|()| spare);
        }
        if self.full {
            return None;
        }
        let allocated = BLOCK_BYTES as u64 + self.headroom_bytes;
        match self.disk.create(&path) {
            Ok(()) if self.allocate(&path, 0..allocated) => return Some(Segment { allocated, ..Segment::fresh() }),
            Err(error) if !is_out_of_space(&error) => drop(self.check::<()>(Err(error).during("create", &path))),
            _ => {}
        }
        self.full = true;
        None
    }

    /// Adds a record that there is room for.
    pub fn append(&mut self, entry: &Entry<'_>, payload: &[u8]) -> Place {
        let place = record::encode(self.dir.secret, self.end, entry, payload, &mut self.buffer);
        self.end = place.end();
        self.commits.appended(place);
        if payload.len() >= DIRECT_BYTES {
            self.write(payload);
        } else {
            self.buffer.extend_from_slice(payload);
            if self.buffer.len() >= ZEROS.len() {
                self.write(&[]);
            }
        }
        place
    }

    /// Hands the buffer, and the payload that follows it, to the kernel.
    pub fn write(&mut self, payload: &[u8]) {
        let len = (self.buffer.len() + payload.len()) as u64;
        if len > 0 && self.failure.is_none() {
            let written = self.disk.write(&self.path, u64::from(self.end.offset) - len, [&self.buffer, payload]);
            self.check(written.during("write", &self.path));
        }
        self.buffer.clear();
    }

    /// Writes zeros ahead of the log. The first write to a block makes a sync wait for the file system's journal,
    /// which is most of the cost of a small sync; this way one sync pays for many.
    pub fn initialize_ahead(&mut self) {
        let (segment, end) = (self.segments.get_mut(self.end.segment), u64::from(self.end.offset));
        if segment.initialized < end && self.failure.is_none() {
            let len = segment.allocated.saturating_sub(end).min(ZEROS.len() as u64);
            segment.initialized = end + len;
            let written = self.disk.write(&self.path, end, [&ZEROS[..len as usize], &[]]);
            self.check(written.during("write", &self.path));
        }
    }

    /// A verified view of a record. Without `wait`, a cold one gives `None` and a [`Job::Warm`].
    pub fn read(&mut self, place: Place, wait: bool) -> Option<Bytes> {
        if place.at.segment == self.end.segment {
            self.write(&[]);
        }
        let path = self.dir.segment(place.at.segment);
        let view = if wait {
            self.disk.read(&path, place.range()).map(Some)
        } else {
            self.disk.try_read(&path, place.range())
        };
        let Some(view) = self.check(view.during("read", &path))? else {
            let Range { start, end } = place.range();
            let window = (path, start / WARM_BYTES * WARM_BYTES..end.next_multiple_of(WARM_BYTES));
            if !self.warming.contains(&window) {
                self.jobs.push(Job::Warm(window.0.clone(), window.1.clone()));
                self.warming.push(window);
            }
            return None;
        };
        if record::verify(self.dir.secret, place.at, &view).is_none() {
            self.report_damage(place);
            return None;
        }
        Some(view)
    }

    pub fn warmed(&mut self, window: &(PathBuf, Range<u64>)) {
        self.warming.retain(|other| other != window);
    }

    pub fn is_warming(&self) -> bool {
        !self.warming.is_empty()
    }

    pub fn discard(&mut self, id: SegmentId) {
        let path = self.dir.segment(id);
        self.disk.release(Some(&path));
        self.jobs.push(Job::Remove(path));
    }
}
