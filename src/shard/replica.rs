//! Applying the sequencer's changes to this core's topology, and to the queues and connections that they concern.

use std::sync::Arc;

use super::Shard;
use crate::base::CoreId;
use crate::mail::{Mail, Notice};
use crate::queue::Role;
use crate::stats::Churn;
use crate::topology::{Change, Key};

impl Shard {
    pub(super) fn apply(&mut self, changes: Arc<[Change]>) {
        let (mut policies_changed, mut access_changed) = (false, false);
        for change in changes.iter() {
            self.close_removed(change);
            self.cx.desk.topology.apply(change);
            let key = match change {
                Change::Set(setting) => setting.key(),
                Change::Clear(key) => key.clone(),
                other => {
                    self.open_added(other);
                    continue;
                }
            };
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

    fn open_added(&mut self, change: &Change) {
        match change {
            Change::AddQueue(def) => {
                self.count_once(Churn::QueueCreated);
                self.queues.open(def.clone(), Role::Queue, &mut self.cx);
            }
            Change::AddExchange(def) => {
                def.holder_def().into_iter().for_each(|def| self.queues.open(def.into(), Role::Holder, &mut self.cx));
            }
            _ => {}
        }
    }

    fn close_removed(&mut self, change: &Change) {
        let Some(Ok(vhost)) = change.vhost().map(|name| self.cx.desk.topology.vhost(name)) else { return };
        let removed = match change {
            Change::RemoveQueue { name, .. } => {
                let def = vhost.find_queue(name).cloned();
                if let Some(owner) = def.as_ref().and_then(|def| def.owner) {
                    self.clients.with(owner, |connection| connection.forget_exclusive(name));
                }
                self.count_once(Churn::QueueDeleted);
                def.map(|def| def.id)
            }
            Change::RemoveExchange { name, .. } => vhost.exchange(name).ok().and_then(|def| def.holder),
            _ => None,
        };
        removed.into_iter().for_each(|id| self.queues.close(id, &mut self.cx));
    }

    /// Every core sees a change, and one counts it.
    fn count_once(&mut self, event: Churn) {
        if self.sequencer.is_some() {
            self.cx.desk.count_churn(event);
        }
    }
}
