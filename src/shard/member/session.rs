//! The near end of the way to queues that run elsewhere. It remembers what is unanswered and who consumes, so that a
//! new leader can carry on, or so that everybody is told when the queues cannot be reached.

use std::collections::BTreeMap;

use super::Post;
use crate::base::{ChannelId, ConsumerId, CoreId, NodeId, QueueId, Slot, Time};
use crate::mail::cluster::{Body, Down, Letter, Shipment, Up};
use crate::mail::{Command, Desk, Event, Mail, Receipt, Reply, StreamOffset, Subscription, Verdict};
use crate::stats::Flow;
use crate::wire::Code;

/// How long mail waits for an answer, or for a group to have a leader.
const PATIENCE_MS: u64 = 20_000;
/// How many queues a warning names.
const NAMES_MAX: usize = 4;

/// The queues of one slot on one node, or in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub slot: Slot,
    pub node: Option<NodeId>,
    /// With this the route leads nowhere, and keeps publishes until that queue has its old messages.
    pub heir: Option<QueueId>,
}

struct Unanswered {
    /// A barrier has none.
    shipment: Option<Shipment>,
    receipt: Option<Receipt>,
    since: Time,
}

impl Unanswered {
    fn bytes(&self) -> usize {
        self.shipment.iter().flat_map(|it| &it.parcels).map(|(_, batch, _)| batch.bytes.len() + 128).sum()
    }

    fn count(&self) -> u64 {
        self.shipment.iter().flat_map(|it| &it.parcels).map(|(_, batch, _)| u64::from(batch.count)).sum()
    }

    fn report(&self, verdict: Verdict, desk: &mut Desk) {
        let Some(receipt) = self.receipt else { return };
        desk.outbox.post(receipt.answer(match verdict {
            Verdict::Refused(places) => {
                Verdict::Refused(receipt.first + places.start..receipt.first + places.end.min(self.count()))
            }
            Verdict::Handled { .. } => Verdict::Handled { first: receipt.first },
        }));
    }
}

pub struct Session {
    route: Route,
    /// While it is open: the far node, its tenure, and the session's epoch.
    far: Option<((NodeId, u64), u64)>,
    unanswered: BTreeMap<u64, Unanswered>,
    pub unanswered_bytes: usize,
    /// The commands that a channel waits for, oldest first.
    questions: BTreeMap<ChannelId, Vec<(Time, QueueId, Command)>>,
    consumers: BTreeMap<ConsumerId, (QueueId, Subscription)>,
    /// The barrier that nothing has been sent after, and whether it is answered.
    last_barrier: Option<(u64, bool)>,
    /// Since it was last open: whether any message has come through it, and whether the log has told of dropped ones.
    has_delivered: bool,
    has_warned: bool,
}

impl Session {
    pub fn new(route: Route) -> Self {
        let (unanswered, questions, consumers, last_barrier, has_delivered, has_warned) = Default::default();
        Self {
            route,
            far: None,
            unanswered,
            unanswered_bytes: 0,
            questions,
            consumers,
            last_barrier,
            has_delivered,
            has_warned,
        }
    }

    pub fn far(&self) -> Option<(NodeId, u64)> {
        self.far.map(|(far, _)| far)
    }

    pub fn open_count(&self) -> usize {
        self.unanswered.len() + self.questions.len()
    }

    fn send(&mut self, up: Up, post: &mut Post, desk: &mut Desk) {
        if let Some(((node, _), epoch)) = self.far {
            let body = Body::Up(desk.topology.version(), up);
            post.send(node, Letter { slot: self.route.slot, replicated: self.route.node.is_none(), epoch, body }, desk);
            self.last_barrier = None;
        }
    }

    pub fn publish(&mut self, shipment: Shipment, receipt: Option<Receipt>, post: &mut Post, desk: &mut Desk) {
        let number = post.number();
        self.send(Up::Publish(number, shipment.clone()), post, desk);
        let unanswered = Unanswered { shipment: Some(shipment), receipt, since: desk.now };
        self.unanswered_bytes += unanswered.bytes();
        self.unanswered.insert(number, unanswered);
    }

    /// Whether something up to this number is unanswered.
    pub fn awaits(&self, number: u64) -> bool {
        self.unanswered.keys().next().is_some_and(|first| *first <= number)
    }

