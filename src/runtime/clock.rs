//! The time that the cores are handed: the wall clock at the start, and the steady clock from there on.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::base::Time;

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    started_us: u64,
}

impl Clock {
    pub fn start() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { started: Instant::now(), started_us: since_epoch.as_micros() as u64 }
    }

    pub fn now_us(self) -> u64 {
        self.started_us + self.started.elapsed().as_micros() as u64
    }

    pub fn now(self) -> Time {
        Time(self.now_us() / 1000)
    }

    pub(super) fn until(self, time: Time) -> Duration {
        Duration::from_micros(time.0.saturating_mul(1000).saturating_sub(self.now_us()))
    }
}
