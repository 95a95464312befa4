//! The far end of sessions. A guest stands for another core's channels before the queues that run here, and gives back
//! all that they hold when its session ends.

use std::collections::BTreeMap;

use crate::base::{ChannelId, ConnectionId, ConsumerId, LaneNumber, NodeId, QueueId, RangeSet, Slot};
use crate::mail::cluster::{Body, Down, Letter, Shipment, Up};
use crate::mail::{Command, Event, Outcome, Publish, Receipt, Sender, Span, Verdict};
use crate::shard::Shard;

/// A node, and which of its sessions.
type Key = (NodeId, Slot, bool);

struct Guest {
    key: Key,
    epoch: u64,
    consumers: BTreeMap<ConsumerId, QueueId>,
    /// The messages that it has been sent. A settle of any other is from an earlier session.
    held: BTreeMap<(QueueId, Option<ConsumerId>, LaneNumber), RangeSet>,
}

#[derive(Default)]
pub struct Guests {
    /// By the origin that their channels have here.
    all: BTreeMap<u32, Guest>,
    origins: BTreeMap<Key, u32>,
    serial: u32,
}

impl Guests {
    /// The queue is gone, and its messages with it.
    pub fn forget(&mut self, queue: QueueId) {
        for guest in self.all.values_mut().filter(|guest| guest.key.1 == queue.slot()) {
            guest.held.extract_if((queue, None, 0)..(QueueId(queue.0 + 1), None, 0), |_, _| true).for_each(drop);
        }
    }
}

impl Guest {
    /// The commands that one from the session comes to.
    fn admit(&mut self, queue: QueueId, command: Command) -> smallvec::SmallVec<Command, 1> {
        match &command {
            Command::Consume(it) => drop(self.consumers.insert(it.consumer, queue)),
            Command::Cancel { consumer, .. } => drop(self.consumers.remove(consumer)),
            &Command::Settle { ref span, outcome, consumer } => {
                let key = (queue, consumer, span.lane);
                let Some(held) = self.held.get_mut(&key) else { return Default::default() };
                let settle = |seqs| Command::Settle { span: Span { lane: span.lane, seqs }, outcome, consumer };
                let settles = std::iter::from_fn(|| held.take_within(span.seqs.clone())).map(settle).collect();
                if held.is_empty() {
                    self.held.remove(&key);
                }
                return settles;
            }
            _ => {}
        }
        [command].into()
    }

    fn note(&mut self, channel: ChannelId, event: &Event) {
        if let Some((delivery, consumer)) = event.delivery(channel) {
            self.held.entry((delivery.queue, consumer, delivery.lane)).or_default().insert(delivery.span().seqs);
        } else if let Event::Cancelled { consumer } = event {
            self.consumers.remove(&ConsumerId { channel, serial: *consumer });
        }
    }
}

impl Shard {
    /// A connection as its own node knows it.
    pub(in crate::shard) fn behind_guest(&self, id: ConnectionId) -> ConnectionId {
        ConnectionId { origin: self.member.guests.all.get(&id.origin).map_or(id.origin, |guest| guest.key.0.0), ..id }
    }

    pub(super) fn has_guest_request(&self) -> bool {
        self.member.post.requests.front().is_some_and(|(_, letter)| match letter {
            Some(Letter { body: Body::Up(version, _), .. }) => *version <= self.cx.desk.topology.version(),
            _ => true,
        })
    }

    /// Says whether there was anything to serve.
    pub(super) fn serve_guests(&mut self) -> bool {
        let has_any = self.has_guest_request();
        while let Some((from, letter)) =
            self.has_guest_request().then(|| self.member.post.requests.pop_front()).flatten()
        {
            match letter {
                Some(Letter { slot, replicated, epoch, body: Body::Up(_, up) }) => {
                    self.serve((from, slot, replicated), epoch, up)
                }
                _ => self.end_guests(|key| key.0 == from, true),
            }
        }
        has_any
    }

