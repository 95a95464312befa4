//! How channels and connections end. An orderly close is answered only when every queue has back what was held.

use std::fmt;

use super::channel::{Channel, State, Then};
use super::{Connection, Cx, Phase};
use crate::base::limits::CLOSE_TIMEOUT_MS;
use crate::base::{ChannelId, CoreSet};
use crate::mail::{Desk, Mail, Outcome, Reply};
use crate::stats::Churn;
use crate::topology::Request;
use crate::wire::{Error, Method};

/// Programs learn that a publish or an ack has failed from their next request, which RabbitMQ's error comes too late to
/// overtake. Where it does, the Java client throws another exception, so the error waits this long for that request.
const SILENCE_MS: u64 = 5;

impl Channel {
    /// Cancels the consumers, forgets the transaction and gives back every unacknowledged message.
    pub(super) fn release(&mut self, state: State, cx: &mut Cx<'_>) {
        if self.state == State::Open {
            cx.count_churn(Churn::ChannelClosed);
        }
        (self.state, self.wait, self.confirms, self.seat) = (state, None, None, None);
        self.roll_back();
        self.transaction = None;
        self.cancel_all(cx.desk);
        self.settle_all(Outcome::Failed, cx.desk);
    }

    /// Waits until these cores have handled the channel's mail so far.
    pub(super) fn raise_barriers(&mut self, cores: CoreSet, durable: bool, desk: &mut Desk) {
        for core in cores {
            desk.outbox.send(core, Mail::Barrier { from: self.id, durable });
            self.barriers += 1;
        }
    }

    pub(super) fn start_closing(&mut self, answered: bool, cx: &mut Cx<'_>) {
        self.release(State::Closing { answered }, cx);
        self.wait_for(Then::Close);
        self.go_on_closing(cx);
    }

    /// Deliveries that were on their way have bounced since the last barrier, if any core is touched again.
    pub(super) fn go_on_closing(&mut self, cx: &mut Cx<'_>) {
        let touched = std::mem::take(&mut self.touched);
        self.raise_barriers(touched, false, cx.desk);
        if self.barriers == 0 {
            if self.state == (State::Closing { answered: true }) {
                cx.link.output.method(self.id.number, &Method::ChannelCloseOk);
            }
            self.state = State::Gone;
        }
    }
}

impl Connection {
    /// Closes the channel that an error is about, or the whole connection if the error is that grave.
    pub(super) fn fail(&mut self, number: u16, error: Error, desk: &mut Desk) {
        self.flush(desk);
        match self.position(number) {
            Ok(at) if error.code().is_soft() => {
                tracing::debug!("closing channel {number} of {}: {:?}", self.peer(), error.text());
                self.link.output.method(number, &error.close_method(number));
                self.input.forget(number);
                if !error.method().is_request() && !std::mem::replace(&mut self.is_silent, true) {
                    desk.silences.push_back((desk.now.plus_ms(SILENCE_MS), self.link.id));
                }
                self.channels[at].release(State::Failed, &mut Cx { desk, link: &mut self.link });
            }
            _ => self.close(&error, desk),
        }
    }

    /// Tells the client why the broker closes the connection.
    pub fn close(&mut self, error: &Error, desk: &mut Desk) {
        match self.phase {
            Phase::Closing | Phase::Ended | Phase::Draining => {}
            Phase::Greeting => self.leave(Phase::Ended, desk),
            _ => {
                tracing::info!("closing the connection from {}: {:?}", self.peer(), error.text());
                self.leave(Phase::Closing, desk);
                self.link.output.method(0, &error.close_method(0));
                self.blocked = false;
                self.input.stalled = false;
            }
        }
    }

    pub(super) fn hang_up(&mut self, reason: impl fmt::Display, desk: &mut Desk) {
        tracing::info!("hanging up on {}: {reason}", self.peer());
        self.leave(Phase::Ended, desk);
    }

    /// Gives back all that the connection holds, and waits for nothing.
    pub fn abandon(&mut self, desk: &mut Desk) {
        self.leave(Phase::Ended, desk);
    }

    pub(super) fn leave(&mut self, phase: Phase, desk: &mut Desk) {
        self.flush(desk);
        self.end_silence();
        (self.phase, self.deadline) = (phase, self.deadline.min(desk.now.plus_ms(CLOSE_TIMEOUT_MS)));
        self.input.forget_all();
        for mut channel in std::mem::take(&mut self.channels) {
            channel.release(State::Gone, &mut Cx { desk, link: &mut self.link });
        }
        self.release_queues(None, desk);
        Cx { desk, link: &mut self.link }.count_churn(Churn::ConnectionClosed);
        self.link.is_counted = false;
        self.link.access.leave_seats();
    }

    /// Says whether there were any.
    fn release_queues(&mut self, answer: Option<(ChannelId, Reply)>, desk: &mut Desk) -> bool {
        let names = Vec::from_iter(std::mem::take(&mut self.link.exclusive));
        let any = !names.is_empty();
        if any {
            desk.outbox.request(
                Request::ReleaseQueues { vhost: self.link.access.vhost().clone(), names, owner: self.link.id },
                answer,
            );
        }
        any
    }

    pub(super) fn answer_close(&mut self, desk: &mut Desk) {
        if self.phase == Phase::Draining {
            return;
        }
        (self.phase, self.deadline) = (Phase::Draining, self.deadline.min(desk.now.plus_ms(CLOSE_TIMEOUT_MS)));
        self.input.forget_all();
        for channel in &mut self.channels {
            channel.start_closing(false, &mut Cx { desk, link: &mut self.link });
        }
        self.channels.retain(|channel| !channel.is_gone());
        self.drain(desk);
    }

    /// Once the last channel has gone, the exclusive queues follow.
    pub(super) fn drain(&mut self, desk: &mut Desk) {
        let control = ChannelId { connection: self.link.id, number: 0, serial: 0 };
        if self.phase == Phase::Draining
            && self.channels.is_empty()
            && !self.release_queues(Some((control, Reply::Done)), desk)
        {
            self.finish_draining(desk);
        }
    }

    pub(super) fn finish_draining(&mut self, desk: &mut Desk) {
        if self.phase == Phase::Draining {
            self.link.output.method(0, &Method::ConnectionCloseOk);
            self.leave(Phase::Ended, desk);
        }
    }
}
