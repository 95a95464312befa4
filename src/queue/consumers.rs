//! A queue's consumers, and whose turn it is.

use std::collections::VecDeque;

use crate::base::{ConsumerId, Hasher, Map, Seq, Time};
use crate::mail::{CREDIT_BYTES, Subscription};

pub struct Consumer {
    /// 0 is no limit.
    prefetch: u64,
    pub unacked: u64,
    pub no_ack: bool,
    /// One large message may overdraw it.
    pub credit_bytes: i64,
    pub gate: Gate,
    /// The next message of a stream to look at, and how recent it must be.
    pub cursor: (Seq, Time),
    priority: i64,
    /// Its place in the order of arrival.
    rank: u64,
    /// Whether it is in the rotation.
    listed: bool,
}

/// Where a consumer stands with its channel's shared prefetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// It asks for permits when its turn comes.
    Shut,
    Asked,
    Permits(u32),
}

impl Consumer {
    /// How many messages it can take now, or could with permits.
    pub fn room(&self) -> u64 {
        let by_prefetch = if self.prefetch == 0 { u64::MAX } else { self.prefetch.saturating_sub(self.unacked) };
        match self.gate {
            _ if self.credit_bytes <= 0 => 0,
            Gate::Open | Gate::Shut => by_prefetch,
            Gate::Asked => 0,
            Gate::Permits(permits) => by_prefetch.min(permits.into()),
        }
    }

    pub fn charge(&mut self, count: u32, bytes: usize) {
        self.unacked += u64::from(count);
        self.credit_bytes -= bytes as i64;
        if let Gate::Permits(permits) = &mut self.gate {
            *permits -= count;
        }
    }
}

pub struct Consumers {
    all: Map<ConsumerId, Consumer>,
    /// Those with room, by falling priority and then by turn.
    rotation: VecDeque<(i64, ConsumerId)>,
    arrivals: u64,
    pub exclusive: bool,
    single: bool,
    active: Option<ConsumerId>,
    /// A single active consumer that has gone, and how many messages it must settle before the next takes over.
    leaving: Option<(ConsumerId, u64)>,
}

impl Consumers {
    pub fn new(hasher: Hasher) -> Self {
        let (all, rotation) = (Map::with_hasher(hasher), VecDeque::new());
        Self { all, rotation, arrivals: 0, exclusive: false, single: false, active: None, leaving: None }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.all.keys().copied()
    }

    pub fn is_single(&self) -> bool {
        self.single
    }

    pub fn active(&self) -> Option<ConsumerId> {
        self.active
    }

    pub fn set_single(&mut self, single: bool) {
        if std::mem::replace(&mut self.single, single) != single {
            (self.active, self.leaving) = (None, None);
            self.rotation.clear();
            self.all.values_mut().for_each(|consumer| consumer.listed = false);
            self.hand_over();
            self.ids().collect::<Vec<_>>().into_iter().for_each(|id| self.offer(id));
        }
    }

    pub fn add(&mut self, subscription: &Subscription, cursor: (Seq, Time)) {
        let Subscription { consumer: id, prefetch, gated, exclusive, no_ack, priority, .. } = *subscription;
        let (gate, credit_bytes) = (if gated { Gate::Shut } else { Gate::Open }, CREDIT_BYTES as i64);
        self.arrivals += 1;
        self.exclusive = exclusive;
        let (prefetch, rank) = (prefetch.into(), self.arrivals);
        self.all.insert(
            id,
            Consumer { prefetch, unacked: 0, no_ack, credit_bytes, gate, cursor, priority, rank, listed: false },
        );
        self.hand_over();
        self.offer(id);
    }

    /// Removes a consumer, if it is there. With `drains`, its successor waits for what it holds.
    pub fn remove(&mut self, id: ConsumerId, drains: bool) -> bool {
        let Some(consumer) = self.all.remove(&id) else { return false };
        if let Some(at) = consumer.listed.then(|| self.rotation.iter().position(|(_, other)| *other == id)).flatten() {
            self.rotation.remove(at);
        }
        self.exclusive = false;
        if self.active.take_if(|active| *active == id).is_some() {
            self.leaving = (drains && consumer.unacked > 0).then_some((id, consumer.unacked));
            self.hand_over();
        }
        true
    }

    fn hand_over(&mut self) {
        if self.single && self.active.is_none() && self.leaving.is_none() {
            let first = self.all.iter().max_by_key(|(_, consumer)| (consumer.priority, !consumer.rank));
            self.active = first.map(|(id, _)| *id);
            self.active.into_iter().for_each(|id| self.offer(id));
        }
    }

    /// Notes that messages of a consumer were settled, in any way.
    #[inline]
    pub fn settled(&mut self, id: ConsumerId, count: u64) {
        self.update(id, |consumer| consumer.unacked -= count);
        if let Some((_, held)) = self.leaving.as_mut().filter(|(leaving, _)| *leaving == id) {
            *held -= count;
            self.leaving.take_if(|(_, held)| *held == 0);
            self.hand_over();
        }
    }

    /// Changes a consumer, if it is there, and lists it if it has room then.
    #[inline]
    pub fn update(&mut self, id: ConsumerId, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(&id) else { return };
        change(consumer);
        if !consumer.listed && consumer.room() > 0 && (!self.single || self.active == Some(id)) {
            consumer.listed = true;
            let priority = consumer.priority;
            match self.rotation.back() {
                Some((last, _)) if *last < priority => {
                    self.rotation
                        .insert(self.rotation.partition_point(|(other, _)| *other >= priority), (priority, id));
                }
                _ => self.rotation.push_back((priority, id)),
            }
        }
    }

    fn offer(&mut self, id: ConsumerId) {
        self.update(id, |_| {});
    }

    /// How many consumers may have room.
    pub fn listed(&self) -> usize {
        self.rotation.len()
    }

    /// The consumer whose turn it is, and how many share its priority, itself included.
    #[inline]
    pub fn front(&self) -> Option<(ConsumerId, &Consumer, usize)> {
        let (priority, id) = *self.rotation.front()?;
        let all_equal = self.rotation.back()?.0 == priority;
        let peers = if all_equal {
            self.rotation.len()
        } else {
            self.rotation.partition_point(|(other, _)| *other == priority)
        };
        Some((id, self.all.get(&id)?, peers))
    }

    /// Ends the turn of the consumer at the front.
    #[inline]
    pub fn rotate(&mut self, change: impl FnOnce(&mut Consumer)) {
        if let Some((_, id)) = self.rotation.pop_front() {
            self.update(id, |consumer| {
                consumer.listed = false;
                change(consumer);
            });
        }
    }
}
