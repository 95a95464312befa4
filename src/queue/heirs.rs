//! What a queue takes over from the [leaving](super::leaving) one that it replaces, besides ordinary messages.

use super::{Context, Queue};
use crate::message::{Batch, Moved, Traits};
use crate::store::Full;

impl Queue {
    /// Takes a batch that does not go into the lines. `None` if this one does.
    pub(super) fn inherit(&mut self, batch: &Batch, traits: Traits, cx: &mut Context) -> Option<Result<(), Full>> {
        match traits.moved? {
            Moved::Start => {
                let offset = batch.first().body().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
                if self.is_stream() {
                    cx.store.start_at(self.lines.line(0).lane, offset);
                }
                Some(Ok(()))
            }
            Moved::Keys => Some(self.keys.as_mut().map_or(Ok(()), |keys| keys.adopt(batch, cx))),
            Moved::Refused => Some(self.turn_away(batch, traits, cx)),
            Moved::Delivered | Moved::Waiting | Moved::Late => None,
        }
    }
}
