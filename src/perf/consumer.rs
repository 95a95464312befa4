//! A consuming connection: follows deliveries frame by frame, audits them and acknowledges them.

use anyhow::{Context, bail};

use super::audit::Subscription;
use super::feature::Feature;
use super::message::{Id, read_stamp};
use super::meter::Trace;
use super::plan::Plan;
use super::settings::Ack;
use crate::client::{Connection, Incoming};
use crate::wire::{Method, TableBuf, Value};

pub struct Consumer {
    pub connection: Connection,
    /// A consumer tag is an index into these two.
    sources: Vec<(u16, String)>,
    subscriptions: Vec<Subscription>,
    channels: Vec<Delivery>,
    ack: Ack,
    arguments: TableBuf,
    body_bytes: u64,
}

/// The message that a channel is in the middle of.
#[derive(Clone, Default)]
struct Delivery {
    subscription: usize,
    tag: u64,
    body_bytes: u64,
    missing_bytes: u64,
    stamp: Option<(Option<Id>, Option<u64>)>,
    /// The last whole message that a batch ack has yet to cover.
    unacked: Option<u64>,
}

impl Consumer {
    /// `hands` lists the queues of each channel.
    pub fn open(plan: &Plan<'_>, hands: &[Vec<usize>]) -> anyhow::Result<Self> {
        let settings = plan.settings;
        let (mut connection, mut sources, mut subscriptions) = (plan.connect(hands.len())?, Vec::new(), Vec::new());
        for (queues, channel) in hands.iter().zip(1..=u16::MAX) {
            if settings.ack != Ack::None {
                let prefetch_count = settings.prefetch;
                connection.call(channel, &Method::BasicQos { prefetch_size: 0, prefetch_count, global: false })?;
            }
            sources.extend(queues.iter().map(|&queue| (channel, plan.queue(queue))));
            subscriptions.extend(queues.iter().map(|&queue| Subscription::new(queue, settings)));
        }
        let channels = vec![Delivery::default(); hands.len()];
        let offset = (settings.active() == Some(Feature::Stream)).then_some(("x-stream-offset", Value::Text(b"first")));
        let arguments = offset.into_iter().collect();
        Ok(Self {
            connection,
            sources,
            subscriptions,
            channels,
            ack: settings.ack,
            arguments,
            body_bytes: settings.size as u64,
        })
    }

    /// With `no_wait`, which queues that hold messages need, the requests are only put in the outbox.
    pub fn subscribe(&mut self, no_wait: bool) -> anyhow::Result<()> {
        for (index, (channel, queue)) in self.sources.iter().enumerate() {
            let tag = index.to_string();
            let consume = Method::BasicConsume {
                queue: queue.as_bytes(),
                consumer_tag: tag.as_bytes(),
                no_local: false,
                no_ack: self.ack == Ack::None,
                exclusive: false,
                no_wait,
                arguments: self.arguments.as_table(),
            };
            match no_wait {
                true => self.connection.outbox.method(*channel, &consume),
                false => self.connection.call(*channel, &consume).context("basic.consume")?,
            }
        }
        Ok(())
    }

    /// Asks the first queue for one message.
    pub fn get(&mut self) {
        let (channel, queue) = &self.sources[0];
        let get = Method::BasicGet { queue: queue.as_bytes(), no_ack: self.ack == Ack::None };
        self.connection.outbox.method(*channel, &get);
    }

    /// Handles what has been read, and says how many messages that completed. `now_ns` times them.
    pub fn receive(&mut self, now_ns: Option<u64>, trace: &mut Trace) -> anyhow::Result<u64> {
        let (Connection { inbox, outbox, .. }, mut completed) = (&mut self.connection, 0);
        while let Some((channel, incoming)) = inbox.take()? {
            let Some(delivery) = self.channels.get_mut(usize::from(channel).wrapping_sub(1)) else {
                bail!(incoming.unexpected());
            };
            if !delivery.advance(incoming)? {
                continue;
            }
            let (id, sent_ns) = delivery.stamp.take().unwrap_or_default();
            let subscription = self.subscriptions.get_mut(delivery.subscription);
            trace.audit.receive(subscription.context("the broker made up a consumer tag")?, id);
            trace.audit.damaged += u64::from(delivery.body_bytes != self.body_bytes);
            if let (Some(sent_ns), Some(now_ns)) = (sent_ns, now_ns) {
                trace.latency.record(sent_ns, now_ns);
                trace.audit.early += u64::from(now_ns < sent_ns);
            }
            match self.ack {
                Ack::None => {}
                Ack::Each => outbox.method(channel, &Method::BasicAck { tag: delivery.tag, multiple: false }),
                Ack::Batch => delivery.unacked = Some(delivery.tag),
            }
            completed += 1;
        }
        if self.ack == Ack::Batch {
            for (delivery, channel) in self.channels.iter_mut().zip(1..=u16::MAX) {
                if let Some(tag) = delivery.unacked.take() {
                    outbox.method(channel, &Method::BasicAck { tag, multiple: true });
                }
            }
        }
        Ok(completed)
    }
}

impl Delivery {
    /// True if `incoming` completes the message.
    #[inline(always)]
    fn advance(&mut self, incoming: Incoming<'_>) -> anyhow::Result<bool> {
        match incoming {
            Incoming::Method(Method::BasicDeliver { consumer_tag, tag, .. }) => {
                let digit = |index: usize, byte: &u8| index.wrapping_mul(10).wrapping_add(usize::from(byte ^ b'0'));
                (self.subscription, self.tag) = (consumer_tag.iter().fold(0, digit), tag);
                return Ok(false);
            }
            Incoming::Method(Method::BasicGetOk { tag, .. }) => {
                (self.subscription, self.tag) = (0, tag);
                return Ok(false);
            }
            Incoming::Header(header) => (self.body_bytes, self.missing_bytes) = (header.body_bytes, header.body_bytes),
            Incoming::Body(piece) if piece.len() as u64 <= self.missing_bytes => {
                self.stamp.get_or_insert_with(|| read_stamp(piece));
                self.missing_bytes -= piece.len() as u64;
            }
            Incoming::Method(Method::BasicGetEmpty) => bail!("the queue is empty too soon: messages were lost"),
            Incoming::Method(Method::BasicCancel { .. }) => bail!("the broker cancelled a consumer"),
            _ => bail!(incoming.unexpected()),
        }
        Ok(self.missing_bytes == 0)
    }
}
