//! Which line a message joins, and whose turn it is. A classic queue has a line for each priority, and serves the
//! highest. A quorum queue gets a second line with its first urgent message, and serves both.

use super::{Context, Queue, Step};
use crate::base::LaneNumber;
use crate::mail::Span;
use crate::message::{Batch, Message};
use crate::topology::QueueType;
use crate::wire::Properties;

const URGENT_LANE: LaneNumber = 1;
const URGENT_PRIORITY_MIN: u8 = 5;
/// How many urgent messages go before a normal one.
const URGENT_TURNS: u64 = 2;

fn is_urgent(properties: &Properties<'_>) -> bool {
    properties.priority >= Some(URGENT_PRIORITY_MIN)
}

impl Queue {
    /// A group keeps its order, whatever its priorities.
    fn heeds_urgency(&self) -> bool {
        self.options.kind == QueueType::Quorum && self.groups.is_none()
    }

    /// Whether some of a batch may belong in another line than the first.
    #[inline]
    pub(super) fn sorts(&self, batch: &Batch) -> bool {
        let is_urgent = |it: Message<'_>| Properties::has_priority(it.wire_parts().1) && is_urgent(&it.properties());
        self.options.max_priority > Some(0) || (self.heeds_urgency() && batch.iter().any(is_urgent))
    }

    pub(super) fn line_for(&mut self, properties: &Properties<'_>, cx: &mut Context) -> LaneNumber {
        if self.heeds_urgency() && is_urgent(properties) {
            self.lines.open_up_to(URGENT_LANE, self.lanes, &mut cx.store);
            return URGENT_LANE;
        }
        properties.priority.min(self.options.max_priority).unwrap_or(0).into()
    }

    /// The ready messages that may go out next.
    #[inline]
    pub(super) fn head(&mut self, cx: &mut Context) -> Step<Option<Span>> {
        match (self.lines.most_urgent(), &mut self.groups) {
            (Some(urgent), None) if urgent.lane == URGENT_LANE && self.options.kind == QueueType::Quorum => {
                self.take_turns(urgent, cx).map(Some)
            }
            // Urgent messages from before a policy brought groups go first.
            (Some(Span { lane: 0, .. }) | None, Some(groups)) => {
                Ok(groups.head(self.lines.line(0), cx)?.map(|seqs| Span { lane: 0, seqs }))
            }
            (head, _) => Ok(head),
        }
    }

    /// A normal message uses its turn only if it is older than the next urgent one.
    fn take_turns(&mut self, urgent: Span, cx: &mut Context) -> Step<Span> {
        let Some(normal) = self.lines.ready(0).first() else { return Ok(urgent) };
        let turns_left = URGENT_TURNS.saturating_sub(self.urgent_in_a_row);
        let urgent = Span::new(urgent.lane, urgent.seqs.start, urgent.count().min(turns_left.max(1)));
        let normal = Span::new(0, normal.start, 1);
        let mut time_of =
            |it: &Span| cx.read(self.lines.line(it.lane).lane, it.seqs.clone(), 1).map(|it| it.first().time());
        Ok(if turns_left == 0 && time_of(&normal)? < time_of(&urgent)? { normal } else { urgent })
    }

    #[inline]
    pub(super) fn count_turn(&mut self, delivered: &Span) {
        if self.heeds_urgency() {
            let is_ahead = delivered.lane == URGENT_LANE && !self.lines.ready(0).is_empty();
            self.urgent_in_a_row = if is_ahead { self.urgent_in_a_row + delivered.count() } else { 0 };
        }
    }
}
