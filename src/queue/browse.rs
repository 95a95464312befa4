//! Looking at a queue's messages without changing anything. An offset is found in the index, and only the page is
//! read. The host takes a [`Browse`] to the queue's core turn after turn, until it is done.

use super::{Context, FIRST_SCHEDULE_LANE, Progress, Queue, schedule::Waiting};
use crate::base::{LaneNumber, Seq, Time};
use crate::message::Batch;

/// How many stretches of messages one turn passes over. A queue without holes is one stretch.
const STRETCHES_A_TURN: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// A consumer holds it, or it is a dead letter that its target has not confirmed.
    Unacked,
    /// It waits for a retry until then.
    Scheduled(Time),
}

pub struct Glimpse {
    /// The one message.
    pub batch: Batch,
    pub state: State,
    pub redelivered: bool,
    pub age_ms: u64,
    /// How many messages come after it.
    pub followers: u64,
}

/// The order is that of delivery: by falling priority, and then by arrival. Copies that wait in the schedule are last.
#[derive(Default)]
pub struct Browse {
    /// Empty this between turns.
    pub found: Vec<Glimpse>,
    offset: u64,
    end: u64,
    /// How many messages are behind the cursor.
    passed: u64,
    /// The lanes that are left, with the current one last. `None` before the first turn.
    lanes: Option<Vec<LaneNumber>>,
    cursor: Seq,
    total: u64,
}

impl Browse {
    pub fn new(offset: u64, count: u64) -> Self {
        Self { offset, end: offset.saturating_add(count), ..Self::default() }
    }
}

impl Queue {
    pub fn browse(&self, browse: &mut Browse, cx: &mut Context) -> Progress {
        let lanes = browse.lanes.get_or_insert_with(|| {
            let shelves = cx.store.filled_lanes(self.def.id).into_iter().filter(|lane| *lane >= FIRST_SCHEDULE_LANE);
            let lanes: Vec<_> = shelves.rev().chain(0..self.lines.levels()).collect();
            for &number in &lanes {
                let lane = self.lanes.open(number, &mut cx.store);
                browse.total += cx.store.live(lane).len();
            }
            lanes
        });
        for _ in 0..STRETCHES_A_TURN {
            let Some(&number) = lanes.last().filter(|_| browse.passed < browse.end) else { return Progress::Done };
            let lane = self.lanes.open(number, &mut cx.store);
            let Some(seqs) = cx.store.live(lane).first_within(browse.cursor..Seq::MAX) else {
                lanes.pop();
                browse.cursor = 0;
                continue;
            };
            let mut count = (seqs.end - seqs.start).min(browse.offset.saturating_sub(browse.passed));
            if count == 0 {
                let wanted = seqs.start..seqs.end.min(seqs.start.saturating_add(browse.end - browse.passed));
                let Ok(batch) = cx.read(lane, wanted, usize::MAX) else { return Progress::Waiting };
                for message in batch.iter() {
                    let (seq, now) = (seqs.start + count, cx.desk.now);
                    let (message, state, redelivered) = if number >= FIRST_SCHEDULE_LANE {
                        let (message, waiting) = Waiting::unwrap(message);
                        (message, State::Scheduled(waiting.due), true)
                    } else {
                        let mark = self.marks.at(number, seq);
                        let state = match mark.filter(|mark| mark.due > now) {
                            _ if self.lines.ready(number).contains(seq) => State::Ready,
                            Some(mark) => State::Scheduled(mark.due),
                            None => State::Unacked,
                        };
                        (message, state, mark.is_some() || (state == State::Ready && seq < cx.store.delivered(lane)))
                    };
                    count += 1;
                    browse.found.push(Glimpse {
                        batch: Batch::prefix(&batch.bytes.slice_ref(message.as_bytes()), 0, 1, 0),
                        state,
                        redelivered,
                        age_ms: now.ms_since(message.time()),
                        followers: browse.total.saturating_sub(browse.passed + count),
                    });
                }
            }
            (browse.cursor, browse.passed) = (seqs.start + count, browse.passed + count);
            if !browse.found.is_empty() && cx.is_half_spent() {
                break;
            }
        }
        Progress::More
    }
}
