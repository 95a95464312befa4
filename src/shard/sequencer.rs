//! Orders every change of the topology. It logs the durable ones, sends each to all cores once it is synced, and
//! answers when they have all applied it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::limits::KIB;
use crate::base::{CoreId, QueueId};
use crate::mail::{Command, Event, Mail, Petition, Reply};
use crate::message::{Batch, Envelope};
use crate::queue::Context;
use crate::store::{Failure, Full, LaneId, Need, Position, Store};
use crate::topology::{Change, Request, Topology};
use crate::wire::{Code, Error};

/// A snapshot replaces the logged changes when they take this much more than twice the last one.
const SLACK_BYTES: usize = 256 * KIB;

/// The topology's lane in the log, and the topology that it leads to with the transient changes added.
pub struct Journal {
    pub topology: Topology,
    lane: LaneId,
    logged_bytes: usize,
    snapshot_bytes: usize,
}

fn encode(changes: &[impl serde::Serialize]) -> Batch {
    Batch::of(&Envelope::default(), &postcard::to_vec(changes).expect("a vector takes any changes"))
}

impl Journal {
    pub fn recover(mut topology: Topology, store: &mut Store) -> Result<Self, Failure> {
        let (lane, mut logged_bytes, mut is_readable) = (store.open_lane(QueueId::TOPOLOGY, 0, true), 0, true);
        store.scan(lane, 0..u64::MAX, |batch| {
            logged_bytes += batch.bytes.len();
            for message in batch.iter() {
                let changes = postcard::from_bytes::<Vec<Change>>(message.body()).inspect_err(|_| is_readable = false);
                changes.iter().flatten().for_each(|change| drop(topology.apply(change)));
            }
        })?;
        is_readable.then_some(Self { topology, lane, logged_bytes, snapshot_bytes: 0 }).ok_or(Failure::Definitions)
    }

    pub fn is_blank(&self) -> bool {
        self.logged_bytes == 0
    }

    /// Applies a request's changes and those that follow from them. It gives them, and whether any was logged.
    pub fn meet(&mut self, request: &Request, store: &mut Store) -> Result<(Vec<Change>, bool), Error> {
        let mut changes = self.topology.decide(request)?;
        let no_room = |Full| Code::ResourceError.because("the disk is full");
        let (orphans, mut logged) = self.record(&changes, store).map_err(no_room)?;
        for orphan in orphans {
            let Change::RemoveExchange { vhost, name } = orphan else { continue };
            if let Ok((more, durable)) = self.meet(&Request::DeleteExchange { vhost, name, if_unused: true }, store) {
                changes.extend(more);
                logged |= durable;
            }
        }
        Ok((changes, logged))
    }

    /// Gives the exchanges that lost their last binding too.
    fn record(&mut self, changes: &[Change], store: &mut Store) -> Result<(Vec<Change>, bool), Full> {
        // Among several, one can make the next durable, so room is found for them all.
        let may_log = changes.len() > 1 || changes.iter().any(|change| self.topology.is_durable(change));
        if may_log {
            let need = if changes.iter().all(Change::is_removal) { Need::Delete } else { Need::Ordinary };
            store.begin_group(Store::room_for(&encode(changes), 1), need)?;
        }
        let (mut durable, mut orphans) = (Vec::new(), Vec::new());
        for change in changes {
            durable.extend(self.topology.is_durable(change).then_some(change));
            orphans.append(&mut self.topology.apply(change));
        }
        if !durable.is_empty() {
            let batch = encode(&durable);
            self.logged_bytes += batch.bytes.len();
            store.append(&[self.lane], &batch, true)?;
        }
        store.end_group();
        self.condense(store);
        Ok((orphans, !durable.is_empty()))
    }

    fn condense(&mut self, store: &mut Store) {
        if self.logged_bytes > 2 * self.snapshot_bytes + SLACK_BYTES && !store.is_full() {
            let (snapshot, older) = (encode(&self.topology.snapshot()), 0..store.next(self.lane));
            if store.append(&[self.lane], &snapshot, true).is_ok() {
                store.settle(self.lane, older);
                (self.logged_bytes, self.snapshot_bytes) = (snapshot.bytes.len(), snapshot.bytes.len());
            }
        }
    }
}

pub struct Sequencer {
    /// It is ahead of the replicas.
    journal: Journal,
    version: u64,
    unannounced: VecDeque<(Position, Arc<[Change]>)>,
    /// The version that each core has reached.
    applied: Vec<u64>,
    /// A refusal waits as well, since it may rest on a change that is still on its way.
    answers: VecDeque<(u64, Mail)>,
}

impl Sequencer {
    pub fn new(journal: Journal, cores: usize) -> Self {
        Self { journal, version: 0, unannounced: VecDeque::new(), applied: vec![0; cores], answers: VecDeque::new() }
    }

    pub fn decide(&mut self, Petition { request, mut answer }: Petition, cx: &mut Context) {
        match self.journal.meet(&request, &mut cx.store) {
            Ok((changes, _)) if changes.is_empty() => {}
            Ok((changes, logged)) => {
                self.version += 1;
                let position = if logged { cx.store.sync_appends() } else { Position::default() };
                self.unannounced.push_back((position, changes.into()));
            }
            Err(error) => {
                answer = answer.map(|(channel, _)| (channel, Reply::Failed(error)));
                if let Request::DeleteQueue(def) = request {
                    cx.desk.outbox.command(def.id, Command::Spared);
                }
            }
        }
        self.answers.extend(answer.map(|(channel, reply)| (self.version, Mail::Event(channel, Event::Reply(reply)))));
        self.announce(cx);
        self.answer(cx);
    }

    pub fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }

    /// Logs and takes changes that a cluster has made and the journal's topology has. `then` follows them.
    pub fn share(&mut self, changes: &mut Vec<Change>, then: Mail, cx: &mut Context) -> Result<(), Full> {
        if !changes.is_empty() {
            let batch = encode(changes);
            cx.store.append_notes(self.journal.lane, &batch)?;
            self.journal.logged_bytes += batch.bytes.len();
            self.journal.condense(&mut cx.store);
            self.version += 1;
            self.unannounced.push_back((cx.store.sync_appends(), std::mem::take(changes).into()));
        }
        self.answers.push_back((self.version, then));
        self.answer(cx);
        Ok(())
    }

    /// Sends out the changes that are safe.
    pub fn announce(&mut self, cx: &mut Context) {
        while let Some((_, changes)) = self.unannounced.pop_front_if(|(position, _)| cx.store.is_synced(*position)) {
            CoreId::all(self.applied.len()).for_each(|core| cx.desk.outbox.send(core, Mail::Apply(changes.clone())));
        }
    }

    pub fn applied(&mut self, core: CoreId, version: u64, cx: &mut Context) {
        self.applied[core.index()] = version;
        self.answer(cx);
    }

    fn answer(&mut self, cx: &mut Context) {
        let is_everywhere = |version: u64| self.applied.iter().all(|reached| *reached >= version);
        while let Some((_, mail)) = self.answers.pop_front_if(|(version, ..)| is_everywhere(*version)) {
            cx.desk.outbox.post(mail);
        }
    }
}
