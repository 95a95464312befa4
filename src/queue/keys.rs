//! Deduplication: the keys that a queue knows. Each stored batch has a note of its keys, in a lane of their own, and a
//! table in scratch memory finds them. So both are paged.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use sha2::{Digest, Sha256};

use super::context::{Cold, Lanes};
use super::lines::Lines;
use super::{Context, KEYS_LANE, Step};
use crate::base::{Hasher, LaneNumber, RangeSet, Seq, Time};
use crate::mail::Span;
use crate::message::{Batch, DEDUPLICATION, Envelope, Message};
use crate::store::{Full, LaneId, Scratch};
use crate::topology::QueueOptions;
use crate::wire::Properties;

/// How many notes and keys a turn may look at, besides those that make up for new ones.
const TURN_ITEMS: usize = 4096;
/// The line of a note whose messages were in another queue.
const NO_LINE: LaneNumber = LaneNumber::MAX;

/// The start of the SHA-256 of the header's value, so that nobody can make one value pass for another.
pub type Key = [u8; 16];
/// What a note has for a message without the header.
pub const NO_KEY: Key = [0; 16];

pub fn key_of(properties: &Properties<'_>) -> Key {
    let digest = |value: crate::wire::Value<'_>| Sha256::digest(value.identity()).first_chunk().copied();
    properties.headers.and_then(|headers| digest(headers.get(DEDUPLICATION)?)).unwrap_or(NO_KEY)
}

/// On disk, the line and the first sequence stand in place of the properties, and the keys are the body.
pub struct Note<'a> {
    pub time: Time,
    pub span: Span,
    pub keys: &'a [Key],
}

impl<'a> Note<'a> {
    fn of(message: Message<'a>) -> Self {
        let ((numbers, _), (keys, _)) = (message.wire_parts().1.as_chunks(), message.body().as_chunks());
        let [line, start] = [0, 1].map(|at| u64::from_le_bytes(numbers[at]));
        Self { time: message.time(), span: Span::new(line as LaneNumber, start, keys.len() as u64), keys }
    }
}

pub struct Keys {
    lane: LaneId,
    ttl_ms: Option<u64>,
    size_max: usize,
    /// With a time to live, when each key ends. Without, where its message is. Either may be past.
    known: HashMap<Key, u64, Hasher, Scratch>,
    /// Messages that the store still has, but whose way out is decided.
    departing: BTreeMap<LaneNumber, RangeSet>,
    /// A note, and how many of its keys are forgotten.
    trimmed: (Seq, usize),
    /// How many notes there may be before those behind a long-lived one are looked at, and those still to look at.
    sweep_at: u64,
    unswept: Range<Seq>,
    /// How many more notes and keys this turn may look at.
    allowance: usize,
}

impl Keys {
    pub fn open(lanes: Lanes, options: &QueueOptions, cx: &mut Context) -> Self {
        let lane = lanes.open(KEYS_LANE, &mut cx.store);
        let mut keys = Self {
            lane,
            ttl_ms: options.cache_ttl_ms,
            size_max: options.cache_size.map_or(usize::MAX, |size| size as usize),
            known: HashMap::with_hasher_in(cx.desk.hasher.clone(), cx.store.scratch()),
            departing: BTreeMap::new(),
            trimmed: (0, 0),
            sweep_at: 0,
            unswept: 0..0,
            allowance: 0,
        };
        cx.scan(lane, 0..Seq::MAX, |_, batch| batch.iter().for_each(|note| keys.learn_all(&Note::of(note))));
        keys
    }

    fn value(&self, line: LaneNumber, seq: Seq, time: Time) -> u64 {
        self.ttl_ms.map_or(seq << 8 | u64::from(line), |ttl_ms| time.after_whole_ms(ttl_ms).0)
    }

    /// A message that is about to be appended counts as in the queue.
    pub fn knows(&self, key: &Key, lines: &Lines, cx: &Context) -> bool {
        let is_in_queue = |line, seq| {
            lines.lane(line).is_some_and(|lane| seq >= cx.store.next(lane) || cx.store.live(lane).contains(seq))
                && !self.departing.get(&line).is_some_and(|seqs| seqs.contains(seq))
        };
        self.known.get(key).is_some_and(|&value| match self.ttl_ms {
            Some(_) => Time(value) > cx.desk.now,
            None => is_in_queue((value as u8).into(), value >> 8),
        })
    }

    /// Whether keys outlast their messages, and so move to an heir by themselves.
    pub fn are_timed(&self) -> bool {
        self.ttl_ms.is_some()
    }

    /// Frees the keys of messages that are about to leave, so that no new message is dropped in their favour.
    pub fn release(&mut self, span: &Span) {
        self.departing.entry(span.lane).or_default().include(span.seqs.clone());
    }

