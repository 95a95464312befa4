//! Keeping the order of a queue that is becoming replicated. What is published to its heir waits in a session that leads
//! nowhere, on the publisher's node. It goes on when the old queue has passed all its messages on and is gone, and when
//! all that this node has sent to the old queue is answered. What came too late for that follows it to the heir.

use std::collections::BTreeMap;

use super::Member;
use super::session::Route;
use crate::base::{NodeId, QueueId};
use crate::mail::{Mail, Publish};
use crate::message::{Moved, Traits};
use crate::shard::Shard;
use crate::topology::Home;

#[derive(Default)]
pub struct Moves {
    /// On an heir's core: the node that its old messages are still to come from.
    sources: BTreeMap<QueueId, NodeId>,
    /// On the core of a queue that is gone: its heir, the way that led to it, and the last number sent that way.
    ending: Vec<(QueueId, Route, u64)>,
}

impl Shard {
    /// Where a publish to the queue goes, unless this core runs it.
    pub(super) fn publish_route(&self, queue: QueueId, traits: Traits) -> Option<Route> {
        let heir = (self.member.moves.sources.contains_key(&queue) && traits.moved.is_none()).then_some(queue);
        self.route_to(queue).map(|route| Route { heir, ..route })
    }

    /// Takes the queues that have left out of a publish, and adds a publish for the heir of each to `late`.
    pub(super) fn readdress(&self, Publish { queues, batch, traits, .. }: &mut Publish, late: &mut Vec<Publish>) {
        let traits = Traits { moved: Some(Moved::Late), ..*traits };
        let to = |heir| Publish { queues: [heir][..].into(), batch: batch.clone(), traits, receipt: None };
        queues.retain(|id| self.queues.successor(*id).map(|heir| late.push(to(heir))).is_none());
    }

    /// Whether what waits on this route waits for a move that can go on.
    pub(super) fn is_behind_move(&self, route: Route) -> bool {
        let Member { moves, links, leaders, .. } = &*self.member;
        let source = route.heir.and_then(|heir| moves.sources.get(&heir));
        source.is_some_and(|node| *node == self.cx.desk.node || links.contains(node))
            && leaders.contains_key(&route.slot)
    }

    /// Notes that a queue has begun to leave, or has left.
    pub(super) fn note_move(&mut self, queue: QueueId, old: Option<Home>, new: Option<Home>) {
        let is_here = |id: QueueId| id.core(self.cx.desk.cores) == self.cx.desk.core;
        let Member { moves, post, .. } = &mut *self.member;
        match (old, new) {
            (_, Some(Home::Leaving { node, heir })) if is_here(heir) => drop(moves.sources.insert(heir, node)),
            (Some(Home::Leaving { node, heir }), None) if is_here(queue) => {
                self.queues.note_left(queue, heir);
                moves.ending.push((heir, Route { slot: queue.slot(), node: Some(node), heir: None }, post.last_number));
            }
            _ => {}
        }
    }

    /// Tells each heir's core when nothing is on its way through the old queue any more, and says whether it told any.
    pub(super) fn report_ended_moves(&mut self) -> bool {
        let (Member { moves, sessions, .. }, outbox) = (&mut *self.member, &mut self.cx.desk.outbox);
        let ended =
            moves.ending.extract_if(.., |(_, route, last)| !sessions.get(route).is_some_and(|it| it.awaits(*last)));
        ended.map(|(heir, ..)| outbox.send(heir.core(outbox.cores()), Mail::Moved(heir))).count() > 0
    }

    /// Sends on what has waited for the heir's old messages.
    pub(in crate::shard) fn end_move(&mut self, heir: QueueId) {
        self.member.moves.sources.remove(&heir);
        let onward = Route { slot: heir.slot(), node: None, heir: None };
        let waiting = self.member.sessions.remove(&Route { heir: Some(heir), ..onward });
        for (shipment, receipt) in waiting.into_iter().flat_map(|session| session.into_publishes()) {
            self.with_session(onward, |session, post, desk| session.publish(shipment, receipt, post, desk));
        }
    }
}
