//! A channel's delivery tags, and which messages they stand for. It has an entry for a batch, not for each message.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::{LaneNumber, QueueId, RangeSet, Seq, Time};
use crate::mail::{Delivery, Span};

struct Held {
    tags: Range<u64>,
    /// How many of them are not released.
    live: u32,
    queue: QueueId,
    lane: LaneNumber,
    first: Seq,
    consumer: Option<u32>,
    delivered: Time,
    timeout_ms: u64,
}

impl Held {
    /// Its messages among those with these tags.
    fn span(&self, tags: &Range<u64>) -> Span {
        let start = tags.start.max(self.tags.start);
        Span::new(self.lane, self.first + start - self.tags.start, tags.end.min(self.tags.end) - start)
    }
}

#[derive(Default)]
pub struct Unacked {
    last_tag: u64,
    /// The tags that the client may still settle.
    pub open: RangeSet,
    held: VecDeque<Held>,
    /// How many entries of `held` have nothing live.
    hollow: usize,
    consumed: u64,
    /// No delivery times out before this.
    check_at: Time,
}

impl Unacked {
    /// How many messages that came to consumers are not released.
    pub fn consumed_count(&self) -> u64 {
        self.consumed
    }

    /// The queues of the messages that are not released, with repeats.
    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.held.iter().filter(|held| held.live > 0).map(|held| held.queue)
    }

    pub fn next_tags(&mut self, count: u32) -> Range<u64> {
        self.last_tag += u64::from(count);
        self.last_tag + 1 - u64::from(count)..self.last_tag + 1
    }

    pub fn hold(&mut self, tags: Range<u64>, delivery: &Delivery, consumer: Option<u32>, now: Time, timeout_ms: u64) {
        let Delivery { queue, lane, first, ref batch, .. } = *delivery;
        self.open.insert(tags.clone());
        self.consumed += consumer.map_or(0, |_| batch.count.into());
        self.check_at = self.check_at.min(now.plus_ms(timeout_ms));
        self.held.push_back(Held { tags, live: batch.count, queue, lane, first, consumer, delivered: now, timeout_ms });
    }

    /// Where the entry with this tag is.
    fn place_of(&self, tag: u64) -> usize {
        let is_first = self.held.front().is_some_and(|held| held.tags.end > tag);
        if is_first { 0 } else { self.held.partition_point(|held| held.tags.end <= tag) }
    }

    /// What tags stand for that are not released.
    pub fn spans(&self, tags: Range<u64>) -> impl Iterator<Item = (QueueId, Span)> {
        let from = self.held.range(self.place_of(tags.start)..);
        from.map_while(move |held| (held.tags.start < tags.end).then(|| (held.queue, held.span(&tags))))
    }

    /// Lets go of tags that have been taken out of `open`, and says what they stood for.
    pub fn release(&mut self, mut tags: Range<u64>, mut each: impl FnMut(QueueId, Span, Option<u32>)) {
        for held in self.held.range_mut(self.place_of(tags.start)..) {
            let span = held.span(&tags);
            let count = span.count();
            each(held.queue, span, held.consumer);
            held.live -= count as u32;
            self.hollow += usize::from(held.live == 0);
            self.consumed -= held.consumer.map_or(0, |_| count);
            tags.start += count;
            if tags.is_empty() {
                break;
            }
        }
        while self.held.pop_front_if(|held| held.live == 0).is_some() {
            self.hollow -= 1;
        }
        if self.hollow > 32 + self.held.len() / 2 {
            self.held.retain(|held| held.live > 0);
            self.hollow = 0;
        }
    }

    /// The timeout that a delivery has outstayed, if any has.
    pub fn overdue(&mut self, now: Time) -> Option<u64> {
        if now <= self.check_at {
            return None;
        }
        let deadlines = self
            .held
            .iter()
            .filter(|held| held.live > 0)
            .map(|held| (held.delivered.plus_ms(held.timeout_ms), held.timeout_ms));
        let (deadline, timeout_ms) = deadlines.min().unwrap_or((Time::NEVER, 0));
        self.check_at = deadline;
        self.held.shrink_to(2 * self.held.len());
        (now > deadline).then_some(timeout_ms)
    }
}
