//! Acks, nacks and rejects. Those of neighbouring tags travel to their queue as one command.

use std::ops::Range;

use super::Cx;
use super::channel::Channel;
use crate::base::{ConsumerId, QueueId, Time};
use crate::mail::{Command, Delivery, Desk, Outcome};
use crate::stats::Flow;
use crate::wire::{Code, Error};

/// Tags that the client has settled in this read.
pub struct Settlement {
    tags: Range<u64>,
    outcome: Outcome,
    /// Every tag from these up to here is open.
    open_until: u64,
}

impl Channel {
    /// Gives a delivery its tags, and says the first. Without a timeout it needs no ack, and is settled at once.
    #[inline]
    pub(super) fn hold(
        &mut self,
        delivery: &Delivery,
        consumer: Option<u32>,
        timeout_ms: Option<u64>,
        desk: &mut Desk,
    ) -> u64 {
        let tags = self.unacked.next_tags(delivery.batch.count);
        let (count, no_ack) = (tags.end - tags.start, timeout_ms.is_none());
        desk.count(&mut self.flow, if consumer.is_some() { Flow::delivered(no_ack) } else { Flow::got(no_ack) }, count);
        if delivery.redelivered {
            desk.count(&mut self.flow, Flow::Redeliver, count);
        }
        match timeout_ms {
            Some(timeout_ms) => self.unacked.hold(tags.clone(), delivery, consumer, desk.now, timeout_ms),
            None => {
                let consumer = consumer.map(|serial| self.consumer_id(serial));
                self.command(
                    delivery.queue,
                    Command::Settle { span: delivery.span(), outcome: Outcome::Taken, consumer },
                    desk,
                );
            }
        }
        tags.start
    }

    #[inline]
    pub(super) fn ack(&mut self, tag: u64, multiple: bool, cx: &mut Cx<'_>) -> Result<(), Error> {
        self.settle(tag, multiple, Outcome::Acked, cx)
    }

    #[inline]
    pub(super) fn settle(&mut self, tag: u64, multiple: bool, outcome: Outcome, cx: &mut Cx<'_>) -> Result<(), Error> {
        match &mut self.settlement {
            Some(last) if !multiple && tag == last.tags.end && tag < last.open_until && outcome == last.outcome => {
                last.tags.end += 1;
                Ok(())
            }
            _ => self.start_settlement(tag, multiple, outcome, cx),
        }
    }

    fn start_settlement(&mut self, tag: u64, multiple: bool, outcome: Outcome, cx: &mut Cx<'_>) -> Result<(), Error> {
        // What a client publishes before it settles must not be overtaken.
        if self.settlement.is_some() || multiple {
            self.flush(cx);
        }
        let open = (tag < u64::MAX)
            .then(|| self.unacked.open.first_within(tag..u64::MAX))
            .flatten()
            .filter(|open| open.start == tag);
        match (open, multiple) {
            (Some(open), false) => {
                self.settlement = Some(Settlement { tags: tag..tag + 1, outcome, open_until: open.end })
            }
            (Some(_), true) => self.settle_within(0..tag + 1, outcome, cx.desk),
            (None, true) if tag == 0 => self.settle_within(0..u64::MAX, outcome, cx.desk),
            (None, _) => return Err(Code::PreconditionFailed.because(format_args!("unknown delivery tag {tag}"))),
        }
        Ok(())
    }

    pub(super) fn flush_settlement(&mut self, desk: &mut Desk) {
        if let Some(Settlement { tags, outcome, .. }) = self.settlement.take() {
            self.settle_within(tags, outcome, desk);
        }
    }

    fn settle_within(&mut self, bounds: Range<u64>, outcome: Outcome, desk: &mut Desk) {
        while let Some(tags) = self.unacked.open.take_within(bounds.clone()) {
            match &mut self.transaction {
                Some(transaction) => transaction.settled.push((tags, outcome)),
                None => self.release_tags(tags, outcome, None, desk),
            }
        }
    }

    /// Settles every open tag now, even in a transaction.
    pub(super) fn settle_all(&mut self, outcome: Outcome, desk: &mut Desk) {
        while let Some(tags) = self.unacked.open.take_within(0..u64::MAX) {
            self.release_tags(tags, outcome, None, desk);
        }
    }

    /// Tells the queues, and adds them to `told`.
    pub(super) fn release_tags(
        &mut self,
        tags: Range<u64>,
        outcome: Outcome,
        mut told: Option<&mut Vec<QueueId>>,
        desk: &mut Desk,
    ) {
        if outcome == Outcome::Acked {
            desk.count(&mut self.flow, Flow::Ack, tags.end - tags.start);
        }
        self.unacked.release(tags, |queue, span, consumer| {
            let consumer = consumer.map(|serial| ConsumerId { channel: self.id, serial });
            let core = desk.outbox.command(queue, Command::Settle { span, outcome, consumer });
            self.touched.insert(core);
            told.iter_mut().for_each(|told| told.push(queue));
        });
        self.grant_permits(desk);
    }

    /// A channel that waits for an answer is left alone until it has that.
    pub(super) fn check_timeout(&mut self, now: Time) -> Result<(), Error> {
        match self.is_ready().then(|| self.unacked.overdue(now)).flatten() {
            None => Ok(()),
            Some(timeout_ms) => Err(Code::PreconditionFailed.because(format_args!(
                "delivery acknowledgement on channel {} timed out. Timeout value used: {timeout_ms} ms. \
                 This timeout value can be configured, see consumers doc guide to learn more",
                self.id.number
            ))),
        }
    }
}
