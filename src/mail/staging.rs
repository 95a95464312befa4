//! Gathers routed messages into batches. Messages that go the same way share a batch even when others come between
//! them, as long as that changes the order in no queue.

use smallvec::SmallVec;

use super::{Publish, Receipt};
use crate::base::limits::KIB;
use crate::base::{CoreId, Hasher, Map, QueueId};
use crate::message::{Batch, BatchBuilder, Traits};

/// Only this many builders keep a large buffer between uses.
const LARGE_BUILDERS: usize = 8;
const SMALL_BUILDER_BYTES: usize = 8 * KIB;
const BUILDERS_KEPT: usize = 256;

/// A batch, and the queues that it goes to.
pub struct Parcel<'a> {
    pub queues: &'a [QueueId],
    pub batch: Batch,
    pub traits: Traits,
    /// The number that each message was staged under, if it had one.
    pub numbers: &'a [u32],
}

#[derive(Default)]
struct Slot {
    queues: SmallVec<QueueId, 2>,
    traits: Traits,
    builder: BatchBuilder,
    /// A message that came in a buffer of its own.
    single: Option<Batch>,
    numbers: Vec<u32>,
    /// No later slot goes to any of its queues.
    open: bool,
}

pub struct Staging {
    slots: Vec<Slot>,
    used: usize,
    /// The last slot that goes to each queue. It is not kept while there is only one slot.
    latest: Map<QueueId, usize>,
    current: usize,
}

impl Staging {
    pub fn new(hasher: Hasher) -> Self {
        Self { slots: Vec::new(), used: 0, latest: Map::with_hasher(hasher), current: 0 }
    }

    /// Where to push a message of this size, which goes to at least one queue.
    #[inline]
    pub fn builder(
        &mut self,
        queues: &[QueueId],
        traits: Traits,
        bytes: usize,
        number: Option<u32>,
    ) -> &mut BatchBuilder {
        let fits = |slot: &Slot| {
            let same_queues = slot.queues.len() == queues.len() && slot.queues.iter().zip(queues).all(|(a, b)| a == b);
            slot.open
                && same_queues
                && slot.traits == traits
                && slot.builder.encoded_bytes() + bytes <= Batch::FULL_BYTES
        };
        if !self.slots.get(self.current).is_some_and(fits) {
            let known = self.latest.get(&queues[0]).copied().filter(|at| fits(&self.slots[*at]));
            self.current = known.unwrap_or_else(|| self.open(queues, traits));
        }
        let slot = &mut self.slots[self.current];
        if let Some(number) = number {
            slot.numbers.push(number);
        }
        &mut slot.builder
    }

    /// Stages a large message without copying it.
    pub fn push_single(&mut self, queues: &[QueueId], traits: Traits, batch: Batch, number: Option<u32>) {
        let at = self.open(queues, traits);
        let slot = &mut self.slots[at];
        (slot.single, slot.open) = (Some(batch), false);
        slot.numbers.extend(number);
    }

    fn open(&mut self, queues: &[QueueId], traits: Traits) -> usize {
        let at = self.used;
        if at == 1 {
            self.latest.extend(self.slots[0].queues.iter().map(|queue| (*queue, 0)));
        }
        for queue in queues.iter().filter(|_| at > 0) {
            if let Some(earlier) = self.latest.insert(*queue, at) {
                self.slots[earlier].open = false;
            }
        }
        self.used += 1;
        if self.slots.len() < self.used {
            self.slots.push(Slot::default());
        }
        let slot = &mut self.slots[at];
        slot.queues.clear();
        slot.queues.extend(queues);
        (slot.traits, slot.open) = (traits, true);
        at
    }

    /// Hands over what is staged, in an order that is right for every queue.
    pub fn drain(&mut self, mut each: impl FnMut(Parcel<'_>)) {
        for (at, slot) in self.slots[..self.used].iter_mut().enumerate() {
            let bulky = at >= LARGE_BUILDERS && slot.builder.encoded_bytes() > SMALL_BUILDER_BYTES;
            if let Some(batch) = slot.single.take().or_else(|| slot.builder.finish()) {
                each(Parcel { queues: &slot.queues, batch, traits: slot.traits, numbers: &slot.numbers });
            }
            slot.numbers.clear();
            slot.open = false;
            if bulky {
                *slot = Slot::default();
            }
        }
        if std::mem::take(&mut self.used) > 1 {
            self.latest.clear();
            self.slots.truncate(BUILDERS_KEPT);
        }
    }
}

impl Parcel<'_> {
    /// Shares the batch out: one publish for each core that owns some of the queues.
    #[inline]
    pub fn for_each_core(self, cores: usize, receipt: Option<Receipt>, mut each: impl FnMut(CoreId, Publish)) {
        let Self { queues, batch, traits, .. } = self;
        if queues.len() == 1 || cores == 1 {
            return each(queues[0].core(cores), Publish { queues: queues.into(), batch, traits, receipt });
        }
        let mut sorted: SmallVec<QueueId, 16> = queues.into();
        sorted.sort_by_key(|queue| queue.core(cores));
        for share in sorted.chunk_by(|a, b| a.core(cores) == b.core(cores)) {
            each(share[0].core(cores), Publish { queues: share.into(), batch: batch.clone(), traits, receipt });
        }
    }
}
