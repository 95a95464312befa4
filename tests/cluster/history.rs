//! All that the clients of one queue have seen, and what must be true of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::client::Delivery;

/// A message's number is that of its connection times this, plus its place there.
pub const CONNECTION_STEP: u64 = 1 << 32;

#[derive(Default)]
pub struct History {
    /// A message is noted before it is sent, and no client sends one twice.
    sent: BTreeSet<u64>,
    pub confirmed: BTreeSet<u64>,
    pub nacked: usize,
    /// Confirmed, and not delivered yet.
    pub owed: BTreeSet<u64>,
    /// Whether each has come without `redelivered`.
    delivered: BTreeMap<u64, bool>,
    pub repeats: usize,
    /// Their acks were in a transaction that was committed.
    pub finished: BTreeSet<u64>,
    /// A stream's messages by their offsets.
    pub stream: Vec<u64>,
    /// The last message of each connection in it.
    latest: BTreeMap<u64, u64>,
    pub violations: Vec<String>,
}

impl History {
    pub fn send(&mut self, number: u64) {
        self.sent.insert(number);
    }

    pub fn answer(&mut self, number: u64, is_ack: bool) {
        self.nacked += usize::from(!is_ack);
        self.confirmed.extend(is_ack.then_some(number));
        self.owed.extend((is_ack && !self.delivered.contains_key(&number)).then_some(number));
    }

    fn require(&mut self, is_so: bool, delivery: Delivery, otherwise: &str) {
        self.violations.extend((!is_so).then(|| format!("{delivery:?} {otherwise}")));
    }

    pub fn deliver(&mut self, delivery: Delivery) {
        let Delivery { number, redelivered, offset, .. } = delivery;
        self.require(self.sent.contains(&number), delivery, "was never sent to this queue");
        self.owed.remove(&number);
        let before = self.delivered.get(&number).copied();
        self.delivered.insert(number, before == Some(true) || !redelivered);
        match offset.map(|offset| offset as usize) {
            None => {
                self.repeats += usize::from(before.is_some());
                // Consumers on two nodes may note their deliveries in either order.
                self.require(redelivered || before != Some(true), delivery, "is a repeat without `redelivered`");
                self.require(!self.finished.contains(&number), delivery, "has come after the commit of its ack");
            }
            Some(offset) if offset < self.stream.len() => {
                self.require(self.stream[offset] == number, delivery, "is not what was at its offset before")
            }
            Some(offset) => {
                self.require(offset == self.stream.len(), delivery, "follows a gap");
                self.require(before.is_none(), delivery, "is in the stream twice");
                let previous = self.latest.insert(number / CONNECTION_STEP, number);
                self.require(previous < Some(number), delivery, "was overtaken");
                self.stream.push(number);
            }
        }
    }
}

#[test]
fn the_checker_notices_each_kind_of_violation() {
    let of_queue = |number, redelivered| Delivery { tag: 0, number, redelivered, offset: None, returns: None };
    let of_stream = |number, offset| Delivery { offset: Some(offset), ..of_queue(number, false) };
    for (deliveries, violation) in [
        (vec![of_queue(9, false)], "never sent"),
        (vec![of_queue(0, false), of_queue(0, true), of_queue(0, false)], "without `redelivered`"),
        (vec![of_queue(2, true)], "after the commit"),
        (vec![of_stream(0, 0), of_stream(1, 0)], "at its offset"),
        (vec![of_stream(0, 1)], "a gap"),
        (vec![of_stream(0, 0), of_stream(0, 1)], "twice"),
        (vec![of_stream(1, 0), of_stream(0, 1)], "overtaken"),
    ] {
        let mut history = History { sent: (0..4).collect(), finished: [2].into(), ..History::default() };
        history.answer(3, true);
        deliveries.into_iter().for_each(|delivery| history.deliver(delivery));
        assert!(history.violations[0].contains(violation), "{:?}", history.violations);
        assert_eq!(history.owed, [3].into());
    }
}
