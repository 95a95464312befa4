//! Finding records where the control file or the checkpoint no longer leads to them.

use std::collections::BTreeMap;

use super::disk::{Disk, Failure, read_or_empty};
use super::image::{Extent, Image, RunImage};
use super::layout::{Control, LogDir, Position, SegmentId};
use super::record::{Entry, LaneKey, Record};
use crate::base::{CoreId, Seq};
use crate::message::Batch;

/// The first valid record at or after `from`, in the bytes of its segment.
pub fn next_record<'a>(dir: &LogDir, from: Position, bytes: &'a [u8]) -> Option<Record<'a>> {
    (from.offset..bytes.len() as u32)
        .find_map(|offset| Record::decode(dir.secret, Position { offset, ..from }, &bytes[offset as usize..]))
}

/// Visits every valid record of a segment.
fn for_each_record(
    disk: &mut dyn Disk,
    dir: &LogDir,
    id: SegmentId,
    mut each: impl FnMut(&Record<'_>),
) -> Result<(), Failure> {
    let bytes = read_or_empty(disk, &dir.segment(id), 0..u32::MAX.into())?;
    let mut at = Position::start_of(id);
    while let Some(record) = next_record(dir, at, &bytes).filter(|record| !matches!(record.entry, Entry::Seal)) {
        each(&record);
        at = record.place.end();
    }
    Ok(())
}

/// What the control file would say: the log's last checkpoint, and its last record.
pub fn guess_control(disk: &mut dyn Disk, dir: &LogDir) -> Result<Option<Control>, Failure> {
    let (mut checkpoint, mut synced) = (None, Position::default());
    for (id, _) in dir.segments(disk)?.into_iter().rev().take_while(|(id, _)| *id >= dir.first) {
        for_each_record(disk, dir, id, |record| {
            synced = synced.max(record.place.end());
            if matches!(record.entry, Entry::Checkpoint) {
                checkpoint = Some(record.place);
            }
        })?;
        if let Some(checkpoint) = checkpoint {
            return Ok(Some(Control { checkpoint, synced, ..Control::default() }));
        }
    }
    Ok(None)
}

/// Builds an image from every valid record of every segment, with no checkpoint.
pub fn salvage(disk: &mut dyn Disk, dir: &LogDir, core: CoreId, cores: usize) -> Result<Image, Failure> {
    let mut runs: BTreeMap<LaneKey, Vec<RunImage>> = BTreeMap::new();
    let mut settled = Vec::new();
    for (id, _) in dir.segments(disk)? {
        for_each_record(disk, dir, id, |record| match &record.entry {
            Entry::Append(messages) | Entry::Copy(messages) => {
                for (key, first) in messages.lanes.iter().filter(|(key, _)| key.queue.core(cores) == core) {
                    runs.entry(*key).or_default().push(RunImage::of(record, messages, *first));
                }
            }
            Entry::Settle(ranges) => settled.extend_from_slice(ranges),
            _ => {}
        })?;
    }
    let mut image = Image::default();
    for (key, mut runs) in runs {
        runs.sort_by_key(|run| run.first);
        let lane = image.lanes.entry(key).or_default();
        for run in runs {
            if run.seqs().end > lane.next {
                lane.push(from_message(disk, dir, run, lane.next)?);
            }
        }
    }
    for (key, seqs) in settled {
        image.lanes.entry(key).and_modify(|lane| {
            lane.next = lane.next.max(seqs.end);
            lane.live.remove(seqs);
        });
    }
    image.prune();
    Ok(image)
}

/// The part of a run from `first` on, for when a copy overlaps its original.
fn from_message(disk: &mut dyn Disk, dir: &LogDir, run: RunImage, first: Seq) -> Result<RunImage, Failure> {
    let Some(skipped @ 1..) = first.checked_sub(run.first) else { return Ok(run) };
    let Extent { place, start, bytes } = run.extent;
    let record = read_or_empty(disk, &dir.segment(place.at.segment), place.range())?;
    let before = Batch::prefix(&record, start as usize, skipped as u32, usize::MAX);
    let extent = Extent { place, start: start + before.bytes.len() as u32, bytes: bytes - before.bytes.len() as u32 };
    Ok(RunImage {
        first,
        count: run.count - before.count,
        body_bytes: run.body_bytes - before.body_bytes,
        extent,
        ..run
    })
}
