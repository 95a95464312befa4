//! The source of a running shovel, and the messages that it has delivered and not had acked. They outlive any one
//! connection to the destination: handing them back would count against a quorum queue's delivery limit.

use std::collections::{BTreeMap, VecDeque};

use anyhow::bail;

use super::Shovel;
use crate::admin::link::{Content, Link};
use crate::base::Name;
use crate::base::limits::MIB;
use crate::client::Incoming;
use crate::message::{CC, Editor};
use crate::wire::{ArrayBuf, Method, Properties, TableBuf, Value};

/// Past this, the source's socket is left unread, whatever the prefetch.
const HELD_BYTES_MAX: usize = 16 * MIB;
/// What a message counts for besides its content.
const MESSAGE_BYTES: usize = 256;
/// RabbitMQ's own greatest limit.
const BODY_BYTES_MAX: u64 = 512 * MIB as u64;
const ROUTE_HEADER: &[u8] = b"x-shovelled";
const TIME_HEADER: &[u8] = b"x-shovelled-timestamp";

pub struct Parcel {
    pub exchange: Name,
    pub routing_key: Name,
    pub content: Content,
}

impl Parcel {
    fn bytes(&self) -> usize {
        MESSAGE_BYTES + self.content.properties.len() + self.content.body.len()
    }
}

pub struct Source {
    pub link: Link,
    /// How many more messages to take, if that is limited.
    pub left: Option<u64>,
    /// By delivery tag.
    pub held: BTreeMap<u64, Parcel>,
    /// The tags of those that are to be published.
    pub unsent: VecDeque<u64>,
    held_bytes: usize,
    /// The delivery that is coming in, and the size of its body once that is known.
    arriving: Option<(u64, Parcel, u64)>,
    /// The latest of the confirmed messages that are older than any held one.
    ack_due: Option<u64>,
}

impl Source {
    pub fn new(link: Link, left: Option<u64>) -> Self {
        let (held, unsent) = Default::default();
        Self { link, left, held, unsent, held_bytes: 0, arriving: None, ack_due: None }
    }

    pub fn has_room(&self) -> bool {
        self.left != Some(0) && self.held_bytes < HELD_BYTES_MAX
    }

    /// Takes the deliveries out of the link's inbox.
    pub fn take_in(&mut self, shovel: &Shovel) -> anyhow::Result<()> {
        while self.left != Some(0)
            && let Some((_, incoming)) = self.link.inbox.take()?
        {
            match (incoming, &mut self.arriving) {
                (Incoming::Method(Method::BasicDeliver { tag, exchange, routing_key, .. }), None) => {
                    let last = self.held.last_key_value().map(|(_, parcel)| parcel);
                    let name = |given: &[u8], last: Option<&Name>| {
                        last.filter(|last| ***last == *given).cloned().unwrap_or_else(|| given.into())
                    };
                    let exchange = name(shovel.plan.exchange().unwrap_or(exchange), last.map(|it| &it.exchange));
                    let routing_key =
                        name(shovel.plan.routing_key().unwrap_or(routing_key), last.map(|it| &it.routing_key));
                    self.arriving =
                        Some((tag, Parcel { exchange, routing_key, content: Content::default() }, u64::MAX));
                }
                (Incoming::Header(header), Some(_)) if header.body_bytes > BODY_BYTES_MAX => {
                    bail!("a message has {} bytes", header.body_bytes);
                }
                (Incoming::Header(header), Some((_, parcel, body_bytes))) => {
                    (parcel.content.properties, *body_bytes) = (shovel.edit(header.properties)?, header.body_bytes);
                }
                (Incoming::Body(piece), Some((_, parcel, ..=BODY_BYTES_MAX))) => {
                    parcel.content.body.extend_from_slice(piece)
                }
                (Incoming::Method(Method::BasicCancel { .. }), _) => bail!("the queue is gone"),
                (other, _) => return Err(other.unexpected().into()),
            }
            let is_whole =
                |(_, parcel, body_bytes): &mut (u64, Parcel, u64)| parcel.content.body.len() as u64 >= *body_bytes;
            if let Some((tag, parcel, _)) = self.arriving.take_if(is_whole) {
                self.held_bytes += parcel.bytes();
                self.held.insert(tag, parcel);
                self.unsent.push_back(tag);
                self.left = self.left.map(|left| left - 1);
            }
        }
        Ok(())
    }

    /// The destination has a message. [`send_acks`](Self::send_acks) must follow.
    pub fn settle(&mut self, tag: u64) {
        self.held_bytes -= self.held.remove(&tag).map_or(0, |parcel| parcel.bytes());
        match self.held.first_key_value() {
            Some((oldest, _)) if *oldest < tag => self.link.send(&Method::BasicAck { tag, multiple: false }),
            _ => self.ack_due = Some(tag),
        }
    }

    pub fn send_acks(&mut self) {
        if let Some(tag) = self.ack_due.take() {
            self.link.send(&Method::BasicAck { tag, multiple: true });
        }
    }
}

impl Shovel {
    /// The encoded properties that a message is published with.
    fn edit(&self, encoded: &[u8]) -> anyhow::Result<Vec<u8>> {
        let (plan, mut own) = (&self.plan, Properties::decode(encoded)?);
        // The copies were made when it was first routed.
        let drops_copies = plan.destination.queue.is_some() && own.headers.is_some_and(|it| it.get(CC).is_some());
        if !(drops_copies || plan.adds_route || plan.adds_time || plan.properties.is_some()) {
            return Ok(encoded.to_vec());
        }
        let mut given = plan.properties.as_deref().map(Properties::decode).transpose()?.unwrap_or_default();
        for ((_, own), (_, given)) in own.texts().into_iter().zip(given.texts()) {
            *own = given.or(*own);
        }
        let mut headers: Option<TableBuf> = given.headers.or(own.headers).map(|it| it.iter().collect());
        let mut replace = |name, value: Option<Value<'_>>| {
            headers = Some(Editor::replaced(headers.as_ref().map(TableBuf::as_table), name, value));
        };
        if drops_copies {
            replace(CC, None);
        }
        if plan.adds_time {
            replace(TIME_HEADER, Some(Value::I64(std::time::UNIX_EPOCH.elapsed()?.as_secs() as i64)));
        }
        if plan.adds_route {
            let (entry, earlier) = (self.route_entry(), own.headers.and_then(|it| it.get(ROUTE_HEADER)));
            let earlier = if let Some(Value::Array(earlier)) = earlier { earlier } else { Default::default() };
            let route: ArrayBuf = [Value::Table(entry.as_table())].into_iter().chain(earlier.iter()).collect();
            replace(ROUTE_HEADER, Some(Value::Array(route.as_array())));
        }
        let mut edited = Vec::new();
        Properties {
            headers: headers.as_ref().map(TableBuf::as_table),
            delivery_mode: given.delivery_mode.or(own.delivery_mode),
            priority: given.priority.or(own.priority),
            timestamp: given.timestamp.or(own.timestamp),
            ..own
        }
        .encode(&mut edited);
        Ok(edited)
    }

    fn route_entry(&self) -> TableBuf {
        let own = [
            ("shovelled-by", self.broker.node.as_bytes()),
            ("shovel-type", b"dynamic"),
            ("shovel-name", &self.name),
            ("shovel-vhost", &self.vhost),
        ];
        let mut entry: TableBuf = own.into_iter().map(|(name, text)| (name, Value::Text(text))).collect();
        self.plan.describe().for_each(|(name, text)| entry.push(name, Value::Text(text.as_bytes())));
        entry
    }
}
