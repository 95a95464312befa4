//! The places of messages that are due soon, in order. A heap for each millisecond keeps every heap in the cache.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::base::{LaneNumber, Seq, Time};
use crate::mail::Span;

/// A span's ticket, and where it is.
type Entry = Reverse<(u64, LaneNumber, Seq, Seq)>;

fn span_of(Reverse((_, lane, start, end)): Entry) -> Span {
    Span { lane, seqs: start..end }
}

#[derive(Default)]
pub struct Agenda {
    by_time: BTreeMap<Time, BinaryHeap<Entry>>,
    spans: usize,
}

impl Agenda {
    pub fn spans(&self) -> usize {
        self.spans
    }

    #[inline]
    pub fn next_due(&self) -> Time {
        self.by_time.first_key_value().map_or(Time::NEVER, |(due, _)| *due)
    }

    /// Spans that are due together leave in the order of their tickets.
    pub fn push(&mut self, Span { lane, seqs }: Span, due: Time, ticket: u64) {
        self.by_time.entry(due).or_default().push(Reverse((ticket, lane, seqs.start, seqs.end)));
        self.spans += 1;
    }

    pub fn pop(&mut self, until: Time) -> Option<(Time, Span)> {
        let mut first = self.by_time.first_entry().filter(|first| *first.key() <= until)?;
        let (due, entry) = (*first.key(), first.get_mut().pop()?);
        if first.get().is_empty() {
            first.remove();
        }
        self.spans -= 1;
        Some((due, span_of(entry)))
    }

    pub fn into_spans(self) -> impl Iterator<Item = Span> {
        self.by_time.into_values().flatten().map(span_of)
    }
}
