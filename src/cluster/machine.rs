//! A group's state machine. It decides which entries count, and hands their content to the group's core. The core's
//! lanes and topology are the bulk of a snapshot, and travel ahead of it.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use futures_lite::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, StoredMembership};

use super::log::Log;
use super::types::{Data, Entry, Group, LogId, Snapshot, State, Types};
use crate::mail::cluster::{Order, Stamp};
use crate::topology::Origin;

#[derive(Clone)]
pub struct Machine {
    pub log: Log,
    pub state: Rc<RefCell<State>>,
}

impl Machine {
    /// It starts from the last snapshot. The core may be further, and takes no harm from the replay.
    pub fn new(log: Log) -> Self {
        let state = log.ledger.borrow().base.snapshot.clone().unwrap_or_default();
        Self { log, state: Rc::new(state.into()) }
    }

    pub fn order(&self, order: Order) {
        self.log.host.order(self.log.group.core(self.log.host.cores.count()), order);
    }

    pub fn end_tenure(&self) {
        if let Group::Data(slot) = self.log.group {
            self.order(Order::Follow(slot));
        }
    }

    fn apply_entry(&self, Entry { log_id, payload }: Entry) -> Result<(), String> {
        let (state, index) = (&mut *self.state.borrow_mut(), log_id.index);
        state.applied = Some(log_id);
        match (payload, self.log.group) {
            (EntryPayload::Blank, _) => {
                state.stamp = Stamp { tenure: index, number: 0 };
                self.end_tenure();
            }
            (EntryPayload::Membership(membership), _) => {
                state.membership = StoredMembership::new(Some(log_id), membership)
            }
            (EntryPayload::Normal(Data::Edits { stamp, edits, seen }), Group::Data(slot))
                if stamp == (Stamp { number: state.stamp.number + 1, ..state.stamp }) =>
            {
                (state.stamp, state.seen) = (stamp, seen);
                self.order(Order::Apply { slot, edits: edits.0, stamp: Some(stamp), ticket: None });
            }
            (EntryPayload::Normal(Data::Motions { origin, number, motions }), Group::Topology) => {
                let seen = state.seen.entry(origin.node).or_default();
                if seen.last < number && !state.roster.retired.contains(&origin.node) {
                    seen.last = number;
                    self.order(Order::Enact { index, origin, motions });
                }
            }
            (EntryPayload::Normal(Data::Roster(amendment)), Group::Topology) => {
                if let Some(motion) = state.roster.amend(&amendment)? {
                    self.order(Order::Enact { index, origin: Origin::default(), motions: vec![(0, motion)] });
                }
            }
            (EntryPayload::Normal(_), _) => {
                return Err("the entry is out of turn, or of a tenure that has ended".into());
            }
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = State;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let state = self.state.borrow();
        Ok((state.applied, state.membership.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            let outcome = self.apply_entry(entry);
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, snapshot: State) -> io::Result<()> {
        self.end_tenure();
        self.state.replace(snapshot.clone());
        self.log.rebase(|base| base.snapshot = Some(snapshot)).await;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.log.ledger.borrow().base.snapshot.clone().map(State::into_snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = State;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let state = self.state.borrow().clone();
        self.log.rebase(|base| base.snapshot = Some(state.clone())).await;
        Ok(state.into_snapshot())
    }
}
