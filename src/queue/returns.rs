//! What becomes of settled messages: they leave, die, or come back, at once or after a wait.

use super::forward::Cause;
use super::marks::Mark;
use super::schedule::{Pending, Waiting};
use super::{Context, FIRST_SCHEDULE_LANE, Queue, Role, Step, groups_in};
use crate::base::{ConsumerId, Time};
use crate::mail::{Outcome, Span};
use crate::message::death::Reason;
use crate::message::{Batch, Traits};
use crate::stats::Flow;
use crate::topology::{QueueType, RetryKind};

impl Queue {
    #[inline]
    pub(super) fn settle(&mut self, span: Span, outcome: Outcome, consumer: Option<ConsumerId>, cx: &mut Context) {
        self.unacked -= span.count();
        if let Some(consumer) = consumer {
            self.consumers.settled(consumer, span.count());
        }
        if outcome == Outcome::Acked {
            self.flow.add(Flow::Ack, span.count(), cx.desk.now);
        }
        match outcome {
            _ if self.is_stream() => {}
            Outcome::Acked | Outcome::Taken => self.remove(span, cx),
            Outcome::Rejected => self.kill(span, Reason::Rejected, cx),
            Outcome::Requeued | Outcome::Failed if self.counts_returns() || self.groups.is_some() => {
                self.count_return(span, outcome == Outcome::Failed, cx);
            }
            Outcome::Lost => {
                self.doubt(&span);
                self.restore(span, cx);
            }
            _ => self.restore(span, cx),
        }
    }

    /// The messages may have reached a client, with no mark to tell.
    pub(super) fn doubt(&mut self, span: &Span) {
        if let Some(groups) = groups_in(&mut self.groups, span.lane) {
            groups.doubted = groups.doubted.max(span.seqs.end);
        }
    }

    pub(super) fn counts_returns(&self) -> bool {
        let options = &self.options;
        options.kind == QueueType::Quorum || options.delivery_limit.is_some() || options.retry != RetryKind::Disabled
    }

    fn count_return(&mut self, Span { lane, mut seqs }: Span, failed: bool, cx: &mut Context) {
        while !seqs.is_empty() {
            let (alike_until, earlier) = self.marks.returns_at(lane, seqs.start);
            let (span, returns) = (Span { lane, seqs: seqs.start..seqs.end.min(alike_until) }, earlier + 1);
            seqs.start = span.seqs.end;
            if self.options.returns_max().is_some_and(|max| returns > max) {
                self.kill(span, Reason::DeliveryLimit, cx);
                continue;
            }
            match self.options.retry_wait_ms(returns, failed) {
                0 => {
                    self.marks.set(Mark::new(&span, returns, Time(0)));
                    self.restore(span, cx);
                }
                wait_ms => {
                    self.retry_later(span, Waiting { due: cx.desk.now.after_whole_ms(wait_ms), number: returns }, cx)
                }
            }
        }
    }

    /// Messages wait in their places while memory allows, and otherwise as copies in the schedule's lanes.
    /// Groups and keys know a message by its place, and take memory for it anyway.
    fn retry_later(&mut self, span: Span, waiting: Waiting, cx: &mut Context) {
        if self.schedule.is_crowded() && self.groups.is_none() && self.keys.is_none() {
            let (mut pending, now, always) = (Pending::default(), cx.desk.now, self.keeps_all());
            cx.scan(self.lines.line(span.lane).lane, span.seqs.clone(), |_, batch| {
                batch
                    .iter()
                    .for_each(|it| pending.push(it, waiting, always || Traits::of(&it.properties()).persistent, now));
            });
            if self.schedule.store(pending, self.lanes, cx).is_ok() {
                return self.remove(span, cx);
            }
        }
        self.marks.set(Mark::new(&span, waiting.number, waiting.due));
        self.schedule.hold(span, waiting.due);
    }

    pub(super) fn recover_marks(&mut self, cx: &mut Context) {
        for mark in self.marks.recover(self.lanes, cx) {
            if mark.due > cx.desk.now {
                self.take(&mark.span(), None, cx);
                self.schedule.hold(mark.span(), mark.due);
            }
        }
    }

    /// Passes on what has waited long enough.
    #[inline]
    pub(super) fn release_due(&mut self, cx: &mut Context) -> Step {
        if self.schedule.next_due() > cx.desk.now {
            return Ok(());
        }
        let looked = self.schedule.look_ahead(self.lanes, self.keeps_all(), cx);
        while !cx.is_spent() && self.forwarder.has_room() {
            let Some(span) = self.schedule.pop_due(&mut cx.desk) else { break };
            match self.role {
                Role::Holder => self.forwarder.push(span, Cause::Due),
                _ if span.lane < FIRST_SCHEDULE_LANE => self.restore(span, cx),
                _ => self.readmit(span, cx)?,
            }
        }
        looked
    }

    /// Moves copies that waited for a retry to the end of their lines.
    fn readmit(&mut self, mut span: Span, cx: &mut Context) -> Step {
        let (from, now) = (self.lanes.open(span.lane, &mut cx.store), cx.desk.now);
        let copies =
            cx.read(from, span.seqs.clone(), usize::MAX).inspect_err(|_| self.schedule.hold(span.clone(), now))?;
        let mut due = now;
        for copy in copies.iter() {
            let (message, Waiting { number: returns, .. }) = Waiting::unwrap(copy);
            let (properties, batch) = (message.properties(), Batch::of_one(message.as_bytes().to_vec()));
            let (number, traits) = (self.line_for(&properties, cx), Traits::of(&properties));
            let lane = self.lines.line(number).lane;
            if cx.store.append(&[lane], &batch, traits.persistent || self.keeps_all()).is_err() {
                due = now.plus_ms(1000);
                break;
            }
            self.lines.push(number, &batch, traits, &cx.store);
            self.marks.set(Mark::new(&Span::new(number, self.lines.last_batch, 1), returns, Time(0)));
            self.remove(Span::new(span.lane, span.seqs.start, 1), cx);
            span.seqs.start += 1;
        }
        self.schedule.hold(span, due);
        Ok(())
    }
}
