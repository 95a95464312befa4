//! A queue that has become a replicated one. Its messages so far stay under its old id, until the forwarder has taken
//! them to the new.

use std::sync::Arc;

use super::forward::Cause;
use super::{Context, FIRST_SCHEDULE_LANE, Queue, Role};
use crate::base::QueueId;
use crate::mail::Span;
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

    pub(super) fn leave(&mut self, heir: QueueId, cx: &mut Context) {
        while let Some(span) = self.lines.most_urgent() {
            self.take(&span, None, cx);
            self.forwarder.push(span, Cause::Moved { heir, is_wrapped: false });
        }
        for Span { lane, seqs } in self.schedule.clear(&cx.store) {
            let (id, cause) =
                (self.lanes.open(lane, &mut cx.store), Cause::Moved { heir, is_wrapped: lane >= FIRST_SCHEDULE_LANE });
            cx.store.live(id).within(seqs).for_each(|seqs| self.forwarder.push(Span { lane, seqs }, cause));
        }
        self.schedule = Default::default();
        if self.forwarder.is_empty() && self.parked.is_none() {
            self.parked = Some(Vec::new());
            cx.desk.outbox.request(Request::Left(self.def.id), None);
        }
    }
}
