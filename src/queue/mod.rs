//! A queue: which of its messages are ready, who gets them, and when they expire, die or come back. The store has
//! the messages. Which ones a channel holds is that channel's business, and it settles them all in the end.

mod agenda;
mod browse;
mod commands;
mod consumers;
mod context;
mod dispatch;
mod forward;
mod groups;
mod heirs;
mod intake;
mod keys;
mod leaving;
mod limits;
mod lines;
mod marks;
mod priorities;
mod redrive;
mod reroute;
mod returns;
mod schedule;
mod stream;

use std::collections::VecDeque;
use std::sync::Arc;

pub use self::browse::{Browse, Glimpse, State};
use self::consumers::Consumers;
pub use self::context::Context;
use self::context::{Cold, Lanes};
use self::forward::{Cause, Forwarder};
use self::groups::Groups;
pub use self::intake::Intake;
use self::keys::Keys;
pub use self::leaving::nameless;
use self::lines::Lines;
use self::marks::Marks;
use self::redrive::Flights;
pub use self::redrive::{Redrive, Redriven, Selection};
use self::schedule::Schedule;
use crate::base::{ChannelId, ConsumerId, LaneNumber, QueueId, Seq, Time};
use crate::mail::{Command, Span};
use crate::message::death::Reason;
use crate::stats::{FlowMeter, QueueReport};
use crate::topology::{QueueDef, QueueOptions, QueueType};

/// The lanes up to 255 hold the messages of each priority. These follow.
const REFUSED_LANE: LaneNumber = 256;
const MARKS_LANE: LaneNumber = 257;
const KEYS_LANE: LaneNumber = 258;
/// Only a leaving queue has it, and never on the disk.
const START_LANE: LaneNumber = 259;
const FIRST_SCHEDULE_LANE: LaneNumber = 512;

/// What a queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Queue,
    /// It keeps the messages of a delayed exchange until they are due.
    Holder,
    /// It passes all its messages on to this queue, and then ends.
    Leaving(QueueId),
}

/// What a queue needs after a [`run`](Queue::run).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing, before this time or more mail.
    Wait(Time),
    /// Another run soon.
    More,
    /// Another run when the store has fetched something.
    Cold,
}

/// Where a [`Browse`] or a [`Redrive`] stands after a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    More,
    /// For the disk or for another queue.
    Waiting,
}

pub struct Queue {
    def: Arc<QueueDef>,
    role: Role,
    options: QueueOptions,
    lanes: Lanes,
    lines: Lines,
    consumers: Consumers,
    /// The channels whose `basic.get` waits for the disk, and whether it is `no-ack`.
    gets: VecDeque<(ChannelId, bool)>,
    /// How many messages channels hold.
    unacked: u64,
    /// How many messages have gone out ahead of the first line since it last had a turn.
    urgent_in_a_row: u64,
    last_used: Time,
    /// While the sequencer removes the queue: the commands that wait for the outcome.
    parked: Option<Vec<Command>>,
    marks: Marks,
    schedule: Schedule,
    forwarder: Forwarder,
    redriven: Option<Box<Flights>>,
    keys: Option<Box<Keys>>,
    groups: Option<Box<Groups>>,
    flow: FlowMeter,
}

impl Queue {
    /// Opens a queue with whatever the store has of it.
    pub fn open(def: Arc<QueueDef>, role: Role, options: QueueOptions, cx: &mut Context) -> Self {
        let lanes = Lanes { queue: def.id, durable: def.is_stored() };
        let mut queue = Self {
            lines: Lines::open(lanes, options.max_priority.unwrap_or(0), &mut cx.store),
            consumers: Consumers::new(cx.desk.hasher.clone()),
            options: QueueOptions::default(),
            gets: VecDeque::new(),
            unacked: 0,
            urgent_in_a_row: 0,
            last_used: cx.desk.now,
            parked: None,
            marks: Marks::default(),
            schedule: Schedule::default(),
            forwarder: Forwarder::default(),
            redriven: None,
            keys: None,
            groups: None,
            flow: FlowMeter::default(),
            def,
            role,
            lanes,
        };
        for lane in cx.store.filled_lanes(lanes.queue) {
            match lane {
                ..REFUSED_LANE => queue.lines.open_up_to(lane, lanes, &mut cx.store),
                REFUSED_LANE if role == Role::Queue => {
                    queue.forward_all(Span { lane, seqs: 0..Seq::MAX }, Cause::Dead(Reason::MaxLength), cx)
                }
                MARKS_LANE => queue.recover_marks(cx),
                FIRST_SCHEDULE_LANE.. => queue.schedule.recover(lane, lanes, &mut cx.store),
                _ => {}
            }
        }
        match role {
            Role::Leaving(heir) => queue.bequeath(heir, cx),
            Role::Queue | Role::Holder => queue.reconfigure(options, cx),
        }
        queue
    }

