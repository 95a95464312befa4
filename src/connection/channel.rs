//! A channel's state, and where each method and event goes. A channel has one request open at a time; its later
//! frames wait, even after `no-wait`, so that they meet the request's effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Cx;
use super::confirms::Confirms;
use super::consume::{Consumer, Wish};
use super::prefetch::SharedPrefetch;
use super::settle::Settlement;
use super::transaction::Transaction;
use super::unacked::Unacked;
use crate::base::{ChannelId, CoreSet, Name, QueueId};
use crate::mail::{Command, Desk, Event, Outcome, Reply};
use crate::stats::FlowMeter;
use crate::topology::{QueueDef, Seat};
use crate::wire::{Code, Error, Method, MethodId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    /// The broker has closed it, and waits for the client to agree.
    Failed,
    /// What it held is on its way back.
    Closing {
        answered: bool,
    },
    Gone,
}

/// What follows when the awaited answer comes.
pub enum Then {
    /// These frames are sent. They are none after `no-wait`.
    Send(Vec<u8>),
    /// The queue exists, so its messages can be counted.
    Count {
        asked: Arc<QueueDef>,
        no_wait: bool,
    },
    /// `asked` is declared again if the queue has gone meanwhile.
    DeclareOk {
        name: Name,
        asked: Option<Arc<QueueDef>>,
        no_wait: bool,
    },
    PurgeOk {
        name: Name,
        no_wait: bool,
    },
    DeleteOk {
        no_wait: bool,
    },
    GetOk {
        name: Name,
        no_ack: bool,
        timeout_ms: u64,
    },
    /// The queue for direct replies exists, so it can be consumed.
    Subscribe {
        name: Name,
        wish: Box<Wish>,
    },
    ConsumeOk {
        name: Name,
        consumer: u32,
        no_wait: bool,
    },
    CancelOk {
        tag: Name,
        no_wait: bool,
    },
    /// The transaction's publishes are safe, so its acks can follow.
    Settle,
    /// Its acks are on their way to these queues.
    CommitOk(Vec<QueueId>),
    Close,
}

pub struct Wait {
    pub then: Then,
    /// The method that an error is blamed on.
    pub method: MethodId,
}

pub struct Channel {
    pub id: ChannelId,
    pub state: State,
    pub wait: Option<Wait>,
    /// The method that is being handled, or was last.
    pub current: MethodId,
    /// How many [`Event::Passed`] are due.
    pub barriers: u32,
    /// The cores that have had mail from it.
    pub touched: CoreSet,
    pub confirms: Option<Box<Confirms>>,
    pub transaction: Option<Box<Transaction>>,
    /// A queue has taken back deliveries by itself, so a commit cannot vouch for their acks.
    pub is_severed: bool,
    pub consumers: BTreeMap<u32, Consumer>,
    pub consumer_tags: BTreeMap<Name, u32>,
    pub consumer_serial: u32,
    /// For consumers that start from now on.
    pub prefetch: u16,
    pub shared_prefetch: SharedPrefetch,
    pub unacked: Unacked,
    pub settlement: Option<Settlement>,
    pub last_queue: Option<Name>,
    /// The address of direct replies, and their consumer.
    pub reply_queue: Option<(Name, u32)>,
    /// Its place in its user's count, while it is open.
    pub seat: Option<Seat>,
    pub flow: FlowMeter,
    /// How many publishes the next flush counts.
    pub uncounted: u64,
}

impl Channel {
    pub(super) fn new(id: ChannelId, seat: Option<Seat>) -> Self {
        Self {
            id,
            state: State::Open,
            wait: None,
            current: Default::default(),
            barriers: 0,
            touched: CoreSet::default(),
            confirms: None,
            transaction: None,
            is_severed: false,
            consumers: BTreeMap::new(),
            consumer_tags: BTreeMap::new(),
            consumer_serial: 0,
            prefetch: 0,
            shared_prefetch: SharedPrefetch::default(),
            unacked: Unacked::default(),
            settlement: None,
            last_queue: None,
            reply_queue: None,
            seat,
            flow: FlowMeter::default(),
            uncounted: 0,
        }
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.state == State::Open && self.wait.is_none()
    }

    pub(super) fn is_gone(&self) -> bool {
        self.state == State::Gone
    }

    pub(super) fn is_declaring(&self, name: &Name) -> bool {
        matches!(&self.wait, Some(Wait { then: Then::Count { asked, .. }, .. }) if asked.name == *name)
    }

    pub(super) fn wait_for(&mut self, then: Then) {
        self.wait = Some(Wait { then, method: self.current });
    }

    #[inline]
    pub(super) fn command(&mut self, queue: QueueId, command: Command, desk: &mut Desk) {
        self.touched.insert(desk.outbox.command(queue, command));
    }

