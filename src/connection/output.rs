//! What waits to be written to a client. Messages stay in their batches until the socket is ready for them, so a
//! slow reader holds no copies, and an idle connection no buffer.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;

use smallvec::SmallVec;

use crate::base::Name;
use crate::base::limits::{KIB, MIB};
use crate::message::{Batch, Message};
use crate::wire::frame::{self, Head};
use crate::wire::{Code, Method, MethodId};

/// About what one write offers.
const WRITE_BYTES: usize = 256 * KIB;
/// A piece of a body this large is written from where it is.
const SPLICE_BYTES: usize = 2 * KIB;
/// The kernel's limit on the pieces of one write.
const SLICES_MAX: usize = 1024;
/// With this much unread, apart from deliveries, which have credit, the client's requests wait.
const UNREAD_BYTES_MAX: usize = 8 * MIB;
const ACK_BYTES: usize = 21;

/// The method that carries a message.
pub enum Kind {
    Delivered { consumer_tag: Name, first_tag: u64, redelivered: bool },
    Got { tag: u64, redelivered: bool, remaining: u32 },
    Returned,
}

enum Part {
    Frames(Vec<u8>),
    Messages { channel: u16, kind: Kind, batch: Batch },
}

impl Part {
    fn held_bytes(&self) -> usize {
        match self {
            Self::Frames(bytes) => bytes.len(),
            Self::Messages { batch, .. } => batch.bytes.len() + size_of::<Self>(),
        }
    }

    fn uncredited_bytes(&self) -> usize {
        match self {
            Self::Messages { kind: Kind::Delivered { .. }, .. } => 0,
            other => other.held_bytes(),
        }
    }
}

#[derive(Default)]
pub struct Output {
    parts: VecDeque<Part>,
    /// How much of the first part the socket has taken.
    written: usize,
    uncredited_bytes: usize,
    /// The channel whose ack is the very last thing here, and not started on.
    last_ack: Option<u16>,
}

