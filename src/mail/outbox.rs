//! The mail that a core has written and not yet sent.

use smallvec::SmallVec;

use super::{Command, Delivery, Event, Mail, Outcome, Publish, Receipt, Reply, Requester};
use crate::base::{ChannelId, CoreId, QueueId};
use crate::message::Batch;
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

    pub fn request(&mut self, request: Request, from: Requester) {
        self.send(CoreId::SEQUENCER, Mail::Request(Box::new(request), from));
    }

    /// Gives back messages that have nobody to go to.
    pub fn bounce(&mut self, delivery: &Delivery) {
        self.command(
            delivery.queue,
            Command::Settle { span: delivery.span(), outcome: Outcome::Returned, consumer: None },
        );
    }
}

impl Publish {
    /// Shares a batch out: one publish for each core that owns some of `queues`.
    #[inline]
    pub fn for_each_core(
        queues: &[QueueId],
        cores: usize,
        (batch, persistent): (Batch, bool),
        receipt: Option<Receipt>,
        mut each: impl FnMut(CoreId, Self),
    ) {
        if let [queue] = queues {
            let queues = SmallVec::from_buf_and_len([*queue; 2], 1);
            return each(queue.core(cores), Self { queues, batch, persistent, receipt });
        }
        let mut sorted: SmallVec<[QueueId; 16]> = queues.into();
        sorted.sort_by_key(|queue| queue.core(cores));
        for share in sorted.chunk_by(|a, b| a.core(cores) == b.core(cores)) {
            each(share[0].core(cores), Self { queues: share.into(), batch: batch.clone(), persistent, receipt });
        }
    }
}