    /// The frame of an answer, unless the client wants none.
    pub(super) fn encode(&self, no_wait: bool, method: &Method<'_>) -> Vec<u8> {
        let mut frame = Vec::new();
        if !no_wait {
            method.encode(self.id.number, &mut frame);
        }
        frame
    }

    pub(super) fn answer(&self, no_wait: bool, method: &Method<'_>, cx: &mut Cx<'_>) {
        if !no_wait {
            cx.link.output.method(self.id.number, method);
        }
    }

    /// Answers once the barriers that are up have been passed.
    pub(super) fn answer_when_passed(&mut self, method: &Method<'_>, cx: &mut Cx<'_>) {
        match self.barriers {
            0 => self.answer(false, method, cx),
            _ => self.wait_for(Then::Send(self.encode(false, method))),
        }
    }

    pub(super) fn handle_method(&mut self, method: Method<'_>, cx: &mut Cx<'_>) -> Result<(), Error> {
        self.current = method.id();
        match method {
            Method::ChannelOpen => return Err(Code::ChannelError.because("second 'channel.open' seen")),
            Method::ChannelClose { .. } => self.start_closing(true, cx),
            Method::ChannelCloseOk => {}
            Method::ChannelFlow { active: true } => self.answer(false, &Method::ChannelFlowOk { active: true }, cx),
            Method::ChannelFlow { active: false } => return Err(Code::NotImplemented.because("active=false")),
            Method::AccessRequest => self.answer(false, &Method::AccessRequestOk { ticket: 1 }, cx),

            Method::BasicQos { prefetch_size: 0, prefetch_count, global } => {
                self.set_prefetch(prefetch_count, global, cx)
            }
            Method::BasicQos { prefetch_size, .. } => {
                return Err(Code::NotImplemented.because(format_args!("prefetch_size!=0 ({prefetch_size})")));
            }
            Method::BasicConsume { queue, consumer_tag, no_ack, exclusive, no_wait, arguments, .. } => {
                let wish = Wish::new(consumer_tag, (no_ack, exclusive, no_wait), arguments, cx.desk)?;
                self.consume(queue, wish, cx)?;
            }
            Method::BasicCancel { consumer_tag, no_wait } => self.cancel(consumer_tag, no_wait, cx),
            // Some clients answer the broker's own cancel.
            Method::BasicCancelOk { .. } => {}
            Method::BasicGet { queue, no_ack } => self.get(queue, no_ack, cx)?,
            Method::BasicReject { tag, requeue } => {
                self.settle(tag, false, if requeue { Outcome::Failed } else { Outcome::Rejected }, cx)?
            }
            Method::BasicNack { tag, multiple, requeue } => {
                self.settle(tag, multiple, if requeue { Outcome::Requeued } else { Outcome::Rejected }, cx)?;
            }
            Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
                return Err(Code::NotImplemented.because("requeue=false"));
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                self.settle_all(Outcome::Requeued, cx.desk);
                self.answer(matches!(method, Method::BasicRecoverAsync { .. }), &Method::BasicRecoverOk, cx);
            }

            Method::ConfirmSelect { .. } if self.transaction.is_some() => {
                return Err(Code::PreconditionFailed.because("cannot switch from tx to confirm mode"));
            }
            Method::ConfirmSelect { no_wait } => {
                self.confirms.get_or_insert_default();
                self.answer(no_wait, &Method::ConfirmSelectOk, cx);
            }
            Method::TxSelect | Method::TxCommit | Method::TxRollback => self.handle_transaction(method, cx)?,
            other => self.handle_declaration(other, cx)?,
        }
        Ok(())
    }

    pub(super) fn handle_event(&mut self, event: Event, cx: &mut Cx<'_>) -> Result<(), Error> {
        match event {
            Event::Passed => {
                self.barriers -= 1;
                if self.barriers == 0 {
                    return self.handle_reply(Reply::Done, cx);
                }
            }
            _ if self.state != State::Open => {
                cx.desk.outbox.bounce(self.id, &event).into_iter().for_each(|core| self.touched.insert(core))
            }
            Event::Deliver { consumer, delivery } => self.deliver(consumer, delivery, cx),
            Event::Verdict(verdict) => match &mut self.confirms {
                Some(confirms) => {
                    confirms.handle(verdict);
                    self.confirm(cx);
                }
                None => return self.handle_commit_verdict(&verdict, cx),
            },
            Event::Cancelled { consumer } => {
                if let Some(tag) = self.forget_consumer(consumer).filter(|_| cx.link.notifies_cancel) {
                    self.answer(false, &Method::BasicCancel { consumer_tag: &tag, no_wait: true }, cx);
                }
            }
            Event::PermitsWanted { consumer } => self.want_permits(consumer, cx.desk),
            Event::PermitsSpent(permits) => self.spend_permits(permits, cx.desk),
            Event::Reply(reply) => return self.handle_reply(reply, cx),
        }
        Ok(())
    }
}
