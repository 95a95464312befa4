//! The figures of one phase. Their names are the keys of the JSON output.

use std::path::Path;

use anyhow::Context;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::meter::Phase;
use super::settings::Mode;
use super::{Settings, hgrm};

/// A thread that works for more of its time than this leaves the broker waiting.
const BUSY_SHARE_MAX: f64 = 0.9;
/// A paced run counts as keeping up from this share of its rate.
const RATE_SHARE_MIN: f64 = 0.98;

#[derive(Serialize)]
pub struct Row {
    pub workload: String,
    /// The product and the version that the broker gave.
    pub product: String,
    pub seconds: f64,
    pub count: u64,
    pub per_second: f64,
    pub megabytes_per_second: f64,
    pub latency_us: Option<Percentiles>,
    pub broker: Option<Broker>,
    pub generator: Generator,
    pub notes: Vec<String>,
    pub violations: Vec<String>,
    #[serde(skip)]
    histogram: Histogram<u64>,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

#[derive(Serialize)]
pub struct Broker {
    /// Where 1 is a whole CPU.
    pub cpu_share: f64,
    pub cpu_us_each: Option<f64>,
    pub resident_bytes: u64,
    pub bytes_per_connection: Option<f64>,
}

#[derive(Serialize)]
pub struct Generator {
    /// Of the busiest thread. Spinning while it waits does not count.
    pub busy_share: f64,
    pub cpu_us_each: Option<f64>,
    pub send_lag_us: Option<Percentiles>,
    pub bottleneck: bool,
}

impl Percentiles {
    fn of(histogram: &Histogram<u64>) -> Option<Self> {
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|at| histogram.value_at_quantile(at) as f64 / 1e3);
        (!histogram.is_empty()).then_some(Self { p50, p90, p99, p999, max })
    }
}

impl Row {
    pub(super) fn new(phase: Phase, product: &str, settings: &Settings) -> Self {
        let Phase { first, last, .. } = phase;
        let (seconds, count) = ((last.time_ns - first.time_ns) as f64 / 1e9, last.done - first.done);
        let us_each = |cpu_seconds: f64| (count > 0).then(|| cpu_seconds * 1e6 / count as f64);
        let broker = first.broker.zip(last.broker).map(|(first, last)| Broker {
            cpu_share: (last.cpu_seconds - first.cpu_seconds) / seconds,
            cpu_us_each: us_each(last.cpu_seconds - first.cpu_seconds),
            resident_bytes: last.resident_bytes,
            bytes_per_connection: (settings.mode == Mode::Idle)
                .then(|| last.resident_bytes.saturating_sub(first.resident_bytes) as f64 / settings.connections as f64),
        });
        let own_seconds = last.own.cpu_seconds - first.own.cpu_seconds;
        let body_bytes = if settings.mode == Mode::Churn { 0 } else { settings.size };
        let mut row = Self {
            workload: phase.name,
            product: product.to_owned(),
            seconds,
            count,
            per_second: count as f64 / seconds,
            megabytes_per_second: count as f64 * body_bytes as f64 / 1e6 / seconds,
            latency_us: Percentiles::of(&phase.latency),
            broker,
            generator: Generator {
                busy_share: phase.busy.unwrap_or(own_seconds / seconds),
                cpu_us_each: us_each(own_seconds),
                send_lag_us: Percentiles::of(&phase.lag),
                bottleneck: false,
            },
            notes: Vec::new(),
            violations: Vec::new(),
            histogram: phase.latency,
        };
        row.judge(settings);
        row
    }

    /// Notes whatever makes the figures say less about the broker than they seem to.
    fn judge(&mut self, settings: &Settings) {
        let Generator { busy_share, send_lag_us, .. } = &self.generator;
        let offered = f64::from(settings.rate) * settings.copies() as f64;
        // A run may end just short of one more message, which matters at a low rate.
        let behind = ((self.count + settings.copies()) as f64) < offered * self.seconds * RATE_SHARE_MIN;
        if *busy_share > BUSY_SHARE_MAX && (settings.rate == 0 || behind) {
            self.notes.push(format!(
                "the generator was probably the bottleneck: it worked {:.0}% of the time",
                busy_share * 100.0
            ));
        } else if let (Some(lag), Some(latency)) = (send_lag_us, &self.latency_us)
            && lag.p99 > latency.p99 / 2.0
        {
            self.notes.push(format!("the generator was the bottleneck: it sent {:.0} µs late at p99", lag.p99));
        }
        self.generator.bottleneck = !self.notes.is_empty();
        if behind && settings.mode == Mode::Flow {
            self.notes.push(format!("fell behind the offered {offered:.0} a second"));
        }
        if settings.mode == Mode::Idle {
            self.notes.push(match self.broker.as_ref().and_then(|broker| broker.bytes_per_connection) {
                Some(bytes) => format!("{bytes:.0} bytes for each of {} connections", settings.connections),
                None => "give --pid to measure the memory of a connection".to_owned(),
            });
        }
    }

    /// Writes `directory/WORKLOAD.hgrm`, if any latency was measured.
    pub fn write_hgrm(&self, directory: &Path) -> anyhow::Result<()> {
        if self.histogram.is_empty() {
            return Ok(());
        }
        let path = directory.join(format!("{}.hgrm", self.workload));
        std::fs::write(&path, hgrm::format(&self.histogram)).with_context(|| format!("cannot write {}", path.display()))
    }
}
