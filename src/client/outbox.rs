//! Bytes for the broker: small ones in one buffer, large bodies by reference.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;

use crate::wire::{Method, frame};

const SLICES_MAX: usize = 64;

#[derive(Default)]
pub struct Outbox {
    /// Append whole frames to this.
    pub bytes: Vec<u8>,
    written: usize,
    /// Each goes out in front of the byte at its offset. An end marker always follows.
    spliced: VecDeque<(usize, Bytes)>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn method(&mut self, channel: u16, method: &Method<'_>) {
        method.encode(channel, &mut self.bytes);
    }

    /// Appends body frames without copying. For each piece, `put` may write its start, and returns the rest.
    pub fn body(
        &mut self,
        channel: u16,
        body: &[u8],
        frame_max: u32,
        mut put: impl FnMut(&mut Vec<u8>, &[u8]) -> Bytes,
    ) {
        frame::encode_body(channel, body, frame_max, &mut self.bytes, |out, piece| {
            let rest = put(out, piece);
            self.spliced.push_back((out.len(), rest));
        });
    }

    /// Writes until all is gone (true) or `sink` is full.
    pub(super) fn write_to(&mut self, mut sink: impl Write) -> io::Result<bool> {
        while self.written < self.bytes.len() {
            let outcome = match self.spliced.is_empty() {
                true => sink.write(&self.bytes[self.written..]),
                false => sink.write_vectored(&self.slices()),
            };
            match outcome {
                Ok(len) => self.advance(len),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        self.bytes.clear();
        self.written = 0;
        match sink.flush() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            flushed => flushed.map(|()| true),
        }
    }

    fn slices(&self) -> SmallVec<IoSlice<'_>, SLICES_MAX> {
        let (mut slices, mut from) = (SmallVec::new(), self.written);
        for (at, piece) in &self.spliced {
            if slices.len() + 3 > SLICES_MAX {
                return slices;
            }
            slices.extend([IoSlice::new(&self.bytes[from..*at]), IoSlice::new(piece)]);
            from = *at;
        }
        slices.push(IoSlice::new(&self.bytes[from..]));
        slices
    }

    fn advance(&mut self, mut len: usize) {
        while let Some((at, piece)) = self.spliced.front_mut()
            && let Some(beyond) = len.checked_sub(*at - self.written)
        {
            self.written = *at;
            if beyond < piece.len() {
                return piece.advance(beyond);
            }
            len = beyond - piece.len();
            self.spliced.pop_front();
        }
        self.written += len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a random amount, or nothing.
    struct Fitful(Vec<u8>, fastrand::Rng);

    impl Write for Fitful {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.write_vectored(&[IoSlice::new(bytes)])
        }

        fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
            let before = self.0.len();
            self.0.extend(slices.iter().flat_map(|slice| slice.iter()).take(self.1.usize(..60).pow(2)));
            Some(self.0.len() - before).filter(|&len| len > 0).ok_or(io::ErrorKind::WouldBlock.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn spliced_bodies_go_out_as_if_copied() {
        let body: Bytes = (0..=u8::MAX).cycle().take(5000).collect();
        let (mut outbox, mut sink) = (Outbox::default(), Fitful(Vec::new(), fastrand::Rng::with_seed(1)));
        let mut copied = Vec::new();
        for _ in 0..100 {
            outbox.body(1, &body, 64, |_, piece| body.slice_ref(piece));
            frame::encode_body(1, &body, 64, &mut copied, |out, piece| out.extend_from_slice(piece));
            outbox.write_to(&mut sink).unwrap();
        }
        while !outbox.write_to(&mut sink).unwrap() {}
        assert!(sink.0 == copied && outbox.is_empty());
    }
}
