//! One run's broker, names and routes: which key leads to which queue, and which channel serves it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, ensure};
use bytes::Bytes;

use super::feature::Feature;
use super::settings::Exchange;
use super::{Process, Settings};
use crate::client::{Connection, Uri};
use crate::wire::{Method, TableBuf, Value};

/// The broker under test.
pub struct Target {
    pub uri: Uri,
    pub process: Option<Process>,
    /// Set this to end a run early. It still cleans up.
    pub interrupted: Arc<AtomicBool>,
}

pub struct Plan<'a> {
    pub target: &'a Target,
    pub workload: &'a str,
    pub settings: &'a Settings,
    /// Random, so that compression earns a broker nothing within a message.
    pub body: Bytes,
    /// Keeps apart the names of runs that share a broker.
    prefix: String,
}

/// A way to one queue or, through a fanout exchange, to all of them.
pub struct Route {
    pub queue: usize,
    pub key: String,
    pub pattern: String,
    /// What a headers exchange matches.
    pub headers: TableBuf,
}

impl<'a> Plan<'a> {
    pub fn new(target: &'a Target, workload: &'a str, settings: &'a Settings) -> Self {
        let mut body = vec![0; settings.size];
        fastrand::fill(&mut body);
        let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(5).collect();
        Self { target, workload, settings, body: body.into(), prefix: format!("perf.{token}") }
    }

    pub fn check_interrupt(&self) -> anyhow::Result<()> {
        ensure!(!self.target.interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    /// Opens a connection with channels 1 to `channels`.
    pub fn connect(&self, channels: usize) -> anyhow::Result<Connection> {
        let uri = &self.target.uri;
        let mut connection =
            Connection::open(uri, self.settings.timeout).with_context(|| format!("cannot connect to {uri}"))?;
        ensure!(
            channels <= connection.terms.channel_max.into(),
            "the broker allows {} channels",
            connection.terms.channel_max
        );
        (1..=channels as u16).try_for_each(|channel| connection.call(channel, &Method::ChannelOpen))?;
        Ok(connection)
    }

    pub fn exchange(&self) -> &str {
        if self.settings.exchange == Exchange::Default { "" } else { &self.prefix }
    }

    pub fn queue(&self, index: usize) -> String {
        format!("{}.{index}", self.prefix)
    }

    /// Where messages wait to expire before they reach [`queue`](Self::queue), if they do.
    pub fn anteroom(&self, index: usize) -> Option<String> {
        (self.settings.active() == Some(Feature::Ttl)).then(|| format!("{}.ttl", self.queue(index)))
    }

    pub fn routes(&self) -> usize {
        self.settings.bindings.unwrap_or(self.settings.queues)
    }

    /// Each key matches its own pattern and no other, so the audit knows where a message belongs.
    pub fn route(&self, index: usize) -> Route {
        let (group, mut headers) = (index / 100, TableBuf::default());
        let key = match self.settings.exchange {
            Exchange::Default => self.anteroom(index).unwrap_or_else(|| self.queue(index)),
            Exchange::Direct => format!("k{index}"),
            Exchange::Topic => format!("g{group}.k{index}.new"),
            Exchange::Fanout => String::new(),
            Exchange::Headers => {
                headers.push("route", Value::I64(index as i64));
                String::new()
            }
        };
        let pattern = match (self.settings.exchange, index % 3) {
            (Exchange::Topic, 0) => format!("g{group}.k{index}.*"),
            (Exchange::Topic, 1) => format!("g{group}.k{index}.#"),
            (Exchange::Topic, _) => format!("*.k{index}.new"),
            _ => key.clone(),
        };
        Route { queue: index % self.settings.queues, key, pattern, headers }
    }

    /// Deals `items` out among all channels of `connections`, and gives the hands of connection `index`.
    /// Channels share an item only when there are too few to go round.
    pub fn deal(&self, items: usize, index: usize, connections: usize) -> Vec<Vec<usize>> {
        let channels = self.settings.channels;
        let hand = |player: usize| (player % items..items).step_by(connections * channels).collect();
        (index * channels..(index + 1) * channels).map(hand).collect()
    }
}
