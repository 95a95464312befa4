//! Everything that describes a load, as flags.

use std::time::Duration;

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Parser, ValueEnum};

use super::feature::Feature;
use crate::base::limits::{BODY_BYTES_MAX, MIB};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Publish and consume at once
    Flow,
    /// Fill the queues with --messages, then drain them
    Backlog,
    /// Request and reply through two queues, one at a time
    Rpc,
    /// Fill a queue with --messages, then basic.get them one at a time
    Get,
    /// Declare, bind and delete a queue, over and over
    Churn,
    /// Open --connections and leave them alone
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Ack {
    /// Consume with no-ack
    None,
    /// One ack a message
    Each,
    /// One multiple ack for whatever arrived together
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Exchange {
    Default,
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Clone, Debug, Parser)]
#[command(no_binary_name = true, args_override_self = true)]
pub struct Settings {
    /// What the clients do
    #[arg(long, default_value = "flow")]
    pub mode: Mode,
    /// Publishing connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(10_000))]
    pub publishers: usize,
    /// Consuming connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(10_000))]
    pub consumers: usize,
    /// Channels a connection, each a publisher or a consumer of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(65_535))]
    pub channels: usize,
    /// Queues, dealt out among the publishing and the consuming channels
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1_000_000))]
    pub queues: usize,
    /// Body size, from 0 to 16MiB
    #[arg(long, value_name = "BYTES", default_value = "256", value_parser = size)]
    pub size: usize,
    /// Messages a second over all publishers, on a fixed schedule; 0 is as fast as they go
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub rate: u32,
    /// Messages published and not yet delivered, over all publishers [default: 10000, or 64 MiB of them]
    #[arg(long, value_name = "N", value_parser = count(1 << 30))]
    in_flight: Option<usize>,
    /// Unconfirmed messages a channel; 0 turns confirms off
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub confirms: u32,
    /// Messages a transaction; 0 turns transactions off
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub tx: u32,
    /// How consumers acknowledge
    #[arg(long, default_value = "none")]
    pub ack: Ack,
    /// Unacknowledged messages a consumer; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub prefetch: u16,
    /// Persistent messages on durable queues
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true", hide_possible_values = true)]
    pub persistent: bool,
    /// The type of the exchange
    #[arg(long, default_value = "default")]
    pub exchange: Exchange,
    /// Bindings, each with its own key, spread over the queues [default: one a queue]
    #[arg(long, value_name = "N", value_parser = count(1_000_000))]
    pub bindings: Option<usize>,
    /// Extra headers a message
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub headers: u16,
    /// x-queue-type, such as quorum; makes the queues durable
    #[arg(long, value_name = "TYPE")]
    pub queue_type: Option<String>,
    /// A queue argument: an integer, true, false or text. May be repeated
    #[arg(long = "queue-arg", value_name = "KEY=VALUE", value_parser = pair)]
    pub queue_args: Vec<(String, String)>,
    /// A queue feature to put under the load
    #[arg(long)]
    pub feature: Option<Feature>,
    /// Send the same messages through plain queues, to see what --feature costs
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true", hide_possible_values = true)]
    pub plain: bool,
    /// Priorities, groups or delays, of which each message gets one at random
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1_000_000))]
    pub keys: usize,
    /// The time to live, or the shortest delay
    #[arg(long, value_name = "MS", default_value_t = 1, value_parser = clap::value_parser!(u64).range(..=86_400_000))]
    pub wait: u64,
    /// Messages that consumers stay behind by, on top of --in-flight
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=1 << 40))]
    pub backlog: u64,
    /// Connections in idle mode
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count(1_000_000))]
    pub connections: usize,
    /// Generator threads, among which the connections are dealt out
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(256))]
    pub threads: usize,
    /// Stop after this many, with no warm-up
    #[arg(long, value_name = "N", value_parser = count(1 << 46))]
    pub messages: Option<usize>,
    /// How long to measure; does not cut a backlog short [default: 4, unless --messages ends the run]
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    duration: Option<Duration>,
    /// How long to run before measuring
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = seconds)]
    warmup: Duration,
    /// How long the broker may make no progress
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = positive_seconds)]
    pub timeout: Duration,
}

/// When a phase is measured. One without a duration lasts until its work is done.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub warmup: Duration,
    pub duration: Option<Duration>,
}

