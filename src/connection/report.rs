//! What the management API shows of a connection and its channels.

use super::channel::{Channel, State};
use super::{Connection, Phase};
use crate::base::Time;
use crate::stats::{ChannelReport, ConnectionReport, Flow};

impl Connection {
    /// How many of its channels have published.
    pub fn publisher_count(&self) -> u64 {
        self.channels.iter().filter(|channel| channel.flow.total(Flow::Publish) > 0).count() as u64
    }

    pub fn report(&self, now: Time) -> Option<ConnectionReport> {
        let open = self.channels.iter().filter(|channel| channel.state == State::Open);
        (self.phase == Phase::Open && !self.login.is_own).then(|| ConnectionReport {
            id: self.link.id,
            endpoints: self.login.endpoints.clone(),
            user: self.link.access.user().clone(),
            vhost: self.link.access.vhost().clone(),
            mechanism: self.login.mechanism.into(),
            client_properties: self.login.properties.clone(),
            connected_at: self.login.connected_at,
            state: match (self.blocked, self.alarm, self.outruns_queues()) {
                (true, ..) => "blocked",
                (_, Some(_), _) => "blocking",
                (.., true) => "flow",
                _ => "running",
            }
            .into(),
            frame_max: self.link.frame_max,
            channel_max: self.channel_max,
            heartbeat_seconds: (self.heartbeat_ms / 1000) as u16,
            traffic: self.traffic.read(now),
            channels: open.map(|channel| channel.report(now)).collect(),
        })
    }
}

impl Channel {
    fn report(&self, now: Time) -> ChannelReport {
        ChannelReport {
            number: self.id.number,
            serial: self.id.serial,
            confirm: self.confirms.is_some(),
            transactional: self.transaction.is_some(),
            prefetch: self.prefetch,
            global_prefetch: self.shared_prefetch.limit(),
            unacked: self.unacked.open.len(),
            unconfirmed: self.confirms.as_ref().map_or(0, |confirms| confirms.unconfirmed()),
            flow: self.flow.read(now),
            consumers: self.consumers.values().map(|consumer| (*consumer.report).clone()).collect(),
        }
    }
}
