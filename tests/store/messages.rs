//! Numbered messages whose bodies can be checked.

use std::ops::Range;

use leveret::message::{Batch, BatchBuilder, Envelope};
use leveret::store::{LaneId, Store};

pub fn body(number: u64, len: usize) -> Vec<u8> {
    number.to_le_bytes().into_iter().cycle().take(len.max(8)).collect()
}

pub fn batch(numbers: Range<u64>, body_bytes: usize) -> Batch {
    let mut builder = BatchBuilder::default();
    numbers.for_each(|number| builder.push(&Envelope::default(), &body(number, body_bytes)));
    builder.finish().expect("a batch has messages")
}

/// The numbers of a batch's messages, which must be intact.
pub fn numbers(batch: &Batch) -> impl Iterator<Item = u64> {
    batch.iter().map(|message| {
        let number = u64::from_le_bytes(*message.body().first_chunk().unwrap());
        assert!(message.body() == body(number, message.body().len()), "message {number} is damaged");
        number
    })
}

pub fn contents(store: &mut Store, lane: LaneId) -> Vec<u64> {
    let mut found = Vec::new();
    store.scan(lane, 0..u64::MAX, |batch| found.extend(numbers(batch))).unwrap();
    found
}
