//! Keeping the order of a queue that is becoming replicated. What is published to its heir waits in a session that leads
//! nowhere, on the publisher's node, until the old queue has passed all its messages on and is gone.

use super::Member;
use super::session::Route;
use crate::base::QueueId;
use crate::mail::{Receipt, Sender};
use crate::shard::Shard;
use crate::topology::Home;

impl Shard {
    /// Where a publish to the queue goes, unless this core runs it.
    pub(super) fn publish_route(&self, queue: QueueId, receipt: Option<Receipt>) -> Option<Route> {
        let is_moved = || match receipt.map(|it| it.to) {
            Some(Sender::Queue(from)) => self.topology().home(from).and_then(Home::heir) == Some(queue),
            _ => false,
        };
        let heir = (self.member.moves.contains_key(&queue) && !is_moved()).then_some(queue);
        self.route_to(queue).map(|route| Route { heir, ..route })
    }

    /// Whether what waits on this route waits for a move that can go on.
    pub(super) fn is_behind_move(&self, route: Route) -> bool {
        let Member { moves, links, leaders, .. } = &*self.member;
        let source = route.heir.and_then(|heir| moves.get(&heir));
        source.is_some_and(|node| *node == self.cx.desk.node || links.contains(node))
            && leaders.contains_key(&route.slot)
    }

    /// Notes that a queue has begun to leave, or has left.
    pub(super) fn note_move(&mut self, old: Option<Home>, new: Option<Home>) {
        let is_here = |heir: &QueueId| heir.core(self.cx.desk.cores) == self.cx.desk.core;
        if let Some(Home::Leaving { node, heir }) = new {
            self.member.moves.extend(is_here(&heir).then_some((heir, node)));
        } else if let Some(heir) = old.and_then(Home::heir) {
            self.member.moves.remove(&heir);
            let onward = Route { slot: heir.slot(), node: None, heir: None };
            let waiting = self.member.sessions.remove(&Route { heir: Some(heir), ..onward });
            for (shipment, receipt) in waiting.into_iter().flat_map(|session| session.into_publishes()) {
                self.with_session(onward, |session, post, desk| session.publish(shipment, receipt, post, desk));
            }
        }
    }
}
