//! What connections, queues and the sequencer say to each other, on one core as across cores. Mail is plain
//! data. That from one core to another arrives in order; there is no order between senders.

pub mod cluster;
mod desk;
mod outbox;
mod staging;

use std::ops::Range;
use std::sync::Arc;

pub use desk::Desk;
pub use outbox::Outbox;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
pub use staging::{Parcel, Staging};

use crate::base::limits::KIB;
use crate::base::{ChannelId, ConnectionId, ConsumerId, CoreId, LaneNumber, NodeId, QueueId, Seq, Slot, Time};
use crate::message::{Batch, Traits};
use crate::topology::{Change, Request, User};
use crate::wire::Error;

/// How many bytes a queue sends to a consumer before it needs [`Command::Credit`].
pub const CREDIT_BYTES: u64 = 1024 * KIB as u64;

#[derive(Debug)]
pub enum Mail {
    /// What follows was written against this version of the topology, and waits until the receiver has it.
    Version(u64),
    Publish(Publish),
    /// A transaction's publishes to one core, which are stored all or not at all, under one receipt.
    Commit(Vec<Publish>, Receipt),
    Command(QueueId, Command),
    Event(ChannelId, Event),
    /// Answered with [`Event::Passed`] once the mail before it has been handled, and synced if `durable`.
    Barrier {
        from: ChannelId,
        durable: bool,
    },
    /// Asks a core whether it keeps up with a connection's publishes. It answers [`Mail::Pong`] when it does.
    Ping(ConnectionId),
    Pong(ConnectionId),
    /// To the sequencer, which answers once every core has applied the outcome.
    Request(Box<Petition>),
    /// From the sequencer: the changes that lead to the next version.
    Apply(Arc<[Change]>),
    /// To the sequencer: the sender has reached this version.
    Applied(u64),
    /// The rest is only for the cores of a cluster. On one part of mail that was shared out.
    Part(CoreId, usize, Verdict),
    /// For the guest with this origin, on its publish or barrier with this number.
    Guest(u32, u64, Verdict),
    /// To the core of this queue: all that the node has sent to the queue that it replaces has reached it.
    Moved(QueueId),
    /// All cores have this version of the cluster's topology.
    Reached(u64),
    /// To every core: the queues of this slot, on this node or in its group, have taken back all their deliveries.
    Severed(Slot, Option<NodeId>),
}

/// From a core to its host.
pub enum Notice {
    /// The topology has changed. Only the sequencer's core says so, and before anybody hears the outcome.
    Applied(Arc<[Change]>),
    /// The outcome of the host's own request.
    Answered { ticket: u32, outcome: Result<(), Error> },
    /// The hash is too slow for a core. The connection waits for the verdict.
    CheckPassword { connection: ConnectionId, user: Arc<User>, attempt: Vec<u8> },
    /// Those of one turn go together, so that they wake the cluster thread once.
    Cluster(Vec<cluster::Dispatch>),
}

#[derive(Debug)]
pub struct Petition {
    pub request: Request,
    /// Who hears the outcome, and what they hear if it is a success.
    pub answer: Option<(ChannelId, Reply)>,
}

/// Messages for some queues of one core.
#[derive(Debug)]
pub struct Publish {
    pub queues: SmallVec<QueueId, 2>,
    pub batch: Batch,
    pub traits: Traits,
    pub receipt: Option<Receipt>,
}

/// Where to say that messages are safe, and the number that the sender knows the first of them by.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub to: Sender,
    pub first: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Sender {
    Channel(ChannelId),
    /// A queue that passes on dead letters or delayed messages.
    Queue(QueueId),
    /// One part of mail that was shared out.
    Part {
        core: CoreId,
        join: usize,
        is_queue: bool,
    },
    Guest {
        origin: u32,
        number: u64,
        is_queue: bool,
    },
}

