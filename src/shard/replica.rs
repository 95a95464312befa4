//! Applying the sequencer's changes to this core's topology, and to the queues and connections that they concern.

use std::sync::Arc;

use super::Shard;
use crate::base::CoreId;
use crate::mail::{Mail, Notice};
use crate::queue::Role;
use crate::stats::Churn;
use crate::topology::{Change, Home, Key, QueueDef};

impl Shard {
    pub(super) fn apply(&mut self, changes: Arc<[Change]>) {
        let (mut policies_changed, mut access_changed) = (false, false);
        for change in changes.iter() {
            self.close_removed(change);
            let old_home = if let Change::Place(queue, _) = change { self.topology().home(*queue) } else { None };
            self.cx.desk.topology.apply(change);
            self.open_added(change, old_home);
            let Some(key) = change.key() else { continue };
            policies_changed |= matches!(key, Key::Policy { .. });
            access_changed |= !matches!(key, Key::Policy { .. } | Key::Parameter { .. } | Key::Limit(..));
        }
        if policies_changed {
            self.queues.reconfigure(&mut self.cx);
        }
        let desk = &mut self.cx.desk;
        if access_changed {
            self.clients.with_all(|connection| connection.refresh_access(desk));
        }
        desk.outbox.advance_version();
        desk.outbox.send(CoreId::SEQUENCER, Mail::Applied(desk.outbox.version()));
        if self.sequencer.is_some() {
            desk.notices.push(Notice::Applied(changes));
        }
    }

    /// Opens a queue, if this core runs it.
    pub(super) fn open_queue(&mut self, def: Arc<QueueDef>, is_holder: bool) {
        if self.hosts(def.id) {
            self.queues.open(def, if is_holder { Role::Holder } else { Role::Queue }, &mut self.cx);
        }
    }

    fn open_added(&mut self, change: &Change, old_home: Option<Home>) {
        match change {
            Change::AddQueue(def) => {
                self.count_once(Churn::QueueCreated);
                self.open_queue(def.clone(), false);
            }
            Change::AddExchange(def) => def.holder_def().into_iter().for_each(|def| self.open_queue(def.into(), true)),
            Change::Place(queue, home) => self.place(*queue, old_home, *home),
            Change::Reached { .. } => self.sweep_strangers(),
            _ => {}
        }
    }

    fn close_removed(&mut self, change: &Change) {
        let topology = &self.cx.desk.topology;
        let Some(id) = topology.removed_by(change) else { return };
        let is_leaving = matches!(topology.home(id), Some(Home::Leaving { .. }));
        if let Change::RemoveQueue { vhost, name } = change {
            if let Some(owner) = topology.vhost(vhost).ok().and_then(|vhost| vhost.find_queue(name)?.owner) {
                self.clients.with(owner, |connection| connection.forget_exclusive(name));
            }
            self.count_once(Churn::QueueDeleted);
        }
        if !is_leaving {
            self.queues.close(id, &mut self.cx);
        }
    }

    /// Every core sees a change, and one counts it.
    fn count_once(&mut self, event: Churn) {
        if self.sequencer.is_some() {
            self.cx.desk.count_churn(event);
        }
    }
}
