//! Bounds the memory that clients can hold. Past the budget for half-received messages, connections with a large one
//! take turns to finish it, and those that have stopped sending are closed. Past that for unread output, and only
//! while memory is short, those whose sockets have been full the longest are dropped.

use std::cmp::Reverse;
use std::collections::VecDeque;

use crate::base::limits::{BODY_BYTES_MAX, KIB, MIB};
use crate::base::{ConnectionId, Time};
use crate::connection::Connection;

/// This much can be read and held without a turn.
pub const SMALL_BYTES: usize = 4 * KIB;
const TURN_MS: u64 = 10_000;
const SILENCE_MS: u64 = 2000;
/// How often the unread output is added up while memory is short.
const SURVEY_MS: u64 = 10;
/// One consumer of the largest messages always fits.
const UNREAD_BYTES_MIN: usize = BODY_BYTES_MAX + 2 * MIB;

pub struct Admission {
    budget_bytes: usize,
    held_bytes: usize,
    /// The first has the turn.
    waiting: VecDeque<ConnectionId>,
    turn_began: Option<Time>,
    next_survey: Time,
}

/// One connection's part in it.
#[derive(Default)]
pub struct Claim {
    held_bytes: usize,
    waits: bool,
    /// Since when its socket has not taken all that it was offered.
    full_since: Option<Time>,
}

impl Admission {
    pub fn new(budget_bytes: usize) -> Self {
        Self { budget_bytes, held_bytes: 0, waiting: VecDeque::new(), turn_began: None, next_survey: Time(0) }
    }

    fn is_tight(&self) -> bool {
        self.held_bytes > self.budget_bytes
    }

    /// How much a connection that has something to say may read now.
    pub fn allowance(&mut self, id: ConnectionId, claim: &mut Claim) -> usize {
        if !self.is_tight() {
            return usize::MAX;
        }
        if claim.held_bytes < SMALL_BYTES {
            return SMALL_BYTES;
        }
        if !std::mem::replace(&mut claim.waits, true) {
            self.waiting.push_back(id);
        }
        if self.waiting.front() == Some(&id) { 16 * SMALL_BYTES } else { 0 }
    }

    /// Notes what a connection holds now, and adds those that may read again to `woken`.
    #[inline]
    pub fn update(&mut self, id: ConnectionId, claim: &mut Claim, held_bytes: usize, woken: &mut Vec<ConnectionId>) {
        let before = std::mem::replace(&mut claim.held_bytes, held_bytes);
        self.held_bytes = self.held_bytes + held_bytes - before;
        if held_bytes >= before || self.waiting.is_empty() {
            return;
        }
        if std::mem::take(&mut claim.waits) {
            self.turn_began.take_if(|_| self.waiting.front() == Some(&id));
            self.waiting.retain(|other| *other != id);
        }
        woken.extend(self.waiting.iter().take(if self.is_tight() { 1 } else { usize::MAX }));
    }

    /// Whether a connection must be closed to make room.
    pub fn is_hog(&mut self, id: ConnectionId, claim: &Claim, last_received: Time, now: Time) -> bool {
        if !self.is_tight() || claim.held_bytes < SMALL_BYTES {
            return false;
        }
        if self.waiting.front() == Some(&id) {
            let began = *self.turn_began.get_or_insert(now);
            return now.ms_since(began) >= TURN_MS || now.ms_since(last_received.max(began)) >= SILENCE_MS;
        }
        !claim.waits && now.ms_since(last_received) >= SILENCE_MS
    }

    /// The slow readers that must be dropped to make room.
    pub fn slow_readers<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a Connection, &'a Claim)>,
        now: Time,
    ) -> Vec<&'a Connection> {
        if now < self.next_survey {
            return Vec::new();
        }
        self.next_survey = now.plus_ms(SURVEY_MS);
        let mut slow: Vec<_> = all.filter_map(|(connection, claim)| Some((claim.full_since?, connection))).collect();
        slow.sort_by_key(|(since, _)| Reverse(*since));
        let mut unread_bytes = 0;
        let is_spared = |connection: &&Connection| {
            unread_bytes += connection.unread_bytes();
            unread_bytes <= UNREAD_BYTES_MIN.max(2 * self.budget_bytes)
        };
        slow.into_iter().map(|(_, connection)| connection).skip_while(is_spared).collect()
    }
}

impl Claim {
    #[inline]
    pub fn wrote(&mut self, all_taken: bool, now: Time) {
        self.full_since = (!all_taken).then(|| self.full_since.unwrap_or(now));
    }

    pub fn waits(&self) -> bool {
        self.waits
    }
}
