//! What a queue does with the commands that channels send it, and how it ends.

use super::consumers::Gate;
use super::redrive::Flights;
use super::{Context, Queue, Role};
use crate::base::{ChannelId, ConsumerId, Time};
use crate::mail::{Command, Event, Mail, Reply, Subscription};
use crate::topology::{QueueType, Request};
use crate::wire::{Code, Error};

impl Queue {
    /// A [`run`](Self::run) must follow.
    pub fn handle(&mut self, command: Command, cx: &mut Context) {
        if matches!(self.role, Role::Leaving(_)) && !matches!(command, Command::Verdict(_)) {
            return command
                .answer_when_gone()
                .into_iter()
                .for_each(|(channel, event)| cx.desk.outbox.event(channel, event));
        }
        match command {
            Command::Settle { span, outcome, consumer } => self.settle(span, outcome, consumer, cx),
            Command::Release(span) => self.release_keys(&span),
            Command::Credit { consumer, bytes } => {
                self.consumers.update(consumer, |it| it.credit_bytes += bytes as i64)
            }
            Command::Verdict(verdict) if Flights::are_meant_by(&verdict) => self.land_redriven(verdict, cx),
            Command::Verdict(verdict) => self.forwarded(verdict, cx),
            Command::Spared => self.parked.take().into_iter().flatten().for_each(|command| self.handle(command, cx)),
            Command::Gate { consumer, gated } => {
                self.consumers.update(consumer, |it| it.gate = if gated { Gate::Shut } else { Gate::Open });
                cx.desk.outbox.event(consumer.channel, Event::Passed);
            }
            Command::Permit { consumer, permits } => self.spend_permits(consumer, permits, cx),
            Command::Cancel { consumer, closing: true } => {
                // If the queue is spared, a parked subscription would start a consumer that has no channel.
                let is_its_own = |it: &Command| matches!(it, Command::Consume(it) if it.consumer == consumer);
                self.parked.iter_mut().for_each(|parked| parked.retain(|it| !is_its_own(it)));
                self.cancel(consumer, true, cx);
            }
            question => match &mut self.parked {
                Some(parked) => parked.push(question),
                None => self.answer(question, cx),
            },
        }
    }

    fn answer(&mut self, question: Command, cx: &mut Context) {
        // The answer must take in the mail that came before.
        self.catch_up(cx);
        match question {
            Command::Count(from) => {
                self.last_used = cx.desk.now;
                cx.desk.outbox.reply(from, self.counts(self.lines.count()));
            }
            Command::Get { from, no_ack } => {
                self.last_used = cx.desk.now;
                self.gets.push_back((from, no_ack));
                self.catch_up(cx);
            }
            Command::Purge(from) => self.purge(from, cx),
            Command::Delete { from, if_unused, if_empty } => match self.check_deletable(if_unused, if_empty) {
                Ok(()) => self.ask_removal(Some((from, self.counts(self.lines.count() + self.schedule.len()))), cx),
                Err(error) => cx.desk.outbox.reply(from, Reply::Failed(error)),
            },
            Command::Consume(subscription) => {
                let ConsumerId { channel, serial } = subscription.consumer;
                match (self.subscribe(&subscription, cx), subscription.resumed) {
                    (outcome, false) => cx.desk.outbox.reply(channel, outcome.unwrap_or_else(Reply::Failed)),
                    (Err(_), true) => cx.desk.outbox.event(channel, Event::Cancelled { consumer: serial }),
                    (Ok(_), true) => {}
                }
            }
            Command::Cancel { consumer, .. } => {
                self.cancel(consumer, false, cx);
                cx.desk.outbox.reply(consumer.channel, Reply::Done);
            }
            _ => unreachable!("no other command is a question"),
        }
    }

    /// Whatever is held up here is tried again by the run that follows.
    pub(super) fn catch_up(&mut self, cx: &mut Context) {
        let _ = (self.dispatch(cx), self.enforce_limits(cx));
    }

    fn counts(&self, messages: u64) -> Reply {
        Reply::Counts { messages, consumers: self.consumer_count() }
    }

