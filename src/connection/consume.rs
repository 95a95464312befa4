//! Consumers and `basic.get`, and the deliveries that they bring.

use super::Cx;
use super::channel::{Channel, Then};
use super::declare::made_up_name;
use super::output::Kind;
use crate::base::limits::CONSUMER_TIMEOUT_MS;
use crate::base::{ConsumerId, Name, QueueId, Time};
use crate::mail::{CREDIT_BYTES, Command, Delivery, Desk, Outcome, StreamOffset, Subscription};
use crate::stats::ConsumerReport;
use crate::topology::{Access, QueueDef, QueueType, Right, values};
use crate::wire::{Code, Error, Method, Table, TableBuf, Value};

/// Consuming this makes a queue for the channel's direct replies, whose name starts with it.
pub const REPLY_TO: &[u8] = b"amq.rabbitmq.reply-to";

/// A full shared prefetch holds up every consumer of its channel, no-ack ones too, but no direct reply.
pub fn is_limited(queue: &Name) -> bool {
    !queue.starts_with(REPLY_TO)
}

pub struct Consumer {
    pub tag: Name,
    pub queue: QueueId,
    /// How long its deliveries may stay unacknowledged, if they need acks at all.
    pub timeout_ms: Option<u64>,
    /// The bytes delivered since the queue last got credit.
    owed_bytes: u64,
    pub report: Box<ConsumerReport>,
}

/// The fields of `basic.consume`.
pub struct Wish {
    tag: Name,
    no_ack: bool,
    exclusive: bool,
    no_wait: bool,
    priority: i64,
    offset: StreamOffset,
    arguments: TableBuf,
}

fn stream_offset(value: Value<'_>, now: Time) -> Result<StreamOffset, String> {
    Ok(match value {
        Value::Text(b"first") => StreamOffset::First,
        Value::Text(b"last") => StreamOffset::Last,
        Value::Text(b"next") => StreamOffset::Next,
        Value::Text(_) => StreamOffset::Since(Time(now.0.saturating_sub(values::interval(value)?))),
        Value::Timestamp(seconds) => StreamOffset::Since(Time(seconds.saturating_mul(1000))),
        _ => StreamOffset::At(values::at_least(0, value)?),
    })
}

impl Wish {
    pub fn new(
        tag: &[u8],
        (no_ack, exclusive, no_wait): (bool, bool, bool),
        arguments: Table<'_>,
        desk: &mut Desk,
    ) -> Result<Self, Error> {
        let invalid = |name, reason| {
            Code::PreconditionFailed.because(format_args!("invalid arg '{name}' for a consumer: {reason}"))
        };
        let priority = arguments
            .get("x-priority")
            .map_or(Ok(0), values::integer)
            .map_err(|reason| invalid("x-priority", reason))?;
        let offset =
            arguments.get("x-stream-offset").map_or(Ok(StreamOffset::Next), |value| stream_offset(value, desk.now));
        let offset = offset.map_err(|reason| invalid("x-stream-offset", reason))?;
        let tag = if tag.is_empty() { made_up_name("amq.ctag-", desk) } else { tag.into() };
        Ok(Self { tag, no_ack, exclusive, no_wait, priority, offset, arguments: arguments.sorted() })
    }
}

impl Channel {
    pub(super) fn consumer_id(&self, serial: u32) -> ConsumerId {
        ConsumerId { channel: self.id, serial }
    }

