//! Frames: a type, a channel, a length, a payload and an end marker.

use super::codec::{Malformed, Reader};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const END: u8 = 0xCE;

pub const HEAD_BYTES: usize = 7;
/// What a frame adds to its payload.
pub const OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
/// The only class that has content.
pub const BASIC_CLASS: u16 = 60;

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub kind: u8,
    pub channel: u16,
    pub payload_bytes: u32,
}

impl Head {
    /// The head that `bytes` starts with, if it is all there.
    #[inline]
    pub fn peek(bytes: &[u8]) -> Option<Self> {
        let &[kind, a, b, c, d, e, f] = bytes.first_chunk()?;
        Some(Self { kind, channel: u16::from_be_bytes([a, b]), payload_bytes: u32::from_be_bytes([c, d, e, f]) })
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; HEAD_BYTES] {
        let ([a, b], [c, d, e, f]) = (self.channel.to_be_bytes(), self.payload_bytes.to_be_bytes());
        [self.kind, a, b, c, d, e, f]
    }

    #[inline]
    pub fn frame_bytes(self) -> usize {
        self.payload_bytes as usize + OVERHEAD_BYTES
    }
}

/// A whole frame. The caller judges its end marker.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub head: Head,
    pub payload: &'a [u8],
    pub end: u8,
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `bytes`, if it is all there.
    #[inline]
    pub fn split(bytes: &mut &'a [u8]) -> Option<Self> {
        let head = Head::peek(bytes)?;
        let (&end, payload) = bytes.split_off(..head.frame_bytes())?[HEAD_BYTES..].split_last()?;
        Some(Self { head, payload, end })
    }
}

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_bytes: u64,
    /// What [`Properties::decode`](super::Properties::decode) reads.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(payload);
        let (class, _weight, body_bytes) = (reader.read()?, reader.read::<u16>()?, reader.read()?);
        Ok(Self { class, body_bytes, properties: reader.rest })
    }
}

/// Appends a frame whose payload `fill` writes.
#[inline]
pub fn encode(kind: u8, channel: u16, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEAD_BYTES]);
    fill(out);
    let payload_bytes = (out.len() - start - HEAD_BYTES) as u32;
    out[start..start + HEAD_BYTES].copy_from_slice(&Head { kind, channel, payload_bytes }.to_bytes());
    out.push(END);
}

/// Appends the header frame of a message.
#[inline]
pub fn encode_header(channel: u16, body_bytes: usize, properties: &[u8], out: &mut Vec<u8>) {
    let mut start = [0; HEAD_BYTES + 12];
    let head = Head { kind: HEADER, channel, payload_bytes: 12 + properties.len() as u32 };
    start[..HEAD_BYTES].copy_from_slice(&head.to_bytes());
    start[HEAD_BYTES..HEAD_BYTES + 2].copy_from_slice(&BASIC_CLASS.to_be_bytes());
    start[HEAD_BYTES + 4..].copy_from_slice(&(body_bytes as u64).to_be_bytes());
    out.extend_from_slice(&start);
    out.extend_from_slice(properties);
    out.push(END);
}

/// Appends the body frames of a message. `put` places each piece of the body, by copy or by reference.
#[inline]
pub fn encode_body<'a>(
    channel: u16,
    body: &'a [u8],
    frame_max: u32,
    out: &mut Vec<u8>,
    mut put: impl FnMut(&mut Vec<u8>, &'a [u8]),
) {
    let mut rest = body;
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.len().min(frame_max as usize - OVERHEAD_BYTES));
        out.extend_from_slice(&Head { kind: BODY, channel, payload_bytes: piece.len() as u32 }.to_bytes());
        put(out, piece);
        out.push(END);
    }
}
