//! Messages that travel together. Mail, queues and the log all work a batch at a time.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Envelope, Message};
use crate::base::Time;
use crate::base::limits::KIB;

/// One or more encoded messages, end to end.
#[derive(Clone, Debug)]
pub struct Batch {
    pub bytes: Bytes,
    pub count: u32,
    pub body_bytes: u32,
}

impl Batch {
    /// The size at which a batch is closed. Only a batch of one message is much larger.
    pub const FULL_BYTES: usize = 64 * KIB;

    pub fn of(envelope: &Envelope<'_>, body: &[u8]) -> Self {
        let mut encoded = Vec::with_capacity(envelope.encoded_bytes() + body.len());
        envelope.encode(body.len(), &mut encoded);
        encoded.extend_from_slice(body);
        Self::of_one(encoded)
    }

    pub fn of_one(encoded: Vec<u8>) -> Self {
        let body_bytes = Message::first_of(&encoded).body().len() as u32;
        Self { bytes: encoded.into(), count: 1, body_bytes }
    }

    /// The messages at the start of `bytes`: at least one, and no more than reach either limit.
    pub fn prefix(bytes: &Bytes, offset: usize, count_max: u32, bytes_max: usize) -> Self {
        let (mut end, mut count, mut body_bytes) = (offset, 0, 0);
        while count == 0 || (count < count_max && end - offset < bytes_max && end < bytes.len()) {
            let message = Message::first_of(&bytes[end..]);
            end += message.as_bytes().len();
            body_bytes += message.body().len() as u32;
            count += 1;
        }
        Self { bytes: bytes.slice(offset..end), count, body_bytes }
    }

    /// A copy whose messages entered their queue at this time.
    pub fn restamped(&self, time: Time) -> Self {
        let (mut bytes, mut offset) = (self.bytes.to_vec(), 0);
        for message in self.iter() {
            Envelope::restamp(&mut bytes[offset..], time);
            offset += message.as_bytes().len();
        }
        Self { bytes: bytes.into(), ..*self }
    }

    /// What follows the first `count` messages, if anything.
    pub fn after(&self, count: u64) -> Option<Self> {
        let mut rest = (count < self.count.into()).then(|| self.clone())?;
        for message in self.iter().take(count as usize) {
            bytes::Buf::advance(&mut rest.bytes, message.as_bytes().len());
            (rest.count, rest.body_bytes) = (rest.count - 1, rest.body_bytes - message.body().len() as u32);
        }
        Some(rest)
    }

    /// A batch of these of its messages, if there are any. All of them share its bytes.
    pub fn select(&self, messages: &[Message<'_>]) -> Option<Self> {
        if messages.len() == self.count as usize {
            return Some(self.clone());
        }
        let body_bytes = messages.iter().map(|message| message.body().len() as u32).sum();
        let mut bytes = Vec::with_capacity(messages.iter().map(|message| message.as_bytes().len()).sum());
        messages.iter().for_each(|message| bytes.extend_from_slice(message.as_bytes()));
        (!messages.is_empty()).then(|| Self { bytes: bytes.into(), count: messages.len() as u32, body_bytes })
    }

    pub fn first(&self) -> Message<'_> {
        Message::first_of(&self.bytes)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Message<'_>> {
        let mut rest = &self.bytes[..];
        (0..self.count).map(move |_| {
            let message = Message::first_of(rest);
            rest = &rest[message.as_bytes().len()..];
            message
        })
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        let (mut rest, mut count, mut body_bytes) = (bytes, 0, 0);
        while count == 0 || !rest.is_empty() {
            let message = Message::checked(rest).ok_or_else(|| serde::de::Error::custom("a message is malformed"))?;
            (rest, count, body_bytes) =
                (&rest[message.as_bytes().len()..], count + 1, body_bytes + message.body().len() as u32);
        }
        Ok(Self { bytes: Bytes::copy_from_slice(bytes), count, body_bytes })
    }
}

/// A reusable buffer that batches are put together in.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: u32,
    body_bytes: u32,
}

impl BatchBuilder {
    /// One for a single batch of about this size.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn encoded_bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn push(&mut self, envelope: &Envelope<'_>, body: &[u8]) {
        envelope.encode(body.len(), &mut self.bytes);
        self.bytes.extend_from_slice(body);
        self.count += 1;
        self.body_bytes += body.len() as u32;
    }

    pub fn push_encoded(&mut self, message: Message<'_>) {
        self.bytes.extend_from_slice(message.as_bytes());
        self.count += 1;
        self.body_bytes += message.body().len() as u32;
    }

    pub fn extend(&mut self, batch: &Batch) {
        self.bytes.extend_from_slice(&batch.bytes);
        self.count += batch.count;
        self.body_bytes += batch.body_bytes;
    }

    /// What was pushed, if anything. A batch never pins much more memory than it fills.
    pub fn finish(&mut self) -> Option<Batch> {
        if self.count == 0 {
            return None;
        }
        let well_filled = self.bytes.len() >= self.bytes.capacity() / 8 * 7;
        let bytes = if well_filled && self.bytes.len() >= Batch::FULL_BYTES / 2 {
            std::mem::replace(&mut self.bytes, Vec::with_capacity(Batch::FULL_BYTES)).into()
        } else {
            Bytes::copy_from_slice(&self.bytes)
        };
        self.bytes.clear();
        self.bytes.shrink_to(Batch::FULL_BYTES);
        Some(Batch { bytes, count: std::mem::take(&mut self.count), body_bytes: std::mem::take(&mut self.body_bytes) })
    }
}
