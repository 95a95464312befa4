//! A blocking client with one channel, for numbered messages whose bodies can be checked.

#![allow(dead_code, reason = "each test binary uses a different part")]

use leveret::client::{Connection, Error, Incoming};
use leveret::wire::{Method, MethodId, Properties, Table, frame};

use crate::support::{PATIENCE, eventually};

pub fn body(number: u64, len: usize) -> Vec<u8> {
    let mut body = number.to_le_bytes().repeat(len.div_ceil(8));
    body.truncate(len);
    body
}

/// Buffers a persistent message on channel 1.
pub fn publish(connection: &mut Connection, (exchange, key): (&str, &str), headers: Option<Table<'_>>, body: &[u8]) {
    let (mut properties, out) = (Vec::new(), &mut connection.outbox.bytes);
    Properties { headers, delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() }
        .encode(&mut properties);
    let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
    Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }.encode(1, out);
    frame::encode_header(1, body.len(), &properties, out);
    frame::encode_body(1, body, connection.terms.frame_max, out, |out, piece| out.extend_from_slice(piece));
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub tag: u64,
    pub number: u64,
    pub redelivered: bool,
    /// The headers `x-stream-offset` and `x-delivery-count`.
    pub offset: Option<i64>,
    pub returns: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Heard {
    Delivery(Delivery),
    /// All publishes up to this tag have their answer, and those that had none yet have this one.
    Confirm {
        tag: u64,
        is_ack: bool,
    },
    Cancel,
    CommitOk,
    Other(MethodId),
}

pub struct Client(pub Connection);

impl Client {
    pub fn open(uri: &str) -> Result<Self, Error> {
        let mut connection = Connection::open(&uri.parse().unwrap(), PATIENCE)?;
        connection.call(1, &Method::ChannelOpen).map(|()| Self(connection))
    }

    pub fn confirming(uri: &str) -> Result<Self, Error> {
        let mut client = Self::open(uri)?;
        client.0.call(1, &Method::ConfirmSelect { no_wait: false }).map(|()| client)
    }

    /// Declares a durable queue, and says how many messages are ready in it.
    pub fn declare(&mut self, queue: &str) -> Result<u32, Error> {
        self.declare_with(queue, Table::default())
    }

    pub fn declare_with(&mut self, queue: &str, arguments: Table<'_>) -> Result<u32, Error> {
        let (queue, no) = (queue.as_bytes(), false);
        let declare = Method::QueueDeclare {
            queue,
            passive: no,
            durable: true,
            exclusive: no,
            auto_delete: no,
            no_wait: no,
            arguments,
        };
        self.0.outbox.method(1, &declare);
        self.0.reply(1, |reply| if let Method::QueueDeclareOk { messages, .. } = reply { Some(messages) } else { None })
    }

    /// Buffers a persistent message.
    pub fn publish(&mut self, queue: &str, number: u64, len: usize) {
        self.publish_with(("", queue), None, number, len);
    }

    pub fn publish_with(&mut self, to: (&str, &str), headers: Option<Table<'_>>, number: u64, len: usize) {
        publish(&mut self.0, to, headers, &body(number, len));
    }

    /// The tag of the next confirm. The broker confirms in order.
    pub fn confirmed(&mut self) -> Result<u64, Error> {
        self.0.reply(1, |reply| if let Method::BasicAck { tag, .. } = reply { Some(tag) } else { None })
    }

    /// Publishes these messages, each once the last is confirmed.
    pub fn publish_each(&mut self, queue: &str, numbers: std::ops::Range<u64>, len: usize) {
        for number in numbers {
            self.publish(queue, number, len);
            self.confirmed().unwrap();
        }
    }

    /// Sends what is buffered and gives the next method, or `None` if the broker blocks the connection first.
    pub fn answer_unless_blocked(&mut self) -> Option<MethodId> {
        eventually("an answer or connection.blocked", || {
            self.0.write().and_then(|_| self.0.read()).unwrap();
            match self.0.inbox.take().unwrap() {
                Some((_, Incoming::Method(method))) => Some(Some(method.id())),
                _ => self.0.inbox.blocked.as_ref().map(|_| None),
            }
        })
    }

    pub fn consume(&mut self, queue: &str, prefetch_count: u16) -> Result<(), Error> {
        self.consume_with(queue, prefetch_count, Table::default())
    }

    pub fn consume_with(&mut self, queue: &str, prefetch_count: u16, arguments: Table<'_>) -> Result<(), Error> {
        self.0.call(1, &Method::BasicQos { prefetch_size: 0, prefetch_count, global: false })?;
        let (queue, consumer_tag, no) = (queue.as_bytes(), &b"consumer"[..], false);
        let consume = Method::BasicConsume {
            queue,
            consumer_tag,
            no_local: no,
            no_ack: no,
            exclusive: no,
            no_wait: no,
            arguments,
        };
        self.0.call(1, &consume)
    }

    /// The next delivery, or `None` for any other method.
    pub fn next(&mut self) -> Result<Option<Delivery>, Error> {
        self.hear().map(|heard| if let Heard::Delivery(delivery) = heard { Some(delivery) } else { None })
    }

    /// The next method. A delivery must be intact.
    pub fn hear(&mut self) -> Result<Heard, Error> {
        let mut delivery = Delivery { tag: 0, number: 0, redelivered: false, offset: None, returns: None };
        let (mut len, mut bytes) = (usize::MAX, Vec::new());
        while bytes.len() < len {
            match self.0.inbox.take()?.map(|(_, incoming)| incoming) {
                Some(Incoming::Method(Method::BasicDeliver { tag, redelivered, .. })) => {
                    (delivery.tag, delivery.redelivered) = (tag, redelivered)
                }
                Some(Incoming::Method(Method::BasicAck { tag, .. })) => {
                    return Ok(Heard::Confirm { tag, is_ack: true });
                }
                Some(Incoming::Method(Method::BasicNack { tag, .. })) => {
                    return Ok(Heard::Confirm { tag, is_ack: false });
                }
                Some(Incoming::Method(Method::BasicCancel { .. })) => return Ok(Heard::Cancel),
                Some(Incoming::Method(Method::TxCommitOk)) => return Ok(Heard::CommitOk),
                Some(Incoming::Method(method)) => return Ok(Heard::Other(method.id())),
                Some(Incoming::Header(header)) => {
                    let headers = Properties::decode(header.properties)?.headers.unwrap_or_default();
                    let number = |name| headers.get(name)?.integer();
                    (delivery.offset, delivery.returns) = (number("x-stream-offset"), number("x-delivery-count"));
                    len = header.body_bytes as usize;
                }
                Some(Incoming::Body(piece)) => bytes.extend_from_slice(piece),
                None => self.0.wait()?,
            }
        }
        delivery.number = u64::from_le_bytes(*bytes.first_chunk().unwrap());
        assert!(bytes == body(delivery.number, len), "message {} is damaged", delivery.number);
        Ok(Heard::Delivery(delivery))
    }

    /// The next deliveries.
    pub fn take(&mut self, count: usize) -> Vec<Delivery> {
        (0..count).map(|_| self.next().unwrap().expect("a delivery")).collect()
    }

    pub fn ack_through(&mut self, tag: u64) {
        self.0.outbox.method(1, &Method::BasicAck { tag, multiple: true });
    }
}

/// Takes all that a queue holds, and leaves it unacked.
pub fn contents(uri: &str, queue: &str) -> Vec<Delivery> {
    let mut client = Client::open(uri).unwrap();
    let count = client.declare(queue).unwrap();
    client.consume(queue, 0).unwrap();
    client.take(count as usize)
}
