//! Sending a snapshot to a replica that the log cannot bring up to date. It gets only the messages that it lacks, a
//! piece at a time, and each piece is synced before the next is read.

use std::time::Duration;

use openraft::errors::Unreachable;
use openraft::raft::SnapshotResponse;
use serde::{Deserialize, Serialize};

use super::link::Lane;
use super::network::{Peer, RaftCall, answer, unreachable};
use super::replica::Replica;
use super::types::{Blob, Group, State, Types, Vote};
use crate::base::{CoreId, Slot};
use crate::mail::cluster::Order;
use crate::shard::Export;
use crate::store::{Edit, LaneEnd};
use crate::topology::{Change, Motion, Origin};

const FETCH_PAUSE: Duration = Duration::from_millis(1);
pub const FULL: &str = "the disk is full";

/// The number names the instance of the replica that told its lanes' ends. Another may have less.
#[derive(Serialize, Deserialize)]
pub enum Piece {
    /// Answered with that number, and the ends.
    Begin,
    Edits(u64, Blob),
    Topology(u64, u64, Vec<Change>),
    End(u64, Vote, Box<State>),
}

async fn call<T: serde::de::DeserializeOwned>(peer: &Peer, piece: Piece) -> Result<T, Unreachable<Types>> {
    peer.call(Lane::Bulk, RaftCall::Snapshot(piece)).await
}

pub async fn send(peer: &Peer, vote: Vote, state: State) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
    let (instance, theirs): (u64, Vec<LaneEnd>) = call(peer, Piece::Begin).await?;
    match peer.group {
        Group::Data(slot) => send_lanes(peer, slot, instance, &theirs).await?,
        Group::Topology => {
            let snapshot = peer.node.host.ask(CoreId::SEQUENCER, |shard| shard.topology_snapshot()).await;
            let (version, changes) = snapshot.ok_or_else(|| unreachable(FULL))?;
            call::<()>(peer, Piece::Topology(instance, version, changes)).await?;
        }
    }
    call(peer, Piece::End(instance, vote, state.into())).await
}

async fn send_lanes(peer: &Peer, slot: Slot, instance: u64, theirs: &[LaneEnd]) -> Result<(), Unreachable<Types>> {
    let (host, core) = (&peer.node.host, slot.core(peer.node.host.cores.count()));
    let ours = host.ask(core, move |shard| shard.lane_ends(slot)).await.ok_or_else(|| unreachable(FULL))?;
    let mut export = Export::new(ours, theirs);
    while !export.is_done() {
        let edits;
        (edits, export) = host.ask(core, move |shard| (shard.export(&mut export), export)).await;
        match edits.is_empty() {
            true => tokio::time::sleep(FETCH_PAUSE).await,
            false => call(peer, Piece::Edits(instance, Blob(Edit::encode_all(edits).into()))).await?,
        }
    }
    Ok(())
}

pub async fn receive(replica: &Replica, piece: Piece) -> Result<Blob, String> {
    let (host, own) = (&replica.machine.log.host, replica.instance);
    match (piece, replica.group) {
        (Piece::Begin, Group::Topology) => answer(Ok::<_, String>((own, Vec::<LaneEnd>::new()))),
        (Piece::Begin, Group::Data(slot)) => {
            let ends = host.ask(slot.core(host.cores.count()), move |shard| shard.lane_ends(slot)).await;
            answer(ends.map(|ends| (own, ends)).ok_or(FULL))
        }
        (Piece::Edits(instance, Blob(edits)), Group::Data(slot)) if instance == own => {
            let (ticket, synced) = host.awaited_ticket();
            replica.machine.order(Order::Apply { slot, edits, stamp: None, ticket });
            synced.await;
            answer(Ok::<_, String>(()))
        }
        (Piece::Topology(instance, index, changes), Group::Topology) if instance == own => {
            replica.machine.order(Order::Enact {
                index,
                origin: Origin::default(),
                motions: vec![(0, Motion::Adopt(changes))],
            });
            answer(Ok::<_, String>(()))
        }
        (Piece::End(instance, vote, state), _) if instance == own => {
            answer(replica.raft.install_full_snapshot(vote, state.into_snapshot()).await)
        }
        _ => Err("the replica has started anew".into()),
    }
}
