//! The index of one lane: which messages are live, and which blob holds each. It has an entry for a run of
//! messages, not for each, and compaction merges runs; that keeps it small without paging it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::blobs::{BlobId, Blobs};
use super::crumbs::Crumbs;
use super::drafts::Draft;
use super::log::Log;
use super::record::LaneKey;
use super::segments::Segments;
use crate::base::{RangeSet, Seq, Time};
use crate::message::{Batch, Message};

/// How many messages a read passes over before it asks for an index of the blob.
const WALK_MAX: u64 = 8;

/// Neighbouring messages that lie end to end in one blob.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub blob: BlobId,
    pub count: u32,
    pub live: u32,
    pub bytes: u32,
    pub body_bytes: u32,
    /// The time of the first message.
    pub time: Time,
    pub durable: bool,
}

impl Run {
    pub fn of(batch: &Batch, blob: BlobId, durable: bool) -> Self {
        let Batch { count, body_bytes, .. } = *batch;
        Self {
            blob,
            count,
            live: count,
            bytes: batch.bytes.len() as u32,
            body_bytes,
            time: batch.first().time(),
            durable,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.live == self.count
    }

    pub fn seqs(&self, end: Seq) -> Range<Seq> {
        end - u64::from(self.count)..end
    }

    pub fn release(&self, blobs: &mut Blobs, segments: &mut Segments) {
        blobs.adjust(self.blob, -1, -i32::from(self.is_whole()), segments);
    }
}

/// Where the last read ended, so that the next one need not walk its run from the start.
#[derive(Clone, Copy, Default)]
struct Cursor {
    run_start: Seq,
    seq: Seq,
    offset: usize,
}

pub struct Lane {
    pub key: LaneKey,
    /// Whether persistent messages outlive a restart here.
    pub durable: bool,
    pub next: Seq,
    /// Messages before this one may have been delivered.
    pub delivered: Seq,
    pub live: RangeSet,
    /// By the sequence that follows each.
    pub runs: BTreeMap<Seq, Run>,
    pub draft: Option<Box<Draft>>,
    pub crumbs: Crumbs,
    cursor: Cursor,
}

impl Lane {
    pub fn new(key: LaneKey, durable: bool) -> Self {
        let (live, runs, crumbs, cursor) = Default::default();
        Self { key, durable, next: 0, delivered: 0, live, runs, draft: None, crumbs, cursor }
    }

    pub fn push(&mut self, run: Run) {
        self.next += u64::from(run.count);
        self.live.insert(run.seqs(self.next));
        self.runs.insert(self.next, run);
    }

    /// About how much is live, going by the oldest messages or by these new ones, whichever are smaller.
    pub fn estimated_bytes(&self, newest: &Batch) -> u64 {
        let oldest_each = self.runs.first_key_value().map_or(0, |(_, run)| run.bytes / run.count);
        self.live.len() * u64::from(oldest_each.min(newest.bytes.len() as u32 / newest.count))
    }

    /// The run that holds `seq`, or else the next one.
    #[inline]
    pub fn run_from(&self, seq: Seq) -> Option<(Range<Seq>, Run)> {
        let first = self.runs.first_key_value().filter(|(end, _)| **end > seq);
        first.or_else(|| self.runs.range(seq + 1..).next()).map(|(end, run)| (run.seqs(*end), *run))
    }

    /// Messages from the start of `seqs`, which is live, within one run. `None` while they are cold.
    #[inline]
    pub fn read(&mut self, seqs: Range<Seq>, limit: ReadLimit, blobs: &mut Blobs, log: &mut Log) -> Option<Batch> {
        match &self.draft {
            Some(draft) if seqs.start >= self.next => draft.read(seqs, limit.bytes),
            _ => self.read_firm(seqs, limit, blobs, log),
        }
    }

    #[inline]
    pub fn read_firm(&mut self, seqs: Range<Seq>, limit: ReadLimit, blobs: &mut Blobs, log: &mut Log) -> Option<Batch> {
        let (held, run) = self.run_from(seqs.start)?;
        let mut data = blobs.load(run.blob, log, limit.wait)?;
        if held.start == seqs.start && held.end <= seqs.end && data.len() <= limit.bytes {
            return Some(Batch { bytes: data.clone(), count: run.count, body_bytes: run.body_bytes });
        }
        if self.cursor.run_start != held.start || self.cursor.seq > seqs.start {
            self.cursor = Cursor { run_start: held.start, seq: held.start, offset: 0 };
        }
        if seqs.start - self.cursor.seq > WALK_MAX {
            let offset = blobs.offset_of(run.blob, (seqs.start - held.start) as usize, run.count)?;
            self.cursor = Cursor { run_start: held.start, seq: seqs.start, offset };
            data = blobs.load(run.blob, log, limit.wait)?;
        }
        let skip = |offset, _| offset + Message::first_of(&data[offset..]).as_bytes().len();
        let offset = (self.cursor.seq..seqs.start).fold(self.cursor.offset, skip);
        let batch = Batch::prefix(data, offset, (seqs.end.min(held.end) - seqs.start) as u32, limit.bytes);
        // The cursor stays on the last message read, since a look at the head is often followed by taking it.
        self.cursor = match batch.count {
            1 => Cursor { seq: seqs.start, offset, ..self.cursor },
            count => Cursor { seq: seqs.start + u64::from(count), offset: offset + batch.bytes.len(), ..self.cursor },
        };
        Some(batch)
    }

    /// Takes out the live ones of these messages. Says whether any was durable, and how many runs ended.
    pub fn remove(&mut self, seqs: Range<Seq>, blobs: &mut Blobs, segments: &mut Segments) -> (bool, usize) {
        let (mut durable, runs_before) = (false, self.runs.len());
        while let Some(mut gone) = self.live.take_within(seqs.clone()) {
            while let Some((held, mut run)) = (!gone.is_empty()).then(|| self.run_from(gone.start)).flatten() {
                let count = (gone.end.min(held.end) - gone.start) as u32;
                if count == run.live {
                    run.release(blobs, segments);
                    self.runs.remove(&held.end);
                } else {
                    if run.is_whole() {
                        blobs.adjust(run.blob, 0, -1, segments);
                    }
                    run.live -= count;
                    self.runs.insert(held.end, run);
                }
                durable |= run.durable;
                gone.start += u64::from(count);
            }
        }
        (durable, runs_before - self.runs.len())
    }
}

#[derive(Clone, Copy)]
pub struct ReadLimit {
    /// A read ends with the message that reaches this size.
    pub bytes: usize,
    /// Whether to wait for the disk. Only starting up may.
    pub wait: bool,
}