    /// The messages have left after all, or have come back.
    #[inline]
    pub fn end_release(&mut self, span: &Span) {
        if let Some(seqs) = self.departing.get_mut(&span.lane) {
            seqs.remove(span.seqs.clone());
        }
    }

    /// Takes over the notes of a queue that this one replaces. Their places mean nothing here.
    pub fn adopt(&mut self, notes: &Batch, cx: &mut Context) -> Result<(), Full> {
        if !self.are_timed() {
            return Ok(());
        }
        for Note { time, keys, .. } in notes.iter().map(Note::of) {
            let note = Note { time, span: Span::new(NO_LINE, 0, keys.len() as u64), keys };
            self.learn_all(&note);
            self.store(&note, true, cx)?;
        }
        Ok(())
    }

    fn learn_all(&mut self, Note { time, span, keys }: &Note<'_>) {
        if self.are_timed() || span.lane != NO_LINE {
            span.seqs.clone().zip(*keys).for_each(|(seq, key)| self.learn(*key, span.lane, seq, *time));
        }
    }

    /// Notes the key of the message that will have this place. [`store`](Self::store) must follow.
    pub fn learn(&mut self, key: Key, line: LaneNumber, seq: Seq, time: Time) {
        // Enough to forget it, and to sweep past it twice.
        self.allowance += 3;
        if key != NO_KEY {
            self.known.insert(key, self.value(line, seq, time));
        }
    }

    pub fn store(&self, Note { time, span, keys }: &Note<'_>, persistent: bool, cx: &mut Context) -> Result<(), Full> {
        if keys.iter().all(|key| *key == NO_KEY) {
            return Ok(());
        }
        let numbers = [span.lane.into(), span.seqs.start].map(u64::to_le_bytes);
        let envelope = Envelope { time: *time, properties: numbers.as_flattened(), ..Envelope::default() };
        cx.store.append(&[self.lane], &Batch::of(&envelope, keys.as_flattened()), persistent).map(drop)
    }

    /// Forgets a note's keys if they are over, or as many as are too many. Gives the end of a note that stays.
    fn trim(&mut self, seq: Seq, lines: &Lines, cx: &mut Context) -> Step<Option<Time>> {
        let batch = cx.store.read(self.lane, seq..seq + 1, 1).ok_or(Cold)?;
        let Note { time, span, keys } = Note::of(batch.first());
        let end = self.ttl_ms.map_or(Time::NEVER, |ttl_ms| time.after_whole_ms(ttl_ms));
        let holds_some = |lane| cx.store.live(lane).first_within(span.seqs.clone()).is_some();
        let is_over =
            if self.ttl_ms.is_some() { end <= cx.desk.now } else { !lines.lane(span.lane).is_some_and(holds_some) };
        let forgotten = if self.trimmed.0 == seq { self.trimmed.1 } else { 0 };
        for (place, key) in keys.iter().enumerate().skip(forgotten) {
            self.allowance = self.allowance.saturating_sub(1);
            if !is_over && self.known.len() <= self.size_max {
                self.trimmed = if place > 0 { (seq, place) } else { self.trimmed };
                return Ok(Some(end));
            }
            let value = self.value(span.lane, span.seqs.start + place as u64, time);
            if let Entry::Occupied(entry) = self.known.entry(*key)
                && *entry.get() == value
            {
                entry.remove();
            }
        }
        cx.store.settle(self.lane, seq..seq + 1);
        Ok(None)
    }

    /// Forgets the keys that are over or too many, and says when to look again.
    pub fn prune(&mut self, lines: &Lines, cx: &mut Context) -> Step<Time> {
        self.allowance += TURN_ITEMS;
        let due = loop {
            let Some(oldest) = cx.store.live(self.lane).first() else {
                self.known.shrink_to(1 << 12);
                break Time::NEVER;
            };
            if self.allowance == 0 {
                break cx.desk.now;
            }
            if let Some(end) = self.trim(oldest.start, lines, cx)? {
                break if self.ttl_ms.is_some() { end } else { self.sweep(lines, cx)? };
            }
        };
        self.allowance = 0;
        Ok(due)
    }

    /// Looks at the notes behind one whose messages stay for long, each time that their number has doubled.
    fn sweep(&mut self, lines: &Lines, cx: &mut Context) -> Step<Time> {
        if self.unswept.is_empty() && cx.store.live(self.lane).len() > self.sweep_at {
            self.unswept = 0..cx.store.next(self.lane);
        }
        while !self.unswept.is_empty() && self.allowance > 0 {
            let next = cx.store.live(self.lane).first_within(self.unswept.clone()).map(|notes| notes.start);
            next.map(|seq| self.trim(seq, lines, cx)).transpose()?;
            self.unswept.start = next.map_or(self.unswept.end, |seq| seq + 1);
            self.sweep_at = 2 * cx.store.live(self.lane).len() + 64;
        }
        Ok(if self.unswept.is_empty() { Time::NEVER } else { cx.desk.now })
    }
}
