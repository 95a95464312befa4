//! Messages that wait for a time, in any number and in bounded memory.
//!
//! A message goes to the end of the lane whose fixed wait is a little less than its own, so each lane is in order of
//! time and only its head needs watching. Once that wait is over, the message's place goes into the agenda for the
//! rest. If the agenda is crowded it moves to a lane with a shorter wait instead, at most a sixteenth of the last.

use std::collections::{BTreeMap, BTreeSet};

use super::agenda::Agenda;
use super::context::Lanes;
use super::{Context, FIRST_SCHEDULE_LANE, Step};
use crate::base::{LaneNumber, Seq, Time};
use crate::mail::{Desk, Span};
use crate::message::{Batch, BatchBuilder, Envelope, Message, Traits};
use crate::store::{Full, LaneId, Store};

/// How long before it is due a message is looked at, at least. It leaves time to fetch it from the disk.
const LEAD_MS: u64 = 30;
/// Lanes for each doubling of the wait.
const STEPS: u64 = 16;
/// Past this many spans, the agenda takes only those that are about to be due.
const AGENDA_SPANS: usize = 1 << 16;
/// A queue that is behind needs many more, to find what is due first. Past this, memory counts for more than order.
const AGENDA_SPANS_MAX: usize = 1 << 20;
/// More than a core takes messages in a millisecond.
const TICKETS_A_MS: u64 = 1 << 16;

/// What the wrapper of a message in a lane says: little-endian, in place of its properties.
#[derive(Clone, Copy)]
pub struct Waiting {
    pub due: Time,
    /// For a retry, how often the message has returned. For a delay, a [ticket](Schedule::next_ticket).
    pub number: u64,
}

impl Waiting {
    pub fn unwrap(wrapper: Message<'_>) -> (Message<'_>, Self) {
        let (numbers, _) = wrapper.wire_parts().1.as_chunks();
        let [due, number] = [0, 1].map(|at| u64::from_le_bytes(numbers[at]));
        (Message::first_of(wrapper.body()), Self { due: Time(due), number })
    }
}

/// The lane for a message that has this long to go.
fn lane_for(remaining_ms: u64) -> LaneNumber {
    let wait_ms = remaining_ms.saturating_sub(LEAD_MS);
    let doublings = (wait_ms / STEPS).checked_ilog2().unwrap_or(0);
    FIRST_SCHEDULE_LANE
        + if doublings == 0 { 0 } else { (u64::from(doublings - 1) * STEPS + (wait_ms >> doublings)) as LaneNumber }
}

fn wait_ms(lane: LaneNumber) -> u64 {
    let step = u64::from(lane - FIRST_SCHEDULE_LANE);
    if step == 0 { 0 } else { (STEPS + step % STEPS) << (step / STEPS) }
}

/// Messages on their way into the lanes, by lane and by whether they are persistent.
#[derive(Default)]
pub struct Pending {
    batches: Vec<(LaneNumber, bool, BatchBuilder)>,
    /// The last batch of each lane.
    latest: BTreeMap<LaneNumber, usize>,
    /// What to reserve for the first batch, which is mostly the only one.
    expected_bytes: usize,
}

impl Pending {
    pub fn for_batch(batch: &Batch) -> Self {
        let wrapper_bytes = Envelope::default().encoded_bytes() + size_of::<[u64; 2]>();
        Self { expected_bytes: batch.bytes.len() + batch.count as usize * wrapper_bytes, ..Self::default() }
    }

    pub fn push(&mut self, message: Message<'_>, waiting: Waiting, persistent: bool, now: Time) {
        let (Self { batches, latest, expected_bytes }, lane) = (self, lane_for(waiting.due.ms_since(now)));
        let at = latest.entry(lane).or_insert(batches.len());
        if batches.get(*at).is_none_or(|(_, same, _)| *same != persistent) {
            *at = batches.len();
            batches.push((lane, persistent, BatchBuilder::with_capacity(std::mem::take(expected_bytes))));
        }
        let numbers = [waiting.due.0, waiting.number].map(u64::to_le_bytes);
        let wrapper = Envelope { time: now, properties: numbers.as_flattened(), ..Envelope::default() };
        batches[*at].2.push(&wrapper, message.as_bytes());
    }
}

