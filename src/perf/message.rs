//! Messages that are encoded once, and differ only in the stamp at the start of their body.

use anyhow::ensure;
use bytes::Bytes;

use super::audit::Audit;
use super::feature::{Feature, Field};
use super::plan::{Plan, Route};
use crate::base::limits::KIB;
use crate::client::Outbox;
use crate::wire::{Method, Properties, Value, frame};

/// Larger bodies are written from where they lie.
const COPY_BYTES_MAX: usize = 8 * KIB;
const SEQUENCE_BITS: u32 = 48;

/// Which lane sent a message, and how many it had sent by then, this one included.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Id(pub u64);

impl Id {
    pub fn lane(self) -> usize {
        (self.0 >> SEQUENCE_BITS) as usize
    }

    /// One of `keys`, as if at random. Publisher and consumer each work it out.
    #[inline]
    pub fn key(self, keys: usize) -> usize {
        if keys == 1 { 0 } else { fastrand::Rng::with_seed(self.0).usize(..keys) }
    }
}

/// The first 8 bytes of a body are its id, and the next 8 the time at which it was meant to be sent,
/// plus the time that the broker must keep it waiting.
#[inline]
pub fn read_stamp(body: &[u8]) -> (Option<Id>, Option<u64>) {
    let word = |at: usize| Some(u64::from_le_bytes(*body.get(at..)?.first_chunk()?));
    (word(0).map(Id), word(8))
}

#[inline]
fn write_stamp(body: &mut [u8], id: Id, time_ns: u64) {
    for (place, word) in body.as_chunks_mut().0.iter_mut().zip([id.0, time_ns]) {
        *place = word.to_le_bytes();
    }
}

/// The messages of one publishing channel, which take its routes in turn.
pub struct Messages {
    channel: u16,
    frame_max: u32,
    /// The queue, the method frame and the header frame of each route.
    heads: Vec<(usize, Box<[u8]>)>,
    next: usize,
    body: Bytes,
    /// The body as frames, if it is small enough to copy.
    framed: Option<Vec<u8>>,
    /// The bytes of the stamp that the body has room for.
    stamp_bytes: usize,
    field: Option<Field>,
    id: Id,
}

impl Messages {
    pub fn new(plan: &Plan<'_>, lane: usize, channel: u16, frame_max: u32, routes: &[usize]) -> anyhow::Result<Self> {
        let heads = routes.iter().map(|&index| {
            let route = plan.route(index);
            Ok((route.queue, head(plan, route, channel, frame_max)?))
        });
        let body = plan.body.clone();
        let framed = (body.len() <= COPY_BYTES_MAX).then(|| {
            let mut framed = Vec::new();
            frame::encode_body(channel, &body, frame_max, &mut framed, |out, piece| out.extend_from_slice(piece));
            framed
        });
        let (stamp_bytes, id) = (body.len().min(16) / 8 * 8, Id((lane as u64) << SEQUENCE_BITS));
        Ok(Self {
            channel,
            frame_max,
            heads: heads.collect::<anyhow::Result<_>>()?,
            next: 0,
            body,
            framed,
            stamp_bytes,
            field: Field::of(plan.settings),
            id,
        })
    }

    /// About what one message takes on the wire.
    pub fn bytes_each(&self) -> usize {
        self.heads[0].1.len() + self.body.len() + frame::OVERHEAD_BYTES
    }

    #[inline]
    pub fn append(&mut self, time_ns: u64, outbox: &mut Outbox, audit: &mut Audit) {
        let (queue, head) = &self.heads[self.next];
        self.next = if self.next + 1 == self.heads.len() { 0 } else { self.next + 1 };
        self.id.0 += 1;
        audit.sent[*queue].add((self.stamp_bytes > 0).then_some(self.id));
        outbox.bytes.extend_from_slice(head);
        let time_ns = time_ns + self.field.map_or(0, |field| field.fill(self.id, &mut outbox.bytes));
        let Some(framed) = &self.framed else { return self.append_large(time_ns, outbox) };
        let at = outbox.bytes.len() + frame::HEAD_BYTES;
        outbox.bytes.extend_from_slice(framed);
        if let Some(stamp) = outbox.bytes.get_mut(at..at + self.stamp_bytes) {
            write_stamp(stamp, self.id, time_ns);
        }
    }

    /// Every frame repeats the start of the body, which therefore stays in the cache.
    fn append_large(&self, time_ns: u64, outbox: &mut Outbox) {
        let mut stamp = [0; 16];
        write_stamp(&mut stamp, self.id, time_ns);
        let mut unwritten = &stamp[..];
        outbox.body(self.channel, &self.body, self.frame_max, |out, piece| {
            out.extend_from_slice(unwritten);
            self.body.slice(std::mem::take(&mut unwritten).len()..piece.len())
        });
    }
}

fn head(
    plan: &Plan<'_>,
    Route { key, mut headers, .. }: Route,
    channel: u16,
    frame_max: u32,
) -> anyhow::Result<Box<[u8]>> {
    for index in 0..plan.settings.headers {
        headers.push(format!("header-{index}"), Value::Text(format!("value-{index}").as_bytes()));
    }
    plan.settings.add_feature_header(&mut headers);
    let (mut properties, mut head) = (Vec::new(), Vec::new());
    Properties {
        headers: Some(headers.as_table()).filter(|table| !table.as_bytes().is_empty()),
        delivery_mode: plan.settings.persistent.then_some(Properties::PERSISTENT),
        priority: (plan.settings.feature == Some(Feature::Priority)).then_some(0),
        ..Properties::default()
    }
    .encode(&mut properties);
    let (exchange, routing_key) = (plan.exchange().as_bytes(), key.as_bytes());
    Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }.encode(channel, &mut head);
    let method_bytes = head.len();
    frame::encode_header(channel, plan.body.len(), &properties, &mut head);
    ensure!(head.len() - method_bytes <= frame_max as usize, "--headers do not fit in a frame of {frame_max} bytes");
    Ok(head.into())
}
