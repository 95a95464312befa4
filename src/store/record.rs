//! The records of a log: `u32 CRC | u32 length | entry | payload`, little-endian, the entry in postcard.
//! The CRC also covers the record's position and the directory's secret, so stale or forged bytes never pass.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::layout::{Place, Position};
use crate::base::{LaneNumber, QueueId, Seq};

const FRAME_BYTES: usize = 8;
/// The most that a record's frame and entry take, apart from the entry's list.
pub const OVERHEAD_BYTES: usize = 32;
/// The most that one item of an entry's list takes.
pub const ITEM_BYTES: usize = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaneKey {
    pub queue: QueueId,
    pub number: LaneNumber,
}

/// Says whose messages a payload holds: each lane, with the first message's place in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Messages<'a> {
    pub count: u32,
    pub body_bytes: u32,
    pub lanes: Cow<'a, [(LaneKey, Seq)]>,
}

/// What a record means. Add variants at the end only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry<'a> {
    /// The log goes on in the next segment.
    Seal,
    /// The payload is new messages.
    Append(Messages<'a>),
    /// The payload is messages moved here from memory or from other records. Only checkpoints refer to it.
    Copy(Messages<'a>),
    /// These messages have left their lanes.
    Settle(Cow<'a, [(LaneKey, Range<Seq>)]>),
    /// The records up to the next `End` count all or not at all.
    Begin,
    End,
    /// The payload is an [`Image`](super::image::Image) of everything before this point.
    Checkpoint,
}

const ENTRY_KINDS: u8 = 7;

fn crc(secret: u32, at: Position, parts: [&[u8]; 2]) -> u32 {
    let position = (at.segment.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32 ^ at.offset;
    let mut hasher = crc32fast::Hasher::new_with_initial(secret ^ position);
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// Appends all of a record but its payload, which must follow, and says where the record lies.
pub fn encode(secret: u32, at: Position, entry: &Entry<'_>, payload: &[u8], out: &mut Vec<u8>) -> Place {
    let start = out.len();
    out.extend_from_slice(&[0; FRAME_BYTES]);
    postcard::to_extend(entry, out).expect("a vector takes any entry");
    let len = (out.len() - start + payload.len()) as u32;
    out[start + 4..start + 8].copy_from_slice(&len.to_le_bytes());
    let crc = crc(secret, at, [&out[start + 4..], payload]);
    out[start..start + 4].copy_from_slice(&crc.to_le_bytes());
    Place { at, len }
}

/// The record that `bytes` starts with, if it is whole and was written at `at`.
pub fn verify(secret: u32, at: Position, bytes: &[u8]) -> Option<&[u8]> {
    let &[a, b, c, d, e, f, g, h, kind] = bytes.first_chunk()?;
    let record = bytes.get(..u32::from_le_bytes([e, f, g, h]) as usize)?;
    let plausible = record.len() > FRAME_BYTES && kind < ENTRY_KINDS;
    (plausible && crc(secret, at, [&record[4..], &[]]) == u32::from_le_bytes([a, b, c, d])).then_some(record)
}

pub struct Record<'a> {
    pub place: Place,
    pub entry: Entry<'static>,
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn decode(secret: u32, at: Position, bytes: &'a [u8]) -> Option<Self> {
        Self::unverified(at, verify(secret, at, bytes)?)
    }

    /// What `bytes` seem to start with, whatever the CRC says.
    pub fn unverified(at: Position, bytes: &'a [u8]) -> Option<Self> {
        let len = u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?);
        let (entry, payload) = postcard::take_from_bytes(bytes.get(FRAME_BYTES..len as usize)?).ok()?;
        Some(Self { place: Place { at, len }, entry, payload })
    }

    pub fn messages(self) -> Option<Messages<'static>> {
        match self.entry {
            Entry::Append(messages) | Entry::Copy(messages) => Some(messages),
            _ => None,
        }
    }
}

impl LaneKey {
    pub fn all_of(queue: QueueId) -> std::ops::RangeInclusive<Self> {
        Self { queue, number: 0 }..=Self { queue, number: LaneNumber::MAX }
    }
}
