//! The durable state of a log as plain data: what a checkpoint holds, and what replay builds on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::layout::{Place, SegmentId};
use super::record::{Entry, LaneKey, Messages, Record};
use crate::base::{RangeSet, Seq, Time};
use crate::message::Message;

/// Some messages inside a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Extent {
    pub place: Place,
    pub start: u32,
    pub bytes: u32,
}

impl Extent {
    pub fn payload_of(place: Place, bytes: usize) -> Self {
        Self { place, start: place.len - bytes as u32, bytes: bytes as u32 }
    }

    pub fn within_record(self) -> Range<usize> {
        self.start as usize..(self.start + self.bytes) as usize
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RunImage {
    pub first: Seq,
    pub count: u32,
    pub body_bytes: u32,
    pub time: Time,
    pub extent: Extent,
}

impl RunImage {
    pub fn of(record: &Record<'_>, messages: &Messages<'_>, first: Seq) -> Self {
        let Messages { count, body_bytes, .. } = *messages;
        let (time, extent) =
            (Message::first_of(record.payload).time(), Extent::payload_of(record.place, record.payload.len()));
        Self { first, count, body_bytes, time, extent }
    }

    pub fn seqs(&self) -> Range<Seq> {
        self.first..self.first + u64::from(self.count)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LaneImage {
    pub next: Seq,
    pub delivered: Seq,
    /// Each of these is in one of the runs.
    pub live: RangeSet,
    /// In order.
    pub runs: Vec<RunImage>,
}

impl LaneImage {
    pub fn push(&mut self, run: RunImage) {
        self.next = run.seqs().end;
        self.live.insert(run.seqs());
        self.runs.push(run);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    pub lanes: BTreeMap<LaneKey, LaneImage>,
}

impl Image {
    pub fn apply(&mut self, record: &Record<'_>) {
        match &record.entry {
            Entry::Append(messages) => {
                for (key, first) in messages.lanes.iter() {
                    self.lanes.entry(*key).or_default().push(RunImage::of(record, messages, *first));
                }
            }
            Entry::Settle(settled) => {
                for (key, seqs) in settled.iter() {
                    self.lanes.entry(*key).or_default().live.remove(seqs.clone());
                    self.retire(key, seqs.end);
                }
            }
            Entry::Copy(messages) => {
                messages.lanes.iter().for_each(|(key, first)| self.retire(key, first + u64::from(messages.count)));
            }
            Entry::Seal | Entry::Begin | Entry::End | Entry::Checkpoint => {}
        }
    }

    /// A record may name transient messages that the image never had. Their sequences must not be given out again.
    fn retire(&mut self, key: &LaneKey, end: Seq) {
        self.lanes.entry(*key).and_modify(|lane| lane.next = lane.next.max(end));
    }

    /// Drops the runs that hold nothing live.
    pub fn prune(&mut self) {
        for LaneImage { live, runs, .. } in self.lanes.values_mut() {
            runs.retain(|run| live.first_within(run.seqs()).is_some());
        }
    }

    /// After a crash, nothing tells which messages reached a client.
    pub fn assume_all_delivered(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.delivered = lane.next);
    }

    /// The records that hold live messages, in the order of the log.
    pub fn places(&self) -> BTreeSet<Place> {
        self.lanes.values().flat_map(|lane| &lane.runs).map(|run| run.extent.place).collect()
    }

    pub fn segments(&self) -> BTreeSet<SegmentId> {
        self.lanes.values().flat_map(|lane| &lane.runs).map(|run| run.extent.place.at.segment).collect()
    }
}
