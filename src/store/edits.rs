//! What a group's leader does to replicated lanes, in the form that goes into the group's log.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::{LaneNumber, QueueId, Seq};
use crate::message::Batch;

/// Applying one again, or after later ones, changes nothing.
#[derive(Clone, Debug)]
pub struct Edit {
    pub queue: QueueId,
    pub lane: LaneNumber,
    pub step: Step,
}

#[derive(Clone, Debug)]
pub enum Step {
    Append(Seq, Batch),
    /// It may reach past the lane's end, which then moves.
    Settle(Range<Seq>),
    Delivered(Seq),
}

/// A step as the format on disk has it.
#[derive(Serialize, Deserialize)]
enum Encoded {
    Append(Seq, Batch),
    Settle(Range<Seq>),
    Delivered(Seq),
    /// An append of the same batch as in the edit before.
    Again(Seq),
}

impl Edit {
    /// Whether both append the very same bytes, as the queues of a fan-out do, and each to a lane of its own.
    pub fn shares_batch(&self, next: &Self) -> bool {
        let bytes =
            |edit: &Self| if let Step::Append(_, it) = &edit.step { Some(it.bytes.as_ptr_range()) } else { None };
        self.queue < next.queue && bytes(self).is_some() && bytes(self) == bytes(next)
    }

    /// A batch is written once, however many queues get it.
    pub fn encode_all(mut edits: Vec<Self>) -> Vec<u8> {
        // The notes that go with a batch must not come between its appends.
        edits.sort_by_key(|edit| edit.lane);
        let encode = |(at, edit): (usize, &Self)| {
            let step = match edit.step.clone() {
                Step::Append(first, _) if at > 0 && edits[at - 1].shares_batch(edit) => Encoded::Again(first),
                Step::Append(first, batch) => Encoded::Append(first, batch),
                Step::Settle(seqs) => Encoded::Settle(seqs),
                Step::Delivered(end) => Encoded::Delivered(end),
            };
            (edit.queue, edit.lane, step)
        };
        postcard::to_vec(&Vec::from_iter(edits.iter().enumerate().map(encode))).expect("a vector takes any edits")
    }

    pub fn decode_all(encoded: &[u8]) -> Vec<Self> {
        let mut last = None;
        let decode = |(queue, lane, step)| {
            let step = match step {
                Encoded::Append(first, batch) => Step::Append(first, last.insert(batch).clone()),
                Encoded::Again(first) => Step::Append(first, last.clone()?),
                Encoded::Settle(seqs) => Step::Settle(seqs),
                Encoded::Delivered(end) => Step::Delivered(end),
            };
            Some(Self { queue, lane, step })
        };
        let edits = postcard::from_bytes::<Vec<_>>(encoded).ok().and_then(|all| all.into_iter().map(decode).collect());
        edits.expect("a leader of this version wrote the edits")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Envelope;

    #[test]
    fn a_fan_out_is_encoded_once_and_comes_back_for_each_queue() {
        let [one, other] = [1, 2].map(|byte| Batch::of(&Envelope::default(), &[byte; 1000]));
        let append =
            |(id, batch): (u64, &Batch)| Edit { queue: QueueId(id), lane: 0, step: Step::Append(id, batch.clone()) };
        let edits: Vec<_> = (1..).zip([&one, &one, &one, &other, &other]).map(append).collect();
        let notes: Vec<_> =
            (1..6).map(|id| Edit { queue: QueueId(id), lane: 258, step: Step::Settle(0..id) }).collect();
        let encoded = Edit::encode_all(edits.iter().zip(&notes).flat_map(<[_; 2]>::from).cloned().collect());
        assert!(encoded.len() < 3 * one.bytes.len());
        let decoded = Edit::decode_all(&encoded);
        assert_eq!(format!("{decoded:?}"), format!("{:?}", [edits, notes].concat()));
        assert_eq!(Vec::from_iter(decoded[..5].chunk_by(Edit::shares_batch).map(<[_]>::len)), [3, 2]);
    }
}
