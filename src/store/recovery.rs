//! Reading a log back: its last checkpoint, then the records after that.

use std::path::Path;

use super::disk::{Disk, During, Failure, read_or_empty};
use super::image::Image;
use super::layout::{Control, LogDir, Place, Position, unseal};
use super::record::{self, Entry, Record};
use crate::base::limits::MIB;

/// What a log holds, and where it ends.
pub struct Recovered {
    pub dir: LogDir,
    pub image: Image,
    control: Control,
    end: Position,
}

pub fn read_checkpoint(disk: &mut dyn Disk, dir: &LogDir, place: Place) -> Result<Image, Failure> {
    let bytes = read_or_empty(disk, &dir.segment(place.at.segment), place.range())?;
    let record = Record::decode(dir.secret, place.at, &bytes);
    record.and_then(|record| postcard::from_bytes(record.payload).ok()).ok_or_else(|| dir.damaged(place.at))
}

pub fn is_intact(disk: &mut dyn Disk, dir: &LogDir, place: Place) -> Result<bool, Failure> {
    let bytes = read_or_empty(disk, &dir.segment(place.at.segment), place.range())?;
    Ok(record::verify(dir.secret, place.at, &bytes).is_some())
}

/// Applies the records from `at` on, and says where the first bad or missing one is. A group that is cut short
/// before `synced` was whole once, so its intact records count.
pub fn replay(
    disk: &mut dyn Disk,
    dir: &LogDir,
    image: &mut Image,
    mut at: Position,
    synced: Position,
) -> Result<Position, Failure> {
    loop {
        let (segment, base) = (at.segment, at.offset);
        let bytes = read_or_empty(disk, &dir.segment(segment), base.into()..u32::MAX.into())?;
        let mut group: Option<Vec<Record<'_>>> = None;
        while at.segment == segment {
            let Some(record) = Record::decode(dir.secret, at, &bytes[(at.offset - base) as usize..]) else {
                group.iter().flatten().filter(|_| at < synced).for_each(|record| image.apply(record));
                return Ok(at);
            };
            at = record.place.end();
            match (&record.entry, &mut group) {
                (Entry::Seal, _) => at = Position::start_of(segment.next()),
                (Entry::Begin, _) => group = Some(Vec::new()),
                (Entry::End, _) => group.take().iter().flatten().for_each(|record| image.apply(record)),
                (_, Some(group)) => group.push(record),
                (_, None) => image.apply(&record),
            }
        }
    }
}

/// After a failed sync, Linux keeps the pages in its cache and takes them for written. This makes them dirty again.
pub fn write_again(disk: &mut dyn Disk, path: &Path, mut offset: u64) -> Result<(), Failure> {
    loop {
        let bytes = read_or_empty(disk, path, offset..offset + MIB as u64)?.to_vec();
        if bytes.is_empty() {
            return Ok(());
        }
        disk.write(path, offset, [&bytes, &[]]).during("write", path)?;
        offset += bytes.len() as u64;
    }
}

impl Recovered {
    /// Reads a log without changing it, and checks up to `verify_bytes` of its oldest live records. The others are
    /// checked when they are read, so that starting takes no longer with a large backlog.
    pub fn read(disk: &mut dyn Disk, dir: LogDir, verify_bytes: u64) -> Result<Self, Failure> {
        let control: Control = unseal(disk, &dir.control())?;
        let mut image = read_checkpoint(disk, &dir, control.checkpoint)?;
        let end = replay(disk, &dir, &mut image, control.checkpoint.end(), control.synced)?;
        if end < control.synced {
            return Err(dir.damaged(end));
        }
        image.prune();
        if !control.clean {
            image.assume_all_delivered();
        }

        let (places, files) = (image.places(), dir.segments(disk)?);
        let mut budget = verify_bytes;
        for place in places.range(..control.checkpoint) {
            let file = files.binary_search_by_key(&place.at.segment, |(id, _)| *id).ok().map(|at| files[at]);
            budget = budget.saturating_sub(u64::from(place.len).max(4096));
            let doubted = budget > 0 || control.suspect == Some(*place);
            if file.is_none_or(|(_, len)| len < place.range().end) || (doubted && !is_intact(disk, &dir, *place)?) {
                return Err(dir.damaged(place.at));
            }
        }
        Ok(Self { dir, image, control, end })
    }

    /// Syncs what was replayed, which after a kill may be in the page cache only, and drops the torn tail. Valid
    /// records may lie beyond a hole, so nothing is ever written there again. This also frees the old headroom,
    /// which lets the broker start on a full disk.
    pub fn seal(&self, disk: &mut dyn Disk) -> Result<(), Failure> {
        for (id, len) in self.dir.segments(disk)? {
            let path = self.dir.segment(id);
            if id > self.end.segment {
                disk.remove(&path).during("remove", &path)?;
            } else if id >= self.control.synced.segment {
                if id == self.end.segment && len > self.end.offset.into() {
                    disk.truncate(&path, self.end.offset.into()).during("shorten", &path)?;
                }
                let unsynced = if id == self.control.synced.segment { self.control.synced.offset } else { 0 };
                write_again(disk, &path, unsynced.into())?;
                disk.sync(&path).during("sync", &path)?;
            }
        }
        disk.sync(&self.dir.path).during("sync", &self.dir.path)
    }
}
