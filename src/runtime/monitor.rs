//! Watches memory and free disk space, and tells the cores when either is short.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::{Cores, machine, spawn};
use crate::base::CoreId;
use crate::shard::Shortage;

/// The fastest that one core is taken to use up either. The next look comes before the limit could be reached.
const BYTES_PER_MS: u64 = 4_000_000;
/// An alarm ends once there is this share of the limit to spare, or after this long within the limit.
const MARGIN: u64 = 10;
const CALM: Duration = Duration::from_secs(5);

/// One alarm's memory, which keeps it from flapping at the limit.
#[derive(Default)]
struct Latch {
    last_past: Option<Instant>,
}

impl Latch {
    /// `spare_bytes` is `None` past the limit.
    fn is_raised(&mut self, spare_bytes: Option<u64>, limit_bytes: u64, now: Instant) -> bool {
        self.last_past = match spare_bytes {
            None => Some(now),
            Some(spare_bytes) => self.last_past.filter(|past| spare_bytes < limit_bytes / MARGIN && now - *past < CALM),
        };
        self.last_past.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Vitals {
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub memory_alarm: bool,
    pub disk_free_bytes: u64,
    pub disk_limit_bytes: u64,
    pub disk_alarm: bool,
}

impl Vitals {
    pub fn alarms(&self) -> Vec<&'static str> {
        self.shortage().names()
    }

    pub fn shortage(&self) -> Shortage {
        Shortage { memory: self.memory_alarm, disk: self.disk_alarm }
    }

    fn pause(&self, cores: usize) -> Duration {
        let memory_left = self.memory_limit_bytes.saturating_sub(self.memory_bytes);
        let disk_left = self.disk_free_bytes.saturating_sub(self.disk_limit_bytes / 2);
        let pause_ms = memory_left.min(disk_left) / (BYTES_PER_MS * cores as u64);
        Duration::from_millis(if self.alarms().is_empty() { pause_ms.clamp(10, 500) } else { 50 })
    }
}

#[derive(Clone)]
pub struct Monitor(Arc<Mutex<Vitals>>);

impl Monitor {
    /// The first look is over when this returns.
    pub fn start(data_dir: &Path, memory_limit_bytes: u64, disk_limit_bytes: u64, cores: Cores) -> io::Result<Self> {
        let monitor = Self(Arc::new(Vitals { memory_limit_bytes, disk_limit_bytes, ..Vitals::default() }.into()));
        let (statm, directory, shared) = (File::open("/proc/self/statm")?, File::open(data_dir)?, monitor.clone());
        let (mut memory_latch, mut disk_latch) = (Latch::default(), Latch::default());
        let mut look = move || -> io::Result<Duration> {
            let (old, disk) = (shared.vitals(), rustix::fs::fstatvfs(&directory)?);
            let (memory_bytes, disk_free_bytes) = (machine::anonymous_bytes(&statm)?, disk.f_bavail * disk.f_frsize);
            let (memory_spare, now) = (memory_limit_bytes.checked_sub(memory_bytes), Instant::now());
            let memory_alarm = memory_latch.is_raised(memory_spare, memory_limit_bytes, now);
            let disk_alarm = disk_latch.is_raised(disk_free_bytes.checked_sub(disk_limit_bytes), disk_limit_bytes, now);
            let new = Vitals { memory_bytes, memory_alarm, disk_free_bytes, disk_alarm, ..old };
            *shared.0.lock().unwrap_or_else(PoisonError::into_inner) = new;
            if new.shortage() != old.shortage() {
                CoreId::all(cores.count()).for_each(|core| cores.run(core, move |it| it.set_shortage(new.shortage())));
                announce(&new);
            }
            if memory_alarm {
                // The allocator gives freed pages back only on the thread that owns them, and only as that allocates.
                CoreId::all(cores.count()).for_each(|core| cores.run(core, |_| mimalloc::collect(true)));
            }
            Ok(new.pause(cores.count()))
        };
        look()?;
        spawn("monitor", move || {
            loop {
                std::thread::sleep(look().unwrap_or(Duration::from_secs(1)));
            }
        })?;
        Ok(monitor)
    }

    pub fn vitals(&self) -> Vitals {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn announce(vitals: &Vitals) {
    if vitals.memory_alarm {
        let (used, limit) = (ByteSize(vitals.memory_bytes), ByteSize(vitals.memory_limit_bytes));
        tracing::warn!("publishers are blocked: {used} of memory is in use, and --memory-limit is {limit}");
    }
    if vitals.disk_alarm {
        let (free, limit) = (ByteSize(vitals.disk_free_bytes), ByteSize(vitals.disk_limit_bytes));
        tracing::warn!("publishers are blocked: {free} of disk is free, and --disk-free-limit is {limit}");
    }
    if vitals.alarms().is_empty() {
        tracing::info!("publishers are no longer blocked");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_ends_with_a_margin_or_after_a_calm_and_never_at_the_limit_itself() {
        let (mut latch, start) = (Latch::default(), Instant::now());
        let looks = [(0, Some(1)), (1, None), (2, Some(9)), (3, Some(10)), (4, None), (8, Some(0)), (9, Some(0))];
        let raised = looks.map(|(seconds, spare)| latch.is_raised(spare, 100, start + Duration::from_secs(seconds)));
        assert_eq!(raised, [false, true, true, false, true, true, false]);
    }
}
