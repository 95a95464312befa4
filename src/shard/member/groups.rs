//! Leading a group. Its queues run here on drafts, their edits are proposed, and whatever they say is held until the
//! edits before it are committed. So nobody sees anything that a later leader would not know.

use std::collections::VecDeque;

use super::dispatch;
use crate::base::{CoreId, NodeId, Slot, Time};
use crate::mail::Mail;
use crate::mail::cluster::{Dispatch, SeenByNode, Stamp};
use crate::shard::Shard;
use crate::store::{Edit, Full};
use crate::topology::Home;

/// Further edits wait and share an entry.
const PROPOSALS_MAX: u64 = 2;
/// How long edits that nobody waits for, which are mostly acks, wait for company.
const UNAWAITED_MS: u64 = 25;

pub struct Tenure {
    /// The last proposal, and the number of the last that is committed.
    proposed: Stamp,
    committed: u64,
    edits: Vec<Edit>,
    seen: SeenByNode,
    seen_changed: bool,
    /// When the edits are proposed at the latest.
    due: Time,
    /// Each with the number of the proposal that it waits for.
    held: VecDeque<(u64, CoreId, Mail)>,
}

impl Tenure {
    fn has_news(&self) -> bool {
        self.seen_changed || !self.edits.is_empty()
    }

    fn may_propose(&self) -> bool {
        self.proposed.number - self.committed < PROPOSALS_MAX
    }

    /// When it needs a turn without any input.
    pub fn next_due(&self) -> Time {
        if self.may_propose() { self.due } else { Time::NEVER }
    }

    /// For a publish that was taken before: whether some of it may have been refused.
    pub fn recall(&self, node: NodeId, number: u64) -> Option<bool> {
        self.seen.get(&node).filter(|seen| number <= seen.last).map(|seen| number <= seen.refused)
    }

    pub fn remember(&mut self, node: NodeId, number: u64, is_whole: bool) {
        let seen = self.seen.entry(node).or_default();
        (seen.last, seen.refused) = (number, if is_whole { seen.refused } else { number });
        self.seen_changed = true;
    }
}

impl Shard {
    pub(super) fn lead(&mut self, slot: Slot, tenure: u64, seen: SeenByNode) {
        self.follow(slot);
        let (proposed, edits, held) = (Stamp { tenure, number: 0 }, Vec::new(), VecDeque::new());
        self.member
            .tenures
            .insert(slot, Tenure { proposed, committed: 0, edits, seen, seen_changed: false, due: Time::NEVER, held });
        let topology = &self.cx.desk.topology;
        let own = topology.keepers_where(|id| id.slot() == slot && topology.home(id) == Some(Home::Group));
        own.into_iter().for_each(|(def, is_holder)| self.open_queue(def, is_holder));
    }

    pub(super) fn follow(&mut self, slot: Slot) {
        self.collect_held();
        if self.member.tenures.remove(&slot).is_some() {
            self.end_guests(|(_, other, replicated)| replicated && other == slot, false);
            self.queues.drop_group(slot, &mut self.cx);
        }
    }

    /// Takes committed edits. After [`Full`] it can be called again.
    pub(super) fn apply_edits(&mut self, slot: Slot, encoded: &[u8], stamp: Option<Stamp>) -> Result<(), Full> {
        if stamp.is_none() {
            self.apply_backlog(slot)?;
        }
        self.add_edits(slot, encoded)?;
        if stamp.is_none() {
            self.apply_backlog(slot)?;
        }
        let own = self.member.tenures.get_mut(&slot).zip(stamp).filter(|(own, it)| own.proposed.tenure == it.tenure);
        own.into_iter().for_each(|(tenure, stamp)| tenure.committed = stamp.number);
        Ok(())
    }

    fn collect_held(&mut self) {
        let tenures = &mut self.member.tenures;
        for edit in self.cx.store.take_edits() {
            if let Some(tenure) = tenures.get_mut(&edit.queue.slot()) {
                tenure.edits.push(edit);
            }
        }
        for (slot, core, mail) in self.cx.desk.outbox.take_held() {
            if let Some(tenure) = tenures.get_mut(&slot) {
                tenure.held.push_back((tenure.proposed.number + u64::from(tenure.has_news()), core, mail));
            }
        }
    }

    /// Sends the mail whose edits are committed, and says whether there was any.
    pub(super) fn release_held(&mut self) -> bool {
        self.collect_held();
        let mut released = Vec::new();
        for Tenure { held, committed, .. } in self.member.tenures.values_mut() {
            released.extend(std::iter::from_fn(|| held.pop_front_if(|(number, ..)| number <= committed)));
        }
        let has_any = !released.is_empty();
        for (_, core, mail) in released {
            // In a tray, a delivery could outlive its tenure and bounce into the next.
            match mail.for_guest() {
                Ok((origin, down)) => self.tell_guest(origin, down),
                Err(mail) => self.cx.desk.outbox.send(core, mail),
            }
        }
        has_any
    }

    pub(in crate::shard) fn propose(&mut self) {
        self.collect_held();
        for (&slot, tenure) in &mut self.member.tenures {
            if tenure.has_news() {
                tenure.due = tenure.due.min(self.cx.desk.now.plus_ms(UNAWAITED_MS));
            }
            let is_awaited = tenure.held.back().is_some_and(|(number, ..)| *number > tenure.proposed.number);
            if (is_awaited || tenure.due <= self.cx.desk.now) && tenure.may_propose() {
                tenure.due = Time::NEVER;
                let edits = Edit::encode_all(std::mem::take(&mut tenure.edits));
                (tenure.proposed.number, tenure.seen_changed) = (tenure.proposed.number + 1, false);
                dispatch(
                    Dispatch::Propose { slot, stamp: tenure.proposed, edits, seen: tenure.seen.clone() },
                    &mut self.cx.desk,
                );
            }
        }
    }
}
