//! The calls between nodes, made and served.

use std::rc::Rc;

use futures_lite::{Stream, StreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
};
use openraft::raft::{StreamAppendError, StreamAppendResult, VoteRequest, VoteResponse};
use openraft::{AnyError, EmptyNode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::Lane;
use super::node::Node;
use super::transfer::{self, Piece};
use super::types::{Blob, Data, Group, Snapshot, State, Types, Vote, encode};
use crate::base::NodeId;

#[derive(Serialize, Deserialize)]
pub enum Call {
    Raft(Group, Box<RaftCall>),
    /// For the leader of the topology.
    Write(Data),
    /// For the admin thread.
    Inquiry(Blob),
}

#[derive(Serialize, Deserialize)]
pub enum RaftCall {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    Snapshot(Piece),
}

pub fn answer<T: Serialize>(outcome: Result<T, impl ToString>) -> Result<Blob, String> {
    outcome.map(|value| Blob(encode(&value).into())).map_err(|error| error.to_string())
}

impl Node {
    pub(super) async fn serve(self: Rc<Self>, call: Call) -> Result<Blob, String> {
        let (group, call) = match call {
            Call::Raft(group, call) => (group, *call),
            Call::Inquiry(question) => return answer(self.answer_inquiry(question).await),
            Call::Write(data) => return answer(self.write_here(data).await),
        };
        let replica = self.replica(group).await.ok_or("the node has not joined yet")?;
        let forgotten = replica.machine.log.ledger.borrow().base.forgotten;
        match call {
            _ if self.stalled.borrow().contains(&group.core(self.host.cores.count())) => Err(transfer::FULL.into()),
            RaftCall::Vote(request) | RaftCall::PreVote(request) if request.last_log_id < forgotten => {
                Err("the group has moved on".into())
            }
            RaftCall::Append(request) => {
                answer(replica.raft.append_entries(request).await.map(|it| it.map_err(StreamAppendError::from)))
            }
            RaftCall::Vote(request) => answer(replica.raft.vote(request).await),
            RaftCall::PreVote(request) => answer(replica.raft.pre_vote(request).await),
            RaftCall::TransferLeader(request) => answer(replica.raft.handle_transfer_leader(request).await),
            RaftCall::Snapshot(piece) => transfer::receive(&replica, piece).await,
        }
    }
}

/// One group's way to the other nodes.
pub struct Network(pub Rc<Node>, pub Group);

pub struct Peer {
    pub node: Rc<Node>,
    pub group: Group,
    target: NodeId,
    /// Where its appends go.
    lane: Lane,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, target: NodeId, _: &EmptyNode) -> Peer {
        Peer { node: self.0.clone(), group: self.1, target, lane: Lane::Bulk }
    }

    async fn new_heartbeat_client(&mut self, target: NodeId, node: &EmptyNode) -> Peer {
        Peer { lane: Lane::Control, ..self.new_client(target, node).await }
    }
}

pub fn unreachable(reason: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(reason.to_string()))
}

impl Peer {
    pub async fn call<T: DeserializeOwned>(&self, lane: Lane, call: RaftCall) -> Result<T, Unreachable<Types>> {
        let link = self.node.link(self.target).ok_or_else(|| unreachable("there is no link"))?;
        link.call(lane, Call::Raft(self.group, call.into())).await.map_err(unreachable)
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = State;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let outcome: StreamAppendResult<Types> = self.call(self.lane, RaftCall::Append(request)).await?;
        Ok(outcome.map_err(Into::into))
    }

    /// A request that only tells of a commit would double the calls, and hold up the next entry. A follower of queues
    /// has no use for the news before it leads, so it hears it with the next entry or heartbeat.
    fn stream_append<'s, S: Stream<Item = AppendEntriesRequest<Types>> + Unpin + 'static>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>> {
        // The first of a stream may be a probe or a heartbeat.
        let (sends_all, mut is_first) = (self.group == Group::Topology, true);
        let needed = requests.filter(move |it| std::mem::take(&mut is_first) || sends_all || !it.entries.is_empty());
        stream_append_sequential(self, needed, option)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Lane::Control, RaftCall::Vote(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Lane::Control, RaftCall::PreVote(request)).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(Lane::Control, RaftCall::TransferLeader(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            outcome = transfer::send(self, vote, snapshot.snapshot) => Ok(outcome?),
        }
    }
}
