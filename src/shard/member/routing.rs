//! Shares mail out between this core's own queues and its sessions, and puts the answers together again.

use std::collections::BTreeMap;

use super::session::{Route, Session};
use super::{Member, Post};
use crate::base::limits::MIB;
use crate::base::{ChannelId, CoreId, NodeId, QueueId};
use crate::mail::cluster::{Body, Letter, Shipment};
use crate::mail::{Command, Desk, Event, Mail, Publish, Receipt, Sender, Verdict};
use crate::shard::Shard;
use crate::store::Position;

/// Publishers wait while this much is on its way to one slot, or while this much waits for all together.
const SESSION_BYTES: usize = 4 * MIB;
const SESSIONS_BYTES: usize = 64 * MIB;

/// An answer that waits for several parts.
pub struct Join {
    open: usize,
    /// Who hears of refusals.
    receipt: Option<Receipt>,
    answer: Mail,
}

impl Member {
    pub fn is_congested(&self) -> bool {
        self.sessions.values().any(|session| session.far().is_some() && session.unanswered_bytes > SESSION_BYTES)
            || self.sessions.values().map(|session| session.unanswered_bytes).sum::<usize>() > SESSIONS_BYTES
    }

    /// Where a route leads now.
    fn far_end(&self, route: Route) -> Option<(NodeId, u64)> {
        match route.node {
            Some(node) => self.links.contains(&node).then_some((node, 0)),
            None => self.leaders.get(&route.slot).copied().filter(|_| route.heir.is_none()),
        }
    }

    /// The receipt for each of `parts`, which stands for the whole and leads back to this core.
    fn split(&mut self, whole: Receipt, parts: usize, core: CoreId) -> Receipt {
        let answer = whole.answer(Verdict::Handled { first: whole.first });
        let join = self.joins.insert(Join { open: parts, receipt: Some(whole), answer });
        Receipt { to: Sender::Part { core, join, is_queue: whole.is_from_queue() }, ..whole }
    }
}

impl Shard {
    pub(super) fn route_to(&self, queue: QueueId) -> Option<Route> {
        let node = self.cx.desk.topology.home(queue)?.node();
        (node != Some(self.cx.desk.node)).then_some(Route { slot: queue.slot(), node, heir: None })
    }

    pub(super) fn with_session(&mut self, route: Route, act: impl FnOnce(&mut Session, &mut Post, &mut Desk)) {
        let (far, Member { sessions, post, .. }) = (self.member.far_end(route), &mut *self.member);
        let (session, desk) = (sessions.entry(route).or_insert_with(|| Session::new(route)), &mut self.cx.desk);
        if session.far() != far {
            session.close(desk);
            // Only a group knows a publish that it has had before.
            if route.node.is_some() {
                session.give_up(desk);
            }
            far.into_iter().for_each(|far| session.open(far, post, desk));
        }
        act(session, post, desk);
        if far.is_none() && route.node.is_some() {
            session.give_up(desk);
        }
    }

    /// Follows the route to where it leads now, and gives up on what has waited too long.
    pub(super) fn tend_session(&mut self, route: Route) {
        let is_behind_move = self.is_behind_move(route);
        self.with_session(route, |session, _, desk| {
            if !is_behind_move && session.is_overdue(desk.now) {
                tracing::warn!("the queues of slot {} cannot be reached; what waited for them is refused", route.slot);
                session.close(desk);
                session.give_up(desk);
            }
        });
    }

    pub(super) fn hear_answer(&mut self, from: NodeId, Letter { slot, replicated, epoch, body }: Letter) {
        let (route, desk) = (Route { slot, node: (!replicated).then_some(from), heir: None }, &mut self.cx.desk);
        let (Some(session), Body::Down(down)) = (self.member.sessions.get_mut(&route), body) else { return };
        if session.hear(from, epoch, down, desk) {
            session.close(desk);
        }
    }

    pub(in crate::shard) fn route_command(&mut self, queue: QueueId, command: Command) {
        match self.route_to(queue).filter(|_| !matches!(command, Command::Verdict(_) | Command::Spared)) {
            Some(route) => self.with_session(route, |session, post, desk| session.command(queue, command, post, desk)),
            None => self.queues.command(queue, command, &mut self.cx),
        }
    }

    /// Whether all the queues are this core's own, as they always are on a lone node.
    #[inline]
    pub(in crate::shard) fn runs_all(&self, publish: &Publish) -> bool {
        !self.is_member
            || publish.queues.iter().all(|id| self.route_to(*id).is_none() && self.queues.successor(*id).is_none())
    }

    pub(in crate::shard) fn route_publishes(
        &mut self,
        mut publishes: Vec<Publish>,
        receipt: Option<Receipt>,
        is_transaction: bool,
    ) {
        let (mut shares, mut late) = (BTreeMap::<Route, Vec<_>>::new(), Vec::new());
        for publish in &mut publishes {
            if !is_transaction {
                self.readdress(publish, &mut late);
            }
            let (mut away, traits) = (BTreeMap::<Route, Vec<_>>::new(), publish.traits);
            let mut send_away =
                |id| self.publish_route(id, traits).map(|route| away.entry(route).or_default().push(id));
            publish.queues.retain(|id| send_away(*id).is_none());
            for (route, queues) in away {
                shares.entry(route).or_default().push((queues, publish.batch.clone(), traits));
            }
        }
        publishes.retain(|publish| !publish.queues.is_empty());
        let (parts, core) = (shares.len() + late.len() + usize::from(!publishes.is_empty()), self.core());
        let receipt =
            receipt.map(|it| if parts > 1 || !late.is_empty() { self.member.split(it, parts, core) } else { it });
        for publish in late {
            let desk = &mut self.cx.desk;
            desk.outbox.send(publish.queues[0].core(desk.cores), Mail::Publish(Publish { receipt, ..publish }));
        }
        if !publishes.is_empty() {
            self.queues.take(publishes, receipt, is_transaction, &mut self.cx);
        }
        for (route, parcels) in shares {
            let shipment =
                Shipment { parcels, is_transaction, is_from_queue: receipt.is_some_and(Receipt::is_from_queue) };
            self.with_session(route, |session, post, desk| session.publish(shipment, receipt, post, desk));
        }
    }

    /// Passes a barrier on to the sessions that have sent anything. This core has passed it at `position`.
    pub(in crate::shard) fn route_barrier(&mut self, from: ChannelId, position: Position) {
        let Member { sessions, joins, post, .. } = &mut *self.member;
        let behind: Vec<_> = sessions.values_mut().filter(|session| session.needs_barrier()).collect();
        let join =
            joins.insert(Join { open: behind.len() + 1, receipt: None, answer: Mail::Event(from, Event::Passed) });
        let receipt = Receipt { to: Sender::Part { core: self.cx.desk.core, join, is_queue: false }, first: 0 };
        behind.into_iter().for_each(|session| session.barrier(receipt, post, &mut self.cx.desk));
        self.cx.pledge(position, receipt.answer(Verdict::Handled { first: 0 }));
    }

    pub(in crate::shard) fn hear_part(&mut self, at: usize, verdict: Verdict) {
        let (join, outbox) = (&mut self.member.joins[at], &mut self.cx.desk.outbox);
        match verdict {
            Verdict::Refused(_) => join.receipt.map(|it| it.answer(verdict)).into_iter().for_each(|it| outbox.post(it)),
            Verdict::Handled { .. } if join.open > 1 => join.open -= 1,
            Verdict::Handled { .. } => outbox.post(self.member.joins.remove(at).answer),
        }
    }
}
