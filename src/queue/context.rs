//! What the queues of one core share: the store, the mail, and the work that a turn may take.

use std::collections::VecDeque;
use std::ops::Range;

use super::Step;
use crate::base::limits::KIB;
use crate::base::{LaneNumber, QueueId, Seq, Slot};
use crate::mail::{Desk, Mail};
use crate::message::Batch;
use crate::store::{Full, LaneId, Need, Position, Store};

/// The work of one turn, in bytes read. It keeps a busy queue from holding up the core's other clients.
const TURN_BYTES: usize = 512 * KIB;
/// What a read and each message in it count for, besides their bytes.
const READ_BYTES: usize = 512;
const MESSAGE_BYTES: usize = 64;

/// The store is fetching the messages.
#[derive(Clone, Copy, Debug)]
pub struct Cold;

pub struct Context {
    pub desk: Desk,
    pub store: Store,
    grouped: bool,
    /// Mail that may leave once the log is synced that far.
    pledges: VecDeque<(Position, Mail)>,
    work_bytes: usize,
}

impl Context {
    pub fn new(desk: Desk, store: Store) -> Self {
        Self { desk, store, grouped: false, pledges: VecDeque::new(), work_bytes: 0 }
    }

    pub fn start_turn(&mut self) {
        self.work_bytes = 0;
    }

    /// A number for messages that are passed on now. An earlier leader's are lower, so its verdicts are not mistaken.
    pub(super) fn first_number(&self) -> u64 {
        self.desk.now_us << 10
    }

    pub fn is_spent(&self) -> bool {
        self.work_bytes >= TURN_BYTES
    }

    pub(super) fn is_half_spent(&self) -> bool {
        self.work_bytes >= TURN_BYTES / 2
    }

    /// Acts for queues of this group, if any. A commit then takes the place of a sync, and is all or nothing.
    #[inline]
    pub fn for_group<T>(&mut self, group: Option<Slot>, act: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.desk.outbox.group, group);
        let outcome = act(self);
        self.desk.outbox.group = outer;
        outcome
    }

    /// Makes appends that survive a crash all or not at all, unless they are part of such a group already.
    pub fn atomically<T>(
        &mut self,
        room_bytes: usize,
        appends: impl FnOnce(&mut Self) -> Result<T, Full>,
    ) -> Result<T, Full> {
        if self.grouped || self.desk.outbox.group.is_some() {
            return appends(self);
        }
        self.store.begin_group(room_bytes, Need::Ordinary)?;
        self.grouped = true;
        let outcome = appends(self);
        self.grouped = false;
        self.store.end_group();
        outcome
    }

    /// Sends mail to a channel or a queue once the log is synced up to `position`.
    pub fn pledge(&mut self, position: Position, mail: Mail) {
        if self.store.is_synced(position) || self.desk.outbox.group.is_some() {
            self.desk.outbox.post(mail);
        } else {
            self.pledges.push_back((position, mail));
        }
    }

    pub fn keep_pledges(&mut self) {
        while let Some((_, mail)) = self.pledges.pop_front_if(|(position, _)| self.store.is_synced(*position)) {
            self.desk.outbox.post(mail);
        }
    }

    /// Some messages from the start of `seqs`, counted against the turn.
    #[inline]
    pub(super) fn read(&mut self, lane: LaneId, seqs: Range<Seq>, bytes_max: usize) -> Step<Batch> {
        let batch = self.store.read(lane, seqs, bytes_max.min(Batch::FULL_BYTES)).ok_or(Cold)?;
        self.work_bytes += READ_BYTES + batch.bytes.len() + batch.count as usize * MESSAGE_BYTES;
        Ok(batch)
    }

    /// Visits the live messages of a lane, waiting for the disk.
    pub(super) fn scan(&mut self, lane: LaneId, mut seqs: Range<Seq>, mut each: impl FnMut(Seq, &Batch)) {
        while let Some(live) = self.store.live(lane).first_within(seqs.clone()) {
            let Some(batch) = self.store.read_now(lane, live.clone()) else { return };
            each(live.start, &batch);
            seqs.start = live.start + u64::from(batch.count);
        }
    }
}

/// Finds the lanes of one queue.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub queue: QueueId,
    pub durable: bool,
}

impl Lanes {
    pub fn open(self, number: LaneNumber, store: &mut Store) -> LaneId {
        store.open_lane(self.queue, number, self.durable)
    }

    pub fn clear(self, number: LaneNumber, store: &mut Store) {
        let lane = self.open(number, store);
        store.settle(lane, 0..store.next(lane));
    }
}
