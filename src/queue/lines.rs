//! The ready messages of a queue: one line for each priority.

use smallvec::SmallVec;

use super::context::Lanes;
use crate::base::{LaneNumber, RangeSet, Seq, Time};
use crate::mail::Span;
use crate::message::{Batch, Traits};
use crate::store::{LaneId, Store};

pub struct Line {
    pub lane: LaneId,
    pub ready: RangeSet,
    /// Messages before this one may have an `expiration`.
    pub expiring_until: Seq,
    /// When to look whether the head has expired.
    pub check_at: Time,
}

pub struct Lines {
    lines: SmallVec<Line, 1>,
    count: u64,
    /// The size of the ready bodies. It is kept only for a limit, since it takes reading what is requeued.
    body_bytes: Option<u64>,
    /// Where the last batch starts.
    pub last_batch: Seq,
}

impl Lines {
    pub fn open(lanes: Lanes, max_priority: u8, store: &mut Store) -> Self {
        let first = lanes.open(0, store);
        let last_batch = store.next(first).saturating_sub(1);
        let mut lines = Self { lines: SmallVec::new(), count: 0, body_bytes: None, last_batch };
        lines.open_up_to(max_priority.into(), lanes, store);
        lines
    }

    /// Adds the lines that are missing. Once the bodies are [weighed](Self::weigh), their lanes must be empty.
    pub fn open_up_to(&mut self, last: LaneNumber, lanes: Lanes, store: &mut Store) {
        for lane in self.levels()..=last {
            let lane = lanes.open(lane, store);
            let ready = store.live(lane).clone();
            self.count += ready.len();
            self.lines.push(Line { lane, ready, expiring_until: store.next(lane), check_at: Time(0) });
        }
    }

    /// Starts or stops keeping the size of the bodies, after a change of options.
    pub fn weigh(&mut self, wanted: bool, store: &mut Store) {
        self.lines.iter_mut().for_each(|line| line.check_at = Time(0));
        let ranges = self.lines.iter().flat_map(|line| line.ready.iter().map(|seqs| (line.lane, seqs)));
        let weigh = || ranges.map(|(lane, seqs)| store.body_bytes(lane, seqs)).sum();
        self.body_bytes = wanted.then(|| self.body_bytes.unwrap_or_else(weigh));
    }

    pub fn levels(&self) -> LaneNumber {
        self.lines.len() as LaneNumber
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes.unwrap_or(0)
    }

    pub fn line(&mut self, number: LaneNumber) -> &mut Line {
        &mut self.lines[usize::from(number)]
    }

    /// `None` if the lane is not a line.
    pub fn lane(&self, number: LaneNumber) -> Option<LaneId> {
        self.lines.get(usize::from(number)).map(|line| line.lane)
    }

    pub fn ready(&self, number: LaneNumber) -> &RangeSet {
        &self.lines[usize::from(number)].ready
    }

    fn heads(&self) -> impl DoubleEndedIterator<Item = Span> {
        self.lines
            .iter()
            .enumerate()
            .filter_map(|(at, line)| Some(Span { lane: at as LaneNumber, seqs: line.ready.first()? }))
    }

    /// The messages that go to consumers next.
    #[inline]
    pub fn most_urgent(&self) -> Option<Span> {
        self.heads().next_back()
    }

    /// The messages that are dropped first.
    pub fn least_urgent(&self) -> Option<Span> {
        self.heads().next()
    }

    pub fn next_expiry(&self) -> Time {
        self.lines.iter().map(|line| line.check_at).fold(Time::NEVER, Time::min)
    }

    /// Makes a batch ready that has just been appended to a line's lane.
    #[inline]
    pub fn push(&mut self, number: LaneNumber, batch: &Batch, traits: Traits, store: &Store) {
        let line = &mut self.lines[usize::from(number)];
        let end = store.next(line.lane);
        self.last_batch = end - u64::from(batch.count);
        if line.ready.is_empty() {
            line.check_at = Time(0);
        }
        if traits.expiring {
            line.expiring_until = end;
        }
        line.ready.insert(self.last_batch..end);
        self.count += u64::from(batch.count);
        self.body_bytes = self.body_bytes.map(|total| total + u64::from(batch.body_bytes));
    }

    #[inline]
    pub fn take(&mut self, span: &Span, body_bytes: Option<u64>, store: &mut Store) {
        let line = &mut self.lines[usize::from(span.lane)];
        line.ready.remove(span.seqs.clone());
        line.check_at = Time(0);
        self.count -= span.count();
        if let Some(total) = &mut self.body_bytes {
            *total = total.saturating_sub(body_bytes.unwrap_or_else(|| store.body_bytes(line.lane, span.seqs.clone())));
        }
    }

    pub fn restore(&mut self, span: &Span, store: &mut Store) {
        let line = &mut self.lines[usize::from(span.lane)];
        line.ready.insert(span.seqs.clone());
        line.check_at = Time(0);
        self.count += span.count();
        if let Some(total) = &mut self.body_bytes {
            *total += store.body_bytes(line.lane, span.seqs.clone());
        }
    }
}
