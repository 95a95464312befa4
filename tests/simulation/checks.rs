//! The checkers: what must be true of each delivery, and of the whole run once everything has drained.

use std::collections::{BTreeMap, BTreeSet};

use leveret::base::Time;
use leveret::topology::QueueType;
use leveret::wire::{Properties, Value};

use crate::ledger::{CopyId, Ledger, Message, MessageId, SessionId, Status, body};
use crate::plan::Role;

pub struct Delivery<'a> {
    pub queue: usize,
    pub session: SessionId,
    pub consumer: u32,
    /// When the consumer or the get was sent.
    pub asked_at: Time,
    pub redelivered: bool,
    /// The session has given up all its deliveries by now, so others may have had this one since.
    pub late: bool,
    pub properties: Properties<'a>,
    pub body: &'a [u8],
}

impl Delivery<'_> {
    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        self.properties.headers.unwrap_or_default().get(name)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.header(name).and_then(Value::integer).map(|number| number as u64)
    }
}

impl Ledger {
    /// Checks a delivery and notes it.
    pub fn delivered(&mut self, delivery: &Delivery<'_>) -> CopyId {
        let id = u32::from_le_bytes(*delivery.body.first_chunk().unwrap()) as MessageId;
        let copy = (delivery.queue, id);
        assert!(delivery.body == body(id, self.messages[id].body_bytes), "message {id} is damaged");
        self.check_origin(copy, delivery);
        self.copy(copy).seen_in = self.start;
        if self.sessions[delivery.session].draining {
            self.drained.entry(delivery.queue).or_default().push(id);
        }
        if self.queues[delivery.queue].kind == QueueType::Stream {
            self.check_offset(copy, delivery);
        } else if !delivery.late {
            self.check_repetition(copy, delivery);
            self.check_flag(copy, delivery);
            self.check_times(copy, delivery);
            self.check_returns(copy, delivery);
            self.check_group(copy, delivery);
            self.check_order(copy, delivery);
            let noted = self.copy(copy);
            (noted.settled, noted.requeued, noted.deliveries) = (None, None, noted.deliveries + 1);
            noted.returns = delivery.number("x-delivery-count").unwrap_or(0);
        }
        copy
    }

    #[track_caller]
    fn require(&self, holds: bool, (queue, id): CopyId, complaint: &str) {
        if holds {
            return;
        }
        let (copy, message, queue) = (self.copies.get(&(queue, id)), &self.messages[id], &self.queues[queue]);
        panic!("message {id} {complaint} at {:?}, start {}\n{copy:?}\n{message:?}\n{queue:?}", self.now, self.start);
    }

    fn check_origin(&self, copy @ (at, id): CopyId, delivery: &Delivery<'_>) {
        let (message, dead) = (&self.messages[id], self.queues[at].role == Role::Graveyard);
        let (source, queue) = (at - usize::from(dead), &self.queues[at - usize::from(dead)]);
        self.require(message.queues.contains(&source), copy, "is in a queue that it was not routed to");
        self.require(message.status != Status::Uncommitted, copy, "was never committed");
        let refused = message.status == Status::Refused && !self.ever_cramped;
        self.require(!refused || (dead && queue.overflow == "reject-publish-dlx"), copy, "was refused");
        self.require(queue.durable || message.start == self.start, copy, "outlived its transient queue");
        if dead {
            let has_cause = match delivery.header("x-first-death-reason").and_then(Value::text).unwrap_or_default() {
                b"expired" => queue.ttl_ms.is_some_and(|ttl_ms| self.now >= message.sent_at.plus_ms(ttl_ms)),
                b"maxlen" => queue.max_length.is_some(),
                b"delivery_limit" => queue.delivery_limit.is_some(),
                b"rejected" => self.copies.get(&(source, id)).is_some_and(|copy| copy.deliveries > 0),
                _ => false,
            };
            self.require(has_cause, copy, "died without a cause");
        }
    }

    fn may_be_doubled(&self, (queue, id): CopyId) -> bool {
        self.queues[queue].is_forwarded_to() && self.messages[id].start < self.start
    }

    fn check_repetition(&self, copy: CopyId, delivery: &Delivery<'_>) {
        let Some(known) = self.copies.get(&copy).filter(|_| !self.may_be_doubled(copy)) else { return };
        self.require(known.holder.is_none() || self.may_be_closing(), copy, "was delivered while it was unacked");
        // The first delivery may still be on its way to a closed channel when the second has arrived elsewhere.
        let is_overtaken = known.holder.is_some() && self.may_be_closing();
        self.require(
            known.deliveries == 0 || delivery.redelivered || is_overtaken,
            copy,
            "came again without the flag",
        );
        let settled = known.settled.is_some_and(|act| self.stands(act));
        self.require(!settled, copy, "came back after it was settled");
    }

