//! Carrying out what the cluster thread asks of a core.

use super::dispatch;
use crate::mail::cluster::{Book, Dispatch, Order};
use crate::shard::Shard;
use crate::store::Full;

impl Shard {
    pub fn obey(&mut self, order: Order) {
        let member = &mut self.member;
        match order {
            Order::Letter(from, letter) => member.post.receive(from, letter),
            Order::PeersReached(version) => member.council.peers_reached(version, &mut self.cx.desk),
            Order::Leader(slot, leader) => {
                member.leaders.remove(&slot);
                member.leaders.extend(leader.map(|leader| (slot, leader)));
                self.tend_sessions(|route| route.slot == slot);
            }
            Order::Link { node, is_up } => {
                if is_up {
                    member.links.insert(node)
                } else {
                    member.links.remove(&node)
                };
                member.post.requests.extend((!is_up).then_some((node, None)));
                self.tend_sessions(|route| route.node == Some(node));
            }
            chore => {
                member.chores.push_back(chore);
                self.do_chores();
            }
        }
    }

    pub(super) fn do_chores(&mut self) {
        while let Some(chore) = self.member.chores.pop_front() {
            match self.do_chore(&chore) {
                Ok(ticket) => self.member.unsynced_tickets.extend(ticket.map(|it| (self.cx.store.sync_appends(), it))),
                Err(Full) => {
                    self.member.chores.push_front(chore);
                    break;
                }
            }
        }
        let is_stalled = !self.member.chores.is_empty() && (self.member.is_stalled || self.cx.store.is_full());
        if std::mem::replace(&mut self.member.is_stalled, is_stalled) != is_stalled {
            dispatch(Dispatch::Stalled(self.core(), is_stalled), &mut self.cx.desk);
        }
        while let Some((_, ticket)) = self.member.unsynced_tickets.pop_front_if(|(at, _)| self.cx.store.is_synced(*at))
        {
            dispatch(Dispatch::Kept(ticket), &mut self.cx.desk);
        }
    }

    /// Gives the ticket to answer after the next sync.
    fn do_chore(&mut self, chore: &Order) -> Result<Option<u64>, Full> {
        match *chore {
            Order::Keep { book: Book(queue, lane), ref notes, keep_from, ticket } => {
                if keep_from.is_some() {
                    self.apply_backlog(queue.slot())?;
                }
                let lane = self.cx.store.open_lane(queue, lane, true);
                self.cx.store.append_notes(lane, notes)?;
                self.cx.store.settle(lane, 0..keep_from.unwrap_or(0));
                return Ok(ticket);
            }
            Order::Apply { slot, ref edits, stamp, ticket } => {
                return self.apply_edits(slot, edits, stamp).map(|()| ticket);
            }
            Order::Enact { index, ref origin, ref motions } => self.enact(index, origin, motions)?,
            Order::Lead { slot, tenure, ref seen } => {
                self.apply_backlog(slot).map(|()| self.lead(slot, tenure, seen.clone()))?
            }
            Order::Follow(slot) => self.follow(slot),
            Order::Abandon(slot) => self.abandon(slot),
            _ => unreachable!("other orders do not wait"),
        }
        Ok(None)
    }
}
