//! From bytes to frames, and from frames to their channels. Frames are read where they lie; only one that is cut
//! short, or that must wait, is copied.

use std::collections::BTreeMap;

use super::channel::{Channel, State};
use super::content::Unfinished;
use super::publish::{Body, LastRoute, Publication};
use super::{Connection, Cx, Phase};
use crate::base::ChannelId;
use crate::mail::Desk;
use crate::stats::Churn;
use crate::wire::frame::{self, Frame, Head, PROTOCOL_HEADER};
use crate::wire::{Code, Error, Malformed, Method, MethodId};

#[derive(Default)]
pub struct Input {
    /// The bytes from `start` on are not handled yet.
    leftover: Vec<u8>,
    start: usize,
    /// The next frame must wait: for its channel's last request, for an alarm, or for the client to read.
    pub stalled: bool,
    /// The body frame that is being read: its channel, and the payload to come.
    pub(super) body_frame: Option<(u16, usize)>,
    /// The messages whose content is still coming, by channel.
    pub(super) unfinished: BTreeMap<u16, Unfinished>,
    pub(super) unfinished_bytes: usize,
    /// The channel that has staged publishes or acks.
    staged: Option<usize>,
}

impl Input {
    pub fn held_bytes(&self) -> usize {
        self.leftover.len() + self.unfinished_bytes
    }

    pub fn forget(&mut self, number: u16) -> Option<Unfinished> {
        self.unfinished.remove(&number).inspect(|it| self.unfinished_bytes -= it.held_bytes())
    }

    pub fn forget_all(&mut self) {
        (self.unfinished, self.unfinished_bytes) = Default::default();
    }
}

pub(super) fn malformed(what: impl std::fmt::Display, cause: Malformed) -> Error {
    Code::FrameError.because(format_args!("cannot decode {what}: {cause}"))
}

pub(super) fn unexpected(what: &str) -> Error {
    Code::UnexpectedFrame.because(what)
}

impl Connection {
    pub fn receive(&mut self, mut bytes: &[u8], desk: &mut Desk) {
        self.last_received = desk.now;
        self.traffic.add(0usize, bytes.len() as u64, desk.now);
        while !self.input.leftover.is_empty() && !bytes.is_empty() {
            let have = &self.input.leftover[self.input.start..];
            let whole = match Head::peek(have) {
                _ if self.phase == Phase::Greeting => PROTOCOL_HEADER.len(),
                head => head.map_or(frame::HEAD_BYTES, Head::frame_bytes),
            };
            let missing = if whole > have.len() && !self.input.stalled { whole - have.len() } else { bytes.len() };
            let (first, rest) = bytes.split_at(missing.min(bytes.len()));
            self.input.leftover.extend_from_slice(first);
            bytes = rest;
            self.parse_leftover(desk);
        }
        if !bytes.is_empty() {
            self.input.leftover = self.parse(bytes, desk).to_vec();
        }
        self.flush(desk);
    }

    /// Goes on with frames that had to wait.
    pub(super) fn resume(&mut self, desk: &mut Desk) {
        self.parse_leftover(desk);
        self.flush(desk);
    }

    fn parse_leftover(&mut self, desk: &mut Desk) {
        let (mut leftover, start) = (std::mem::take(&mut self.input.leftover), std::mem::take(&mut self.input.start));
        let used = leftover.len() - self.parse(&leftover[start..], desk).len();
        if used < leftover.len() {
            if self.input.stalled {
                self.input.start = used
            } else {
                drop(leftover.drain(..used))
            }
            self.input.leftover = leftover;
        }
    }

