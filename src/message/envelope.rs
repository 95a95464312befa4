//! The encoding of one message, little-endian:
//!
//! ```text
//! u32 total bytes | u32 body bytes | u64 time | u32 property bytes | exchange | routing key | properties | annex | body
//! ```
//!
//! The exchange, the key and the properties are as on the wire, so a delivery copies them unparsed.

use crate::base::Time;
use crate::wire::{Properties, Table};

const FIXED_BYTES: usize = 20;

/// Everything about a message but its body.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Envelope<'a> {
    /// When the message entered its queue.
    pub time: Time,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub properties: &'a [u8],
    /// The broker's own notes, which no client sees.
    pub annex: Table<'a>,
}

impl Envelope<'_> {
    #[inline]
    pub fn encoded_bytes(&self) -> usize {
        let names = 2 + self.exchange.len() + self.routing_key.len();
        FIXED_BYTES + names + self.properties.len() + self.annex.as_bytes().len()
    }

    /// Changes the time of an encoded message.
    pub fn restamp(encoded: &mut [u8], time: Time) {
        encoded[8..16].copy_from_slice(&time.0.to_le_bytes());
    }

    /// Appends the start of a message. It is whole once `body_bytes` more have been appended.
    #[inline]
    pub fn encode(&self, body_bytes: usize, out: &mut Vec<u8>) {
        let mut fixed = [0; FIXED_BYTES + 1];
        fixed[..4].copy_from_slice(&((self.encoded_bytes() + body_bytes) as u32).to_le_bytes());
        fixed[4..8].copy_from_slice(&(body_bytes as u32).to_le_bytes());
        fixed[8..16].copy_from_slice(&self.time.0.to_le_bytes());
        fixed[16..20].copy_from_slice(&(self.properties.len() as u32).to_le_bytes());
        fixed[20] = self.exchange.len() as u8;
        out.extend_from_slice(&fixed);
        out.extend_from_slice(self.exchange);
        out.push(self.routing_key.len() as u8);
        out.extend_from_slice(self.routing_key);
        out.extend_from_slice(self.properties);
        out.extend_from_slice(self.annex.as_bytes());
    }
}

/// A view of one encoded message.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    /// The message that `bytes` starts with. They come from [`Envelope::encode`], or have passed a CRC.
    #[inline]
    pub fn first_of(bytes: &'a [u8]) -> Self {
        Self(&bytes[..Self(bytes).length_at(0)])
    }

    /// The same for bytes from another node, if its lengths agree.
    pub fn checked(bytes: &'a [u8]) -> Option<Self> {
        let fixed = Self(bytes.get(..FIXED_BYTES)?);
        let whole = bytes.get(..fixed.length_at(0))?;
        let key_at = FIXED_BYTES + 1 + usize::from(*whole.get(FIXED_BYTES)?);
        let needed = key_at + 1 + usize::from(*whole.get(key_at)?) + fixed.length_at(16) + fixed.length_at(4);
        (needed <= whole.len()).then_some(Self(whole))
    }

    #[inline]
    fn field_at<const N: usize>(self, offset: usize) -> [u8; N] {
        *self.0[offset..].first_chunk().expect("a message has its fixed fields")
    }

    #[inline]
    fn length_at(self, offset: usize) -> usize {
        u32::from_le_bytes(self.field_at(offset)) as usize
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn time(self) -> Time {
        Time(u64::from_le_bytes(self.field_at(8)))
    }

    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.0[self.0.len() - self.length_at(4)..]
    }

    /// The exchange and the routing key as two short strings, and then the properties.
    #[inline]
    pub fn wire_parts(self) -> (&'a [u8], &'a [u8]) {
        let rest = &self.0[FIXED_BYTES..];
        let key_at = 1 + usize::from(rest[0]);
        let (names, rest) = rest.split_at(key_at + 1 + usize::from(rest[key_at]));
        (names, &rest[..self.length_at(16)])
    }

    pub fn envelope(self) -> Envelope<'a> {
        let (names, properties) = self.wire_parts();
        let (exchange, key) = names[1..].split_at(names[0].into());
        let annex = &self.0[FIXED_BYTES + names.len() + properties.len()..self.0.len() - self.length_at(4)];
        let annex = Table::parse(annex).unwrap_or_default();
        Envelope { time: self.time(), exchange, routing_key: &key[1..], properties, annex }
    }

    /// The properties, which were checked when the message was published.
    pub fn properties(self) -> Properties<'a> {
        Properties::decode(self.wire_parts().1).unwrap_or_default()
    }
}
