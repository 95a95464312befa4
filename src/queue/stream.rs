//! Reading a stream. Its messages stay ready until its limits drop them, and each consumer has a cursor.

use super::consumers::Gate;
use super::{Context, Queue, Step};
use crate::base::{Seq, Time};
use crate::mail::{Delivery, Event, Span, StreamOffset};
use crate::stats::Flow;

const OFFSET_HEADER: &[u8] = b"x-stream-offset";

impl Queue {
    pub(super) fn stream_cursor(&mut self, offset: StreamOffset, cx: &Context) -> (Seq, Time) {
        let lane = self.lines.line(0).lane;
        match offset {
            StreamOffset::First => (0, Time(0)),
            StreamOffset::Last => (self.lines.last_batch, Time(0)),
            StreamOffset::Next => (cx.store.next(lane), Time(0)),
            StreamOffset::At(seq) => (seq.min(cx.store.next(lane)), Time(0)),
            StreamOffset::Since(time) => (cx.store.seek(lane, time), time),
        }
    }

    /// A consumer whose messages are cold holds up no other.
    pub(super) fn dispatch_stream(&mut self, cx: &mut Context) -> Step {
        let (mut outcome, mut idle_turns) = (Ok(()), 0);
        while idle_turns < self.consumers.listed() && !cx.is_spent() {
            let listed = self.consumers.listed();
            match self.feed_reader(cx) {
                Ok(true) => idle_turns = 0,
                other => {
                    outcome = outcome.and(other.map(drop));
                    self.consumers.rotate(|_| {});
                    idle_turns += usize::from(self.consumers.listed() == listed);
                }
            }
        }
        outcome
    }

    /// Ends the turn of the consumer at the front, if there is something for it.
    fn feed_reader(&mut self, cx: &mut Context) -> Step<bool> {
        let Some((id, consumer, _)) = self.consumers.front() else { return Ok(false) };
        let ((cursor, since), room) = (consumer.cursor, consumer.room());
        let Some(seqs) = self.lines.ready(0).first_within(cursor..Seq::MAX).filter(|_| room > 0) else {
            return Ok(false);
        };
        if consumer.gate == Gate::Shut {
            return self.ask_permits(id, Span { lane: 0, seqs }, cx).map(|()| true);
        }
        let (first, bytes_max) = (seqs.start, consumer.credit_bytes as usize);
        let batch = cx.read(self.lines.line(0).lane, first..seqs.end.min(first.saturating_add(room)), bytes_max)?;
        let too_old = batch.iter().take_while(|message| message.time() < since).count() as u64;
        if too_old > 0 {
            self.consumers.rotate(|it| it.cursor.0 = first + too_old);
            return Ok(true);
        }
        let batch = cx.desk.editor.with_header(&batch, OFFSET_HEADER, |place| (first + place) as i64);
        self.unacked += u64::from(batch.count);
        self.flow.add(Flow::Deliver, batch.count.into(), cx.desk.now);
        self.consumers.rotate(|it| {
            it.cursor = (first + u64::from(batch.count), Time(0));
            it.charge(batch.count, batch.bytes.len());
        });
        let delivery = Delivery { queue: self.def.id, lane: 0, first, batch, redelivered: false };
        cx.desk.outbox.event(id.channel, Event::Deliver { consumer: id.serial, delivery });
        Ok(true)
    }
}