    /// Handles whole frames, and gives back the rest.
    fn parse<'a>(&mut self, mut bytes: &'a [u8], desk: &mut Desk) -> &'a [u8] {
        let mut last_route = LastRoute::default();
        self.input.stalled = false;
        if let Some(header) = (self.phase == Phase::Greeting).then(|| bytes.split_off(..PROTOCOL_HEADER.len())) {
            let Some(header) = header else { return bytes };
            self.greet(header, desk);
        }
        while self.phase != Phase::Ended {
            if self.input.body_frame.is_some() {
                last_route = LastRoute::default();
                if !self.read_body(&mut bytes, desk) {
                    return bytes;
                }
                continue;
            }
            let Some(head) = Head::peek(bytes) else { return bytes };
            // Some clients forget that `frame_max` includes the bytes around the payload.
            if head.payload_bytes > self.link.frame_max {
                let (size, max) = (head.frame_bytes(), self.link.frame_max);
                self.lose_framing(format_args!("a frame of {size} bytes is past frame_max, {max}"), desk);
            } else if head.kind == frame::BODY {
                bytes = &bytes[frame::HEAD_BYTES..];
                self.start_body(head, desk);
            } else {
                let mut rest = bytes;
                let Some(frame) = Frame::split(&mut rest) else { return bytes };
                if frame.end != frame::END {
                    self.lose_framing("a frame lacks its end marker", desk);
                } else if let Err(error) = self.handle_frame(frame, &mut rest, &mut last_route, desk) {
                    last_route = LastRoute::default();
                    self.fail(head.channel, error, desk);
                }
                if self.input.stalled {
                    return bytes;
                }
                bytes = rest;
            }
        }
        &[]
    }

    /// Nothing after this can be trusted to start a frame, not even the client's answer.
    pub(super) fn lose_framing(&mut self, reason: impl std::fmt::Display, desk: &mut Desk) {
        self.close(&Code::FrameError.because(reason), desk);
        self.leave(Phase::Ended, desk);
    }

    /// It may take more frames from `rest`, or stall and take none.
    #[inline(always)]
    fn handle_frame<'a>(
        &mut self,
        frame: Frame<'a>,
        rest: &mut &'a [u8],
        last_route: &mut LastRoute<'a>,
        desk: &mut Desk,
    ) -> Result<(), Error> {
        let (id, number) = (MethodId::of(frame.payload), frame.head.channel);
        let is_hot = frame.head.kind == frame::METHOD && (id == MethodId::BASIC_PUBLISH || id == MethodId::BASIC_ACK);
        let at = if is_hot { self.enter(number, desk) } else { None };
        let Some(at) = at.filter(|at| self.channels[*at].is_ready() && !self.input.unfinished.contains_key(&number))
        else {
            *last_route = LastRoute::default();
            return self.handle_other_frame(frame, desk);
        };
        let outcome = match Method::decode(frame.payload) {
            Ok(Method::BasicPublish { exchange, routing_key, mandatory, immediate }) => self.start_publish(
                at,
                Publication { exchange, routing_key, mandatory },
                immediate,
                rest,
                last_route,
                desk,
            ),
            Ok(Method::BasicAck { tag, multiple }) => {
                self.channels[at].ack(tag, multiple, &mut Cx { desk, link: &mut self.link })
            }
            other => other.map(drop).map_err(|cause| malformed(id, cause)),
        };
        outcome.map_err(|error| error.blame(id))
    }

    /// Finds a channel, and sends what another one has staged.
    #[inline]
    pub(super) fn enter(&mut self, number: u16, desk: &mut Desk) -> Option<usize> {
        if self.input.staged.is_none_or(|at| self.channels[at].id.number != number) {
            self.flush(desk);
            self.input.staged = self.position(number).ok();
        }
        self.input.staged
    }

    pub(super) fn flush(&mut self, desk: &mut Desk) {
        if let Some(at) = self.input.staged.take() {
            self.channels[at].flush(&mut Cx { desk, link: &mut self.link });
            self.ping(desk);
        }
    }

    #[inline(always)]
    fn start_publish<'a>(
        &mut self,
        at: usize,
        publication: Publication<'a>,
        immediate: bool,
        rest: &mut &'a [u8],
        last_route: &mut LastRoute<'a>,
        desk: &mut Desk,
    ) -> Result<(), Error> {
        if immediate {
            return Err(Code::NotImplemented.because("immediate=true"));
        }
        if let Some(reason) = self.alarm {
            if !std::mem::replace(&mut self.blocked, true) && self.login.can("connection.blocked") {
                self.link.output.method(0, &Method::ConnectionBlocked { reason: reason.as_bytes() });
            }
            self.input.stalled = true;
            return Ok(());
        }
        let number = self.channels[at].id.number;
        match super::content::take_whole(number, self.link.frame_max, rest) {
            Some((properties, body)) => {
                let cx = &mut Cx { desk, link: &mut self.link };
                self.channels[at].publish(publication, properties, Body::Borrowed(body), last_route, cx)
            }
            None => {
                self.input.unfinished.insert(number, Unfinished::new(publication));
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn handle_other_frame(&mut self, frame: Frame<'_>, desk: &mut Desk) -> Result<(), Error> {
        let Head { kind, channel: number, .. } = frame.head;
        let is_leaving = matches!(self.phase, Phase::Closing | Phase::Draining);
        match kind {
            frame::METHOD if number == 0 || !is_leaving => {
                let id = MethodId::of(frame.payload);
                let method = Method::decode(frame.payload).map_err(|cause| malformed(id, cause));
                method.and_then(|method| self.handle_method(number, method, desk)).map_err(|error| error.blame(id))
            }
            _ if is_leaving => Ok(()),
            frame::HEADER => self.read_header(number, frame.payload, desk),
            frame::HEARTBEAT if number == 0 => Ok(()),
            frame::HEARTBEAT => Err(unexpected("a heartbeat is not on channel 0")),
            _ => Err(Code::FrameError.because(format_args!("there is no frame type {kind}"))),
        }
    }

    fn handle_method(&mut self, number: u16, method: Method<'_>, desk: &mut Desk) -> Result<(), Error> {
        if !matches!(method, Method::BasicReject { .. } | Method::BasicNack { .. }) {
            self.flush(desk);
        }
        if method.id().is_request() {
            self.end_silence();
        }
        if number == 0 {
            let closes = self.phase == Phase::Open && matches!(method, Method::ConnectionClose { .. });
            self.input.stalled = closes && self.channels.iter().any(|channel| channel.wait.is_some());
            return if self.input.stalled { Ok(()) } else { self.handle_control(method, desk) };
        }
        if self.phase != Phase::Open || method.id().0 == MethodId::CONNECTION_CLASS {
            return Err(
                Code::CommandInvalid.because(format_args!("unexpected method {} on channel {number}", method.id()))
            );
        }
        let Some(at) = self.enter(number, desk) else { return self.open_channel(number, method, desk) };
        if self.input.unfinished.contains_key(&number) {
            return Err(unexpected("expected the content of a message, got a method instead"));
        }
        let channel = &mut self.channels[at];
        if channel.wait.is_some() || self.link.output.is_backed_up() {
            self.input.stalled = true;
            return Ok(());
        }
        let cx = &mut Cx { desk, link: &mut self.link };
        match (channel.state, method) {
            (State::Failed, Method::ChannelClose { .. }) => cx.link.output.method(number, &Method::ChannelCloseOk),
            (State::Failed, Method::ChannelCloseOk) => channel.start_closing(false, cx),
            (State::Failed, _) => {}
            (_, method) => channel.handle_method(method, cx)?,
        }
        if channel.is_gone() {
            self.input.staged = None;
            self.channels.remove(at);
        }
        Ok(())
    }

    fn open_channel(&mut self, number: u16, method: Method<'_>, desk: &mut Desk) -> Result<(), Error> {
        match (method, self.position(number)) {
            (Method::ChannelOpen, _) if number > self.channel_max => Err(Code::NotAllowed.because(format_args!(
                "channel number ({number}) is past the negotiated channel_max ({})",
                self.channel_max
            ))),
            (Method::ChannelOpen, Err(at)) => {
                let seat = self.link.access.count_channel(&desk.topology)?;
                Cx { desk, link: &mut self.link }.count_churn(Churn::ChannelOpened);
                self.channel_serial += 1;
                let id = ChannelId { connection: self.link.id, number, serial: self.channel_serial };
                // Most connections have one channel, and a vector would start with room for four.
                self.channels.reserve_exact(usize::from(self.channels.is_empty()));
                self.channels.insert(at, Channel::new(id, seat));
                self.link.output.method(number, &Method::ChannelOpenOk);
                Ok(())
            }
            // The answer to a close that crossed the client's own.
            (Method::ChannelCloseOk, _) => Ok(()),
            _ => Err(Code::ChannelError.because("expected 'channel.open'")),
        }
    }
}
