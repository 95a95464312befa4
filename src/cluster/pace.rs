//! How long a replica holds still after it has voted. A vote takes a sync on the candidate and then one on the voter.
//! Where those take longer than the election timeout, each election would be overtaken by the next, for ever.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const PAUSE_MAX: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Pace {
    /// The votes since there was last a leader.
    fruitless: u32,
    saving_since: Option<Instant>,
    still_until: Option<Instant>,
}

impl Pace {
    pub fn is_calm(&self) -> bool {
        self.saving_since.is_none() && self.still_until.is_none_or(|until| until <= Instant::now())
    }

    pub fn saving_vote(&mut self) {
        self.saving_since = Some(Instant::now());
    }

    /// A committed vote names a leader.
    pub fn saved_vote(&mut self, is_committed: bool) {
        self.fruitless = if is_committed { 0 } else { self.fruitless.saturating_add(1) };
        let sync = self.saving_since.take().map(|since| since.elapsed()).unwrap_or_default();
        self.still_until = Some(Instant::now() + pause(self.fruitless, sync).mul_f32(1.0 + fastrand::f32() / 2.0));
    }
}

fn pause(fruitless: u32, sync: Duration) -> Duration {
    (FIRST_PAUSE + 2 * sync).saturating_mul(2u32.saturating_pow(fruitless)).min(PAUSE_MAX)
}

#[test]
fn the_pause_outgrows_a_slow_voter_and_stays_bounded() {
    let quick = Duration::from_millis(1);
    assert!(pause(1, quick) < Duration::from_millis(60) && pause(7, quick) > Duration::from_secs(3));
    assert!(pause(1, Duration::from_secs(1)) > Duration::from_secs(4));
    assert_eq!(pause(u32::MAX, quick), PAUSE_MAX);
}
