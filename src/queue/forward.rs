//! Passing messages on to other queues: dead letters, and delayed messages that are due. A message stays here until
//! every target has it safely, and only a window of them is on its way at a time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use slab::Slab;

use super::{Context, Queue, Step};
use crate::base::limits::MIB;
use crate::base::{QueueId, RangeSet, Time};
use crate::mail::{Mail, Outbox, Publish, Receipt, Sender, Span, Verdict};
use crate::message::death::Reason;
use crate::message::{Batch, BatchBuilder, Moved, Traits};

const WINDOW_BYTES: usize = 4 * MIB;
/// Past this many waiting spans, nothing more comes due.
const WAITING_SPANS_MAX: usize = 4096;
/// How long a target that refused is left alone.
const RETRY_MS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Dead(Reason),
    Due,
    /// They go to this queue as they are, apart from the schedule's wrapper.
    Moved {
        heir: QueueId,
        part: Moved,
        is_wrapped: bool,
    },
}

/// Messages that were sent together.
struct Flight {
    spans: Vec<Span>,
    bytes: usize,
    /// How many of its shares are not safe yet.
    open: usize,
}

/// What one target gets of a flight.
struct Share {
    flight: usize,
    queue: QueueId,
    batch: Batch,
    traits: Traits,
    /// The places in the batch. A cluster can refuse some and then, once a link has ended, all of them.
    refused: RangeSet,
}

impl Share {
    /// The messages that must be sent again.
    fn take_refused(&mut self) -> Option<Batch> {
        let (refused, mut again) = (std::mem::take(&mut self.refused), BatchBuilder::default());
        refused.first()?;
        let unsafe_messages = (0..).zip(self.batch.iter()).filter(|(place, _)| refused.contains(*place));
        unsafe_messages.for_each(|(_, message)| again.push_encoded(message));
        again.finish()
    }
}

#[derive(Default)]
pub struct Forwarder {
    waiting: VecDeque<(Span, Cause)>,
    flights: Slab<Flight>,
    flying_bytes: usize,
    /// By the number of their first message.
    sent: BTreeMap<u64, Share>,
    next_number: u64,
    refused: VecDeque<(Time, Share)>,
}

impl Forwarder {
    pub fn push(&mut self, span: Span, cause: Cause) {
        if !self.waiting.back_mut().is_some_and(|(last, same)| *same == cause && last.join(&span)) {
            self.waiting.push_back((span, cause));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.flights.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() < WAITING_SPANS_MAX
    }

    pub fn retry_time(&self) -> Time {
        self.refused.front().map_or(Time::NEVER, |(at, _)| *at)
    }

    fn note_refusal(&mut self, numbers: Range<u64>) {
        if let Some((first, share)) = self.sent.range_mut(..=numbers.start).next_back() {
            share.refused.include(numbers.start - first..numbers.end - first);
        }
    }

    fn send(&mut self, share: Share, from: QueueId, outbox: &mut Outbox) {
        let Share { queue, traits, ref batch, .. } = share;
        let receipt = Some(Receipt { to: Sender::Queue(from), first: self.next_number });
        let publish = Publish { queues: [queue][..].into(), batch: batch.clone(), traits, receipt };
        outbox.send(queue.core(outbox.cores()), Mail::Publish(publish));
        self.next_number += u64::from(batch.count);
        self.sent.insert(self.next_number - u64::from(share.batch.count), share);
    }
}

impl Queue {
    /// Passes on those that are live.
    pub(super) fn forward_all(&mut self, Span { lane, seqs }: Span, cause: Cause, cx: &mut Context) {
        let id = self.lanes.open(lane, &mut cx.store);
        cx.store.live(id).within(seqs).for_each(|seqs| self.forwarder.push(Span { lane, seqs }, cause));
    }

