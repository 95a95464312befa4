//! The admin thread's copy of the topology. A core only queues a change for it, and the next reader applies it.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::lock;
use crate::topology::{Change, Topology};

/// Nobody is woken for fewer changes than this.
const BACKLOG_MAX: usize = 4096;

#[derive(Default)]
struct Backlog {
    steps: Vec<Arc<[Change]>>,
    changes: usize,
}

pub struct Replica {
    topology: Mutex<Arc<Topology>>,
    backlog: Mutex<Backlog>,
    is_behind: Notify,
    /// For the one task that runs the shovels.
    pub settings_changed: Notify,
}

impl Replica {
    pub fn new(topology: Topology) -> Self {
        let (backlog, is_behind, settings_changed) = Default::default();
        Self { topology: Arc::new(topology).into(), backlog, is_behind, settings_changed }
    }

    pub fn push(&self, step: Arc<[Change]>) {
        let mut backlog = lock(&self.backlog);
        if step.iter().any(|change| matches!(change, Change::Set(_) | Change::Clear(_))) {
            self.settings_changed.notify_one();
        }
        backlog.changes += step.len();
        backlog.steps.push(step);
        if backlog.changes > BACKLOG_MAX {
            self.is_behind.notify_one();
        }
    }

    /// The topology with every change that any client has heard of. While it is held, the next change costs a copy.
    pub fn current(&self) -> Arc<Topology> {
        let mut topology = lock(&self.topology);
        let steps = std::mem::take(&mut *lock(&self.backlog)).steps;
        for change in steps.iter().flat_map(|step| step.iter()) {
            Arc::make_mut(&mut topology).apply(change);
        }
        topology.clone()
    }

    /// Bounds the backlog while nobody reads.
    pub async fn keep_up(&self) {
        loop {
            self.is_behind.notified().await;
            self.current();
        }
    }
}
