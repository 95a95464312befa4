//! The state of a core, a queue or a connection at one moment.

use std::borrow::Cow;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{FlowReading, Reading, Stats};
use crate::base::{ConnectionId, ConsumerId, CoreId, Name, NodeId, Time};
use crate::wire::TableBuf;

#[derive(Clone, Debug, Default)]
pub struct CoreReport {
    pub now: Time,
    pub stats: Stats,
    pub queues: u64,
    /// How much mail waits to be handled here, or for room in a peer's mailbox.
    pub mail_waiting: u64,
    /// How long the core has worked: in all, and lately as a share of the time.
    pub busy_us: u64,
    pub load: f64,
    pub consumers: u64,
    pub publishers: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueReport {
    /// Where it runs. `None` if it is down.
    pub place: Option<(NodeId, CoreId)>,
    pub ready: u64,
    pub unacked: u64,
    pub scheduled: u64,
    pub consumers: u32,
    /// How long the oldest ready message has waited, if that was asked.
    pub oldest_age_ms: Option<u64>,
    pub idle_since: Option<Time>,
    pub flow: FlowReading,
    /// Whether only one consumer is served at a time, and which.
    pub single_active: Option<Option<ConsumerId>>,
}

/// The two ends of a client's socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoints {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub tls: Option<Box<TlsSession>>,
}

impl Endpoints {
    /// The name of their connection.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.peer, self.local)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TlsSession {
    pub protocol: Cow<'static, str>,
    pub cipher: Cow<'static, str>,
    /// These three come from the client's certificate, if it showed one.
    pub subject: Option<String>,
    pub issuer: Option<String>,
    pub login: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionReport {
    pub id: ConnectionId,
    pub endpoints: Endpoints,
    pub user: Name,
    pub vhost: Name,
    pub mechanism: Cow<'static, str>,
    pub client_properties: TableBuf,
    pub connected_at: Time,
    pub state: Cow<'static, str>,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_seconds: u16,
    /// Bytes received, and bytes sent.
    pub traffic: Reading<2>,
    pub channels: Vec<ChannelReport>,
}

impl ConnectionReport {
    pub fn name(&self) -> String {
        self.endpoints.name()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelReport {
    pub number: u16,
    pub serial: u32,
    pub confirm: bool,
    pub transactional: bool,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub unacked: u64,
    pub unconfirmed: u64,
    pub flow: FlowReading,
    pub consumers: Vec<ConsumerReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerReport {
    pub serial: u32,
    pub tag: Name,
    pub queue: Name,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub arguments: TableBuf,
}