    /// The unanswered publishes, in order.
    pub fn into_publishes(self) -> impl Iterator<Item = (Shipment, Option<Receipt>)> {
        self.unanswered.into_values().filter_map(|it| Some((it.shipment?, it.receipt)))
    }

    pub fn needs_barrier(&self) -> bool {
        self.far.is_some() && self.last_barrier.is_none_or(|(_, passed)| !passed)
    }

    pub fn barrier(&mut self, receipt: Receipt, post: &mut Post, desk: &mut Desk) {
        let number = post.number();
        self.send(Up::Barrier(number), post, desk);
        self.last_barrier = Some((number, false));
        self.unanswered.insert(number, Unanswered { shipment: None, receipt: Some(receipt), since: desk.now });
    }

    pub fn command(&mut self, queue: QueueId, command: Command, post: &mut Post, desk: &mut Desk) {
        match &command {
            Command::Consume(it) => drop(self.consumers.insert(it.consumer, (queue, Subscription::clone(it)))),
            Command::Cancel { consumer, .. } => drop(self.consumers.remove(consumer)),
            Command::Gate { consumer, gated } => {
                self.consumers.entry(*consumer).and_modify(|(_, it)| it.gated = *gated);
            }
            _ => {}
        }
        if let Some((channel, event)) = command.answer_when_gone() {
            if self.far.is_none() && !needs_queue(&command) {
                return desk.outbox.event(channel, event);
            }
            self.questions.entry(channel).or_default().push((desk.now, queue, command.clone()));
        }
        self.send(Up::Command(queue, command), post, desk);
    }

    /// Says whether the far end has closed the session.
    pub fn hear(&mut self, from: NodeId, epoch: u64, down: Down, desk: &mut Desk) -> bool {
        if self.far.is_none_or(|((node, _), current)| (node, current) != (from, epoch)) {
            return false;
        }
        match down {
            Down::Closed => return true,
            Down::Verdict(number, verdict @ Verdict::Refused(_)) => {
                self.unanswered.get(&number).into_iter().for_each(|it| it.report(verdict.clone(), desk));
            }
            Down::Verdict(number, verdict) => {
                let Some(answered) = self.unanswered.remove(&number) else { return false };
                self.unanswered_bytes -= answered.bytes();
                self.last_barrier = self.last_barrier.map(|(last, passed)| (last, passed || last == number));
                answered.report(verdict, desk);
            }
            Down::Event(mut channel, event) => {
                channel.connection.origin = desk.node.0;
                self.note(channel, &event);
                desk.outbox.event(channel, event);
            }
        }
        false
    }

    fn note(&mut self, channel: ChannelId, event: &Event) {
        self.has_delivered |= event.delivery(channel).is_some();
        match event {
            Event::Deliver { consumer, delivery } => {
                let resume_at = StreamOffset::At(delivery.span().seqs.end);
                self.consumers
                    .entry(ConsumerId { channel, serial: *consumer })
                    .and_modify(|(_, it)| it.offset = resume_at);
            }
            Event::Cancelled { consumer } => drop(self.consumers.remove(&ConsumerId { channel, serial: *consumer })),
            Event::Reply(_) | Event::Passed | Event::PermitsSpent(_) => {
                let Some(open) = self.questions.get_mut(&channel) else { return };
                let is_alike = |(_, due): (_, Event)| std::mem::discriminant(&due) == std::mem::discriminant(event);
                let asked = open
                    .iter()
                    .position(|(.., it)| it.answer_when_gone().is_some_and(is_alike))
                    .map(|at| open.remove(at));
                if open.is_empty() {
                    self.questions.remove(&channel);
                }
                match (asked, event) {
                    (Some((.., Command::Consume(it))), Event::Reply(Reply::Done)) => {
                        self.consumers.entry(it.consumer).and_modify(|(_, it)| it.resumed = true);
                    }
                    (Some((.., Command::Consume(it))), Event::Reply(Reply::ReadingFrom(seq))) => {
                        let note =
                            |(_, it): &mut (_, Subscription)| (it.resumed, it.offset) = (true, StreamOffset::At(*seq));
                        self.consumers.entry(it.consumer).and_modify(note);
                    }
                    (Some((.., Command::Consume(it))), _) => drop(self.consumers.remove(&it.consumer)),
                    _ => {}
                }
            }
            Event::Verdict(_) | Event::PermitsWanted { .. } => {}
        }
    }