    fn serve(&mut self, key: Key, epoch: u64, up: Up) {
        let guests = &mut self.member.guests;
        let origin = guests.origins.get(&key).copied().filter(|origin| guests.all[origin].epoch == epoch);
        match (origin, up) {
            (_, Up::Open) => self.welcome(key, epoch),
            (None, _) => {}
            (Some(origin), Up::Publish(number, shipment)) => self.take_shipment(key, origin, number, shipment),
            (Some(origin), Up::Barrier(number)) => {
                let receipt = Receipt { to: Sender::Guest { origin, number, is_queue: false }, first: 0 };
                let position = if key.2 { Default::default() } else { self.cx.store.sync_all() };
                self.cx.for_group(key.2.then_some(key.1), |cx| {
                    cx.pledge(position, receipt.answer(Verdict::Handled { first: 0 }))
                });
            }
            (Some(origin), Up::Command(queue, mut command)) => {
                command.channel_mut().into_iter().for_each(|channel| channel.connection.origin = origin);
                let admitted = guests.all.get_mut(&origin).map(|guest| guest.admit(queue, command));
                admitted.into_iter().flatten().for_each(|command| self.queues.command(queue, command, &mut self.cx));
            }
        }
    }

    fn welcome(&mut self, key @ (_, slot, replicated): Key, epoch: u64) {
        self.end_guests(|other| other == key, true);
        if replicated && !self.member.tenures.contains_key(&slot) {
            return self.send_down(key, epoch, Down::Closed);
        }
        let guests = &mut self.member.guests;
        let origin = loop {
            guests.serial = guests.serial.wrapping_add(1);
            let origin = ConnectionId::guest_origin(self.cx.desk.core, guests.serial);
            if !guests.all.contains_key(&origin) {
                break origin;
            }
        };
        guests.origins.insert(key, origin);
        guests.all.insert(origin, Guest { key, epoch, consumers: BTreeMap::new(), held: BTreeMap::new() });
    }

    fn take_shipment(&mut self, (node, slot, replicated): Key, origin: u32, number: u64, shipment: Shipment) {
        let Shipment { parcels, is_transaction, is_from_queue: is_queue } = shipment;
        let receipt = Receipt { to: Sender::Guest { origin, number, is_queue }, first: 0 };
        let publish =
            |(queues, batch, traits): (Vec<_>, _, _)| Publish { queues: queues.into(), batch, traits, receipt: None };
        let (publishes, queues) = (parcels.into_iter().map(publish).collect(), &mut self.queues);
        let Some(tenure) = self.member.tenures.get_mut(&slot).filter(|_| replicated) else {
            return self.route_publishes(publishes, Some(receipt), is_transaction);
        };
        self.cx.for_group(Some(slot), |cx| match tenure.recall(node, number) {
            None => tenure.remember(node, number, queues.take(publishes, Some(receipt), is_transaction, cx)),
            Some(may_be_refused) => {
                let refusal = may_be_refused.then_some(Verdict::Refused(0..u32::MAX.into()));
                refusal
                    .into_iter()
                    .chain([Verdict::Handled { first: 0 }])
                    .for_each(|it| cx.desk.outbox.post(receipt.answer(it)));
            }
        });
    }

    /// Without `give_back`, their queues are about to be dropped.
    pub(super) fn end_guests(&mut self, is_meant: impl Fn(Key) -> bool, give_back: bool) {
        let origins: Vec<_> = self.member.guests.origins.extract_if(.., |key, _| is_meant(*key)).collect();
        for (key, origin) in origins {
            let Some(Guest { epoch, consumers, held, .. }) = self.member.guests.all.remove(&origin) else { continue };
            if !give_back {
                self.send_down(key, epoch, Down::Closed);
                continue;
            }
            for (consumer, queue) in consumers {
                self.queues.command(queue, Command::Cancel { consumer, closing: true }, &mut self.cx);
            }
            for ((queue, consumer, lane), seqs) in
                held.iter().flat_map(|(key, held)| held.iter().map(move |seqs| (*key, seqs)))
            {
                let settle = Command::Settle { span: Span { lane, seqs }, outcome: Outcome::Lost, consumer };
                self.queues.command(queue, settle, &mut self.cx);
            }
        }
    }

    pub(in crate::shard) fn tell_guest(&mut self, origin: u32, down: Down) {
        let Some(guest) = self.member.guests.all.get_mut(&origin) else {
            let Down::Event(channel, event) = down else { return };
            return event
                .bounced(channel)
                .into_iter()
                .for_each(|(queue, it)| self.queues.command(queue, it, &mut self.cx));
        };
        if let Down::Event(channel, event) = &down {
            guest.note(*channel, event);
        }
        let Guest { key, epoch, .. } = *guest;
        self.send_down(key, epoch, down);
    }

    fn send_down(&mut self, (node, slot, replicated): Key, epoch: u64, down: Down) {
        self.member.post.send(node, Letter { slot, replicated, epoch, body: Body::Down(down) }, &mut self.cx.desk);
    }
}
