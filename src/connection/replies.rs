//! Carrying on with a channel's request when its answer has come.

use super::Cx;
use super::channel::{Channel, Then, Wait};
use super::transaction::severed;
use crate::mail::Reply;
use crate::stats::Flow;
use crate::topology::Resource;
use crate::wire::{Error, Method};

pub(super) fn saturate(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

impl Channel {
    pub(super) fn handle_reply(&mut self, reply: Reply, cx: &mut Cx<'_>) -> Result<(), Error> {
        let Some(Wait { then, method }) = self.wait.take() else { return Ok(()) };
        self.current = method;
        self.carry_on(then, reply, cx).map_err(|error| error.blame(method))
    }

    fn carry_on(&mut self, then: Then, reply: Reply, cx: &mut Cx<'_>) -> Result<(), Error> {
        let (messages, consumers) =
            if let Reply::Counts { messages, consumers } = reply { (saturate(messages), consumers) } else { (0, 0) };
        match (then, reply) {
            (_, Reply::Failed(error)) => return Err(error),
            (Then::DeclareOk { asked: Some(asked), no_wait, .. }, Reply::Gone)
            | (Then::Count { asked, no_wait }, _) => {
                self.declare_queue(asked, no_wait, cx)?;
            }
            (
                Then::DeclareOk { name, .. }
                | Then::PurgeOk { name, .. }
                | Then::GetOk { name, .. }
                | Then::ConsumeOk { name, .. },
                Reply::Gone,
            ) => return Err(Resource::queue(cx.link.access.vhost(), &name).not_found()),

            (Then::Send(frames), _) if frames.is_empty() => {}
            (Then::Send(frames), _) => cx.link.output.frames(|out| out.extend(frames)),
            (Then::DeclareOk { name, no_wait, .. }, _) => self.declared(name, no_wait, (messages, consumers), cx),
            (Then::PurgeOk { no_wait, .. }, _) => self.answer(no_wait, &Method::QueuePurgeOk { messages }, cx),
            (Then::DeleteOk { no_wait }, _) => self.answer(no_wait, &Method::QueueDeleteOk { messages }, cx),
            (Then::GetOk { name, no_ack, timeout_ms }, Reply::Got { delivery, remaining }) => {
                if cx.link.traced_as.is_some() {
                    self.trace_delivery(&name, &delivery, cx);
                }
                self.got(delivery, saturate(remaining), (!no_ack).then_some(timeout_ms), cx);
            }
            (Then::GetOk { .. }, _) => {
                cx.desk.count(&mut self.flow, Flow::GetEmpty, 1);
                self.answer(false, &Method::BasicGetEmpty, cx);
            }
            (Then::Subscribe { name, wish }, _) => {
                let consumer = self.subscribe(&name, *wish, cx)?;
                self.reply_queue = Some((name, consumer));
            }
            (Then::ConsumeOk { consumer, no_wait, .. }, _) => {
                if let Some(consumer) = self.consumers.get(&consumer) {
                    self.answer(no_wait, &Method::BasicConsumeOk { consumer_tag: &consumer.tag }, cx);
                }
            }
            (Then::CancelOk { tag, no_wait }, _) => {
                self.consumer_tags.get(&tag).copied().map(|consumer| self.forget_consumer(consumer));
                self.answer(no_wait, &Method::BasicCancelOk { consumer_tag: &tag }, cx);
            }
            (Then::Settle, _) => self.commit_settlements(cx),
            (Then::CommitOk(_), _) if self.is_severed => return Err(severed()),
            (Then::CommitOk(_), _) => self.answer(false, &Method::TxCommitOk, cx),
            (Then::Close, _) => {
                self.wait_for(Then::Close);
                self.go_on_closing(cx);
            }
        }
        Ok(())
    }
}