    fn check_flag(&self, copy @ (at, id): CopyId, delivery: &Delivery<'_>) {
        let is_doubtful = self.abandoned.contains(&at) || self.doubtful_until.get(&at) > Some(&id);
        let is_doubtful = is_doubtful || self.may_be_closing() || (self.ever_cramped && self.queues[at].grouped);
        let was_seen = self.copies.get(&copy).is_some_and(|copy| copy.deliveries > 0);
        self.require(!delivery.redelivered || was_seen || is_doubtful, copy, "is flagged as redelivered");
    }

    fn check_times(&self, copy @ (at, id): CopyId, delivery: &Delivery<'_>) {
        let (message, queue) = (&self.messages[id], &self.queues[at]);
        self.require(self.now >= message.sent_at.plus_ms(message.delay_ms), copy, "came before its delay was over");
        if let (Some(ttl_ms), Status::Confirmed(confirmed_at)) = (queue.ttl_ms, message.status) {
            self.require(delivery.asked_at <= confirmed_at.plus_ms(ttl_ms + 1), copy, "was delivered after it expired");
        }
        let requeued = self.copies.get(&copy).and_then(|copy| copy.requeued).filter(|act| self.stands(*act));
        if let (Some(retry_ms), Some(act)) = (queue.retry_ms, requeued) {
            self.require(self.now >= act.at.plus_ms(retry_ms), copy, "was retried too early");
        }
    }

    fn check_returns(&self, copy: CopyId, delivery: &Delivery<'_>) {
        let (queue, returns) = (&self.queues[copy.0], delivery.number("x-delivery-count").unwrap_or(0));
        self.require(queue.delivery_limit.is_none_or(|limit| returns <= limit), copy, "outlived its delivery limit");
        let Some(known) = self.copies.get(&copy).filter(|_| queue.counts_returns()) else { return };
        let counted = known.requeued.is_some_and(|act| self.stands(act));
        self.require(!counted || returns > known.returns, copy, "lost count of its returns");
    }

    fn check_group(&self, copy @ (at, id): CopyId, delivery: &Delivery<'_>) {
        if self.queues[at].grouped && delivery.consumer > 0 {
            let others = self.copies.range((at, 0)..(at + 1, 0));
            let same_group = others.filter(|((_, other), _)| self.messages[*other].group == self.messages[id].group);
            let mut holders = same_group.filter_map(|(_, other)| other.holder);
            let alone = holders.all(|holder| holder == (delivery.session, delivery.consumer));
            self.require(alone || self.may_be_closing(), copy, "was delivered while another consumer had its group");
        }
    }

    /// One publisher's messages of one priority and group reach a session in order, unless they were put back.
    /// The first deliveries of a group are in order across sessions too.
    fn check_order(&mut self, copy @ (at, id): CopyId, delivery: &Delivery<'_>) {
        let (message, queue) = (&self.messages[id], &self.queues[at]);
        let is_new = self.copies.get(&copy).is_none_or(|copy| copy.deliveries == 0);
        let draining = self.sessions[delivery.session].draining && queue.retry_ms.is_none();
        let fresh = is_new && !delivery.redelivered;
        // A restart may bring back one that had died unseen.
        let may_have_died = queue.dead_letters && message.start < self.start;
        let scopes = [(fresh || draining, Some(delivery.session)), (queue.grouped && is_new && !may_have_died, None)];
        let (priority, group) = (queue.line_of(message.priority), message.group * u8::from(queue.grouped));
        for (_, scope) in scopes.into_iter().filter(|(applies, _)| *applies && !queue.is_forwarded_to()) {
            let last = self.last_seen.insert((at, scope, message.publisher, priority, group), id);
            self.require(last < Some(id), copy, "came after a later one");
        }
    }

    fn check_offset(&mut self, copy @ (at, id): CopyId, delivery: &Delivery<'_>) {
        let offset = delivery.number("x-stream-offset").unwrap();
        // An offset may be given out again if its message was lost before its confirm.
        let earlier = self.offsets.insert((at, offset), id).filter(|earlier| *earlier != id);
        let was_unsafe = |earlier: MessageId| {
            !matches!(self.messages[earlier].status, Status::Confirmed(_)) && self.messages[earlier].start < self.start
        };
        self.require(earlier.is_none_or(was_unsafe), copy, "took the offset of another");
        if self.sessions[delivery.session].draining {
            // On a full disk, a message that nobody waits for is kept in memory only.
            self.require(
                offset + 1 == self.drained[&at].len() as u64 || self.ever_cramped,
                copy,
                "follows a gap in the offsets",
            );
            let last = self.last_seen.insert((at, None, self.messages[id].publisher, 0, 0), id);
            self.require(last < Some(id), copy, "is out of order in its stream");
            self.copy(copy).accounted_for = true;
        }
    }

