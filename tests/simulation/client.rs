//! A client that speaks AMQP in bytes on one channel, without waiting for replies. This half reads; `actions` writes.

use std::collections::{BTreeMap, VecDeque};

use leveret::base::Time;
use leveret::wire::frame::{ContentHeader, Frame, PROTOCOL_HEADER};
use leveret::wire::{LongStr, Method, Properties, TableBuf, Value};

use crate::checks::Delivery;
use crate::ledger::{Act, CopyId, Ledger, MessageId, SessionId, Status, Transaction};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Plain,
    Confirming,
    Transactional,
}

#[derive(Clone, Copy, Debug)]
pub struct Consumer {
    pub queue: usize,
    pub no_ack: bool,
    pub asked_at: Time,
    pub cancelled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Settlement {
    Ack,
    Reject,
    Requeue,
}

/// What a reply that is still to come will mean.
#[derive(Debug)]
pub enum Awaited {
    Nothing,
    Get(Consumer),
    Commit(Transaction),
    /// These messages are gone for good.
    Removed(usize, Vec<MessageId>),
    /// The scratch queue is there again.
    Restored(usize),
    Closed,
}

#[derive(Default)]
pub struct Client {
    pub to_broker: Vec<u8>,
    pub from_broker: Vec<u8>,
    pub session: SessionId,
    pub mode: Mode,
    /// The count, and whether the consumers share it.
    pub prefetch: (u16, bool),
    pub awaited: VecDeque<Awaited>,
    /// Consumer `n` is at `n - 1`. A get counts as consumer 0.
    pub consumers: Vec<Consumer>,
    pub held: BTreeMap<u64, (CopyId, u32)>,
    pub unconfirmed: BTreeMap<u64, MessageId>,
    pub published: u64,
    pub uncommitted: Vec<MessageId>,
    pub uncommitted_settlements: BTreeMap<u64, Settlement>,
    pub closing: bool,
    /// The broker has closed the channel, which only a shortage or a stop excuses.
    pub failed: bool,
}

impl Client {
    pub fn connect() -> Self {
        let mut client = Self { to_broker: PROTOCOL_HEADER.to_vec(), closing: true, ..Self::default() };
        let capabilities = TableBuf::from_iter([("connection.blocked", Value::Bool(true))]);
        let properties = TableBuf::from_iter([("capabilities", Value::Table(capabilities.as_table()))]);
        let (properties, response) = (properties.as_table(), LongStr(b"\0guest\0guest"));
        let handshake = [
            Method::ConnectionStartOk { properties, mechanism: b"PLAIN", response, locale: b"en_US" },
            Method::ConnectionTuneOk { channel_max: 1, frame_max: 8192, heartbeat: 0 },
            Method::ConnectionOpen { vhost: b"/", capabilities: b"", insist: false },
        ];
        for method in handshake {
            method.encode(0, &mut client.to_broker);
            client.awaited.push_back(Awaited::Nothing);
        }
        client
    }

    pub fn call(&mut self, method: &Method<'_>, awaited: Awaited) {
        method.encode(1, &mut self.to_broker);
        self.awaited.push_back(awaited);
    }

    /// Handles what has arrived whole.
    pub fn read(&mut self, ledger: &mut Ledger) {
        let mut bytes = std::mem::take(&mut self.from_broker);
        let mut rest = &bytes[..];
        while let Some(after) = self.read_one(rest, ledger) {
            rest = after;
        }
        bytes.drain(..bytes.len() - rest.len());
        self.from_broker = bytes;
    }

    fn read_one<'a>(&mut self, mut bytes: &'a [u8], ledger: &mut Ledger) -> Option<&'a [u8]> {
        match Method::decode(Frame::split(&mut bytes).filter(|_| !self.failed)?.payload).unwrap() {
            Method::BasicDeliver { consumer_tag, tag, redelivered, .. } => {
                let number: u32 = str::from_utf8(consumer_tag).unwrap().parse().unwrap();
                let consumer = self.consumers[number as usize - 1];
                self.take_delivery((number, consumer), (tag, redelivered), &mut bytes, ledger)?;
            }
            Method::BasicGetOk { tag, redelivered, .. } => {
                let Some(&Awaited::Get(consumer)) = self.awaited.front() else { panic!("a get-ok without a get") };
                self.take_delivery((0, consumer), (tag, redelivered), &mut bytes, ledger)?;
                self.awaited.pop_front();
            }
            Method::BasicAck { tag, multiple } => self.confirm(tag, multiple, Status::Confirmed(ledger.now), ledger),
            Method::BasicNack { tag, multiple, .. } => self.confirm(tag, multiple, Status::Refused, ledger),
            Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked => {}
            Method::ChannelClose { text, .. } | Method::ConnectionClose { text, .. } => {
                let is_excused = ledger.cramped || ledger.stopping || text.ends_with(b"half sent");
                assert!(is_excused, "the broker said: {}", text.escape_ascii());
                self.failed = true;
            }
            reply => self.take_reply(reply, ledger),
        }
        Some(bytes)
    }

    fn take_delivery(
        &mut self,
        (number, consumer): (u32, Consumer),
        (tag, redelivered): (u64, bool),
        bytes: &mut &[u8],
        ledger: &mut Ledger,
    ) -> Option<()> {
        let header = ContentHeader::decode(Frame::split(bytes)?.payload).unwrap();
        let (mut body, properties) = (Vec::new(), Properties::decode(header.properties).unwrap());
        while (body.len() as u64) < header.body_bytes {
            body.extend_from_slice(Frame::split(bytes)?.payload);
        }
        let body = &body;
        let (Consumer { queue, no_ack, asked_at, .. }, session) = (consumer, self.session);
        let late = self.closing && !no_ack;
        let copy = ledger.delivered(&Delivery {
            queue,
            session,
            consumer: number,
            asked_at,
            redelivered,
            late,
            properties,
            body,
        });
        if no_ack {
            ledger.settled(copy, Settlement::Ack, session);
        } else if !late {
            assert!(self.held.insert(tag, (copy, number)).is_none(), "tag {tag} came twice");
            ledger.copy(copy).holder = Some((session, number));
            let (count, shared) = self.prefetch;
            let held = self.held.values().filter(|(_, other)| *other > 0 && (shared || *other == number)).count();
            assert!(count == 0 || held <= count.into(), "{held} unacked with a prefetch of {count}");
        }
        Some(())
    }

    fn confirm(&mut self, tag: u64, multiple: bool, status: Status, ledger: &mut Ledger) {
        assert!(self.unconfirmed.contains_key(&tag), "publish {tag} was answered twice");
        for (_, id) in self.unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true) {
            ledger.answered(id, status);
        }
    }

    fn take_reply(&mut self, reply: Method<'_>, ledger: &mut Ledger) {
        let act = Some(Act { durable: !ledger.cramped, ..ledger.act(self.session) });
        match self.awaited.pop_front().unwrap_or_else(|| panic!("nothing asked for {reply:?}")) {
            Awaited::Nothing | Awaited::Get(_) | Awaited::Closed => {}
            Awaited::Commit(transaction) => {
                transaction.published.iter().for_each(|id| ledger.answered(*id, Status::Confirmed(ledger.now)));
                transaction.acked.iter().for_each(|(copy, _)| ledger.copy(*copy).settled = act);
            }
            Awaited::Removed(queue, ids) => ids.into_iter().for_each(|id| ledger.copy((queue, id)).settled = act),
            Awaited::Restored(queue) => ledger.missing.retain(|other| *other != queue),
        }
    }
}