    #[inline]
    pub(super) fn forward(&mut self, cx: &mut Context) -> Step {
        while let Some((_, share)) = self.forwarder.refused.pop_front_if(|(at, _)| *at <= cx.desk.now) {
            self.forwarder.send(share, self.def.id, &mut cx.desk.outbox);
        }
        // One flight leaves whatever else the turn has cost, so that what dies cannot outrun what is sent.
        while !self.forwarder.waiting.is_empty() && self.forwarder.flying_bytes < WINDOW_BYTES {
            self.launch(cx)?;
            if cx.is_spent() {
                break;
            }
        }
        Ok(())
    }

    fn launch(&mut self, cx: &mut Context) -> Step {
        let (mut flight, mut outcome) = (Flight { spans: Vec::new(), bytes: 0, open: 0 }, Ok(()));
        while let Some((span, cause)) =
            self.forwarder.waiting.front().cloned().filter(|_| flight.bytes < 4 * Batch::FULL_BYTES)
        {
            let lane = self.lanes.open(span.lane, &mut cx.store);
            let Ok(batch) = cx.read(lane, span.seqs.clone(), usize::MAX).inspect_err(|cold| outcome = Err(*cold))
            else {
                break;
            };
            let read = Span::new(span.lane, span.seqs.start, batch.count.into());
            self.forwarder.waiting[0].0.seqs.start = read.seqs.end;
            self.forwarder.waiting.pop_front_if(|(rest, _)| rest.count() == 0);
            flight.bytes += batch.bytes.len() + self.stage(&batch, cause, &mut cx.desk);
            flight.spans.push(read);
        }
        let forwarder = &mut self.forwarder;
        forwarder.next_number = forwarder.next_number.max(cx.first_number());
        forwarder.flying_bytes += flight.bytes;
        let id = forwarder.flights.insert(flight);
        cx.desk.staging.drain(|parcel| {
            forwarder.flights[id].open += parcel.queues.len();
            for &queue in parcel.queues {
                let share = Share {
                    flight: id,
                    queue,
                    batch: parcel.batch.clone(),
                    traits: parcel.traits,
                    refused: RangeSet::default(),
                };
                forwarder.send(share, self.def.id, &mut cx.desk.outbox);
            }
        });
        self.land_if_safe(id, cx);
        outcome
    }

    fn land_if_safe(&mut self, id: usize, cx: &mut Context) {
        if self.forwarder.flights[id].open == 0 {
            let flight = self.forwarder.flights.remove(id);
            self.forwarder.flying_bytes -= flight.bytes;
            flight.spans.into_iter().for_each(|span| self.remove(span, cx));
        }
    }

    pub(super) fn forwarded(&mut self, verdict: Verdict, cx: &mut Context) {
        match verdict {
            Verdict::Refused(numbers) => self.forwarder.note_refusal(numbers),
            Verdict::Handled { first } => {
                let Some(mut share) = self.forwarder.sent.remove(&first) else { return };
                if let Some(batch) = share.take_refused() {
                    return self.forwarder.refused.push_back((cx.desk.now.plus_ms(RETRY_MS), Share { batch, ..share }));
                }
                self.forwarder.flights[share.flight].open -= 1;
                self.land_if_safe(share.flight, cx);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Envelope;

    #[test]
    fn all_that_was_refused_goes_again_in_whatever_order_the_refusals_come() {
        let (mut forwarder, mut builder) = (Forwarder::default(), BatchBuilder::default());
        for body in 0..6u8 {
            builder.push(&Envelope::default(), &[body]);
        }
        let (batch, traits, refused) = (builder.finish().unwrap(), Traits::default(), RangeSet::default());
        forwarder.sent.insert(100, Share { flight: 0, queue: QueueId(1), batch, traits, refused });
        [102..103, 101..105].into_iter().for_each(|numbers| forwarder.note_refusal(numbers));
        let again = forwarder.sent.remove(&100).unwrap().take_refused().unwrap();
        assert_eq!(Vec::from_iter(again.iter().map(|message| message.body()[0])), [1, 2, 3, 4]);
    }
}
