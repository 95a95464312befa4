//! What a group's leader does to replicated lanes, in the form that goes into the group's log.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::{LaneNumber, QueueId, Seq};
use crate::message::Batch;

/// Applying one again, or after later ones, changes nothing. Its encoding is part of the format on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub queue: QueueId,
    pub lane: LaneNumber,
    pub step: Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Append(Seq, Batch),
    /// It may reach past the lane's end, which then moves.
    Settle(Range<Seq>),
    Delivered(Seq),
    /// An append of the same batch as in the edit before. Only encoded edits have it.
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
        for at in (1..edits.len()).rev() {
            if let (true, Step::Append(first, _)) = (edits[at - 1].shares_batch(&edits[at]), &edits[at].step) {
                edits[at].step = Step::Again(*first);
            }
        }
        postcard::to_vec(&edits).expect("a vector takes any edits")
    }

    pub fn decode_all(encoded: &[u8]) -> Vec<Self> {
        let mut edits: Vec<Self> = postcard::from_bytes(encoded).expect("a leader of this version wrote the edits");
        for at in 1..edits.len() {
            if let (Step::Append(_, batch), Step::Again(first)) = (&edits[at - 1].step, &edits[at].step) {
                edits[at].step = Step::Append(*first, batch.clone());
            }
        }
        edits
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
        let encoded = Edit::encode_all(edits.clone());
        assert!(encoded.len() < 3 * one.bytes.len());
        let decoded = Edit::decode_all(&encoded);
        assert_eq!(format!("{decoded:?}"), format!("{edits:?}"));
        assert_eq!(Vec::from_iter(decoded.chunk_by(Edit::shares_batch).map(<[_]>::len)), [3, 2]);
    }
}
