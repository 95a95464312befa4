//! Bytes from the broker, cut into frames where they lie.

use std::io::{self, Read};

use super::Error;
use crate::base::limits::{FRAME_BYTES_MAX, KIB};
use crate::wire::Method;
use crate::wire::frame::{self, ContentHeader, Frame, Head};

const BUFFER_BYTES_MIN: usize = 4 * KIB;
/// Enough to make the cost of a system call vanish, and little enough to stay in a core's cache.
const BUFFER_BYTES_MAX: usize = 256 * KIB;
/// An unfinished body frame is handed over once this much of it is here, so that it need not be moved.
const PIECE_BYTES_MIN: usize = 2 * KIB;

#[derive(Debug)]
pub enum Incoming<'a> {
    Method(Method<'a>),
    Header(ContentHeader<'a>),
    /// The next piece of a body. A frame may come in several, the first of which has at least 2 KiB.
    Body(&'a [u8]),
}

#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// What is left of a body frame that was handed over in part.
    unfinished: Option<Head>,
    /// Why the broker has stopped reading from publishers, if it says that it has.
    pub blocked: Option<String>,
}

impl Inbox {
    /// Reads once, after everything has been taken. True if `source` may hold more.
    pub fn fill(&mut self, mut source: impl Read) -> Result<bool, Error> {
        let was_full = self.end == self.buffer.len();
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if was_full {
            self.buffer.resize((2 * self.buffer.len()).clamp(BUFFER_BYTES_MIN, BUFFER_BYTES_MAX), 0);
        }
        match source.read(&mut self.buffer[self.end..]) {
            Ok(0) => Err(Error::HungUp),
            Ok(len) => {
                self.end += len;
                Ok(self.end == self.buffer.len())
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// The next thing that has arrived, and its channel. A close by the broker is an error.
    #[inline(always)]
    pub fn take(&mut self) -> Result<Option<(u16, Incoming<'_>)>, Error> {
        loop {
            let mut rest = &self.buffer[self.start..self.end];
            let frame = cut(&mut rest, &mut self.unfinished)?;
            self.start = self.end - rest.len();
            let Some(Frame { head: Head { kind, channel, .. }, payload, .. }) = frame else { return Ok(None) };
            let incoming = match kind {
                frame::BODY if payload.is_empty() => continue,
                frame::BODY => Incoming::Body(payload),
                frame::HEADER => Incoming::Header(ContentHeader::decode(payload)?),
                frame::METHOD => match Method::decode(payload)? {
                    Method::ConnectionClose { code, text, .. } | Method::ChannelClose { code, text, .. } => {
                        return Err(Error::Closed { channel, code, text: String::from_utf8_lossy(text).into() });
                    }
                    Method::ConnectionBlocked { reason } => {
                        self.blocked = Some(String::from_utf8_lossy(reason).into());
                        continue;
                    }
                    Method::ConnectionUnblocked => {
                        self.blocked = None;
                        continue;
                    }
                    method => Incoming::Method(method),
                },
                frame::HEARTBEAT => continue,
                _ => return Err(Error::Framing),
            };
            return Ok(Some((channel, incoming)));
        }
    }
}

impl Incoming<'_> {
    /// The error to give when this was not called for.
    #[cold]
    pub fn unexpected(&self) -> Error {
        if let Self::Method(method) = self { Error::Unexpected(method.id()) } else { Error::UnexpectedContent }
    }
}

/// Takes a frame, or a piece of a body frame, off `bytes`.
#[inline(always)]
fn cut<'a>(bytes: &mut &'a [u8], unfinished: &mut Option<Head>) -> Result<Option<Frame<'a>>, Error> {
    if unfinished.is_none()
        && let Some(frame) = Frame::split(bytes)
    {
        return if frame.end == frame::END { Ok(Some(frame)) } else { Err(Error::Framing) };
    }
    cut_piece(bytes, unfinished)
}

#[cold]
fn cut_piece<'a>(bytes: &mut &'a [u8], unfinished: &mut Option<Head>) -> Result<Option<Frame<'a>>, Error> {
    let head = match (*unfinished, Head::peek(bytes)) {
        (Some(head), _) if !bytes.is_empty() => head,
        (None, Some(head)) if head.frame_bytes() > FRAME_BYTES_MAX as usize => return Err(Error::Framing),
        (None, Some(head)) if head.kind == frame::BODY && bytes.len() >= frame::HEAD_BYTES + PIECE_BYTES_MIN => {
            *bytes = &bytes[frame::HEAD_BYTES..];
            head
        }
        _ => return Ok(None),
    };
    let payload;
    (payload, *bytes) = bytes.split_at(bytes.len().min(head.payload_bytes as usize));
    *unfinished = match bytes.split_off_first() {
        None => Some(Head { payload_bytes: head.payload_bytes - payload.len() as u32, ..head }),
        Some(&frame::END) => None,
        Some(_) => return Err(Error::Framing),
    };
    Ok(Some(Frame { head, payload, end: frame::END }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_comes_out_whole_however_the_reads_fall() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let body: Vec<u8> = (0..rng.usize(1..30_000)).map(|_| rng.u8(..)).collect();
            let mut wire = Vec::new();
            frame::encode_body(1, &body, 8192, &mut wire, |out, piece| out.extend_from_slice(piece));
            frame::encode(frame::HEARTBEAT, 0, &mut wire, |_| {});
            Method::TxCommitOk.encode(1, &mut wire);
            let (mut inbox, mut wire, mut pieces, mut methods) = (Inbox::default(), &wire[..], Vec::new(), 0);
            while !wire.is_empty() {
                inbox.fill(Read::take(&mut wire, rng.u64(1..2 << (seed % 14)))).unwrap();
                while let Some((_, incoming)) = inbox.take().unwrap() {
                    match incoming {
                        Incoming::Body(piece) => pieces.extend_from_slice(piece),
                        _ => methods += 1,
                    }
                }
            }
            assert!(pieces == body && methods == 1, "seed {seed}");
        }
    }

    #[test]
    fn another_protocol_is_refused() {
        let mut inbox = Inbox::default();
        inbox.fill(&b"HTTP/1.1 400 Bad Request\r\n"[..]).unwrap();
        assert!(matches!(inbox.take(), Err(Error::Framing)));
    }
}