    /// Puts new options in force. The type and the number of priorities never change.
    pub fn reconfigure(&mut self, options: QueueOptions, cx: &mut Context) {
        let old = std::mem::replace(&mut self.options, options);
        let options = &self.options;
        self.lines.weigh(options.max_length_bytes.is_some(), &mut cx.store);
        self.consumers.set_single(options.single_active_consumer == Some(true));
        if old.group_header != options.group_header {
            let header = options.group_header.clone().filter(|_| options.max_priority <= Some(0));
            let doubted = cx.store.delivered(self.lines.line(0).lane);
            self.groups = header.map(|header| Box::new(Groups::new(header, doubted, cx.desk.hasher.clone())));
        }
        if !options.deduplicate {
            self.keys = None;
            if cx.store.filled_lanes(self.def.id).contains(&KEYS_LANE) {
                self.lanes.clear(KEYS_LANE, &mut cx.store);
            }
        } else if self.keys.is_none()
            || (old.cache_ttl_ms, old.cache_size) != (options.cache_ttl_ms, options.cache_size)
        {
            self.keys = Some(Box::new(Keys::open(self.lanes, options, cx)));
        }
    }

    pub fn def(&self) -> &Arc<QueueDef> {
        &self.def
    }

    pub fn options(&self) -> &QueueOptions {
        &self.options
    }

    pub fn report(&self, with_age: bool, cx: &mut Context) -> QueueReport {
        let head_time = |number| cx.store.time_of(self.lines.lane(number)?, self.lines.ready(number).first()?.start);
        let oldest = with_age.then(|| (0..self.lines.levels()).filter_map(head_time).min()).flatten();
        let quiet_since = self.flow.quiet_since().unwrap_or(self.last_used);
        QueueReport {
            place: Some((cx.desk.node, cx.desk.core)),
            ready: self.lines.count(),
            unacked: self.unacked,
            scheduled: self.schedule.len(),
            consumers: self.consumer_count(),
            oldest_age_ms: oldest.map(|time| cx.desk.now.ms_since(time)),
            idle_since: Some(quiet_since).filter(|since| *since <= cx.desk.now),
            flow: self.flow.read(cx.desk.now),
            single_active: self.consumers.is_single().then(|| self.consumers.active()),
        }
    }

    pub fn consumer_ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.ids()
    }

    pub fn consumer_count(&self) -> u32 {
        self.consumers.len() as u32
    }

    fn is_stream(&self) -> bool {
        self.options.kind == QueueType::Stream
    }

    /// Does what can be done now, within the turn's share of work.
    pub fn run(&mut self, cx: &mut Context) -> Next {
        if let Role::Leaving(heir) = self.role {
            self.leave(heir, cx);
        }
        // Each step runs even if another is held up.
        let steps = [self.release_due(cx), self.dispatch(cx), self.enforce_limits(cx), self.forward(cx)];
        self.marks.save(self.lanes, cx);
        let keys_due = self.keys.as_mut().map_or(Ok(Time::NEVER), |keys| keys.prune(&self.lines, cx));
        let unused_at = self.expire_if_unused(cx);
        let (Ok(keys_due), true) = (keys_due, steps.iter().all(Result::is_ok)) else { return Next::Cold };
        if cx.is_spent() {
            return Next::More;
        }
        let due = if self.forwarder.has_room() { self.schedule.next_due() } else { Time::NEVER };
        let times = [due, self.lines.next_expiry(), self.forwarder.retry_time(), keys_due, unused_at];
        Next::Wait(times.into_iter().fold(Time::NEVER, Time::min))
    }

    /// Takes messages out of the ready ones. `body_bytes` is their size, if that is at hand.
    #[inline]
    fn take(&mut self, span: &Span, body_bytes: Option<u64>, cx: &mut Context) {
        self.lines.take(span, body_bytes, &mut cx.store);
        if let Some(groups) = groups_in(&mut self.groups, span.lane) {
            groups.taken(span.seqs.clone());
        }
    }

    /// Makes messages ready again, in their old places.
    fn restore(&mut self, span: Span, cx: &mut Context) {
        self.lines.restore(&span, &mut cx.store);
        self.keys.iter_mut().for_each(|keys| keys.end_release(&span));
        if let Some(groups) = groups_in(&mut self.groups, span.lane) {
            groups.restored(span.seqs);
        }
    }

    /// Dead-letters messages that are not ready, or drops them if they have nowhere to go.
    fn kill(&mut self, span: Span, reason: Reason, cx: &mut Context) {
        match self.options.dead_letter_exchange {
            Some(_) => {
                self.release_keys(&span);
                self.forwarder.push(span, Cause::Dead(reason));
            }
            None => self.remove(span, cx),
        }
    }

    fn release_keys(&mut self, span: &Span) {
        self.keys.iter_mut().for_each(|keys| keys.release(span));
    }

    /// The one way out of a queue, for messages that are not ready.
    #[inline]
    fn remove(&mut self, span: Span, cx: &mut Context) {
        let lane = self.lines.lane(span.lane).unwrap_or_else(|| self.lanes.open(span.lane, &mut cx.store));
        cx.store.settle(lane, span.seqs.clone());
        self.marks.forget(&span);
        self.keys.iter_mut().for_each(|keys| keys.end_release(&span));
        if let Some(groups) = groups_in(&mut self.groups, span.lane) {
            groups.removed(span.seqs, cx.store.live(lane), self.lines.ready(0));
        }
    }
}

/// Only the first line has groups.
#[inline]
fn groups_in(groups: &mut Option<Box<Groups>>, lane: LaneNumber) -> Option<&mut Groups> {
    groups.as_deref_mut().filter(|_| lane == 0)
}

/// A step that may have to wait for the disk.
type Step<T = ()> = Result<T, Cold>;