    pub(super) fn consume(&mut self, queue: &[u8], wish: Wish, cx: &mut Cx<'_>) -> Result<(), Error> {
        if self.consumer_tags.contains_key(&wish.tag) {
            return Err(Code::NotAllowed.because(format_args!("attempt to reuse consumer tag '{}'", wish.tag)));
        }
        if queue != REPLY_TO {
            let name = self.queue_name(queue)?;
            cx.link.access.check_queue(Right::Read, &name)?;
            return self.subscribe(&name, wish, cx).map(drop);
        }
        if !wish.no_ack {
            return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        if self.reply_queue.is_some() {
            return Err(Code::PreconditionFailed.because("reply consumer already set"));
        }
        let (vhost, name) = (cx.link.access.vhost().clone(), made_up_name("amq.rabbitmq.reply-to.", cx.desk));
        let (id, owner, arguments) = (QueueId::TOPOLOGY, Some(cx.link.id), TableBuf::default());
        self.create_queue(
            QueueDef { id, vhost, name: name.clone(), durable: false, auto_delete: true, owner, arguments }.into(),
            cx,
        );
        self.wait_for(Then::Subscribe { name, wish: Box::new(wish) });
        Ok(())
    }

    pub(super) fn subscribe(&mut self, name: &Name, wish: Wish, cx: &mut Cx<'_>) -> Result<u32, Error> {
        let Wish { tag, no_ack, exclusive, no_wait, priority, offset, arguments } = wish;
        let def = cx.vhost()?.queue(name, cx.link.id)?;
        let (queue, options) = (def.id, cx.desk.topology.queue_options(def));
        if no_ack {
            self.check_not_stream(def, options.kind)?;
        }
        let prefetch = if no_ack { 0 } else { self.prefetch };
        let gated = self.shared_prefetch.is_set() && is_limited(name);
        if options.kind == QueueType::Stream && prefetch == 0 && !gated {
            return Err(Code::PreconditionFailed
                .because(format_args!("consumer prefetch count is not set for stream {}", def.resource())));
        }
        self.consumer_serial += 1;
        let (serial, timeout_ms) =
            (self.consumer_serial, (!no_ack).then(|| options.consumer_timeout_ms.unwrap_or(CONSUMER_TIMEOUT_MS)));
        self.consumer_tags.insert(tag.clone(), serial);
        let report =
            ConsumerReport { serial, tag: tag.clone(), queue: name.clone(), no_ack, exclusive, prefetch, arguments };
        self.consumers.insert(serial, Consumer { tag, queue, timeout_ms, owed_bytes: 0, report: report.into() });
        let subscription = Subscription {
            consumer: self.consumer_id(serial),
            prefetch,
            gated,
            exclusive,
            no_ack,
            priority,
            offset,
            resumed: false,
        };
        self.command(queue, Command::Consume(Box::new(subscription)), cx.desk);
        self.wait_for(Then::ConsumeOk { name: name.clone(), consumer: serial, no_wait });
        Ok(serial)
    }

    /// Whether the user may still read what the channel consumes.
    pub(super) fn check_consumers(&self, access: &Access) -> Result<(), Error> {
        let names = self.consumers.values().map(|consumer| &consumer.report.queue);
        names.filter(|name| !name.starts_with(REPLY_TO)).try_for_each(|name| access.check_queue(Right::Read, name))
    }

    /// The consumer stays until its queue answers, so the deliveries on their way still reach it.
    pub(super) fn cancel(&mut self, tag: &[u8], no_wait: bool, cx: &mut Cx<'_>) {
        let Some(&serial) = self.consumer_tags.get(tag) else {
            return self.answer(no_wait, &Method::BasicCancelOk { consumer_tag: tag }, cx);
        };
        self.command(
            self.consumers[&serial].queue,
            Command::Cancel { consumer: self.consumer_id(serial), closing: false },
            cx.desk,
        );
        self.wait_for(Then::CancelOk { tag: tag.into(), no_wait });
    }

    pub(super) fn cancel_all(&mut self, desk: &mut Desk) {
        (self.consumer_tags, self.shared_prefetch, self.reply_queue) = Default::default();
        for (serial, consumer) in std::mem::take(&mut self.consumers) {
            self.command(consumer.queue, Command::Cancel { consumer: self.consumer_id(serial), closing: true }, desk);
        }
    }

    /// Gives the consumer's tag, if it was there.
    pub(super) fn forget_consumer(&mut self, serial: u32) -> Option<Name> {
        let Consumer { tag, .. } = self.consumers.remove(&serial)?;
        self.consumer_tags.remove(&tag);
        self.reply_queue.take_if(|(_, consumer)| *consumer == serial);
        Some(tag)
    }

    #[inline]
    pub(super) fn deliver(&mut self, serial: u32, delivery: Delivery, cx: &mut Cx<'_>) {
        let Some(consumer) = self.consumers.get_mut(&serial) else {
            let consumer = Some(self.consumer_id(serial));
            return self.command(
                delivery.queue,
                Command::Settle { span: delivery.span(), outcome: Outcome::Bounced, consumer },
                cx.desk,
            );
        };
        let was_creditor = consumer.owed_bytes >= CREDIT_BYTES / 4;
        consumer.owed_bytes += delivery.batch.bytes.len() as u64;
        if !was_creditor && consumer.owed_bytes >= CREDIT_BYTES / 4 {
            cx.link.creditors.push((self.id.number, serial));
        }
        let (consumer_tag, timeout_ms) = (consumer.tag.clone(), consumer.timeout_ms);
        if cx.link.traced_as.is_some() {
            let queue = consumer.report.queue.clone();
            self.trace_delivery(&queue, &delivery, cx);
        }
        let first_tag = self.hold(&delivery, Some(serial), timeout_ms, cx.desk);
        let kind = Kind::Delivered { consumer_tag, first_tag, redelivered: delivery.redelivered };
        cx.link.output.messages(self.id.number, kind, delivery.batch);
    }

    pub(super) fn return_credit(&mut self, serial: u32, desk: &mut Desk) {
        if let Some(consumer) = self.consumers.get_mut(&serial) {
            let (queue, bytes) = (consumer.queue, std::mem::take(&mut consumer.owed_bytes));
            self.command(queue, Command::Credit { consumer: self.consumer_id(serial), bytes }, desk);
        }
    }

    pub(super) fn get(&mut self, queue: &[u8], no_ack: bool, cx: &mut Cx<'_>) -> Result<(), Error> {
        let name = self.queue_name(queue)?;
        cx.link.access.check_queue(Right::Read, &name)?;
        let def = cx.vhost()?.queue(&name, cx.link.id)?;
        let options = cx.desk.topology.queue_options(def);
        self.check_not_stream(def, options.kind)?;
        self.command(def.id, Command::Get { from: self.id, no_ack }, cx.desk);
        self.wait_for(Then::GetOk {
            name,
            no_ack,
            timeout_ms: options.consumer_timeout_ms.unwrap_or(CONSUMER_TIMEOUT_MS),
        });
        Ok(())
    }

    pub(super) fn got(&mut self, delivery: Delivery, remaining: u32, timeout_ms: Option<u64>, cx: &mut Cx<'_>) {
        let tag = self.hold(&delivery, None, timeout_ms, cx.desk);
        cx.link.output.messages(
            self.id.number,
            Kind::Got { tag, redelivered: delivery.redelivered, remaining },
            delivery.batch,
        );
    }
}
