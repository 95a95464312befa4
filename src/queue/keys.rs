//! Deduplication: the keys that a queue knows. Each stored batch has a note of its keys, in a lane of their own.

use std::collections::VecDeque;

use sha2::{Digest, Sha256};

use super::context::Lanes;
use super::lines::Lines;
use super::{Context, KEYS_LANE};
use crate::base::{LaneNumber, Map, Seq, Time};
use crate::mail::Span;
use crate::message::{Batch, Envelope};
use crate::store::{Full, LaneId, Store};
use crate::topology::QueueOptions;
use crate::wire::Properties;

const HEADER: &str = "x-deduplication-header";

/// The start of the SHA-256 of the header's value, so that nobody can make one value pass for another.
pub type Key = [u8; 16];
/// What a note has for a message without the header.
pub const NO_KEY: Key = [0; 16];

pub fn key_of(properties: &Properties<'_>) -> Key {
    let digest = |value: crate::wire::Value<'_>| Sha256::digest(value.identity()).first_chunk().copied();
    properties.headers.and_then(|headers| digest(headers.get(HEADER)?)).unwrap_or(NO_KEY)
}

/// On disk, the line and the first sequence stand in place of the properties, and the keys are the body.
struct Note {
    seq: Seq,
    time: Time,
    /// The messages whose keys are left.
    span: Span,
    keys: std::vec::IntoIter<Key>,
}

pub struct Keys {
    lane: LaneId,
    ttl_ms: Option<u64>,
    size_max: usize,
    /// With a time to live, when each key ends. Without, where its message is. Either may be past.
    known: Map<Key, u64>,
    notes: VecDeque<Note>,
    /// How many notes there may be before those behind a long-lived one are looked at.
    sweep_at: usize,
}

impl Keys {
    pub fn open(lanes: Lanes, options: &QueueOptions, lines: &Lines, cx: &mut Context) -> Self {
        let lane = lanes.open(KEYS_LANE, &mut cx.store);
        let mut keys = Self {
            lane,
            ttl_ms: options.cache_ttl_ms,
            size_max: options.cache_size.map_or(usize::MAX, |size| size as usize),
            known: Map::with_hasher(cx.desk.hasher.clone()),
            notes: VecDeque::new(),
            sweep_at: 0,
        };
        cx.scan(lane, 0..Seq::MAX, |first, batch| {
            for (seq, note) in (first..).zip(batch.iter()) {
                let (numbers, _) = note.wire_parts().1.as_chunks();
                let [line, start] = [0, 1].map(|at| u64::from_le_bytes(numbers[at]));
                let listed = note.body().as_chunks().0.to_vec();
                (start..).zip(&listed).for_each(|(at, key)| keys.learn(*key, line as LaneNumber, at, note.time()));
                let span = Span::new(line as LaneNumber, start, listed.len() as u64);
                keys.notes.push_back(Note { seq, time: note.time(), span, keys: listed.into_iter() });
            }
        });
        keys.prune(lines, cx);
        keys
    }

    fn value(&self, line: LaneNumber, seq: Seq, time: Time) -> u64 {
        self.ttl_ms.map_or(seq << 8 | u64::from(line), |ttl_ms| time.after_whole_ms(ttl_ms).0)
    }

    /// A message that is about to be appended counts as in the queue.
    pub fn knows(&self, key: &Key, lines: &Lines, cx: &Context) -> bool {
        self.known.get(key).is_some_and(|&value| match (self.ttl_ms, lines.lane(value as u8 as LaneNumber)) {
            (Some(_), _) => Time(value) > cx.desk.now,
            (None, lane) => {
                lane.is_some_and(|lane| value >> 8 >= cx.store.next(lane) || cx.store.live(lane).contains(value >> 8))
            }
        })
    }

    /// Notes the key of the message that will have this place. [`store`](Self::store) must follow.
    pub fn learn(&mut self, key: Key, line: LaneNumber, seq: Seq, time: Time) {
        if key != NO_KEY {
            self.known.insert(key, self.value(line, seq, time));
        }
    }

    pub fn store(&mut self, span: Span, keys: Vec<Key>, persistent: bool, cx: &mut Context) -> Result<(), Full> {
        if keys.iter().all(|key| *key == NO_KEY) {
            return Ok(());
        }
        let (seq, time) = (cx.store.next(self.lane), cx.desk.now);
        let numbers = [span.lane.into(), span.seqs.start].map(u64::to_le_bytes);
        let envelope = Envelope { time, properties: numbers.as_flattened(), ..Envelope::default() };
        cx.store.append(&[self.lane], &Batch::of(&envelope, keys.as_flattened()), persistent)?;
        self.notes.push_back(Note { seq, time, span, keys: keys.into_iter() });
        Ok(())
    }

    fn is_over(&self, note: &Note, lines: &Lines, cx: &Context) -> bool {
        match self.ttl_ms {
            Some(ttl_ms) => note.time.after_whole_ms(ttl_ms) <= cx.desk.now,
            None => lines
                .lane(note.span.lane)
                .is_none_or(|lane| cx.store.live(lane).first_within(note.span.seqs.clone()).is_none()),
        }
    }

    /// Forgets a note's keys while `more` says so, and then the note if it has none left.
    fn forget(&mut self, mut note: Note, more: impl Fn(&Self) -> bool, store: &mut Store) -> Option<Note> {
        while more(self) {
            let Some(key) = note.keys.next() else { break };
            let value = self.value(note.span.lane, note.span.seqs.start, note.time);
            if let hashbrown::hash_map::Entry::Occupied(entry) = self.known.entry(key)
                && *entry.get() == value
            {
                entry.remove();
            }
            note.span.seqs.start += 1;
        }
        if note.span.count() == 0 {
            store.settle(self.lane, note.seq..note.seq + 1);
            return None;
        }
        Some(note)
    }

    /// Forgets the keys that are over or too many, and says when the next one ends.
    pub fn prune(&mut self, lines: &Lines, cx: &mut Context) -> Time {
        let mut sweeping = if self.notes.len() > self.sweep_at { self.notes.len() } else { 0 };
        let swept = sweeping > 0;
        let mut kept = Vec::new();
        while let Some(note) = self.notes.pop_front() {
            let over = self.is_over(&note, lines, cx);
            kept.extend(self.forget(note, |keys| over || keys.known.len() > keys.size_max, &mut cx.store));
            sweeping = sweeping.saturating_sub(1);
            if sweeping == 0 && !kept.is_empty() {
                break;
            }
        }
        kept.into_iter().rev().for_each(|note| self.notes.push_front(note));
        if swept {
            self.sweep_at = 2 * self.notes.len() + 64;
        }
        if self.notes.is_empty() {
            self.known.shrink_to(1 << 14);
        }
        self.notes.front().zip(self.ttl_ms).map_or(Time::NEVER, |(note, ttl_ms)| note.time.after_whole_ms(ttl_ms))
    }
}
