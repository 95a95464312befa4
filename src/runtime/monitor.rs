//! Watches memory and free disk space, and tells the cores when either is short.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytesize::ByteSize;

use super::{Cores, machine, spawn};
use crate::base::CoreId;
use crate::shard::Shortage;

/// The fastest that one core is taken to use up either. The next look comes before the limit could be reached.
const BYTES_PER_MS: u64 = 4_000_000;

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
        [(self.memory_alarm, "memory"), (self.disk_alarm, "disk")]
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1)
            .collect()
    }

    fn shortage(&self) -> Shortage {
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
        let look = move || -> io::Result<Duration> {
            let (old, disk) = (shared.vitals(), rustix::fs::fstatvfs(&directory)?);
            let (memory_bytes, disk_free_bytes) = (machine::anonymous_bytes(&statm)?, disk.f_bavail * disk.f_frsize);
            let (memory_alarm, disk_alarm) = (memory_bytes > memory_limit_bytes, disk_free_bytes < disk_limit_bytes);
            let new = Vitals { memory_bytes, memory_alarm, disk_free_bytes, disk_alarm, ..old };
            *shared.0.lock().unwrap_or_else(PoisonError::into_inner) = new;
            if new.shortage() != old.shortage() {
                CoreId::all(cores.count()).for_each(|core| cores.run(core, move |it| it.set_shortage(new.shortage())));
                announce(&new);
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