    fn spend_permits(&mut self, consumer: ConsumerId, permits: u32, cx: &mut Context) {
        let unless_open = |gate: Gate, new: Gate| if gate == Gate::Open { gate } else { new };
        self.consumers.update(consumer, |it| it.gate = unless_open(it.gate, Gate::Permits(permits)));
        self.catch_up(cx);
        self.consumers.update(consumer, |it| it.gate = unless_open(it.gate, Gate::Shut));
        cx.desk.outbox.event(consumer.channel, Event::PermitsSpent(permits));
    }

    fn subscribe(&mut self, subscription: &Subscription, cx: &mut Context) -> Result<Reply, Error> {
        let taken = self.consumers.len() > 0 || self.consumers.is_single();
        if self.consumers.exclusive || (subscription.exclusive && taken) {
            return Err(Code::AccessRefused.because(format_args!("{} in exclusive use", self.def.resource())));
        }
        let cursor = self.stream_cursor(subscription.offset, cx);
        self.consumers.add(subscription, cursor);
        Ok(if self.is_stream() && cursor.1 == Time(0) { Reply::ReadingFrom(cursor.0) } else { Reply::Done })
    }

    fn cancel(&mut self, consumer: ConsumerId, closing: bool, cx: &mut Context) {
        let drains = closing || self.options.kind == QueueType::Quorum;
        if self.consumers.remove(consumer, drains) && self.consumers.len() == 0 {
            self.last_used = cx.desk.now;
            if self.def.auto_delete {
                self.ask_removal(None, cx);
            }
        }
    }

    fn purge(&mut self, from: ChannelId, cx: &mut Context) {
        let reply = Mail::Event(from, Event::Reply(self.counts(self.lines.count() + self.schedule.len())));
        while let Some(span) = self.lines.least_urgent() {
            self.take(&span, None, cx);
            self.remove(span, cx);
        }
        for span in self.schedule.clear(&cx.store) {
            self.remove(span, cx);
        }
        let position = if self.lanes.durable { cx.store.sync_all() } else { Default::default() };
        cx.pledge(position, reply);
    }

    fn check_deletable(&self, if_unused: bool, if_empty: bool) -> Result<(), Error> {
        let refuse = |why| Err(Code::PreconditionFailed.because(format_args!("{} {why}", self.def.resource())));
        if if_unused && self.consumers.len() > 0 {
            refuse("in use")
        } else if if_empty && self.lines.count() + self.schedule.len() > 0 {
            refuse("not empty")
        } else {
            Ok(())
        }
    }

    fn ask_removal(&mut self, answer: Option<(ChannelId, Reply)>, cx: &mut Context) {
        if self.parked.is_none() {
            self.parked = Some(Vec::new());
            cx.desk.outbox.request(Request::DeleteQueue(self.def.clone()), answer);
        }
    }

    /// Says when to look again. Dead letters on their way out are waited for.
    pub(super) fn expire_if_unused(&mut self, cx: &mut Context) -> Time {
        let idle = self.consumers.len() == 0 && self.parked.is_none() && self.forwarder.is_empty();
        let Some(expires_ms) = self.options.expires_ms.filter(|_| idle) else { return Time::NEVER };
        let unused_at = self.last_used.after_whole_ms(expires_ms);
        if unused_at > cx.desk.now {
            return unused_at;
        }
        self.last_used = cx.desk.now;
        self.ask_removal(None, cx);
        Time::NEVER
    }

    /// Before a clean stop or a move. With groups only the marks tell what was delivered, so if they may not,
    /// everything was.
    pub fn stop(&self, cx: &mut Context) {
        let is_in_doubt = self.unacked > 0 || !self.forwarder.is_empty() || self.marks.is_out_of_date_on_disk();
        if let Some(lane) = self.lines.lane(0).filter(|_| self.groups.is_some() && is_in_doubt) {
            cx.store.mark_delivered(lane, cx.store.next(lane));
        }
    }

    /// Tells everybody who waits for the queue that it is gone.
    pub fn close(self, cx: &mut Context) {
        let unanswered = self
            .gets
            .into_iter()
            .map(|(from, no_ack)| Command::Get { from, no_ack })
            .chain(self.parked.into_iter().flatten());
        for (channel, event) in unanswered.filter_map(|command| command.answer_when_gone()) {
            cx.desk.outbox.event(channel, event);
        }
        for ConsumerId { channel, serial } in self.consumers.ids() {
            cx.desk.outbox.event(channel, Event::Cancelled { consumer: serial });
        }
    }
}