/// Encoded bytes, with the places where large pieces go between them.
struct Gather<'a> {
    bytes: &'a mut Vec<u8>,
    splices: SmallVec<(usize, &'a [u8]), 8>,
    spliced_bytes: usize,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.parts.iter().map(Part::held_bytes).sum()
    }

    pub fn is_backed_up(&self) -> bool {
        self.uncredited_bytes > UNREAD_BYTES_MAX
    }

    pub fn frames(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        if !matches!(self.parts.back(), Some(Part::Frames(bytes)) if bytes.len() < WRITE_BYTES) {
            self.parts.push_back(Part::Frames(Vec::with_capacity(64)));
        }
        if let Some(Part::Frames(bytes)) = self.parts.back_mut() {
            let before = bytes.len();
            encode(bytes);
            self.uncredited_bytes += bytes.len() - before;
        }
        self.last_ack = None;
    }

    pub fn method(&mut self, channel: u16, method: &Method<'_>) {
        self.frames(|out| method.encode(channel, out));
    }

    /// Confirms the publishes that follow the last ones answered. An ack that has not left yet grows to cover them.
    pub fn ack(&mut self, channel: u16, tags: Range<u64>) {
        if tags.is_empty() {
            return;
        }
        let mut multiple = tags.end - tags.start > 1;
        if let Some(Part::Frames(bytes)) = self.parts.back_mut().filter(|_| self.last_ack == Some(channel)) {
            bytes.truncate(bytes.len() - ACK_BYTES);
            self.uncredited_bytes -= ACK_BYTES;
            multiple = true;
        }
        self.method(channel, &Method::BasicAck { tag: tags.end - 1, multiple });
        self.last_ack = Some(channel);
    }

    #[inline]
    pub fn messages(&mut self, channel: u16, kind: Kind, batch: Batch) {
        let part = Part::Messages { channel, kind, batch };
        self.uncredited_bytes += part.uncredited_bytes();
        self.parts.push_back(part);
        self.last_ack = None;
    }

    /// Offers the first parts to `send`, and says whether it took them all.
    pub fn write(
        &mut self,
        frame_max: u32,
        scratch: &mut Vec<u8>,
        send: impl FnOnce(&[IoSlice<'_>]) -> io::Result<usize>,
    ) -> io::Result<bool> {
        scratch.clear();
        let mut gather = Gather { bytes: scratch, splices: SmallVec::new(), spliced_bytes: 0 };
        let mut ends = SmallVec::<usize, 32>::new();
        for part in &self.parts {
            match part {
                Part::Frames(bytes) => gather.bytes.extend_from_slice(bytes),
                Part::Messages { channel, kind, batch } => gather.messages(*channel, kind, batch, frame_max),
            }
            ends.push(gather.bytes.len() + gather.spliced_bytes);
            if gather.bytes.len() + gather.spliced_bytes / 4 >= self.written + WRITE_BYTES
                || gather.splices.len() >= SLICES_MAX / 2
            {
                break;
            }
        }
        let mut slices = gather.slices();
        let mut unwritten = &mut slices[..];
        IoSlice::advance_slices(&mut unwritten, self.written);
        let offered = &unwritten[..unwritten.len().min(SLICES_MAX)];
        let (offered_bytes, taken) = (offered.iter().map(|slice| slice.len()).sum::<usize>(), send(offered)?);
        drop(slices);
        drop(gather);

        let reached = self.written + taken;
        let done = ends.partition_point(|end| *end <= reached);
        self.written = reached - done.checked_sub(1).map_or(0, |last| ends[last]);
        self.uncredited_bytes -= self.parts.drain(..done).map(|part| part.uncredited_bytes()).sum::<usize>();
        self.last_ack = None;
        if self.parts.is_empty() {
            self.parts.shrink_to(16);
        }
        Ok(taken == offered_bytes)
    }
}

impl<'a> Gather<'a> {
    fn messages(&mut self, channel: u16, kind: &Kind, batch: &'a Batch, frame_max: u32) {
        match *kind {
            Kind::Delivered { ref consumer_tag, first_tag, redelivered } => {
                for (tag, message) in (first_tag..).zip(batch.iter()) {
                    encode_deliver(channel, consumer_tag, tag, redelivered, message.wire_parts().0, self.bytes);
                    self.content(channel, message, frame_max);
                }
            }
            Kind::Got { tag, redelivered, remaining: messages } => {
                let (exchange, routing_key) = (batch.first().envelope().exchange, batch.first().envelope().routing_key);
                Method::BasicGetOk { tag, redelivered, exchange, routing_key, messages }.encode(channel, self.bytes);
                self.content(channel, batch.first(), frame_max);
            }
            Kind::Returned => {
                let (exchange, routing_key) = (batch.first().envelope().exchange, batch.first().envelope().routing_key);
                let (code, text) = (Code::NoRoute as u16, Code::NoRoute.name().as_bytes());
                Method::BasicReturn { code, text, exchange, routing_key }.encode(channel, self.bytes);
                self.content(channel, batch.first(), frame_max);
            }
        }
    }

    #[inline(always)]
    fn content(&mut self, channel: u16, message: Message<'a>, frame_max: u32) {
        let body = message.body();
        frame::encode_header(channel, body.len(), message.wire_parts().1, self.bytes);
        frame::encode_body(channel, body, frame_max, self.bytes, |out, piece| {
            if piece.len() < SPLICE_BYTES {
                return out.extend_from_slice(piece);
            }
            self.splices.push((out.len(), piece));
            self.spliced_bytes += piece.len();
        });
    }

    fn slices(&self) -> SmallVec<IoSlice<'_>, 4> {
        let (mut slices, mut from) = (SmallVec::with_capacity(2 * self.splices.len() + 1), 0);
        for &(at, piece) in &self.splices {
            slices.extend([IoSlice::new(&self.bytes[from..at]), IoSlice::new(piece)]);
            from = at;
        }
        slices.push(IoSlice::new(&self.bytes[from..]));
        slices
    }
}

/// `basic.deliver`, whose last two fields are `names`, still encoded.
#[inline(always)]
fn encode_deliver(channel: u16, consumer_tag: &[u8], tag: u64, redelivered: bool, names: &[u8], out: &mut Vec<u8>) {
    let payload_bytes = (4 + 1 + consumer_tag.len() + 9 + names.len()) as u32;
    let MethodId(class, method) = MethodId::BASIC_DELIVER;
    let mut start = [consumer_tag.len() as u8; frame::HEAD_BYTES + 5];
    start[..frame::HEAD_BYTES].copy_from_slice(&Head { kind: frame::METHOD, channel, payload_bytes }.to_bytes());
    start[frame::HEAD_BYTES..frame::HEAD_BYTES + 4]
        .copy_from_slice(&(u32::from(class) << 16 | u32::from(method)).to_be_bytes());
    let mut middle = [redelivered.into(); 9];
    middle[..8].copy_from_slice(&tag.to_be_bytes());
    out.extend_from_slice(&start);
    out.extend_from_slice(consumer_tag);
    out.extend_from_slice(&middle);
    out.extend_from_slice(names);
    out.push(frame::END);
}
