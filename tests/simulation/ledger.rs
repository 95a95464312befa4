//! What the clients have sent and seen, which is all that the checkers know.

use std::collections::{BTreeMap, BTreeSet};

use leveret::base::Time;
use leveret::topology::QueueType;

use crate::client::Settlement;
use crate::plan::Queue;

pub type MessageId = usize;
/// One life of a channel.
pub type SessionId = usize;
/// A message in a queue, by the queue's place in the plan.
pub type CopyId = (usize, MessageId);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Status {
    /// In a transaction whose commit was never sent.
    Uncommitted,
    #[default]
    Sent,
    Confirmed(Time),
    Refused,
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub publisher: SessionId,
    pub queues: Vec<usize>,
    pub status: Status,
    pub sent_at: Time,
    pub persistent: bool,
    pub priority: u8,
    pub group: u8,
    pub key: u32,
    pub delay_ms: u64,
    pub body_bytes: usize,
    /// How many starts there had been.
    pub start: usize,
}

pub fn body(id: MessageId, len: usize) -> Vec<u8> {
    let mut body = (id as u32).to_le_bytes().repeat(len.div_ceil(4));
    body.truncate(len);
    body
}

/// Something that a client did to a delivery, and that the broker may not have heard of or stored.
#[derive(Clone, Copy, Debug)]
pub struct Act {
    pub by: SessionId,
    pub at: Time,
    pub durable: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Copy {
    pub deliveries: u32,
    /// The start in which it was last delivered.
    pub seen_in: usize,
    /// The session and the consumer that have it unacked.
    pub holder: Option<(SessionId, u32)>,
    /// It was acked, rejected or purged, and has not come back since.
    pub settled: Option<Act>,
    /// It was requeued, and has not come back since.
    pub requeued: Option<Act>,
    /// The `x-delivery-count` of its last delivery.
    pub returns: u64,
    /// A client is done with it, or may have made the broker drop it.
    pub accounted_for: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Session {
    pub start: usize,
    /// Its connection broke, so some of what it sent may not have arrived.
    pub broken: bool,
    /// It is alone on its queue, which nothing is published to any more, and it acks everything.
    pub draining: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub published: Vec<MessageId>,
    /// With the number of deliveries that each had had.
    pub acked: Vec<(CopyId, u32)>,
}

#[derive(Default)]
pub struct Ledger {
    pub queues: Vec<Queue>,
    pub messages: Vec<Message>,
    pub copies: BTreeMap<CopyId, Copy>,
    pub sessions: Vec<Session>,
    /// Those whose commit was sent.
    pub transactions: Vec<Transaction>,
    /// The last message of each stream of messages that must keep its order.
    pub last_seen: BTreeMap<(usize, Option<SessionId>, SessionId, u8, u8), MessageId>,
    /// The message at each offset of each stream.
    pub offsets: BTreeMap<(usize, u64), MessageId>,
    /// What each queue gave its draining session, in order.
    pub drained: BTreeMap<usize, Vec<MessageId>>,
    /// The scratch queues that may not exist at the moment.
    pub missing: Vec<usize>,
    pub now: Time,
    pub start: usize,
    /// Since this start, the disk has been too small for a while. Settlements may have gone unrecorded.
    pub cramped: bool,
    pub ever_cramped: bool,
    pub stopping: bool,
    /// Bodies are large enough to use up a consumer's credit.
    pub bulky: bool,
    /// The queues that may be handing messages to a session that has ended.
    pub abandoned: BTreeSet<usize>,
    /// In each queue, messages before this one may be flagged as redelivered although no client has seen them.
    pub doubtful_until: BTreeMap<usize, MessageId>,
}

impl Ledger {
    pub fn open_session(&mut self, draining: bool) -> SessionId {
        self.sessions.push(Session { start: self.start, broken: false, draining });
        self.sessions.len() - 1
    }

    pub fn copy(&mut self, id: CopyId) -> &mut Copy {
        self.copies.entry(id).or_default()
    }

    pub fn act(&self, by: SessionId) -> Act {
        Act { by, at: self.now, durable: false }
    }

    /// Whether the broker may have closed a channel whose client does not know that yet.
    pub fn may_be_closing(&self) -> bool {
        self.cramped || self.stopping
    }

    /// Whether the broker must know of an act by now.
    pub fn stands(&self, act: Act) -> bool {
        let session = &self.sessions[act.by];
        act.durable || (!session.broken && session.start == self.start && !self.may_be_closing())
    }

    /// Whether a message outlives a restart in a queue.
    pub fn is_stored(&self, (queue, id): CopyId) -> bool {
        let queue = &self.queues[queue];
        queue.durable && (self.messages[id].persistent || queue.kind != QueueType::Classic)
    }

    /// Notes a confirm, a refusal or a commit.
    pub fn answered(&mut self, id: MessageId, status: Status) {
        let queues = &self.messages[id].queues;
        let may_refuse = self.cramped || queues.iter().any(|at| self.queues[*at].refuses());
        assert!(status != Status::Refused || may_refuse, "message {id} was refused without a cause");
        self.messages[id].status = status;
    }

    pub fn settled(&mut self, id: CopyId, how: Settlement, by: SessionId) {
        let (act, queue) = (Some(self.act(by)), &self.queues[id.0]);
        let copy = self.copies.entry(id).or_default();
        copy.holder = None;
        *(if how == Settlement::Requeue { &mut copy.requeued } else { &mut copy.settled }) = act;
        let is_dropped = how == Settlement::Ack || (how == Settlement::Reject && !queue.dead_letters);
        copy.accounted_for |= is_dropped && queue.kind != QueueType::Stream;
    }

    /// Lets the broker drop anything that was published to a queue so far.
    pub fn excuse(&mut self, queue: usize) {
        for id in (0..self.messages.len()).filter(|id| self.messages[*id].queues.contains(&queue)) {
            self.copies.entry((queue, id)).or_default().accounted_for = true;
        }
    }

    /// The messages that a purge or a delete which is sent now must remove.
    pub fn confirmed_in(&self, queue: usize) -> Vec<MessageId> {
        let is_in = |message: &Message| matches!(message.status, Status::Confirmed(_)) && message.queues == [queue];
        (0..self.messages.len()).filter(|id| is_in(&self.messages[*id])).collect()
    }

    /// The broker has heard everything that was sent, and has had the time to sync it.
    pub fn everything_is_synced(&mut self) {
        let is_heard = |act: &Act| !self.sessions[act.by].broken && self.sessions[act.by].start == self.start;
        let acts = self.copies.values_mut().flat_map(|copy| [&mut copy.settled, &mut copy.requeued]).flatten();
        acts.for_each(|act| act.durable |= !self.cramped && is_heard(act));
        self.end_doubts();
    }

    fn end_doubts(&mut self) {
        self.doubtful_until.extend(std::mem::take(&mut self.abandoned).into_iter().map(|at| (at, self.messages.len())));
    }

    pub fn restarted(&mut self, was_clean: bool) {
        if !was_clean || self.cramped {
            self.abandoned.extend(0..self.queues.len());
        }
        self.end_doubts();
        self.copies.values_mut().for_each(|copy| copy.holder = None);
        (self.start, self.cramped, self.stopping) = (self.start + 1, false, false);
    }
}
