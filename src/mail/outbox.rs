//! The mail that a core has written and not yet sent.

use super::{Command, Event, Mail, Petition, Reply};
use crate::base::{ChannelId, CoreId, QueueId, Slot};
use crate::topology::Request;

pub struct Outbox {
    core: CoreId,
    trays: Vec<Tray>,
    /// The version of this core's topology.
    version: u64,
    /// While it is set, mail is from a queue of this group, and is held until the group has committed.
    pub group: Option<Slot>,
    held: Vec<(Slot, CoreId, Mail)>,
}

#[derive(Default)]
struct Tray {
    mail: Vec<Mail>,
    /// The last version that its core was told.
    version: u64,
}

impl Outbox {
    pub fn new(core: CoreId, cores: usize) -> Self {
        Self {
            core,
            trays: CoreId::all(cores).map(|_| Tray::default()).collect(),
            version: 0,
            group: None,
            held: Vec::new(),
        }
    }

    pub fn take_held(&mut self) -> std::vec::Drain<'_, (Slot, CoreId, Mail)> {
        self.held.drain(..)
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
        if let Some(group) = self.group {
            return self.held.push((group, core, mail));
        }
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
        self.send(channel.connection.local_core(), Mail::Event(channel, event));
    }

    pub fn reply(&mut self, channel: ChannelId, reply: Reply) {
        self.event(channel, Event::Reply(reply));
    }

    /// Sends mail to the channel, the queue or the core that it names, or else to this core.
    pub fn post(&mut self, mail: Mail) {
        match mail {
            Mail::Event(channel, event) => self.event(channel, event),
            Mail::Command(queue, _) => self.send(queue.core(self.cores()), mail),
            Mail::Part(core, ..) => self.send(core, mail),
            _ => self.send(self.core, mail),
        }
    }

    pub fn request(&mut self, request: Request, answer: Option<(ChannelId, Reply)>) {
        self.send(CoreId::SEQUENCER, Mail::Request(Box::new(Petition { request, answer })));
    }

    /// Gives back the messages in an event that has nobody to go to, and says to which core.
    pub fn bounce(&mut self, channel: ChannelId, event: &Event) -> Option<CoreId> {
        event.bounced(channel).map(|(queue, command)| self.command(queue, command))
    }
}
