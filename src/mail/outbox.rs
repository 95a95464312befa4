//! The mail that a core has written and not yet sent.

use super::{Command, Event, Mail, Outcome, Petition, Reply};
use crate::base::{ChannelId, ConsumerId, CoreId, QueueId};
use crate::topology::Request;

pub struct Outbox {
    trays: Vec<Tray>,
    /// The version of this core's topology.
    version: u64,
}

#[derive(Default)]
struct Tray {
    mail: Vec<Mail>,
    /// The last version that its core was told.
    version: u64,
}

impl Outbox {
    pub fn new(cores: usize) -> Self {
        Self { trays: CoreId::all(cores).map(|_| Tray::default()).collect(), version: 0 }
    }

    pub fn cores(&self) -> usize {
        self.trays.len()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn advance_version(&mut self) {
        self.version += 1;
    }

    /// The mail for `core`, to take.
    pub fn tray(&mut self, core: CoreId) -> &mut Vec<Mail> {
        &mut self.trays[core.index()].mail
    }

    #[inline]
    pub fn send(&mut self, core: CoreId, mail: Mail) {
        let tray = &mut self.trays[core.index()];
        if tray.version != self.version {
            tray.version = self.version;
            tray.mail.push(Mail::Version(self.version));
        }
        tray.mail.push(mail);
    }

    /// Sends a command, and says to which core.
    #[inline]
    pub fn command(&mut self, queue: QueueId, command: Command) -> CoreId {
        let core = queue.core(self.cores());
        self.send(core, Mail::Command(queue, command));
        core
    }

    #[inline]
    pub fn event(&mut self, channel: ChannelId, event: Event) {
        self.send(channel.connection.core, Mail::Event(channel, event));
    }

    pub fn reply(&mut self, channel: ChannelId, reply: Reply) {
        self.event(channel, Event::Reply(reply));
    }

    /// Sends mail to the channel or the queue that it names.
    pub fn post(&mut self, mail: Mail) {
        match mail {
            Mail::Event(channel, event) => self.event(channel, event),
            Mail::Command(queue, _) => self.send(queue.core(self.cores()), mail),
            _ => unreachable!("other mail names no core"),
        }
    }

    pub fn request(&mut self, request: Request, answer: Option<(ChannelId, Reply)>) {
        self.send(CoreId::SEQUENCER, Mail::Request(Box::new(Petition { request, answer })));
    }

    /// Gives back the messages in an event that has nobody to go to, and says to which core.
    pub fn bounce(&mut self, channel: ChannelId, event: &Event) -> Option<CoreId> {
        let (delivery, consumer) = match event {
            Event::Deliver { consumer, delivery } => (delivery, Some(ConsumerId { channel, serial: *consumer })),
            Event::Reply(Reply::Got { delivery, .. }) => (delivery, None),
            _ => return None,
        };
        Some(
            self.command(
                delivery.queue,
                Command::Settle { span: delivery.span(), outcome: Outcome::Bounced, consumer },
            ),
        )
    }
}
