//! Taking in published messages. Most queues take a batch whole and share its bytes with their neighbours;
//! priorities, deduplication, delays and a full queue need a look at each message.

use std::ops::Range;

use super::forward::Cause;
use super::keys::{Key, NO_KEY, Note, key_of};
use super::schedule::{Pending, Waiting};
use super::{Context, Queue, REFUSED_LANE, Role};
use crate::mail::Span;
use crate::message::death::{self, Reason};
use crate::message::{Batch, BatchBuilder, Message, Moved, Traits};
use crate::stats::Flow;
use crate::store::{Full, LaneId};
use crate::topology::{Overflow, QueueType, delay_ms};
use crate::wire::Properties;

/// How a queue takes a batch.
pub enum Intake {
    /// Append it to this lane, and then call [`Queue::appended`].
    Whole { lane: LaneId, persistent: bool },
    /// Call [`Queue::sift`].
    Sifted,
}

/// Enough for a record, a wrapper and a note for each message.
pub fn room_for(batch: &Batch) -> usize {
    batch.bytes.len() + batch.count as usize * 256
}

/// The messages that a sift has accepted and not stored yet.
#[derive(Default)]
struct Accepted<'a> {
    lines: Vec<(Vec<Message<'a>>, Vec<Key>)>,
    count: u64,
    body_bytes: u64,
}

impl Queue {
    /// Whether transient messages are stored like persistent ones. An original must last as long as its duplicates
    /// were promised to.
    pub(super) fn keeps_all(&self) -> bool {
        self.options.kind != QueueType::Classic || self.options.deduplicate
    }

    /// Whether such messages go to the log.
    pub fn logs(&self, traits: Traits) -> bool {
        self.lanes.durable && (traits.persistent || self.keeps_all())
    }

    #[inline]
    fn sifts(&self, batch: &Batch) -> bool {
        self.keys.is_some() || self.role == Role::Holder || self.sorts(batch)
    }

    /// The room in the log that a batch may need here, beyond what it shares with other queues.
    pub fn own_room(&self, batch: &Batch) -> usize {
        if self.sifts(batch) || self.refuses_when_full() { room_for(batch) } else { 0 }
    }

    /// Whether so many more messages are too many, and must be refused.
    #[inline]
    fn refuses(&self, count: u64, body_bytes: u64, traits: Traits) -> bool {
        self.refuses_when_full() && traits.moved.is_none() && self.would_overflow(count, body_bytes)
    }

    #[inline]
    pub fn intake(&mut self, batch: &Batch, traits: Traits) -> Intake {
        let is_inherited = traits.moved.is_some() && self.role == Role::Queue;
        if is_inherited || self.refuses(batch.count.into(), batch.body_bytes.into(), traits) || self.sifts(batch) {
            return Intake::Sifted;
        }
        Intake::Whole { lane: self.lines.line(0).lane, persistent: traits.persistent || self.keeps_all() }
    }

    /// A [`run`](Self::run) must follow.
    #[inline]
    pub fn appended(&mut self, batch: &Batch, traits: Traits, cx: &mut Context) {
        let was_empty = self.lines.count() == 0;
        self.lines.push(0, batch, traits, &cx.store);
        self.flow.add(Flow::Publish, batch.count.into(), cx.desk.now);
        self.offer_arrivals(was_empty && (traits.expiring || self.options.message_ttl_ms.is_some()), cx);
    }

    /// A waiting consumer gets a message however short its life, and before the queue counts as full.
    #[inline]
    fn offer_arrivals(&mut self, fleeting: bool, cx: &mut Context) {
        if (fleeting || self.would_overflow(0, 0)) && !self.is_stream() {
            // What is cold is tried again by the run.
            let _ = self.deliver(!fleeting, cx);
        }
    }

    /// Takes what it can of a batch. It reports the places of refused messages, and whether the publisher must wait
    /// for a sync. A [`run`](Self::run) must follow.
    pub fn sift(
        &mut self,
        batch: &Batch,
        traits: Traits,
        refused: &mut Vec<Range<u64>>,
        cx: &mut Context,
    ) -> Result<bool, Full> {
        let traits = Traits { persistent: traits.persistent || self.keeps_all(), ..traits };
        let logged = self.logs(traits);
        let mut sift = |cx: &mut Context| match self.role {
            Role::Holder => self.delay(batch, traits, cx),
            Role::Queue | Role::Leaving(_) => {
                self.inherit(batch, traits, cx).unwrap_or_else(|| self.sort(batch, traits, refused, cx))
            }
        };
        if logged { cx.atomically(room_for(batch), sift) } else { sift(cx) }.map(|()| logged)
    }

    fn delay(&mut self, batch: &Batch, traits: Traits, cx: &mut Context) -> Result<(), Full> {
        let (mut pending, mut last) = (Pending::for_batch(batch), (None, 0));
        for message in batch.iter() {
            let properties = message.properties();
            if properties.headers != last.0 {
                last = (properties.headers, delay_ms(&properties).unwrap_or(0) as u64);
            }
            let (due, number) = (message.time().after_whole_ms(last.1), self.schedule.next_ticket(cx.desk.now));
            pending.push(message, Waiting { due, number }, traits.persistent, cx.desk.now);
        }
        self.schedule.store(pending, self.lanes, cx).map(drop)
    }