impl Settings {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let acknowledged = self.confirms > 0 || self.tx > 0;
        ensure!(self.confirms == 0 || self.tx == 0, "a channel cannot have both confirms and --tx: add --confirms 0");
        ensure!(u64::from(self.tx) <= self.in_flight(), "--tx must not exceed --in-flight");
        ensure!(self.lanes() <= 1 << 16, "--publishers times --channels must not exceed 65536");
        let pairs = self.lanes() * self.queues.max(self.consumers * self.channels);
        ensure!(pairs.saturating_mul(self.keys) <= 1 << 27, "too many pairs to check");
        self.check_feature()?;
        if let Some(bindings) = self.bindings {
            ensure!(
                !matches!(self.exchange, Exchange::Default | Exchange::Fanout),
                "this --exchange takes no --bindings"
            );
            ensure!(bindings >= self.queues, "--bindings must be at least --queues");
        }
        if matches!(self.mode, Mode::Backlog | Mode::Get) {
            ensure!(self.messages.is_some() && acknowledged, "filling takes --messages, and --confirms or --tx");
        } else if self.mode != Mode::Flow {
            ensure!(!acknowledged && self.rate == 0, "this mode takes no --confirms, --tx or --rate");
        }
        if matches!(self.mode, Mode::Rpc | Mode::Get | Mode::Churn) {
            ensure!(self.lanes() * self.consumers == 1, "this mode does one thing at a time");
        }
        match self.mode {
            Mode::Rpc => ensure!(self.queues == 2 && self.copies() == 1, "rpc takes --queues 2, and no fanout"),
            Mode::Get => ensure!(self.queues == 1, "get takes one queue"),
            _ => {}
        }
        Ok(())
    }

    fn check_feature(&self) -> anyhow::Result<()> {
        ensure!(self.backlog == 0 || self.mode == Mode::Flow, "--backlog takes --mode flow");
        let flows = matches!(self.mode, Mode::Flow | Mode::Backlog);
        ensure!(self.feature.is_none() || flows, "--feature takes --mode flow or backlog");
        let keys_max = match self.feature {
            Some(Feature::Priority) => 256,
            Some(Feature::Delay | Feature::Groups) => usize::MAX,
            _ => 1,
        };
        ensure!(self.keys <= keys_max, "--keys must not exceed {keys_max} with this --feature");
        match self.active() {
            Some(Feature::Ttl) => ensure!(self.exchange == Exchange::Default, "ttl takes --exchange default"),
            Some(Feature::Delay) => ensure!(self.exchange != Exchange::Default, "delay takes an --exchange"),
            Some(Feature::Stream) => {
                ensure!(self.ack != Ack::None && self.prefetch > 0, "stream takes --ack and --prefetch");
                ensure!(self.consumers * self.channels <= self.queues, "stream takes one consumer a queue");
            }
            _ => {}
        }
        Ok(())
    }

    /// The publishing channels of all connections.
    pub(super) fn lanes(&self) -> usize {
        self.publishers * self.channels
    }

    /// Deliveries a message.
    pub(super) fn copies(&self) -> u64 {
        if self.exchange == Exchange::Fanout { self.queues as u64 } else { 1 }
    }

    pub(super) fn in_flight(&self) -> u64 {
        self.in_flight.unwrap_or((64 * MIB / self.size.max(1)).min(10_000).max(self.tx as usize)) as u64
    }

    pub(super) fn limit(&self) -> u64 {
        self.messages.map_or(u64::MAX, |messages| messages as u64)
    }

    pub(super) fn span(&self) -> Span {
        let timed = self.messages.is_none() || matches!(self.mode, Mode::Get | Mode::Idle);
        Span {
            warmup: if self.messages.is_none() { self.warmup } else { Duration::ZERO },
            duration: self.duration.or(timed.then_some(Duration::from_secs(4))),
        }
    }
}

fn count(max: u64) -> RangedU64ValueParser<usize> {
    (1..=max).into()
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = text.parse::<bytesize::ByteSize>()?.as_u64() as usize;
    if bytes <= BODY_BYTES_MAX { Ok(bytes) } else { Err("more than 16MiB".into()) }
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.0..=1e7).contains(&seconds), "not between 0 and ten million");
    Ok(Duration::from_secs_f64(seconds))
}

fn positive_seconds(text: &str) -> anyhow::Result<Duration> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or_else(|| anyhow::anyhow!("must be more than 0"))
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("no = between the key and the value")
}
