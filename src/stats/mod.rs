//! What the cores count, and the plain data that they answer the admin thread's questions with.

mod histogram;
mod meter;
mod report;

pub use histogram::Histogram;
pub use meter::{Churn, ChurnMeter, ChurnReading, Flow, FlowMeter, FlowReading, Meter, Reading};
pub use report::{ChannelReport, ConnectionReport, ConsumerReport, CoreReport, Endpoints, QueueReport, TlsSession};

/// One core's counters.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub flow: FlowMeter,
    pub churn: ChurnMeter,
    /// The microseconds spent working.
    pub busy: Meter<1>,
    /// RabbitMQ's dashboard asks for decimal buckets by name.
    pub message_bytes: Histogram<10>,
    pub sync_us: Histogram,
    pub confirm_us: Histogram,
    pub queued_ms: Histogram,
    /// How long after their time delayed messages and retries were released.
    pub late_ms: Histogram,
}
