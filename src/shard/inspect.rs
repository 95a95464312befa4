//! What a shard says about itself when its host asks.

use super::Shard;
use crate::base::{ConnectionId, CoreId, QueueId};
use crate::connection::Connection;
use crate::queue::{Browse, Progress, Redrive};
use crate::stats::{ConnectionReport, CoreReport, QueueReport};
use crate::topology::Topology;
use crate::wire::Error;

impl Shard {
    pub fn topology(&self) -> &Topology {
        &self.cx.desk.topology
    }

    pub fn report(&mut self) -> CoreReport {
        let busy = self.cx.desk.stats.busy.read(self.cx.desk.now);
        CoreReport {
            mail_waiting: self.mail_waiting() as u64,
            now: self.cx.desk.now,
            stats: self.cx.desk.stats.clone(),
            queues: match self.is_member {
                true => self.topology().queues().filter(|def| self.hosts(def.id)).count() as u64,
                false => self.topology().queue_count(self.core()),
            },
            busy_us: busy.total(0usize),
            load: busy.per_second(0usize) / 1e6,
            consumers: self.queues.iter().map(|queue| u64::from(queue.consumer_count())).sum(),
            publishers: self.clients.iter().map(Connection::publisher_count).sum(),
        }
    }

    /// How much mail is still to be sent, or to be handled after a change of the topology.
    pub fn mail_waiting(&mut self) -> usize {
        let unsent: usize = CoreId::all(self.deferred.len()).map(|core| self.tray(core).len()).sum();
        unsent + self.member.open_count() + self.deferred.iter().map(|mail| mail.len()).sum::<usize>()
    }

    /// The age of the oldest message may take a read.
    pub fn queue_report(&mut self, id: QueueId, with_age: bool) -> Option<QueueReport> {
        let mut report = self.queues.get(id)?.report(with_age, &mut self.cx);
        if let Some(Some(active)) = &mut report.single_active {
            active.channel.connection = self.behind_guest(active.channel.connection);
        }
        Some(report)
    }

    /// One turn of a browse. `None` if the queue is gone.
    pub fn browse(&mut self, id: QueueId, browse: &mut Browse) -> Option<Progress> {
        self.queues.get(id).map(|queue| queue.browse(browse, &mut self.cx))
    }

    /// One turn of a redrive. `None` if the queue is gone.
    pub fn redrive(&mut self, id: QueueId, redrive: &mut Redrive) -> Option<Result<Progress, Error>> {
        self.queues.with(id, &mut self.cx, |queue, cx| queue.redrive(redrive, cx))
    }

    /// The connections that consume from a queue of this core.
    pub fn consumers_of(&self, id: QueueId) -> Vec<ConnectionId> {
        let consumers = self.queues.get(id).into_iter().flat_map(|queue| queue.consumer_ids());
        consumers.map(|it| self.behind_guest(it.channel.connection)).collect()
    }

    pub fn connection_ids(&self) -> Vec<ConnectionId> {
        self.clients.iter().map(Connection::id).collect()
    }

    /// `None` for a connection that is not open, or is the host's own.
    pub fn connection_report(&self, id: ConnectionId) -> Option<ConnectionReport> {
        self.clients.get(id)?.report(self.cx.desk.now)
    }
}
