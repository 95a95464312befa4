//! How often messages have come back, and until when they wait for a retry. Changes are kept as notes in a lane of
//! their own, which is rewritten when it has grown well past what it describes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::context::Lanes;
use super::{Context, MARKS_LANE};
use crate::base::{LaneNumber, Seq, Time};
use crate::mail::Span;
use crate::message::{Batch, Envelope};

/// A count of saved marks that makes the next save write them all.
const OUT_OF_DATE: usize = usize::MAX / 2;

/// What is known of some neighbouring messages. Its encoding is part of the format on disk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub lane: LaneNumber,
    pub start: Seq,
    pub end: Seq,
    pub returns: u64,
    pub due: Time,
}

impl Mark {
    pub fn new(span: &Span, returns: u64, due: Time) -> Self {
        Self { lane: span.lane, start: span.seqs.start, end: span.seqs.end, returns, due }
    }

    pub fn span(&self) -> Span {
        Span { lane: self.lane, seqs: self.start..self.end }
    }
}

#[derive(Default)]
pub struct Marks {
    by_end: BTreeMap<(LaneNumber, Seq), Mark>,
    unsaved: Vec<Mark>,
    /// How many marks the lane holds, outdated ones included.
    saved: usize,
}

impl Marks {
    /// The marks of the messages that are still there.
    pub fn recover(&mut self, lanes: Lanes, cx: &mut Context) -> Vec<Mark> {
        let notes = lanes.open(MARKS_LANE, &mut cx.store);
        cx.scan(notes, 0..Seq::MAX, |_, batch| {
            let marks =
                batch.iter().flat_map(|note| postcard::from_bytes::<Vec<Mark>>(note.body()).unwrap_or_default());
            marks.for_each(|mark| self.set(mark));
        });
        let mut alive = Vec::new();
        for mark in std::mem::take(self).by_end.into_values() {
            let lane = lanes.open(mark.lane, &mut cx.store);
            alive.extend(cx.store.live(lane).within(mark.start..mark.end).map(|seqs| Mark {
                start: seqs.start,
                end: seqs.end,
                ..mark
            }));
        }
        alive.iter().for_each(|mark| self.set(*mark));
        // The places of lost transient messages are used again, so no older note may stay.
        self.saved = OUT_OF_DATE;
        self.save(lanes, cx);
        alive
    }

    fn first_from(&self, lane: LaneNumber, seq: Seq) -> Option<Mark> {
        self.by_end.range((lane, seq + 1)..=(lane, Seq::MAX)).next().map(|(_, mark)| *mark)
    }

    /// Where the last message that has returned ends.
    pub fn end(&self, lane: LaneNumber) -> Seq {
        self.by_end.range((lane, 0)..=(lane, Seq::MAX)).next_back().map_or(0, |(_, mark)| mark.end)
    }

    pub fn at(&self, lane: LaneNumber, seq: Seq) -> Option<Mark> {
        self.first_from(lane, seq).filter(|mark| mark.start <= seq)
    }

    /// Where the messages that have returned as often as this one end, and how often that is.
    #[inline]
    pub fn returns_at(&self, lane: LaneNumber, seq: Seq) -> (Seq, u64) {
        match (!self.by_end.is_empty()).then(|| self.first_from(lane, seq)).flatten() {
            Some(mark) if mark.start <= seq => (mark.end, mark.returns),
            Some(mark) => (mark.start, 0),
            None => (Seq::MAX, 0),
        }
    }

    pub fn set(&mut self, mark: Mark) {
        self.forget(&mark.span());
        self.by_end.insert((mark.lane, mark.end), mark);
        self.unsaved.push(mark);
    }

    #[inline]
    pub fn forget(&mut self, span: &Span) {
        let Span { lane, ref seqs } = *span;
        while !self.by_end.is_empty() {
            let Some(mark) = self.first_from(lane, seqs.start).filter(|mark| mark.start < seqs.end) else { return };
            self.by_end.remove(&(lane, mark.end));
            let rests = [Mark { end: seqs.start, ..mark }, Mark { start: seqs.end, ..mark }];
            self.by_end
                .extend(rests.into_iter().filter(|rest| rest.start < rest.end).map(|rest| ((lane, rest.end), rest)));
        }
    }

    pub fn is_out_of_date_on_disk(&self) -> bool {
        self.saved == OUT_OF_DATE
    }

    /// On a full disk nothing is written, and the next save writes everything.
    #[inline]
    pub fn save(&mut self, lanes: Lanes, cx: &mut Context) {
        let outgrown = self.saved > 0 && (self.by_end.is_empty() || self.saved > 2 * self.by_end.len() + 1024);
        if !lanes.durable || (self.unsaved.is_empty() && !outgrown) {
            return self.unsaved.clear();
        }
        let lane = lanes.open(MARKS_LANE, &mut cx.store);
        let (older, unsaved) = (0..cx.store.next(lane), std::mem::take(&mut self.unsaved));
        let marks = if outgrown { self.by_end.values().copied().collect() } else { unsaved };
        if !marks.is_empty() {
            let body = postcard::to_vec(&marks).expect("a vector takes any marks");
            if cx
                .store
                .append(&[lane], &Batch::of(&Envelope { time: cx.desk.now, ..Envelope::default() }, &body), true)
                .is_err()
            {
                self.saved = OUT_OF_DATE;
                return;
            }
        }
        self.saved = if outgrown { 0 } else { self.saved } + marks.len();
        if outgrown {
            cx.store.settle(lane, older);
        }
    }
}
