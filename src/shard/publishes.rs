//! Storing published batches in their queues, and telling the sender once they are safe.

use std::ops::Range;

use smallvec::SmallVec;

use super::queues::Queues;
use crate::base::QueueId;
use crate::mail::{Publish, Receipt, Verdict};
use crate::queue::{Context, Intake};
use crate::store::{Full, LaneId, Position, Store};

/// What became of some publishes.
#[derive(Default)]
struct Fate {
    /// The places of the messages that some queue did not take.
    refused: Vec<Range<u64>>,
    logged: bool,
}

impl Fate {
    /// Says whether nothing was refused.
    fn report(self, receipt: Receipt, cx: &mut Context) -> bool {
        for places in &self.refused {
            let numbers = receipt.first + places.start..receipt.first + places.end;
            cx.desk.outbox.post(receipt.answer(Verdict::Refused(numbers)));
        }
        let position = if self.logged { cx.store.sync_appends() } else { Position::default() };
        cx.pledge(position, receipt.answer(Verdict::Handled { first: receipt.first }));
        self.refused.is_empty()
    }
}

/// The queues that take a batch whole, and their lanes.
type Takers = (SmallVec<QueueId, 4>, SmallVec<LaneId, 4>);

impl Queues {
    /// Takes a transaction or a single publish, and says whether nothing was refused.
    pub fn take(
        &mut self,
        publishes: Vec<Publish>,
        receipt: Option<Receipt>,
        is_transaction: bool,
        cx: &mut Context,
    ) -> bool {
        match (receipt.filter(|_| is_transaction), publishes.first()) {
            (None, Some(publish)) => self.publish(publish, receipt, cx),
            (receipt, _) => receipt.is_none_or(|receipt| self.commit(&publishes, receipt, cx)),
        }
    }

    pub fn publish(&mut self, publish: &Publish, receipt: Option<Receipt>, cx: &mut Context) -> bool {
        let mut fate = Fate::default();
        self.store(publish, receipt, &mut fate, cx);
        receipt.is_none_or(|receipt| fate.report(receipt, cx))
    }

    /// The log keeps all of a transaction's publishes or none.
    pub fn commit(&mut self, publishes: &[Publish], receipt: Receipt, cx: &mut Context) -> bool {
        let (mut fate, room_bytes) = (Fate::default(), publishes.iter().map(|it| self.room_for(it)).sum());
        let mut store_all = |cx: &mut Context| {
            publishes.iter().for_each(|publish| self.store(publish, Some(receipt), &mut fate, cx));
            Ok(())
        };
        if if room_bytes > 0 { cx.atomically(room_bytes, store_all) } else { store_all(cx) }.is_err() {
            fate.refused.push(0..1);
        }
        fate.report(receipt, cx)
    }

    /// The most that a publish can add to the log.
    fn room_for(&self, Publish { queues, batch, traits, .. }: &Publish) -> usize {
        let logging = queues.iter().filter_map(|id| self.get(*id)).filter(|queue| queue.logs(*traits));
        let own_bytes = logging.map(|queue| queue.own_room(batch)).reduce(|sum, bytes| sum + bytes);
        own_bytes.map_or(0, |bytes| bytes + Store::room_for(batch, queues.len()))
    }

    #[inline]
    fn store(&mut self, publish: &Publish, receipt: Option<Receipt>, fate: &mut Fate, cx: &mut Context) {
        let Publish { queues, batch, traits, .. } = publish;
        // Those that keep the batch as a transient one, and as a persistent one.
        let mut takers = [Takers::default(), Takers::default()];
        for &id in queues {
            let Some(queue) = self.stir(id).filter(|queue| queue.successor().is_none()) else {
                // A deleted queue needs nothing. One that has moved refuses: only a transaction is still addressed
                // to it here, and its parts must not reach the successor in two shares.
                fate.refused.extend(self.successor(id).map(|_| 0..batch.count.into()));
                continue;
            };
            match queue.intake(batch, *traits) {
                Intake::Whole { lane, persistent } => {
                    let (ids, lanes) = &mut takers[usize::from(persistent)];
                    ids.push(id);
                    lanes.push(lane);
                }
                Intake::Sifted => {
                    let mut refused = Vec::new();
                    match queue.sift(batch, *traits, &mut refused, cx) {
                        // Its own dead letters have them now, so a queue that sent them must not try again.
                        Ok(logged) if queue.keeps_refused() && receipt.is_some_and(Receipt::is_from_queue) => {
                            fate.logged |= logged;
                            continue;
                        }
                        Ok(logged) => fate.logged |= logged,
                        Err(Full) => refused.push(0..batch.count.into()),
                    }
                    fate.refused.append(&mut refused);
                }
            }
        }
        for ((ids, lanes), persistent) in takers.iter().zip([false, true]).filter(|((ids, _), _)| !ids.is_empty()) {
            let stored = match cx.store.append(lanes, batch, persistent) {
                // A publisher who asks for no confirm cannot be told, so memory has to do until the alarm stops it.
                Err(Full) if receipt.is_none() => cx.store.append(lanes, batch, false),
                other => other,
            };
            let Ok(logged) = stored else {
                fate.refused.push(0..batch.count.into());
                continue;
            };
            fate.logged |= logged;
            for &id in ids {
                if let Some(queue) = self.stir(id) {
                    queue.appended(batch, *traits, cx);
                }
            }
        }
    }
}
