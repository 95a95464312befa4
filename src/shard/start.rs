//! From recovered stores to running shards.

use std::collections::VecDeque;
use std::sync::Arc;

use super::clients::Clients;
use super::queues::Queues;
use super::sequencer::{Journal, Sequencer};
use super::{Shard, Shortage};
use crate::base::{CoreId, Name, QueueId, Time, hasher};
use crate::mail::Desk;
use crate::queue::{Context, Role};
use crate::store::{Failure, Store};
use crate::topology::{Password, Permission, Request, Setting, Topology, User};

pub struct Settings<'a> {
    pub now: Time,
    /// All the entropy that the shards get.
    pub seed: u128,
    /// What the half-received messages of each core may take.
    pub unfinished_bytes: usize,
    /// What a new data directory starts with.
    pub first: &'a dyn Fn() -> Request,
}

/// A virtual host, and an administrator who may do anything in it.
pub fn first_settings(vhost: Name, name: Name, password: Password) -> Request {
    let permission = Setting::Permission(Permission::full(vhost.clone(), name.clone()).into());
    let user = User { name, password, tags: vec!["administrator".into()], usage: Default::default() };
    Request::All(vec![Request::AddVhost(vhost), Request::Set(Setting::User(user.into())), Request::Set(permission)])
}

/// One shard for each store.
pub fn start(mut stores: Vec<Store>, settings: &Settings<'_>) -> Result<Vec<Shard>, Failure> {
    let (cores, first) = (stores.len(), &mut stores[CoreId::SEQUENCER.index()]);
    let mut journal = Journal::recover(Topology::new(cores, hasher((settings.seed >> 64) as u64)), first)?;
    if journal.is_blank() {
        if let Err(error) = journal.meet(&(settings.first)(), first) {
            tracing::warn!("cannot create the first user and virtual host: {error}");
        }
        first.sync_appends();
        first.finish_jobs()?;
    }
    let open = |(core, store)| {
        let desk = Desk::new(core, cores, journal.topology.clone(), settings.now, settings.seed);
        Shard::open(Context::new(desk, store), settings)
    };
    let mut shards: Vec<_> = CoreId::all(cores).zip(stores).map(open).collect();
    shards[CoreId::SEQUENCER.index()].sequencer = Some(Sequencer::new(journal, cores));
    Ok(shards)
}

impl Shard {
    fn open(mut cx: Context, settings: &Settings<'_>) -> Self {
        let (topology, mut queues) = (&cx.desk.topology, Queues::new(cx.desk.hasher.clone()));
        let holders = topology.exchanges().filter_map(|def| Some((Arc::new(def.holder_def()?), Role::Holder)));
        let defs: Vec<_> = topology.queues().map(|def| (def.clone(), Role::Queue)).chain(holders).collect();
        defs.into_iter().for_each(|(def, role)| queues.open(def, role, &mut cx));
        for id in cx.store.queues().into_iter().filter(|id| *id != QueueId::TOPOLOGY && queues.get(*id).is_none()) {
            cx.store.remove_queue(id);
        }
        Self {
            clients: Clients::new(settings.unfinished_bytes),
            sequencer: None,
            deferred: CoreId::all(cx.desk.cores).map(|_| VecDeque::new()).collect(),
            pings: Vec::new(),
            own_mail: Vec::new(),
            shortage: Shortage::default(),
            next_tick: settings.now,
            queues,
            cx,
        }
    }
}