    /// Starts anew, and sends again what is unanswered.
    pub fn open(&mut self, far: (NodeId, u64), post: &mut Post, desk: &mut Desk) {
        (self.far, self.has_warned) = (Some((far, post.number())), false);
        let publishes =
            self.unanswered.iter().filter_map(|(number, it)| Some(Up::Publish(*number, it.shipment.clone()?)));
        let resumed = self.consumers.values().filter(|(_, it)| it.resumed);
        let consumers = resumed.map(|(queue, it)| Up::Command(*queue, Command::Consume(it.clone().into())));
        let questions = self.questions.values().flatten().map(|(_, queue, it)| Up::Command(*queue, it.clone()));
        for up in [Up::Open].into_iter().chain(publishes).chain(consumers).chain(questions).collect::<Vec<_>>() {
            self.send(up, post, desk);
        }
    }

    /// The far end has given back all that this one's channels held, so what only waited for that is answered.
    pub fn close(&mut self, desk: &mut Desk) {
        self.far = None;
        if std::mem::take(&mut self.has_delivered) {
            CoreId::all(desk.cores)
                .for_each(|core| desk.outbox.send(core, Mail::Severed(self.route.slot, self.route.node)));
        }
        for (_, barrier) in self.unanswered.extract_if(.., |_, it| it.shipment.is_none()) {
            barrier.report(Verdict::Handled { first: 0 }, desk);
        }
        let is_moot = |command: &Command| match command {
            Command::Consume(it) => !self.consumers.contains_key(&it.consumer),
            other => !needs_queue(other),
        };
        for open in self.questions.values_mut() {
            let moot = open.extract_if(.., |(.., command)| is_moot(command));
            moot.filter_map(|(.., it)| it.answer_when_gone())
                .for_each(|(channel, event)| desk.outbox.event(channel, event));
        }
        self.questions.retain(|_, open| !open.is_empty());
    }

    pub fn is_overdue(&self, now: Time) -> bool {
        let asked = self.questions.values().filter_map(|open| open.first()).map(|(since, ..)| *since);
        asked.chain(self.unanswered.values().next().map(|it| it.since)).any(|since| now.ms_since(since) > PATIENCE_MS)
    }

    /// Refuses all that waits in a closed session. The consumers of a group wait on, for its next leader.
    pub fn give_up(&mut self, desk: &mut Desk) {
        let reason = match self.route.node {
            Some(_) => "the home node of the queue is down or inaccessible",
            None if self.route.heir.is_some() => "the queue is becoming replicated, and its old messages cannot move",
            None => "the queue has no leader: a majority of its replicas is down or inaccessible",
        };
        for refused in std::mem::take(&mut self.unanswered).into_values() {
            refused.report(Verdict::Refused(0..u32::MAX.into()), desk);
            refused.report(Verdict::Handled { first: 0 }, desk);
            if refused.receipt.is_none() {
                desk.stats.flow.add(Flow::Undeliverable, refused.count(), desk.now);
                if !std::mem::replace(&mut self.has_warned, true) {
                    let topology = &desk.topology;
                    let parcels = || refused.shipment.iter().flat_map(|it| &it.parcels);
                    let queues = topology.queues().filter(|def| parcels().any(|(ids, ..)| ids.contains(&def.id)));
                    let names: Vec<_> = queues.take(NAMES_MAX).map(|def| def.resource().to_string()).collect();
                    tracing::warn!("dropping messages that were published without confirms to {names:?}: {reason}");
                }
            }
        }
        self.unanswered_bytes = 0;
        for channel in std::mem::take(&mut self.questions).into_keys() {
            desk.outbox.reply(channel, Reply::Failed(Code::NotFound.because(reason)));
        }
        for (id, (_, it)) in self.consumers.extract_if(.., |_, (_, it)| !it.resumed || self.route.node.is_some()) {
            if it.resumed {
                desk.outbox.event(id.channel, Event::Cancelled { consumer: id.serial });
            }
        }
    }
}

/// Whether only the queue can answer it.
fn needs_queue(command: &Command) -> bool {
    !matches!(command, Command::Cancel { .. } | Command::Gate { .. } | Command::Permit { .. })
}
