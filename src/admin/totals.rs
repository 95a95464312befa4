//! Sums over cores and over queues, which the overview and the metrics both show.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::broker::Broker;
use super::call::Failure;
use super::members::Members;
use crate::base::Name;
use crate::stats::{Churn, ChurnReading, CoreReport, FlowReading, QueueReport, Stats};

#[derive(Default)]
pub struct Totals {
    pub flow: FlowReading,
    pub churn: ChurnReading,
    /// Only the histograms of this are filled in.
    pub stats: Stats,
}

impl Totals {
    pub fn of(cores: &[CoreReport]) -> Self {
        let mut totals = Self::default();
        for CoreReport { now, stats, .. } in cores {
            totals.flow += &stats.flow.read(*now);
            totals.churn += &stats.churn.read(*now);
            totals.stats.message_bytes += &stats.message_bytes;
            totals.stats.sync_us += &stats.sync_us;
            totals.stats.confirm_us += &stats.confirm_us;
            totals.stats.queued_ms += &stats.queued_ms;
            totals.stats.late_ms += &stats.late_ms;
        }
        totals
    }

    pub fn connections(&self) -> u64 {
        self.churn.total(Churn::ConnectionOpened).saturating_sub(self.churn.total(Churn::ConnectionClosed))
    }

    pub fn channels(&self) -> u64 {
        self.churn.total(Churn::ChannelOpened).saturating_sub(self.churn.total(Churn::ChannelClosed))
    }
}

/// A node's share of the overview.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Summary {
    pub flow: FlowReading,
    pub churn: ChurnReading,
    /// Each with its protocol.
    pub listeners: Vec<(String, SocketAddr)>,
}

impl Summary {
    pub async fn of(broker: &Broker) -> Result<Self, Failure> {
        let Totals { flow, churn, .. } = Totals::of(&broker.core_reports().await?);
        Ok(Self {
            flow,
            churn,
            listeners: broker.listeners.iter().map(|it| (it.protocol.into(), it.address)).collect(),
        })
    }
}

/// What some queues hold.
#[derive(Default)]
pub struct Backlog {
    pub queues: u64,
    pub ready: u64,
    pub unacked: u64,
    pub scheduled: u64,
    pub consumers: u64,
    pub flow: FlowReading,
}

impl Backlog {
    pub async fn of_vhosts(members: &Members<'_>, vhosts: &[Name]) -> Result<BTreeMap<Name, Self>, Failure> {
        let defs = {
            let topology = members.broker.topology();
            vhosts.iter().filter_map(|name| topology.vhost(name).ok()).flat_map(|it| it.queues()).cloned().collect()
        };
        let mut backlogs: BTreeMap<_, _> = vhosts.iter().map(|name| (name.clone(), Self::default())).collect();
        for (def, report) in members.queues(defs, false).await? {
            backlogs.entry(def.vhost.clone()).or_default().add(&Self::from(&report));
        }
        Ok(backlogs)
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        parts.into_iter().for_each(|part| sum.add(part));
        sum
    }

    pub fn add(&mut self, other: &Self) {
        self.queues += other.queues;
        self.ready += other.ready;
        self.unacked += other.unacked;
        self.scheduled += other.scheduled;
        self.consumers += other.consumers;
        self.flow += &other.flow;
    }
}

impl From<&QueueReport> for Backlog {
    fn from(&QueueReport { ready, unacked, scheduled, consumers, flow, .. }: &QueueReport) -> Self {
        Self { queues: 1, ready, unacked, scheduled, consumers: consumers.into(), flow }
    }
}
