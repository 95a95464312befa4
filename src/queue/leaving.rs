//! A queue that has become a replicated one. Its messages so far stay under its old id, until the forwarder has taken
//! them to the new.

use std::sync::Arc;

use super::forward::Cause;
use super::{Context, FIRST_SCHEDULE_LANE, KEYS_LANE, Queue, REFUSED_LANE, Role, START_LANE};
use crate::base::{QueueId, Seq};
use crate::mail::Span;
use crate::message::{Batch, Envelope, Moved};
use crate::topology::{QueueDef, Request};

/// All that is known of a leaving queue.
pub fn nameless(id: QueueId) -> Arc<QueueDef> {
    let (vhost, name, arguments) = Default::default();
    Arc::new(QueueDef { id, vhost, name, durable: true, auto_delete: false, owner: None, arguments })
}

impl Queue {
    /// Its heir, once it has asked for its removal, which a late message might not outrun.
    #[inline]
    pub fn successor(&self) -> Option<QueueId> {
        if let (Role::Leaving(heir), Some(_)) = (self.role, &self.parked) { Some(heir) } else { None }
    }

    /// Starts passing on all that the queue had.
    pub(super) fn bequeath(&mut self, heir: QueueId, cx: &mut Context) {
        let (to_heir, whole) = (|part| Cause::Moved { heir, part, is_wrapped: false }, 0..Seq::MAX);
        let first = self.lines.line(0).lane;
        let start = cx.store.live(first).first().map_or(cx.store.next(first), |seqs| seqs.start);
        if start > 0 {
            let lane = self.lanes.open(START_LANE, &mut cx.store);
            let note = Batch::of(&Envelope::default(), &start.to_le_bytes());
            cx.store.append(&[lane], &note, false).expect("a transient batch needs no room in the log");
        }
        for (lane, part) in [(START_LANE, Moved::Start), (KEYS_LANE, Moved::Keys), (REFUSED_LANE, Moved::Refused)] {
            self.forward_all(Span { lane, seqs: whole.clone() }, to_heir(part), cx);
        }
        let waiting = std::mem::take(&mut self.schedule).clear(&cx.store);
        while let Some(span) = self.lines.most_urgent() {
            self.take(&span, None, cx);
        }
        for lane in (0..self.lines.levels()).rev() {
            let delivered = cx.store.delivered(self.lines.line(lane).lane).max(self.marks.end(lane));
            self.forward_all(Span { lane, seqs: 0..delivered }, to_heir(Moved::Delivered), cx);
            self.forward_all(Span { lane, seqs: delivered..Seq::MAX }, to_heir(Moved::Waiting), cx);
        }
        for span in waiting.into_iter().filter(|span| span.lane >= FIRST_SCHEDULE_LANE) {
            self.forward_all(span, Cause::Moved { heir, part: Moved::Waiting, is_wrapped: true }, cx);
        }
    }

    /// Passes on what has come since, and asks for the queue's removal once the heir has it all.
    pub(super) fn leave(&mut self, heir: QueueId, cx: &mut Context) {
        while let Some(span) = self.lines.most_urgent() {
            self.take(&span, None, cx);
            self.forwarder.push(span, Cause::Moved { heir, part: Moved::Late, is_wrapped: false });
        }
        if self.forwarder.is_empty() && self.parked.is_none() {
            self.parked = Some(Vec::new());
            cx.desk.outbox.request(Request::Left(self.def.id), None);
        }
    }
}
