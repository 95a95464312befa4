//! Prefetch limits. A consumer's own is its queue's business. One that a channel's consumers share is kept here:
//! their queues ask for permits, and get them in turn.

use std::collections::VecDeque;

use super::Cx;
use super::channel::Channel;
use super::consume::is_limited;
use crate::mail::{Command, Desk};
use crate::wire::Method;

#[derive(Default)]
pub struct SharedPrefetch {
    /// 0 is no limit.
    limit: u16,
    /// Permits that queues have not reported on.
    granted: u32,
    wanting: VecDeque<u32>,
}

impl SharedPrefetch {
    pub fn limit(&self) -> u16 {
        self.limit
    }

    pub fn is_set(&self) -> bool {
        self.limit > 0
    }
}

impl Channel {
    /// As in RabbitMQ, a limit for each consumer lifts the shared one, and not the other way round.
    pub(super) fn set_prefetch(&mut self, count: u16, global: bool, cx: &mut Cx<'_>) {
        let was_set = self.shared_prefetch.is_set();
        (self.prefetch, self.shared_prefetch.limit) = if global { (self.prefetch, count) } else { (count, 0) };
        let gated = self.shared_prefetch.is_set();
        if gated != was_set {
            self.shared_prefetch.wanting.clear();
            let limited = self.consumers.iter().filter(|(_, consumer)| is_limited(&consumer.report.queue));
            for (serial, queue) in limited.map(|(serial, consumer)| (*serial, consumer.queue)).collect::<Vec<_>>() {
                self.command(queue, Command::Gate { consumer: self.consumer_id(serial), gated }, cx.desk);
                self.barriers += 1;
            }
        }
        self.answer_when_passed(&Method::BasicQosOk, cx);
        self.grant_permits(cx.desk);
    }

    pub(super) fn want_permits(&mut self, consumer: u32, desk: &mut Desk) {
        if self.shared_prefetch.is_set() {
            self.shared_prefetch.wanting.push_back(consumer);
            self.grant_permits(desk);
        }
    }

    pub(super) fn spend_permits(&mut self, permits: u32, desk: &mut Desk) {
        self.shared_prefetch.granted -= permits;
        self.grant_permits(desk);
    }

    #[inline]
    pub(super) fn grant_permits(&mut self, desk: &mut Desk) {
        while let Some(&serial) = self.shared_prefetch.wanting.front() {
            let shared = &mut self.shared_prefetch;
            let free =
                u64::from(shared.limit).saturating_sub(self.unacked.consumed_count() + u64::from(shared.granted));
            if free == 0 {
                return;
            }
            let permits = free.div_ceil(shared.wanting.len() as u64) as u32;
            shared.wanting.pop_front();
            if let Some(consumer) = self.consumers.get(&serial) {
                shared.granted += permits;
                self.command(consumer.queue, Command::Permit { consumer: self.consumer_id(serial), permits }, desk);
            }
        }
    }
}
