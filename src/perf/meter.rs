//! Times one phase: runs its jobs on threads, samples their counters, and shows progress.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::audit::Audit;
use super::latency::Latency;
use super::plan::Plan;
use super::process::{Process, Usage};
use super::settings::Span;

/// How long a job polls for an answer before it sleeps. Waking it would cost the broker time and count as latency.
pub const PATIENCE: Duration = Duration::from_micros(500);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// The clock and the counter that the jobs of a phase share.
pub struct Meter<'a> {
    pub plan: &'a Plan<'a>,
    name: String,
    epoch: Instant,
    warmup_ns: u64,
    /// When to stop starting work.
    pub deadline_ns: u64,
    /// What the phase's rate counts.
    pub done: AtomicU64,
    /// A job has failed, so the others should not wait for it.
    failed: AtomicBool,
}

/// What one job saw.
pub struct Trace {
    pub audit: Audit,
    pub latency: Latency,
    /// How late paced messages left through the generator's own fault.
    pub lag: Latency,
    /// Spent on the broker's account, asleep or polling. Zero if the job does not keep track.
    pub waited: Duration,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time_ns: u64,
    pub done: u64,
    pub own: Usage,
    pub broker: Option<Usage>,
}

/// What a phase measured between two samples.
pub struct Phase {
    pub name: String,
    pub first: Sample,
    pub last: Sample,
    /// Everything done, the warm-up and the tail included.
    pub total: u64,
    pub latency: Histogram<u64>,
    pub lag: Histogram<u64>,
    /// The share of its time that the busiest job worked, if it kept track.
    pub busy: Option<f64>,
}

impl<'a> Meter<'a> {
    /// `suffix` tells apart the phases of one workload.
    pub fn start(plan: &'a Plan<'a>, suffix: &str, span: Span) -> Self {
        Self {
            plan,
            name: format!("{}{suffix}", plan.workload),
            epoch: Instant::now(),
            warmup_ns: span.warmup.as_nanos() as u64,
            deadline_ns: span.duration.map_or(u64::MAX, |duration| (span.warmup + duration).as_nanos() as u64),
            done: AtomicU64::new(0),
            failed: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    /// False once another job has failed.
    pub fn may_go_on(&self) -> anyhow::Result<bool> {
        self.plan.check_interrupt().map(|()| !self.failed.load(Ordering::Relaxed))
    }

    pub fn trace(&self) -> Trace {
        let latency = || Latency::new(self.warmup_ns);
        Trace { audit: Audit::new(self.plan.settings), latency: latency(), lag: latency(), waited: Duration::ZERO }
    }

    /// Runs the jobs to their end, and adds what they saw to `audit`.
    pub fn run<J>(&self, audit: &mut Audit, jobs: impl IntoIterator<Item = J>) -> anyhow::Result<Phase>
    where
        J: FnOnce(&mut Trace) -> anyhow::Result<()> + Send,
    {
        let (alive, ended) = mpsc::channel();
        let start = self.sample()?;
        let (samples, traces) = std::thread::scope(|scope| {
            let spawn = |job: J| {
                let alive = alive.clone();
                scope.spawn(move || {
                    let (_alive, mut trace) = (alive, self.trace());
                    job(&mut trace).inspect_err(|_| self.failed.store(true, Ordering::Relaxed)).map(|()| trace)
                })
            };
            let threads: Vec<_> = jobs.into_iter().map(spawn).collect();
            drop(alive);
            let samples = self.watch(start, &ended);
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            (samples, threads.into_iter().map(join).collect::<anyhow::Result<Vec<_>>>())
        });
        let (traces, (first, last)) = (traces?, samples?);
        let (mut latency, mut lag) = (Latency::new(0).finish(), Latency::new(0).finish());
        let waited = traces.iter().map(|trace| trace.waited).min().filter(|waited| !waited.is_zero());
        let busy = waited.map(|waited| 1.0 - waited.div_duration_f64(self.epoch.elapsed()));
        for trace in traces {
            audit.merge(&trace.audit);
            latency += trace.latency.finish();
            lag += trace.lag.finish();
        }
        Ok(Phase { name: self.name.clone(), first, last, total: self.done.load(Ordering::Relaxed), latency, lag, busy })
    }

    /// The samples at the end of the warm-up, and at the deadline or the end of the jobs.
    fn watch(&self, start: Sample, ended: &Receiver<()>) -> anyhow::Result<(Sample, Sample)> {
        let first = if self.warmup_ns > 0 && self.sleep_until(self.warmup_ns, ended) { self.sample()? } else { start };
        self.sleep_until(self.deadline_ns, ended);
        Ok((first, self.sample()?))
    }

    /// False if the jobs ended first. Wakes only for a terminal, since it may share a CPU with them.
    fn sleep_until(&self, until_ns: u64, ended: &Receiver<()>) -> bool {
        let terminal = std::io::stderr().is_terminal();
        let interval = if terminal { PROGRESS_INTERVAL } else { Duration::MAX };
        let (mut before, mut running) = ((self.now_ns(), self.done.load(Ordering::Relaxed)), true);
        while running && let Some(left_ns) = until_ns.checked_sub(before.0) {
            running = ended.recv_timeout(interval.min(Duration::from_nanos(left_ns))) == Err(RecvTimeoutError::Timeout);
            let (now_ns, done) = (self.now_ns(), self.done.load(Ordering::Relaxed));
            if terminal {
                let (seconds, rate) =
                    (now_ns as f64 / 1e9, (done - before.1) as f64 * 1e9 / (now_ns - before.0) as f64);
                eprint!("\r\x1b[K{}: {seconds:.1} s, {done} done, {rate:.0}/s", self.name);
            }
            before = (now_ns, done);
        }
        if terminal {
            eprint!("\r\x1b[K");
        }
        running
    }

    fn sample(&self) -> anyhow::Result<Sample> {
        Ok(Sample {
            time_ns: self.now_ns(),
            done: self.done.load(Ordering::Relaxed),
            own: Process::own().usage()?,
            broker: self.plan.target.process.map(Process::usage).transpose()?,
        })
    }
}
