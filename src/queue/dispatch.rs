//! Handing ready messages to consumers and to `basic.get`.

use super::consumers::Gate;
use super::{Context, Queue, Step, groups_in};
use crate::base::{ConsumerId, Seq};
use crate::mail::{Delivery, Event, Reply, Span};
use crate::message::Batch;
use crate::stats::Flow;

const DELIVERY_COUNT: &[u8] = b"x-delivery-count";
/// Consumers take strict turns until this many messages a consumer are ready. Beyond it, each turn is a few
/// messages, in proportion.
const STRICT_TURNS: u64 = 64;
/// A queue that has delivered this many in the last few seconds shares out what is ready in turns of up to this many.
const BUSY_DELIVERIES: u64 = 50_000;
const BUSY_TURN: u64 = 16;

impl Queue {
    pub(super) fn dispatch(&mut self, cx: &mut Context) -> Step {
        if self.is_stream() {
            return self.dispatch_stream(cx);
        }
        while let Some(&(from, no_ack)) = self.gets.front() {
            let reply = match self.next_delivery(1, 1, true, cx)? {
                Some(delivery) => Reply::Got { delivery, remaining: self.lines.count() },
                None if cx.is_spent() && self.lines.count() > 0 => return Ok(()),
                None => Reply::Done,
            };
            let is_empty = matches!(reply, Reply::Done);
            self.flow.add(if is_empty { Flow::GetEmpty } else { Flow::got(no_ack) }, 1, cx.desk.now);
            self.gets.pop_front();
            cx.desk.outbox.reply(from, reply);
        }
        self.deliver(true, cx)
    }

    /// Without `waited`, the ready messages have only just come: none has expired, and all are offered at once.
    pub(super) fn deliver(&mut self, waited: bool, cx: &mut Context) -> Step {
        while self.lines.count() > 0 && !(waited && cx.is_spent()) {
            let Some((id, consumer, peers)) = self.consumers.front() else { break };
            let flow = Flow::delivered(consumer.no_ack);
            let share = if peers == 1 { u64::MAX } else { self.share(peers as u64, flow, cx) };
            let (count_max, bytes_max) = (consumer.room().min(share), consumer.credit_bytes as usize);
            if consumer.gate == Gate::Shut && count_max > 0 {
                let Some(head) = self.head(cx)? else { break };
                self.ask_permits(id, head, cx)?;
            } else if count_max == 0 {
                self.consumers.rotate(|_| {});
            } else if let Some(delivery) = self.next_delivery(count_max, bytes_max, waited, cx)? {
                self.flow.add(flow, delivery.batch.count.into(), cx.desk.now);
                self.consumers.rotate(|it| it.charge(delivery.batch.count, delivery.batch.bytes.len()));
                cx.desk.outbox.event(id.channel, Event::Deliver { consumer: id.serial, delivery });
            } else {
                break;
            }
        }
        Ok(())
    }

    /// How many messages one of several consumers gets in its turn.
    fn share(&self, peers: u64, flow: Flow, cx: &Context) -> u64 {
        let each = self.lines.count() / peers;
        let least = if self.flow.lately(flow, cx.desk.now) > BUSY_DELIVERIES { each.min(BUSY_TURN) } else { 0 };
        (each / STRICT_TURNS).max(least).max(1)
    }

    /// For the consumer whose turn it is. Permits for a cold head would go back unused and be asked for again, and
    /// again, before the turn ends and the fetch can start.
    pub(super) fn ask_permits(&mut self, consumer: ConsumerId, head: Span, cx: &mut Context) -> Step {
        cx.read(self.lines.line(head.lane).lane, head.seqs, 1)?;
        self.consumers.rotate(|it| it.gate = Gate::Asked);
        cx.desk.outbox.event(consumer.channel, Event::PermitsWanted { consumer: consumer.serial });
        Ok(())
    }

    /// Takes the next messages that are alike in how often they were delivered.
    fn next_delivery(
        &mut self,
        count_max: u64,
        bytes_max: usize,
        waited: bool,
        cx: &mut Context,
    ) -> Step<Option<Delivery>> {
        loop {
            let Some(Span { lane: number, seqs }) = self.head(cx)? else { return Ok(None) };
            let (lane, first) = (self.lines.line(number).lane, seqs.start);
            let (alike_until, returns) = self.marks.returns_at(number, first);
            let doubted = groups_in(&mut self.groups, number).map(|groups| groups.doubted);
            let delivered = doubted.unwrap_or_else(|| cx.store.delivered(lane));
            let delivered_until = Some(delivered).filter(|end| *end > first);
            let end =
                seqs.end.min(first.saturating_add(count_max)).min(alike_until).min(delivered_until.unwrap_or(Seq::MAX));
            let mut batch = cx.read(lane, first..end, bytes_max)?;
            if waited && self.may_expire(number, first) {
                if self.expire_front(number, first, &batch, cx).is_none() {
                    if cx.is_spent() {
                        return Ok(None);
                    }
                    continue;
                }
                let alive = batch.iter().take_while(|message| self.deadline(*message) > cx.desk.now).count() as u32;
                if alive < batch.count {
                    batch = Batch::prefix(&batch.bytes, 0, alive, usize::MAX);
                }
            }
            let span = Span::new(number, first, batch.count.into());
            self.take(&span, Some(batch.body_bytes.into()), cx);
            self.unacked += span.count();
            self.count_turn(&span);
            // Groups go out of order, so their marks alone tell what was delivered. A next leader needs more.
            if doubted.is_none() || cx.desk.outbox.group.is_some() {
                cx.store.mark_delivered(lane, span.seqs.end);
            }
            if returns > 0 && self.counts_returns() {
                batch = cx.desk.editor.with_header(&batch, DELIVERY_COUNT, |_| returns as i64);
            }
            let redelivered = delivered_until.is_some() || returns > 0;
            self.flow.add(Flow::Redeliver, if redelivered { span.count() } else { 0 }, cx.desk.now);
            cx.desk.stats.queued_ms.add(cx.desk.now.ms_since(batch.first().time()), span.count());
            return Ok(Some(Delivery { queue: self.def.id, lane: number, first, batch, redelivered }));
        }
    }
}