/// What a core says about the publishes under a [`Receipt`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Verdict {
    /// These were not taken. It precedes their [`Verdict::Handled`].
    Refused(Range<u64>),
    /// The core has dealt with all the publishes whose receipt starts at `first`.
    Handled { first: u64 },
}

/// Neighbouring messages of one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub lane: LaneNumber,
    pub seqs: Range<Seq>,
}

impl Span {
    pub fn new(lane: LaneNumber, first: Seq, count: u64) -> Self {
        Self { lane, seqs: first..first + count }
    }

    pub fn count(&self) -> u64 {
        self.seqs.end - self.seqs.start
    }

    /// Takes in a span that directly follows this one, and says whether it did.
    pub fn join(&mut self, next: &Self) -> bool {
        let follows = self.lane == next.lane && self.seqs.end == next.seqs.start;
        if follows {
            self.seqs.end = next.seqs.end;
        }
        follows
    }
}

/// What becomes of delivered messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Acked,
    /// They needed no ack.
    Taken,
    Rejected,
    /// Given back by a nack or a recover.
    Requeued,
    /// Given back by a reject, or because their channel closed.
    Failed,
    /// They never reached their client.
    Bounced,
    /// Their client's node was lost, so they may have reached it.
    Lost,
}

/// To a queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// A declare, which counts as a use of the queue even if it is passive.
    Count(ChannelId),
    Get {
        from: ChannelId,
        no_ack: bool,
    },
    Purge(ChannelId),
    Delete {
        from: ChannelId,
        if_unused: bool,
        if_empty: bool,
    },
    Consume(Box<Subscription>),
    /// Answered, unless the channel is `closing` and so about to give back all that the consumer holds.
    Cancel {
        consumer: ConsumerId,
        closing: bool,
    },
    /// `consumer` is the one whose prefetch the messages count against.
    Settle {
        span: Span,
        outcome: Outcome,
        consumer: Option<ConsumerId>,
    },
    /// The consumer's socket has taken this many bytes.
    Credit {
        consumer: ConsumerId,
        bytes: u64,
    },
    /// Turns the need for permits, which a channel-wide prefetch brings, on or off. Answered with [`Event::Passed`].
    Gate {
        consumer: ConsumerId,
        gated: bool,
    },
    /// Answered with [`Event::PermitsSpent`], after any deliveries that they allow.
    Permit {
        consumer: ConsumerId,
        permits: u32,
    },
    Verdict(Verdict),
    /// The sequencer could not remove the queue.
    Spared,
    /// A transaction is about to settle these for good, right after its publishes.
    Release(Span),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscription {
    pub consumer: ConsumerId,
    /// 0 is no limit.
    pub prefetch: u16,
    pub gated: bool,
    pub exclusive: bool,
    pub no_ack: bool,
    pub priority: i64,
    pub offset: StreamOffset,
    /// It was accepted by an earlier leader, so nothing is said unless it ends.
    pub resumed: bool,
}

/// Where a consumer of a stream starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamOffset {
    First,
    Last,
    Next,
    At(Seq),
    Since(Time),
}

/// Messages on their way to a client. The queue keeps them until the channel settles them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub queue: QueueId,
    pub lane: LaneNumber,
    pub first: Seq,
    pub batch: Batch,
    pub redelivered: bool,
}

impl Delivery {
    pub fn span(&self) -> Span {
        Span::new(self.lane, self.first, self.batch.count.into())
    }
}

/// To a channel.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Deliver {
        consumer: u32,
        delivery: Delivery,
    },
    Verdict(Verdict),
    /// The consumer's queue is gone.
    Cancelled {
        consumer: u32,
    },
    PermitsWanted {
        consumer: u32,
    },
    PermitsSpent(u32),
    Passed,
    /// The answer to what the channel is waiting for.
    Reply(Reply),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// A consumer of a stream has started at this offset, which `next` or `last` would not find again.
    ReadingFrom(Seq),
    Counts {
        messages: u64,
        consumers: u32,
    },
    Got {
        delivery: Delivery,
        remaining: u64,
    },
    /// The queue does not exist any more.
    Gone,
    Failed(Error),
}