    fn sort(
        &mut self,
        batch: &Batch,
        traits: Traits,
        refused: &mut Vec<Range<u64>>,
        cx: &mut Context,
    ) -> Result<(), Full> {
        let (mut accepted, mut turned_away) = (Accepted::default(), BatchBuilder::default());
        if self.lines.levels() == 1 {
            let keys = Vec::with_capacity(self.keys.as_ref().map_or(0, |_| batch.count as usize));
            accepted.lines.push((Vec::with_capacity(batch.count as usize), keys));
        }
        let is_new = matches!(traits.moved, None | Some(Moved::Late));
        let reads_keys = self.keys.as_ref().is_some_and(|keys| is_new || !keys.are_timed());
        let dead_letters =
            self.options.overflow == Some(Overflow::RejectPublishDlx) && self.options.dead_letter_exchange.is_some();
        for (place, message) in (0..).zip(batch.iter()) {
            let (properties, body_bytes) = (message.properties(), message.body().len() as u64);
            let key = if reads_keys { key_of(&properties) } else { NO_KEY };
            if is_new && self.is_duplicate(&key, &properties, cx) {
                continue;
            }
            if self.refuses(accepted.count + 1, accepted.body_bytes + body_bytes, traits) {
                self.store_accepted(std::mem::take(&mut accepted), batch, traits, cx)?;
                let _ = self.deliver(true, cx);
                if self.would_overflow(1, body_bytes) {
                    match refused.last_mut() {
                        Some(last) if last.end == place => last.end += 1,
                        _ => refused.push(place..place + 1),
                    }
                    dead_letters.then(|| turned_away.push_encoded(message));
                    continue;
                }
            }
            let number = self.line_for(&properties, cx);
            accepted.lines.resize_with(accepted.lines.len().max(usize::from(number) + 1), Default::default);
            let (messages, listed) = &mut accepted.lines[usize::from(number)];
            if let Some(keys) = &mut self.keys {
                let seq = cx.store.next(self.lines.line(number).lane) + messages.len() as u64;
                keys.learn(key, number, seq, cx.desk.now);
                listed.push(key);
            }
            messages.push(message);
            (accepted.count, accepted.body_bytes) = (accepted.count + 1, accepted.body_bytes + body_bytes);
        }
        self.store_accepted(accepted, batch, traits, cx)?;
        turned_away.finish().map_or(Ok(()), |dead| self.turn_away(&dead, traits, cx))
    }

    /// Dead-letters messages that there is no room for.
    pub(super) fn turn_away(&mut self, batch: &Batch, traits: Traits, cx: &mut Context) -> Result<(), Full> {
        let lane = self.lanes.open(REFUSED_LANE, &mut cx.store);
        let span = Span::new(REFUSED_LANE, cx.store.next(lane), batch.count.into());
        cx.store.append(&[lane], batch, traits.persistent)?;
        self.forwarder.push(span, Cause::Dead(Reason::MaxLength));
        Ok(())
    }

    /// Whether a refused message is dead-lettered here, so that its sender need not keep it.
    pub fn keeps_refused(&self) -> bool {
        self.options.overflow == Some(Overflow::RejectPublishDlx)
    }

    /// A message that died here and comes back is the original, not a copy of it.
    fn is_duplicate(&self, key: &Key, properties: &Properties<'_>, cx: &Context) -> bool {
        let died_here = |headers| death::history(headers).any(|entry| death::field(entry, "queue") == &*self.def.name);
        self.keys.as_ref().is_some_and(|keys| keys.knows(key, &self.lines, cx))
            && !properties.headers.is_some_and(died_here)
    }

    fn store_accepted(
        &mut self,
        accepted: Accepted<'_>,
        whole: &Batch,
        traits: Traits,
        cx: &mut Context,
    ) -> Result<(), Full> {
        let was_empty = self.lines.count() == 0;
        self.flow.add(Flow::Publish, accepted.count, cx.desk.now);
        for (number, (messages, listed)) in (0..).zip(accepted.lines) {
            let (Some(batch), lane) = (whole.select(&messages), self.lines.line(number).lane) else { continue };
            cx.store.append(&[lane], &batch, traits.persistent)?;
            self.lines.push(number, &batch, traits, &cx.store);
            let span = Span::new(number, self.lines.last_batch, batch.count.into());
            if traits.moved == Some(Moved::Delivered) {
                cx.store.mark_delivered(lane, span.seqs.end);
                self.doubt(&span);
            }
            if let Some(keys) = &self.keys {
                keys.store(&Note { time: cx.desk.now, span, keys: &listed }, traits.persistent, cx)?;
            }
        }
        self.offer_arrivals(was_empty && (traits.expiring || self.options.message_ttl_ms.is_some()), cx);
        Ok(())
    }
}
