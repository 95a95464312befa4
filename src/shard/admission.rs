//! Bounds the memory of half-received messages. Past the budget, connections with a large one take turns to finish
//! it, and those that have stopped sending are closed.

use std::collections::VecDeque;

use crate::base::limits::KIB;
use crate::base::{ConnectionId, Time};

/// This much can be read and held without a turn.
pub const SMALL_BYTES: usize = 4 * KIB;
const TURN_MS: u64 = 10_000;
const SILENCE_MS: u64 = 2000;

pub struct Admission {
    budget_bytes: usize,
    held_bytes: usize,
    /// The first has the turn.
    waiting: VecDeque<ConnectionId>,
    turn_began: Option<Time>,
}

/// One connection's part in it.
#[derive(Default)]
pub struct Claim {
    held_bytes: usize,
    waits: bool,
}

impl Admission {
    pub fn new(budget_bytes: usize) -> Self {
        Self { budget_bytes, held_bytes: 0, waiting: VecDeque::new(), turn_began: None }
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
}

impl Claim {
    pub fn waits(&self) -> bool {
        self.waits
    }
}
