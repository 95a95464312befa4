//! A process's CPU time and memory, from `/proc`.

use anyhow::Context;

#[derive(Clone, Copy)]
pub struct Process(u32);

#[derive(Clone, Copy)]
pub struct Usage {
    /// User and system time of all threads.
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
}

impl Process {
    pub fn find(pid: u32) -> anyhow::Result<Self> {
        Self(pid).usage().map(|_| Self(pid))
    }

    pub(super) fn own() -> Self {
        Self(std::process::id())
    }

    pub(super) fn usage(self) -> anyhow::Result<Usage> {
        let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", self.0)).ok();
        let usage = || {
            let (stat, statm) = (read("stat")?, read("statm")?);
            let field = |text: &str, index| text.split_whitespace().nth(index)?.parse::<u64>().ok();
            // The name, in brackets, may itself hold spaces and brackets.
            let (_, stat) = stat.rsplit_once(')')?;
            Some(Usage {
                cpu_seconds: (field(stat, 11)? + field(stat, 12)?) as f64
                    / rustix::param::clock_ticks_per_second() as f64,
                resident_bytes: field(&statm, 1)? * rustix::param::page_size() as u64,
            })
        };
        usage().with_context(|| format!("there is no process {} on this machine", self.0))
    }
}
