//! Takes each piece of mail to its queue, its connection or the sequencer.

use super::Shard;
use crate::base::{ChannelId, ConnectionId, CoreId, QueueId};
use crate::mail::cluster::Down;
use crate::mail::{Event, Mail, Notice, Publish, Reply};
use crate::store::Position;
use crate::topology::{Home, Request};

impl Shard {
    /// Takes what another core has sent, in order.
    pub fn receive_mail(&mut self, from: CoreId, mail: impl IntoIterator<Item = Mail>) {
        for mail in mail {
            if self.deferred[from.index()].is_empty() && !self.is_early(&mail) {
                self.handle(from, mail);
            } else {
                self.deferred[from.index()].push_back(mail);
            }
        }
    }

    fn is_early(&self, mail: &Mail) -> bool {
        matches!(mail, Mail::Version(version) if *version > self.cx.desk.outbox.version())
    }

    pub(super) fn handle_own_mail(&mut self) {
        let (core, mut mail) = (self.core(), std::mem::take(&mut self.own_mail));
        while !self.tray(core).is_empty() {
            std::mem::swap(self.tray(core), &mut mail);
            mail.drain(..).for_each(|mail| self.handle(core, mail));
        }
        self.own_mail = mail;
    }

    fn handle(&mut self, from: CoreId, mail: Mail) {
        let is_for_sessions = matches!(&mail, Mail::Publish(publish) if !self.runs_all(publish));
        let cx = &mut self.cx;
        match mail {
            Mail::Version(_) => {}
            Mail::Publish(publish @ Publish { receipt, .. }) if is_for_sessions => {
                self.route_publishes(vec![publish], receipt, false)
            }
            Mail::Commit(publishes, receipt) if self.is_member => self.route_publishes(publishes, Some(receipt), true),
            Mail::Command(queue, command) if self.is_member => self.route_command(queue, command),
            Mail::Request(petition) if self.is_member => self.move_petition(*petition),
            Mail::Event(to, event) if to.connection.is_guest() => {
                self.tell_guest(to.connection.origin, Down::Event(to, event))
            }
            Mail::Guest(origin, number, verdict) => self.tell_guest(origin, Down::Verdict(number, verdict)),
            Mail::Part(_, join, verdict) => self.hear_part(join, verdict),
            Mail::Moved(heir) => self.end_move(heir),
            Mail::Reached(version) => self.reached(version),
            Mail::Severed(slot, node) => {
                let home = |queue| cx.desk.topology.home(queue).map(Home::node);
                let is_meant = |queue: QueueId| queue.slot() == slot && home(queue) == Some(node);
                self.clients.with_all(|connection| connection.sever(is_meant));
            }

            Mail::Publish(publish) => _ = self.queues.publish(&publish, publish.receipt, cx),
            Mail::Commit(publishes, receipt) => _ = self.queues.commit(&publishes, receipt, cx),
            Mail::Command(queue, command) => self.queues.command(queue, command, cx),
            Mail::Event(channel, event) if channel.connection == ConnectionId::HOST => {
                let outcome = if let Event::Reply(Reply::Failed(error)) = event { Err(error) } else { Ok(()) };
                cx.desk.notices.push(Notice::Answered { ticket: channel.serial, outcome });
            }
            Mail::Event(channel, event) => self.clients.handle_event(channel, event, &mut cx.desk),
            Mail::Barrier { from, durable } => {
                let position = if durable { cx.store.sync_all() } else { Position::default() };
                if self.is_member {
                    self.route_barrier(from, position)
                } else {
                    cx.pledge(position, Mail::Event(from, Event::Passed))
                }
            }
            Mail::Ping(connection) => self.pings.push(connection),
            Mail::Pong(id) => drop(self.clients.with(id, |connection| connection.handle_pong(&mut cx.desk))),
            Mail::Request(petition) => self.sequencer.as_mut().expect("requests go to its core").decide(*petition, cx),
            Mail::Applied(version) => self.sequencer.as_mut().expect("acks go to its core").applied(from, version, cx),
            Mail::Apply(changes) => {
                self.apply(changes);
                for from in CoreId::all(self.deferred.len()) {
                    let deferred = std::mem::take(&mut self.deferred[from.index()]);
                    self.receive_mail(from, deferred);
                }
            }
        }
    }

    /// Asks for a change in the host's name, on the sequencer's core. [`Notice::Answered`] gives the outcome.
    pub fn request(&mut self, request: Request, ticket: u32) {
        let channel = ChannelId { connection: ConnectionId::HOST, number: 0, serial: ticket };
        self.cx.desk.outbox.request(request, Some((channel, Reply::Done)));
    }
}
