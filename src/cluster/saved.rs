//! What a data directory says about its node's part in a cluster.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::log::Ledger;
use super::types::{Group, IDENTITY_BOOK, encode};
use crate::base::{CoreId, NodeId, QueueId, Seq};
use crate::mail::cluster::Book;
use crate::message::{Batch, Envelope};
use crate::runtime::machine::entropy;
use crate::shard::Membership;
use crate::store::Store;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub incarnation: u64,
    pub address: String,
    /// Random, and `None` until the node has founded or joined one.
    pub cluster: Option<u128>,
    pub is_founder: bool,
}

impl Identity {
    /// Whether it ran alone before, and so can only found a cluster.
    pub fn has_data(&self) -> bool {
        self.node == NodeId::default()
    }
}

pub struct Saved {
    pub(super) identity: Identity,
    pub(super) ledgers: BTreeMap<Group, Ledger>,
}

/// Visits a book's notes with their sequences and sizes, and says which sequence comes next.
fn read<T: DeserializeOwned>(
    store: &mut Store,
    Book(queue, lane): Book,
    mut each: impl FnMut(T, Seq, usize),
) -> anyhow::Result<Seq> {
    let lane = store.open_lane(queue, lane, true);
    let (mut seqs, mut outcome) = (store.live(lane).iter().collect::<Vec<_>>().into_iter().flatten(), Ok(()));
    store.scan(lane, 0..Seq::MAX, |batch| {
        for (message, seq) in batch.iter().zip(&mut seqs) {
            let note = postcard::from_bytes(message.body());
            outcome = outcome.clone().and(note.map(|note| each(note, seq, message.body().len())));
        }
    })?;
    outcome.context("the cluster's log holds something that this leveret does not know; use a newer leveret")?;
    Ok(store.next(lane))
}

impl Saved {
    /// Begins a new incarnation of the node at `address`. Without one, the directory must not be a cluster's.
    pub fn load(stores: &mut [Store], address: Option<&str>) -> anyhow::Result<Option<Self>> {
        let (first, mut known) = (&mut stores[CoreId::SEQUENCER.index()], None::<Identity>);
        let next = read(first, IDENTITY_BOOK, |identity, _, _| known = Some(identity))?;
        let joined = known.as_ref().filter(|identity| identity.cluster.is_some());
        let Some(address) = address else {
            let Some(Identity { address, .. }) = joined else { return Ok(None) };
            bail!(
                "the data directory is that of a cluster's node; start it with --cluster {address}, --peers and --cluster-secret-file"
            );
        };
        let mut identity = match joined {
            Some(identity) => identity.clone(),
            None => {
                let journal = first.open_lane(QueueId::TOPOLOGY, 0, true);
                let node =
                    NodeId(if first.next(journal) > 0 { 0 } else { (u32::from_le_bytes(entropy()?) >> 1).max(1) });
                Identity { node, incarnation: 0, address: address.into(), cluster: None, is_founder: false }
            }
        };
        let own = &identity.address;
        ensure!(own == address, "this node is {own} in its cluster; to move it, see `leveret ctl replace_node`");
        identity.incarnation += 1;
        let lane = first.open_lane(IDENTITY_BOOK.0, IDENTITY_BOOK.1, true);
        ensure!(
            first.append_notes(lane, &Batch::of(&Envelope::default(), &encode(&identity))).is_ok(),
            "the disk is full"
        );
        first.settle(lane, 0..next);
        first.sync_appends();
        first.finish_jobs()?;

        let (cores, mut ledgers) = (stores.len(), BTreeMap::new());
        let slots = stores.iter().flat_map(Store::queues).filter(|queue| queue.serial() == 0).map(QueueId::slot);
        for group in slots.map(Group::Data).chain([Group::Topology]).collect::<Vec<_>>() {
            let mut ledger = Ledger::default();
            ledger.next_seq = read(&mut stores[group.core(cores).index()], group.book(), |note, seq, bytes| {
                ledger.replay(note, seq, bytes)
            })?;
            ledgers.extend((ledger.next_seq > 0).then_some((group, ledger)));
        }
        Ok(Some(Self { identity, ledgers }))
    }

    pub fn membership(&self) -> Membership {
        Membership { node: self.identity.node, incarnation: self.identity.incarnation }
    }
}
