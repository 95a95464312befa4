//! Messages that leave because they are too old or too many. As in RabbitMQ, only the head of a line expires;
//! an expired message further back is never delivered, and goes when it gets there.

use super::{Context, Queue, Step};
use crate::base::{LaneNumber, Seq, Time};
use crate::mail::Span;
use crate::message::death::Reason;
use crate::message::{Batch, Message};
use crate::topology::Overflow;

impl Queue {
    #[inline]
    pub(super) fn enforce_limits(&mut self, cx: &mut Context) -> Step {
        for number in 0..self.lines.levels() {
            self.expire_line(number, cx)?;
        }
        if !self.refuses_when_full() {
            self.drop_excess(cx)?;
        }
        Ok(())
    }

    pub(super) fn refuses_when_full(&self) -> bool {
        self.options.overflow.is_some_and(|overflow| overflow != Overflow::DropHead)
    }

    /// Whether the ready messages and this many more are past a limit.
    pub(super) fn would_overflow(&self, count: u64, body_bytes: u64) -> bool {
        self.options.max_length.is_some_and(|max| self.lines.count() + count > max)
            || self.options.max_length_bytes.is_some_and(|max| self.lines.body_bytes() + body_bytes > max)
    }

    fn drop_excess(&mut self, cx: &mut Context) -> Step {
        while let Some(head) = self.would_overflow(0, 0).then(|| self.lines.least_urgent()).flatten() {
            let excess = self.options.max_length.map_or(0, |max| self.lines.count().saturating_sub(max));
            let (mut count, mut body_bytes) = (excess.min(head.count()), None);
            if count == 0 {
                if cx.is_spent() {
                    break;
                }
                let excess_bytes = self.lines.body_bytes() - self.options.max_length_bytes.unwrap_or(0);
                let batch = cx.read(self.lines.line(head.lane).lane, head.seqs.clone(), excess_bytes as usize)?;
                (count, body_bytes) = (batch.count.into(), Some(batch.body_bytes.into()));
            }
            let span = Span::new(head.lane, head.seqs.start, count);
            self.take(&span, body_bytes, cx);
            self.kill(span, Reason::MaxLength, cx);
        }
        Ok(())
    }

    /// Whether a message from `seq` on can have a deadline.
    #[inline]
    pub(super) fn may_expire(&mut self, number: LaneNumber, seq: Seq) -> bool {
        match self.is_stream() {
            true => self.options.max_age_ms.is_some(),
            false => self.options.message_ttl_ms.is_some() || seq < self.lines.line(number).expiring_until,
        }
    }

    #[inline]
    pub(super) fn deadline(&self, message: Message<'_>) -> Time {
        match self.is_stream() {
            true => message.time().plus_ms(self.options.max_age_ms.unwrap_or(u64::MAX)),
            false => message.deadline(self.options.message_ttl_ms),
        }
    }

    #[inline]
    fn expire_line(&mut self, number: LaneNumber, cx: &mut Context) -> Step {
        // Mostly the head is alive, so the first look is at one message.
        let mut bytes_max = 1;
        while self.lines.line(number).check_at <= cx.desk.now {
            let head = self.lines.ready(number).first();
            let Some(seqs) = head.filter(|seqs| self.may_expire(number, seqs.start)) else {
                self.lines.line(number).check_at = Time::NEVER;
                break;
            };
            if cx.is_spent() && bytes_max > 1 {
                break;
            }
            let batch = cx.read(self.lines.line(number).lane, seqs.clone(), bytes_max)?;
            if let Some(deadline) = self.expire_front(number, seqs.start, &batch, cx) {
                self.lines.line(number).check_at = deadline;
            }
            bytes_max = usize::MAX;
        }
        Ok(())
    }

    /// Kills the expired messages that a batch of ready ones starts with, or else gives the first one's deadline.
    pub(super) fn expire_front(
        &mut self,
        number: LaneNumber,
        first: Seq,
        batch: &Batch,
        cx: &mut Context,
    ) -> Option<Time> {
        let expired = batch.iter().take_while(|message| self.deadline(*message) <= cx.desk.now);
        let (count, body_bytes) =
            expired.fold((0, 0), |(count, bytes), it| (count + 1, bytes + it.body().len() as u64));
        if count == 0 {
            return Some(self.deadline(batch.first()));
        }
        let span = Span::new(number, first, count);
        self.take(&span, Some(body_bytes), cx);
        self.kill(span, Reason::Expired, cx);
        None
    }
}
