//! What a shard does besides when its node is in a cluster. Channels always write to the local core of a queue. If the
//! queue runs elsewhere, a session there takes the mail to a guest on the core that runs it, which may be the same.

mod backlog;
mod council;
mod export;
mod groups;
mod guests;
mod moves;
mod orders;
mod routing;
mod session;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use slab::Slab;

use self::backlog::Backlog;
use self::council::Council;
pub use self::export::Export;
use self::groups::Tenure;
use self::guests::Guests;
use self::moves::Moves;
use self::routing::Join;
use self::session::{Route, Session};
use super::Shard;
use crate::base::{CoreId, NodeId, QueueId, Slot, Time};
use crate::mail::cluster::{Body, Dispatch, Letter, Order};
use crate::mail::{Desk, Notice};
use crate::queue::Role;
use crate::store::Position;
use crate::topology::Home;

/// Who a node is. Its incarnation rises with each start.
#[derive(Clone, Copy, Debug)]
pub struct Membership {
    pub node: NodeId,
    pub incarnation: u64,
}

impl Membership {
    /// Where the numbers of this incarnation begin. Those of earlier ones are all lower.
    pub fn first_number(self) -> u64 {
        self.incarnation << 44
    }
}

#[derive(Default)]
pub struct Member {
    post: Post,
    sessions: BTreeMap<Route, Session>,
    joins: Slab<Join>,
    links: BTreeSet<NodeId>,
    leaders: BTreeMap<Slot, (NodeId, u64)>,
    moves: Moves,
    guests: Guests,
    /// The groups that this core leads.
    tenures: BTreeMap<Slot, Tenure>,
    backlogs: BTreeMap<Slot, Backlog>,
    wanted: BTreeSet<Slot>,
    /// Queues that have had edits and that this node's topology does not know yet.
    strangers: BTreeSet<QueueId>,
    chores: VecDeque<Order>,
    is_stalled: bool,
    unsynced_tickets: VecDeque<(Position, u64)>,
    council: Council,
}

/// Letters on their way in and out, and the numbers that go into them.
#[derive(Default)]
struct Post {
    /// No number is used twice, in any incarnation.
    last_number: u64,
    /// For sessions, which never wait.
    answers: VecDeque<(NodeId, Letter)>,
    /// For guests. `None` is the end of that node's link.
    requests: VecDeque<(NodeId, Option<Letter>)>,
}

impl Post {
    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn receive(&mut self, from: NodeId, letter: Letter) {
        match letter.body {
            Body::Up(..) => self.requests.push_back((from, Some(letter))),
            Body::Down(_) => self.answers.push_back((from, letter)),
        }
    }

    fn send(&mut self, to: NodeId, letter: Letter, desk: &mut Desk) {
        if to == desk.node { self.receive(to, letter) } else { dispatch(Dispatch::Letter(to, letter), desk) }
    }
}

fn dispatch(dispatch: Dispatch, desk: &mut Desk) {
    match desk.notices.last_mut() {
        Some(Notice::Cluster(others)) => others.push(dispatch),
        _ => desk.notices.push(Notice::Cluster(vec![dispatch])),
    }
}

impl Member {
    pub fn next_due(&self) -> Time {
        self.tenures.values().map(Tenure::next_due).fold(Time::NEVER, Time::min)
    }

    /// How many publishes and requests are unanswered.
    pub fn open_count(&self) -> usize {
        self.sessions.values().map(Session::open_count).sum::<usize>() + self.council.open_count()
    }
}

impl Shard {
    /// Whether this core runs the queue, or should.
    pub(super) fn hosts(&self, queue: QueueId) -> bool {
        let desk = &self.cx.desk;
        queue.core(desk.cores) == desk.core
            && desk.topology.home(queue).is_none_or(|home| match home.node() {
                Some(node) => node == desk.node,
                None => self.member.tenures.contains_key(&queue.slot()),
            })
    }

    /// Acts on a queue's new home, or on its having none any more.
    pub(super) fn place(&mut self, queue: QueueId, old: Option<Home>, new: Option<Home>) {
        self.note_move(queue, old, new);
        if queue.core(self.cx.desk.cores) != self.core() {
            return;
        }
        match new {
            Some(Home::Group) if self.member.wanted.insert(queue.slot()) => {
                dispatch(Dispatch::Want(queue.slot()), &mut self.cx.desk);
            }
            Some(Home::Leaving { heir, .. }) if self.hosts(queue) => {
                self.queues.get(queue).into_iter().for_each(|queue| queue.stop(&mut self.cx));
                self.queues.dismiss(queue, &mut self.cx);
                self.member.guests.forget(queue);
                self.queues.open(crate::queue::nameless(queue), Role::Leaving(heir), &mut self.cx);
            }
            None => {
                self.queues.close(queue, &mut self.cx);
                self.member.guests.forget(queue);
            }
            Some(_) => {}
        }
    }

    /// Drops what came for queues that were created and deleted while this node's topology was behind.
    pub(super) fn sweep_strangers(&mut self) {
        let (topology, store) = (&self.cx.desk.topology, &mut self.cx.store);
        self.member.strangers.retain(|queue| {
            if topology.has_lost(*queue) {
                store.remove_queue(*queue);
            }
            !topology.has_lost(*queue) && topology.home(*queue).is_none()
        });
    }

    /// Moves letters, edits and held mail on, and says whether that may have made more work.
    pub(super) fn serve_cluster(&mut self) -> bool {
        self.do_chores();
        let mut has_worked = self.serve_guests();
        has_worked |= self.release_held();
        while let Some((from, letter)) = self.member.post.answers.pop_front() {
            self.hear_answer(from, letter);
            has_worked = true;
        }
        has_worked | self.report_ended_moves()
    }

    pub(super) fn has_cluster_work(&self) -> bool {
        !self.member.post.answers.is_empty() || self.has_guest_request()
    }

    pub(super) fn tick_cluster(&mut self) {
        self.tend_sessions(|_| true);
        self.member.council.answer(&mut self.cx.desk);
    }

    fn tend_sessions(&mut self, is_meant: impl Fn(&Route) -> bool) {
        let routes: Vec<_> = self.member.sessions.keys().copied().filter(is_meant).collect();
        routes.into_iter().for_each(|route| self.tend_session(route));
    }

    /// Opens what a restart finds besides the named queues.
    pub(super) fn rejoin(&mut self, membership: Membership) {
        (self.cx.desk.node, self.is_member) = (membership.node, true);
        self.member.post.last_number = membership.first_number();
        let homes: Vec<_> = self.cx.desk.topology.homes().collect();
        homes.into_iter().for_each(|(queue, home)| self.place(queue, None, Some(home)));
        let topology = &self.cx.desk.topology;
        let is_ahead = |queue: &QueueId| topology.home(*queue).is_none() && !topology.has_lost(*queue);
        self.member.strangers = self.cx.store.queues().into_iter().filter(is_ahead).collect();
        if self.core() == CoreId::SEQUENCER {
            self.reached(self.cx.desk.topology.version());
        }
    }

    /// Whether a queue that does not run here has lanes here all the same.
    pub(super) fn keeps_replica(&self, queue: QueueId) -> bool {
        self.cx.desk.topology.home(queue) == Some(Home::Group) || self.member.strangers.contains(&queue)
    }
}