impl Command {
    /// The channel that it comes from, if it says.
    pub fn channel_mut(&mut self) -> Option<&mut ChannelId> {
        match self {
            Self::Count(from) | Self::Get { from, .. } | Self::Purge(from) | Self::Delete { from, .. } => Some(from),
            Self::Consume(subscription) => Some(&mut subscription.consumer.channel),
            Self::Cancel { consumer, .. }
            | Self::Settle { consumer: Some(consumer), .. }
            | Self::Credit { consumer, .. }
            | Self::Gate { consumer, .. }
            | Self::Permit { consumer, .. } => Some(&mut consumer.channel),
            Self::Settle { .. } | Self::Release(_) | Self::Verdict(_) | Self::Spared => None,
        }
    }

    /// Who must be told what, if the queue is gone.
    pub fn answer_when_gone(&self) -> Option<(ChannelId, Event)> {
        let gone = Event::Reply(Reply::Gone);
        match self {
            Self::Count(from) | Self::Get { from, .. } | Self::Purge(from) | Self::Delete { from, .. } => {
                Some((*from, gone))
            }
            Self::Consume(it) if it.resumed => {
                Some((it.consumer.channel, Event::Cancelled { consumer: it.consumer.serial }))
            }
            Self::Consume(subscription) => Some((subscription.consumer.channel, gone)),
            Self::Cancel { consumer, closing: false } => Some((consumer.channel, gone)),
            Self::Gate { consumer, .. } => Some((consumer.channel, Event::Passed)),
            Self::Permit { consumer, permits } => Some((consumer.channel, Event::PermitsSpent(*permits))),
            _ => None,
        }
    }
}

impl Event {
    /// The command that gives back the messages in it, when it has nobody to go to.
    pub fn bounced(&self, channel: ChannelId) -> Option<(QueueId, Command)> {
        let (delivery, consumer) = self.delivery(channel)?;
        Some((delivery.queue, Command::Settle { span: delivery.span(), outcome: Outcome::Bounced, consumer }))
    }

    /// The messages in it, and their consumer.
    pub fn delivery(&self, channel: ChannelId) -> Option<(&Delivery, Option<ConsumerId>)> {
        match self {
            Self::Deliver { consumer, delivery } => Some((delivery, Some(ConsumerId { channel, serial: *consumer }))),
            Self::Reply(Reply::Got { delivery, .. }) => Some((delivery, None)),
            _ => None,
        }
    }
}

impl Mail {
    /// The origin of the guest that it is for and what to tell it, or else the mail itself.
    pub fn for_guest(self) -> Result<(u32, cluster::Down), Self> {
        match self {
            Self::Event(to, event) if to.connection.is_guest() => {
                Ok((to.connection.origin, cluster::Down::Event(to, event)))
            }
            Self::Guest(origin, number, verdict) => Ok((origin, cluster::Down::Verdict(number, verdict))),
            other => Err(other),
        }
    }
}

impl Receipt {
    pub fn is_from_queue(self) -> bool {
        matches!(self.to, Sender::Queue(_) | Sender::Part { is_queue: true, .. } | Sender::Guest { is_queue: true, .. })
    }

    /// The mail that takes a verdict to the sender.
    pub fn answer(self, verdict: Verdict) -> Mail {
        match self.to {
            Sender::Channel(channel) => Mail::Event(channel, Event::Verdict(verdict)),
            Sender::Queue(queue) => Mail::Command(queue, Command::Verdict(verdict)),
            Sender::Part { core, join, .. } => Mail::Part(core, join, verdict),
            Sender::Guest { origin, number, .. } => Mail::Guest(origin, number, verdict),
        }
    }
}