    /// Whether a message has come out of a queue or of its graveyard for good.
    fn came_out(&self, (at, id): CopyId) -> bool {
        let ends = at..=at + usize::from(self.queues[at].dead_letters);
        ends.filter_map(|at| self.copies.get(&(at, id))).any(|copy| copy.accounted_for)
    }

    fn must_be_kept(&self, copy: CopyId) -> bool {
        self.is_stored(copy) || self.messages[copy.1].start == self.start
    }

    pub fn check_run(&self) {
        self.check_nothing_is_lost();
        self.check_transactions();
        self.check_drains();
    }

    fn check_nothing_is_lost(&self) {
        let all = self.messages.iter().enumerate().flat_map(|(id, it)| it.queues.iter().map(move |at| (*at, id)));
        let mut keys = BTreeMap::new();
        for copy @ (at, id) in all.clone().filter(|copy| self.came_out(*copy)) {
            // A graveyard also gets refused messages, which leave no key.
            let Message { status, start, key, .. } = self.messages[id];
            let (is_safe, twins) =
                (matches!(status, Status::Confirmed(_)), keys.entry((at, key)).or_insert(Vec::new()));
            if is_safe || !self.queues[at].refuses() {
                // A restart may lose the key of a message that was not confirmed.
                let is_known = twins.iter().any(|&(was_safe, earlier)| was_safe || earlier == start);
                self.require(!is_known || !self.queues[at].keeps_keys, copy, "is a duplicate");
                twins.push((is_safe, start));
            }
        }
        for copy @ (at, id) in all.filter(|copy| matches!(self.messages[copy.1].status, Status::Confirmed(_))) {
            let has_twin = self.queues[at].deduplicates && keys.contains_key(&(at, self.messages[id].key));
            self.require(self.came_out(copy) || has_twin || !self.must_be_kept(copy), copy, "was confirmed and lost");
        }
    }

    fn check_transactions(&self) {
        let is_exact = |at: usize| self.queues[at].role == Role::Ordinary && !self.queues[at].deduplicates;
        for transaction in &self.transactions {
            let copies =
                transaction.published.iter().flat_map(|id| self.messages[*id].queues.iter().map(|at| (*at, *id)));
            let took_effect = |(copy, deliveries): &(CopyId, u32)| {
                let queue = &self.queues[copy.0];
                let can_only_leave_by_ack =
                    queue.role == Role::Ordinary && !queue.dead_letters && self.is_stored(*copy);
                let can_only_leave_by_ack = can_only_leave_by_ack && queue.kind != QueueType::Stream;
                let was_safe = matches!(self.messages[copy.1].status, Status::Confirmed(_));
                can_only_leave_by_ack && was_safe && self.copies[copy].deliveries == *deliveries
            };
            // A message may be delivered or die before its sync, so only one that comes later shows what was kept.
            let was_kept = |copy: &CopyId| {
                let (start, seen_in) = (self.messages[copy.1].start, self.copies.get(copy).map_or(0, |it| it.seen_in));
                seen_in > start || (start == self.start && self.came_out(*copy))
            };
            let kept_in: BTreeSet<_> = copies.clone().filter(was_kept).map(|(at, _)| at).collect();
            let acks_applied = transaction.acked.iter().any(took_effect);
            for copy in copies.filter(|copy| is_exact(copy.0) && self.is_stored(*copy)) {
                let came_out = self.came_out(copy);
                self.require(came_out || !kept_in.contains(&copy.0), copy, "is in half a transaction");
                self.require(came_out || !acks_applied, copy, "was lost although its transaction's acks held");
            }
        }
    }

    fn check_drains(&self) {
        for (&at, ids) in self.drained.iter().filter(|(at, _)| self.queues[**at].retry_ms.is_none()) {
            let (queue, mut keys) = (&self.queues[at], BTreeSet::new());
            let priority = |id: MessageId| self.messages[id].priority.min(queue.max_priority);
            for (place, &id) in ids.iter().enumerate() {
                self.require(priority(id) <= priority(ids[place.max(1) - 1]), (at, id), "came after a lower priority");
                let within_limit = queue.refuses() || queue.max_length.is_none_or(|max| (place as u64) < max);
                self.require(within_limit, (at, id), "was beyond the length limit");
                let is_unique = keys.insert(self.messages[id].key) || !queue.deduplicates;
                self.require(is_unique || self.messages[id].start < self.start, (at, id), "was queued beside its twin");
            }
        }
    }
}
