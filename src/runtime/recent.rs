//! The few sockets that a core has just heard from. A round through glommio's rings costs more than a small request
//! does, so while no more than these are talking, the core first waits for them directly, and only briefly.

use smallvec::SmallVec;

const SOCKETS_MAX: usize = 8;
/// How long a socket counts as talking.
const MEMORY_US: u64 = 10_000;

#[derive(Default)]
pub struct Recent {
    /// Their indexes, and when each was last heard from.
    heard: SmallVec<(usize, u64), SOCKETS_MAX>,
    crowded_until_us: u64,
}

impl Recent {
    pub fn note(&mut self, index: usize, now_us: u64) {
        if now_us + MEMORY_US / 2 < self.crowded_until_us {
            return;
        }
        self.heard.retain(|(other, then_us)| *other != index && now_us < *then_us + MEMORY_US);
        if self.heard.len() == SOCKETS_MAX {
            self.heard.remove(0);
            self.crowded_until_us = now_us + MEMORY_US;
        }
        self.heard.push((index, now_us));
    }

    /// `None` while more are talking, who would be kept waiting.
    pub fn indexes(&self, now_us: u64) -> Option<impl Iterator<Item = usize>> {
        (now_us >= self.crowded_until_us).then(|| self.heard.iter().map(|(index, _)| *index))
    }
}
