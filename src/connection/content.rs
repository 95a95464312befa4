//! The header and body frames of a published message. They mostly lie right behind its method; otherwise the
//! message is put together here, in the encoding that it will keep.

use super::channel::State;
use super::input::{malformed, unexpected};
use super::publish::{Body, LastRoute, Publication};
use super::{Connection, Cx, Phase};
use crate::base::limits::{BODY_BYTES_MAX, UNFINISHED_BYTES_MAX};
use crate::mail::Desk;
use crate::message::{Batch, Envelope};
use crate::wire::frame::{self, ContentHeader, Frame, Head};
use crate::wire::{Code, Error, MethodId};

/// A body's buffer is at most this many times what has arrived, so an announced size alone reserves nothing.
const GROWTH_FACTOR: usize = 32;

pub struct Unfinished {
    /// Until the header has come, the exchange and then the key. After that, the start of the message.
    bytes: Vec<u8>,
    exchange_bytes: usize,
    mandatory: bool,
    /// The body bytes to come, once the header has.
    missing: Option<usize>,
}

impl Unfinished {
    pub fn new(Publication { exchange, routing_key, mandatory }: Publication<'_>) -> Self {
        Self { bytes: [exchange, routing_key].concat(), exchange_bytes: exchange.len(), mandatory, missing: None }
    }

    pub fn held_bytes(&self) -> usize {
        self.missing.map_or(0, |_| self.bytes.len())
    }
}

/// Takes the properties and the body off `bytes`, if they are there, well framed, in at most two frames.
#[inline(always)]
pub fn take_whole<'a>(channel: u16, frame_max: u32, bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    // A closure cannot be told to inline, and a call here costs small messages a tenth of their rate.
    #[inline(always)]
    fn next<'a>(kind: u8, channel: u16, frame_max: u32, rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let Frame { head, payload, end } = Frame::split(rest)?;
        (head.kind == kind && head.channel == channel && head.payload_bytes <= frame_max && end == frame::END)
            .then_some(payload)
    }
    let mut rest = *bytes;
    let header = ContentHeader::decode(next(frame::HEADER, channel, frame_max, &mut rest)?)
        .ok()
        .filter(|header| header.class == frame::BASIC_CLASS)?;
    let body = if header.body_bytes == 0 {
        &[]
    } else {
        next(frame::BODY, channel, frame_max, &mut rest).filter(|body| body.len() as u64 == header.body_bytes)?
    };
    *bytes = rest;
    Some((header.properties, body))
}

impl Connection {
    /// Content on a channel that the broker has closed is dropped.
    fn stray_content(&self, number: u16) -> Result<(), Error> {
        match self.position(number).map(|at| self.channels[at].state) {
            Ok(State::Failed) => Ok(()),
            Err(_) if number != 0 && self.phase == Phase::Open => {
                Err(Code::ChannelError.because("expected 'channel.open'"))
            }
            _ => Err(unexpected("expected a method or the next part of a message, got other content instead")),
        }
    }

    pub(super) fn read_header(&mut self, number: u16, payload: &[u8], desk: &mut Desk) -> Result<(), Error> {
        let Some(message) = self.input.unfinished.get_mut(&number).filter(|it| it.missing.is_none()) else {
            return self.stray_content(number);
        };
        let header = ContentHeader::decode(payload).map_err(|cause| malformed("a content header", cause))?;
        if header.class != frame::BASIC_CLASS {
            return Err(unexpected("expected a content header for class 60, got one for another class instead"));
        }
        if header.body_bytes > BODY_BYTES_MAX as u64 {
            let reason =
                format!("message size {} is larger than configured max size {BODY_BYTES_MAX}", header.body_bytes);
            return Err(Code::PreconditionFailed.because(reason).blame(MethodId::BASIC_PUBLISH));
        }
        let names = std::mem::take(&mut message.bytes);
        let (exchange, routing_key) = names.split_at(message.exchange_bytes);
        let envelope =
            Envelope { time: desk.now, exchange, routing_key, properties: header.properties, ..Envelope::default() };
        envelope.encode(header.body_bytes as usize, &mut message.bytes);
        message.missing = Some(header.body_bytes as usize);
        self.input.unfinished_bytes += message.bytes.len();
        self.finish_message(number, desk)
    }

    pub(super) fn start_body(&mut self, head: Head, desk: &mut Desk) {
        let (number, size) = (head.channel, head.payload_bytes as usize);
        self.input.body_frame = Some((number, size));
        let checked = match self.input.unfinished.get(&number).and_then(|message| message.missing) {
            None => self.stray_content(number),
            Some(missing) if size > missing => Err(Code::FrameError.because("a body is longer than its header says")),
            Some(_) if self.input.unfinished_bytes + size > UNFINISHED_BYTES_MAX => Err(Code::ResourceError.because(
                format_args!("the unfinished messages of a connection may take {UNFINISHED_BYTES_MAX} bytes"),
            )),
            Some(_) => Ok(()),
        };
        if let Err(error) = checked {
            self.fail(number, error, desk);
        }
    }

    /// Takes what is there of the current body frame, and says whether that is all of it.
    pub(super) fn read_body(&mut self, bytes: &mut &[u8], desk: &mut Desk) -> bool {
        let Some((number, coming)) = self.input.body_frame else { return true };
        let piece = bytes.split_off(..coming.min(bytes.len())).unwrap_or_default();
        if let Some(Unfinished { bytes: buffer, missing: Some(missing), .. }) = self.input.unfinished.get_mut(&number) {
            if buffer.capacity() - buffer.len() < piece.len() {
                buffer.reserve_exact((*missing).min(GROWTH_FACTOR * (buffer.len() + piece.len())));
            }
            buffer.extend_from_slice(piece);
            *missing -= piece.len();
            self.input.unfinished_bytes += piece.len();
        }
        self.input.body_frame = Some((number, coming - piece.len()));
        let Some(&end) = bytes.split_off_first() else { return false };
        self.input.body_frame = None;
        if end != frame::END {
            self.lose_framing("a frame lacks its end marker", desk);
        } else if let Err(error) = self.finish_message(number, desk) {
            self.fail(number, error, desk);
        }
        true
    }

    fn finish_message(&mut self, number: u16, desk: &mut Desk) -> Result<(), Error> {
        let is_whole = self.input.unfinished.get(&number).is_some_and(|message| message.missing == Some(0));
        let Some(mut message) = is_whole.then(|| self.input.forget(number)).flatten() else { return Ok(()) };
        let Some(at) = self.enter(number, desk) else { return Ok(()) };
        Envelope::restamp(&mut message.bytes, desk.now);
        let batch = Batch::of_one(message.bytes);
        let Envelope { exchange, routing_key, properties, .. } = batch.first().envelope();
        let publication = Publication { exchange, routing_key, mandatory: message.mandatory };
        let cx = &mut Cx { desk, link: &mut self.link };
        let outcome =
            self.channels[at].publish(publication, properties, Body::Of(&batch), &mut LastRoute::default(), cx);
        outcome.map_err(|error| error.blame(MethodId::BASIC_PUBLISH))
    }
}
