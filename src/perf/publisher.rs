//! A publishing connection: decides how many messages each channel may send now, and tracks confirms.

use std::ops::RangeInclusive;

use super::audit::Audit;
use super::message::Messages;
use super::meter::Trace;
use super::plan::Plan;
use crate::base::RangeSet;
use crate::base::limits::KIB;
use crate::client::{Connection, Error, Incoming};
use crate::wire::Method;

/// What one write should carry.
const BATCH_BYTES: usize = 128 * KIB;

pub struct Publisher {
    pub connection: Connection,
    lanes: Vec<Lane>,
    /// The lane that is offered credit first.
    turn: usize,
    /// The sizes of batch that are worth sending.
    batch: RangeInclusive<u64>,
    /// Messages a write, over all lanes.
    write_max: u64,
    /// Unconfirmed or uncommitted messages a lane, or 0 if the broker does not answer them.
    window: u64,
    transactional: bool,
}

/// A publishing channel.
struct Lane {
    messages: Messages,
    sent: u64,
    unconfirmed: RangeSet,
    schedule: Option<Schedule>,
    /// The broker has kept this lane behind its schedule, so its lateness is not the generator's.
    held: bool,
}

#[derive(Clone, Copy)]
struct Schedule {
    first_ns: f64,
    interval_ns: f64,
}

impl Schedule {
    fn time_ns(self, message: u64) -> u64 {
        (self.first_ns + message as f64 * self.interval_ns) as u64
    }

    /// How many messages should have been sent by now.
    fn due(self, now_ns: u64) -> u64 {
        ((now_ns as f64 - self.first_ns) / self.interval_ns + 1.0) as u64
    }
}

impl Publisher {
    pub fn open(plan: &Plan<'_>, index: usize) -> anyhow::Result<Self> {
        let settings = plan.settings;
        let (mut connection, mut lanes) = (plan.connect(settings.channels)?, Vec::new());
        for (routes, channel) in plan.deal(plan.routes(), index, settings.publishers).iter().zip(1..=u16::MAX) {
            if settings.confirms > 0 {
                connection.call(channel, &Method::ConfirmSelect { no_wait: false })?;
            } else if settings.tx > 0 {
                connection.call(channel, &Method::TxSelect)?;
            }
            let lane = index * settings.channels + lanes.len();
            let messages = Messages::new(plan, lane, channel, connection.terms.frame_max, routes)?;
            let schedule = (settings.rate > 0).then(|| {
                let gap_ns = 1e9 / f64::from(settings.rate);
                Schedule { first_ns: lane as f64 * gap_ns, interval_ns: settings.lanes() as f64 * gap_ns }
            });
            lanes.push(Lane { messages, sent: 0, unconfirmed: RangeSet::default(), schedule, held: false });
        }
        let write_max = (BATCH_BYTES / lanes[0].messages.bytes_each()).max(1) as u64;
        // A part of the window at a time, so that the broker works on one while the next is made.
        let part = (settings.in_flight() / (2 * settings.lanes() as u64).max(4)).clamp(1, write_max);
        let batch = match (u64::from(settings.tx), u64::from(settings.confirms)) {
            (tx @ 1.., _) => tx..=tx,
            _ if settings.rate > 0 => 1..=write_max,
            (_, 0) => part.div_ceil(2)..=part,
            (_, confirms) => part.min(confirms / 2).div_ceil(2).max(1)..=part,
        };
        let window = u64::from(settings.confirms) + u64::from(settings.tx);
        Ok(Self { connection, lanes, turn: 0, batch, write_max, window, transactional: settings.tx > 0 })
    }

    /// Puts one write's worth in the outbox. `claim` grants a number of messages within a range, or none.
    pub fn publish(&mut self, now_ns: u64, claim: impl Fn(RangeInclusive<u64>) -> u64, trace: &mut Trace) -> u64 {
        let (mut total, stuck) = (0, !self.connection.outbox.is_empty());
        for index in (self.turn..self.lanes.len()).chain(0..self.turn) {
            let lane = &mut self.lanes[index];
            let due = lane.schedule.map_or(u64::MAX, |schedule| schedule.due(now_ns).saturating_sub(lane.sent));
            let free = if self.window == 0 { u64::MAX } else { self.window - lane.unconfirmed.len() };
            let wanted = *self.batch.start()..=due.min(free).min(*self.batch.end());
            let count = if stuck || wanted.is_empty() { 0 } else { claim(wanted) };
            if count > 0 {
                self.append(index, count, now_ns, trace);
                self.turn = index + 1;
                total += count;
            }
            self.lanes[index].held = due - count >= *self.batch.start();
            if total >= self.write_max {
                break;
            }
        }
        total
    }

    fn append(&mut self, index: usize, count: u64, now_ns: u64, trace: &mut Trace) {
        let (lane, outbox) = (&mut self.lanes[index], &mut self.connection.outbox);
        if let Some(schedule) = lane.schedule.filter(|_| !lane.held) {
            trace.lag.record(schedule.time_ns(lane.sent + self.batch.start() - 1), now_ns);
        }
        for message in lane.sent..lane.sent + count {
            let time_ns = lane.schedule.map_or(now_ns, |schedule| schedule.time_ns(message));
            lane.messages.append(time_ns, outbox, &mut trace.audit);
        }
        if self.window > 0 {
            lane.unconfirmed.insert(lane.sent + 1..lane.sent + count + 1);
        }
        if self.transactional {
            outbox.method(index as u16 + 1, &Method::TxCommit);
        }
        lane.sent += count;
    }

    /// When the schedule next calls for a batch that the broker is not holding up.
    pub fn next_due_ns(&self) -> Option<u64> {
        let free = self.lanes.iter().filter(|lane| !lane.held);
        free.filter_map(|lane| Some(lane.schedule?.time_ns(lane.sent + self.batch.start() - 1))).min()
    }

    /// Handles what has been read, and says how many messages that settled.
    pub fn receive(&mut self, audit: &mut Audit) -> Result<u64, Error> {
        let mut settled = 0;
        while let Some((channel, incoming)) = self.connection.inbox.take()? {
            let Some(lane) = self.lanes.get_mut(usize::from(channel).wrapping_sub(1)) else {
                return Err(incoming.unexpected());
            };
            let (tag, multiple, refused) = match incoming {
                Incoming::Method(Method::BasicAck { tag, multiple }) => (tag, multiple, false),
                Incoming::Method(Method::BasicNack { tag, multiple, .. }) => (tag, multiple, true),
                Incoming::Method(Method::TxCommitOk) => (lane.sent, true, false),
                _ => return Err(incoming.unexpected()),
            };
            let before = lane.unconfirmed.len();
            lane.unconfirmed.remove(if multiple { 0 } else { tag }..tag.saturating_add(1));
            let count = before - lane.unconfirmed.len();
            settled += count;
            audit.nacked += if refused { count } else { 0 };
        }
        Ok(settled)
    }

    /// Whether the broker confirms or commits each message.
    pub fn is_answered(&self) -> bool {
        self.window > 0
    }
}
