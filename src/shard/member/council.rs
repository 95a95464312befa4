//! The sequencer's part in a cluster. Requests go into the topology's log, and every node enacts what comes out of it.
//! The asking node answers once the nodes that it hears have applied the outcome.

use std::collections::{BTreeMap, VecDeque};

use super::dispatch;
use crate::base::{ChannelId, Time};
use crate::mail::cluster::Dispatch;
use crate::mail::{Desk, Mail, Petition, Reply};
use crate::shard::Shard;
use crate::store::Full;
use crate::topology::{Change, Motion, Origin};
use crate::wire::Code;

/// How long a request waits for the log, and then for the other nodes.
const PATIENCE_MS: u64 = 20_000;
const PEERS_MS: u64 = 2000;

#[derive(Default)]
pub struct Council {
    open: BTreeMap<u64, (Time, ChannelId, Reply)>,
    /// Each with the version that it waits for.
    answers: VecDeque<(u64, Time, ChannelId, Reply)>,
    /// What has been enacted and did not fit on the disk.
    unlogged: Vec<Change>,
    reached_here: u64,
    reached_by_peers: u64,
}

impl Council {
    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn peers_reached(&mut self, version: u64, desk: &mut Desk) {
        self.reached_by_peers = version;
        self.answer(desk);
    }

    pub fn answer(&mut self, desk: &mut Desk) {
        let now = desk.now;
        let is_due = |version, since| {
            version <= self.reached_here && (version <= self.reached_by_peers || now.ms_since(since) > PEERS_MS)
        };
        while let Some((.., channel, reply)) =
            self.answers.pop_front_if(|(version, since, ..)| is_due(*version, *since))
        {
            desk.outbox.reply(channel, reply);
        }
        while let Some(overdue) = self.open.first_entry().filter(|it| now.ms_since(it.get().0) > PATIENCE_MS) {
            let error = Code::ResourceError
                .because("this node reaches no majority of its cluster; the change may still be made");
            desk.outbox.reply(overdue.remove().1, Reply::Failed(error));
        }
    }
}

impl Shard {
    pub(in crate::shard) fn move_petition(&mut self, Petition { request, answer }: Petition) {
        let (ticket, desk) = (self.member.post.number(), &mut self.cx.desk);
        self.member.council.open.extend(answer.map(|(channel, reply)| (ticket, (desk.now, channel, reply))));
        dispatch(Dispatch::Move(ticket, Motion::Request(request).into()), desk);
    }

    /// After [`Full`] it must be called again with the same.
    pub(super) fn enact(&mut self, index: u64, origin: &Origin, motions: &[(u64, Motion)]) -> Result<(), Full> {
        let (council, cx) = (&mut self.member.council, &mut self.cx);
        let sequencer = self.sequencer.as_mut().expect("the topology's log goes to its core");
        let topology = &mut sequencer.journal().topology;
        if index > topology.version() {
            let enact =
                |(ticket, motion): &(u64, Motion)| (*ticket, topology.enact(motion, origin, &mut council.unlogged));
            let outcomes: Vec<_> = motions.iter().map(enact).collect();
            // The founder has what it brings already, and must reach the same version as the others.
            if !council.unlogged.is_empty() || motions.iter().any(|(_, it)| matches!(it, Motion::Adopt(_))) {
                topology.reach(index, &mut council.unlogged);
            }
            for (ticket, outcome) in outcomes.into_iter().filter(|_| origin.node == cx.desk.node) {
                let Some((_, channel, reply)) = council.open.remove(&ticket) else { continue };
                council.answers.push_back((
                    topology.version(),
                    cx.desk.now,
                    channel,
                    outcome.map_or_else(Reply::Failed, |()| reply),
                ));
            }
        }
        let reached = Mail::Reached(topology.version());
        sequencer.share(&mut council.unlogged, reached, cx)
    }

    /// The version of the topology that the cores will reach with no more from the log.
    pub fn enacted_version(&mut self) -> u64 {
        self.sequencer.as_mut().map_or(0, |sequencer| sequencer.journal().topology.version())
    }

    pub(in crate::shard) fn reached(&mut self, version: u64) {
        self.member.council.reached_here = version;
        self.member.council.answer(&mut self.cx.desk);
        dispatch(Dispatch::Reached(version), &mut self.cx.desk);
    }
}
