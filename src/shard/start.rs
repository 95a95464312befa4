//! From recovered stores to running shards.

use std::collections::VecDeque;

use super::clients::Clients;
use super::queues::Queues;
use super::sequencer::{Journal, Sequencer};
use super::{Membership, Shard, Shortage};
use crate::base::{CoreId, Name, Time, hasher};
use crate::mail::Desk;
use crate::queue::Context;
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
pub fn start(stores: Vec<Store>, settings: &Settings<'_>) -> Result<Vec<Shard>, Failure> {
    start_member(stores, settings, None)
}

/// The same for a node that may be in a cluster, which has the first settings made through its log.
pub fn start_member(
    mut stores: Vec<Store>,
    settings: &Settings<'_>,
    membership: Option<Membership>,
) -> Result<Vec<Shard>, Failure> {
    let (cores, first) = (stores.len(), &mut stores[CoreId::SEQUENCER.index()]);
    let mut journal = Journal::recover(Topology::new(cores, hasher((settings.seed >> 64) as u64)), first)?;
    if journal.is_blank() && membership.is_none() {
        if let Err(error) = journal.meet(&(settings.first)(), first) {
            tracing::warn!("cannot create the first user and virtual host: {error}");
        }
        first.sync_appends();
        first.finish_jobs()?;
    }
    let open = |(core, store)| {
        let desk = Desk::new(core, cores, journal.topology.clone(), settings.now, settings.seed);
        Shard::open(Context::new(desk, store), settings, membership)
    };
    let mut shards: Vec<_> = CoreId::all(cores).zip(stores).map(open).collect();
    shards[CoreId::SEQUENCER.index()].sequencer = Some(Sequencer::new(journal, cores));
    Ok(shards)
}

impl Shard {
    fn open(cx: Context, settings: &Settings<'_>, membership: Option<Membership>) -> Self {
        let mut shard = Self {
            clients: Clients::new(settings.unfinished_bytes),
            sequencer: None,
            deferred: CoreId::all(cx.desk.cores).map(|_| VecDeque::new()).collect(),
            pings: Vec::new(),
            own_mail: Vec::new(),
            shortage: Shortage::default(),
            next_tick: settings.now,
            queues: Queues::new(cx.desk.hasher.clone()),
            is_member: false,
            member: Box::default(),
            peers_shortage: Shortage::default(),
            cx,
        };
        membership.into_iter().for_each(|membership| shard.rejoin(membership));
        shard.topology().keepers().into_iter().for_each(|(def, is_holder)| shard.open_queue(def, is_holder));
        // Serial 0 is for the broker's own lanes.
        for id in shard.cx.store.queues() {
            if id.serial() > 0 && shard.queues.get(id).is_none() && !shard.keeps_replica(id) {
                shard.cx.store.remove_queue(id);
            }
        }
        shard
    }
}