#[derive(Clone, Copy)]
struct Shelf {
    lane: LaneId,
    /// Messages before this one are in the agenda, or have left.
    cursor: Seq,
    /// Whether it is in `looks`.
    watched: bool,
}

#[derive(Default)]
pub struct Schedule {
    shelves: BTreeMap<LaneNumber, Shelf>,
    /// When to look at the cursor of each lane that has messages there.
    looks: BTreeSet<(Time, LaneNumber)>,
    agenda: Agenda,
    len: u64,
    tickets: u64,
}

impl Schedule {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_crowded(&self) -> bool {
        self.agenda.spans() >= AGENDA_SPANS
    }

    /// Messages that are due together leave in the order of their tickets, whichever lanes they have been through.
    /// Those that come in one millisecond share a place in the agenda, however many batches bring them.
    pub fn next_ticket(&mut self, now: Time) -> u64 {
        self.tickets = (self.tickets + 1).max(now.0 * TICKETS_A_MS);
        self.tickets
    }

    pub fn recover(&mut self, number: LaneNumber, lanes: Lanes, store: &mut Store) {
        let lane = self.watch(number, Time(0), lanes, store);
        self.len += store.live(lane).len();
    }

    fn watch(&mut self, number: LaneNumber, at: Time, lanes: Lanes, store: &mut Store) -> LaneId {
        let new = || Shelf { lane: lanes.open(number, store), cursor: 0, watched: false };
        let shelf = self.shelves.entry(number).or_insert_with(new);
        if !std::mem::replace(&mut shelf.watched, true) {
            self.looks.insert((at, number));
        }
        shelf.lane
    }

    /// Appends messages to their lanes, and says whether any went to the log.
    pub fn store(&mut self, pending: Pending, lanes: Lanes, cx: &mut Context) -> Result<bool, Full> {
        let mut logged = false;
        for (number, persistent, mut builder) in pending.batches {
            let Some(batch) = builder.finish() else { continue };
            let lane = self.watch(number, cx.desk.now.plus_ms(wait_ms(number)), lanes, &mut cx.store);
            logged |= cx.store.append(&[lane], &batch, persistent)?;
            self.len += u64::from(batch.count);
        }
        Ok(logged)
    }

    /// Keeps the place of messages until they are due.
    pub fn hold(&mut self, span: Span, due: Time) {
        self.hold_with_ticket(span, due, 0);
    }

    fn hold_with_ticket(&mut self, span: Span, due: Time, ticket: u64) {
        if span.count() > 0 {
            self.len += span.count();
            self.agenda.push(span, due, ticket);
        }
    }

    fn next_look(&self) -> Time {
        self.looks.first().map_or(Time::NEVER, |(at, _)| *at)
    }

    /// When there is something to do next.
    #[inline]
    pub fn next_due(&self) -> Time {
        self.next_look().min(self.agenda.next_due())
    }

    /// A lane that is overdue for a look may hold earlier messages, so it holds back the later ones.
    pub fn pop_due(&mut self, desk: &mut Desk) -> Option<Span> {
        let (due, span) = self.agenda.pop(desk.now.min(self.next_look().plus_ms(LEAD_MS - 1)))?;
        self.len -= span.count();
        desk.stats.late_ms.add(desk.now.ms_since(due), span.count());
        Some(span)
    }

    /// Moves on the messages whose wait in a lane is over. A cold lane holds up no other. A queue that is behind
    /// works off the agenda first, so that it does not fill with messages that must wait anyway.
    pub fn look_ahead(&mut self, lanes: Lanes, keeps_all: bool, cx: &mut Context) -> Step {
        let (mut outcome, mut again) = (Ok(()), Vec::new());
        while self.next_look() <= cx.desk.now.min(self.agenda.next_due()) {
            let Some((at, number)) = self.looks.pop_first() else { break };
            match self.look(number, lanes, keeps_all, cx) {
                Ok(Some(next)) => drop(self.looks.insert((next, number))),
                Ok(None) => drop(self.shelves.entry(number).and_modify(|shelf| shelf.watched = false)),
                Err(cold) => {
                    outcome = Err(cold);
                    again.push((at, number));
                }
            }
            if cx.is_half_spent() {
                break;
            }
        }
        self.looks.extend(again);
        outcome
    }

    /// Deals with one batch at a lane's cursor, and says when to look again.
    fn look(&mut self, number: LaneNumber, lanes: Lanes, keeps_all: bool, cx: &mut Context) -> Step<Option<Time>> {
        let (Shelf { lane, cursor, .. }, now) = (self.shelves[&number], cx.desk.now);
        let Some(seqs) = cx.store.live(lane).first_within(cursor..Seq::MAX) else { return Ok(None) };
        if self.agenda.spans() >= AGENDA_SPANS_MAX {
            return Ok(Some(now.plus_ms(1)));
        }
        let batch = cx.read(lane, seqs.clone(), usize::MAX)?;
        let (mut next, mut end) = (now, seqs.start);
        // Neighbours with the same fate: what the first waits for, and whether they move.
        let (mut spans, mut moving) = (Vec::<(Span, Waiting, bool)>::new(), Pending::default());
        for wrapper in batch.iter() {
            next = wrapper.time().plus_ms(wait_ms(number));
            if next > now {
                break;
            }
            let ((message, waiting), span) = (Waiting::unwrap(wrapper), Span::new(number, end, 1));
            let moves = self.is_crowded() && lane_for(waiting.due.ms_since(now)) > FIRST_SCHEDULE_LANE;
            if moves {
                moving.push(message, waiting, keeps_all || Traits::of(&message.properties()).persistent, now);
            }
            let fate = |waiting: Waiting, moves| (waiting.due, waiting.number / TICKETS_A_MS, moves);
            if !spans
                .last_mut()
                .is_some_and(|(last, first, moved)| fate(*first, *moved) == fate(waiting, moves) && last.join(&span))
            {
                spans.push((span, waiting, moves));
            }
            end += 1;
        }
        let room_bytes = super::intake::room_for(&batch);
        let moved = !moving.batches.is_empty() && cx.atomically(room_bytes, |cx| self.store(moving, lanes, cx)).is_ok();
        for (span, Waiting { due, number }, moves) in spans {
            self.len -= span.count();
            if moves && moved { cx.store.settle(lane, span.seqs) } else { self.hold_with_ticket(span, due, number) }
        }
        self.shelves.entry(number).and_modify(|shelf| shelf.cursor = end);
        Ok(Some(next))
    }

    /// Gives up every message, and says which they were.
    pub fn clear(&mut self, store: &Store) -> Vec<Span> {
        let held = std::mem::take(&mut self.agenda).into_spans();
        let shelved =
            self.shelves.iter().map(|(&lane, shelf)| Span { lane, seqs: shelf.cursor..store.next(shelf.lane) });
        self.len = 0;
        held.chain(shelved).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_waits_almost_as_long_as_its_messages_and_never_longer() {
        let mut rng = fastrand::Rng::with_seed(1);
        let large = (0..10_000).map(|_| rng.u64(..) >> rng.u32(0..64));
        for remaining_ms in (0..5000).chain([u64::MAX]).chain(large) {
            let (allowed_ms, wait_ms) = (remaining_ms.saturating_sub(LEAD_MS), wait_ms(lane_for(remaining_ms)));
            assert!(wait_ms <= allowed_ms, "{remaining_ms}");
            assert!(allowed_ms - wait_ms <= (allowed_ms / STEPS).max(2 * STEPS), "{remaining_ms}");
        }
    }
}
