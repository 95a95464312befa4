//! One core's state: its connections, its queues and its store, and on the first core the sequencer. Its host feeds
//! it in turns: [`start_turn`](Shard::start_turn), any inputs, [`finish_turn`](Shard::finish_turn), and then the
//! output to sockets, to other cores and to the disk.

mod admission;
mod clients;
mod inspect;
mod member;
mod post;
mod publishes;
mod queues;
mod replica;
mod sequencer;
mod shortage;
mod start;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;

use self::clients::Clients;
use self::member::Member;
pub use self::member::{Export, Membership};
use self::queues::Queues;
use self::sequencer::Sequencer;
pub use self::shortage::Shortage;
pub use self::start::{Settings, first_settings, start, start_member};
use crate::base::{ConnectionId, CoreId, Time};
use crate::mail::{Mail, Notice};
use crate::queue::Context;
use crate::stats::Stats;
use crate::store::{Failure, Job};

const TICK_MS: u64 = 250;

pub struct Shard {
    cx: Context,
    queues: Queues,
    clients: Clients,
    sequencer: Option<Sequencer>,
    /// Whether the node is in a cluster. Otherwise `member` stays empty.
    is_member: bool,
    member: Box<Member>,
    /// For each sender, the mail behind a version of the topology that this core has not reached.
    deferred: Vec<VecDeque<Mail>>,
    /// The publishers that wait for the store to catch up.
    pings: Vec<ConnectionId>,
    /// Changes places with this core's own tray.
    own_mail: Vec<Mail>,
    shortage: Shortage,
    peers_shortage: Shortage,
    next_tick: Time,
}

impl Shard {
    pub fn core(&self) -> CoreId {
        self.cx.desk.core
    }

    pub fn start_turn(&mut self, now_us: u64) {
        self.set_time(now_us);
        self.cx.start_turn();
    }

    /// Moves the time on within a turn.
    pub fn set_time(&mut self, now_us: u64) {
        (self.cx.desk.now, self.cx.desk.now_us) = (Time(now_us / 1000), now_us);
    }

    /// Does a bounded amount of the work that the inputs have brought. After an error nothing may leave the core.
    pub fn finish_turn(&mut self) -> Result<(), Failure> {
        if self.cx.desk.now >= self.next_tick {
            self.tick();
        }
        if self.shortage.memory {
            self.clients.drop_slow_readers(&mut self.cx.desk);
        }
        self.clients.end_silences(&mut self.cx.desk);
        self.queues.wake_due(self.cx.desk.now);
        self.handle_own_mail();
        while self.queues.run(&mut self.cx) | (self.is_member && self.serve_cluster()) {
            self.handle_own_mail();
            if self.cx.is_spent() {
                break;
            }
        }
        if self.is_member {
            self.propose();
        }
        self.cx.store.flush()?;
        self.update_alarm();
        if !self.pings.is_empty() && !self.cx.store.is_congested() && !self.member.is_congested() {
            self.pings.drain(..).for_each(|id| self.cx.desk.outbox.send(id.core, Mail::Pong(id)));
        }
        Ok(())
    }

    fn tick(&mut self) {
        self.next_tick = self.cx.desk.now.plus_ms(TICK_MS);
        self.cx.store.tick(self.cx.desk.now, self.shortage.disk);
        self.clients.tick(&mut self.cx.desk);
        self.tick_cluster();
    }

    /// When the next turn is due without any input. `None` is at once.
    pub fn next_turn(&mut self) -> Option<Time> {
        let has_mail = !self.tray(self.core()).is_empty() || self.has_cluster_work();
        let is_busy = has_mail || self.queues.has_runnable() || self.clients.has_stirred() || self.cx.store.is_busy();
        let silence_ends = self.cx.desk.silences.front().map_or(Time::NEVER, |(until, _)| *until);
        (!is_busy).then(|| self.next_tick.min(silence_ends).min(self.queues.next_due()).min(self.member.next_due()))
    }

    /// The mail for another core. What is left here is offered again after the next turn.
    pub fn tray(&mut self, core: CoreId) -> &mut Vec<Mail> {
        self.cx.desk.outbox.tray(core)
    }

    pub fn take_notices(&mut self) -> std::vec::Drain<'_, Notice> {
        self.cx.desk.notices.drain(..)
    }

    pub fn take_jobs(&mut self) -> std::vec::Drain<'_, Job> {
        self.cx.store.take_jobs()
    }

    /// A [`Job::Sync`] has succeeded.
    pub fn synced(&mut self) {
        self.cx.store.synced();
        self.cx.keep_pledges();
        if let Some(sequencer) = &mut self.sequencer {
            sequencer.announce(&mut self.cx);
        }
    }

    /// A [`Job::Warm`] has ended.
    pub fn warmed(&mut self, path: PathBuf, range: Range<u64>) {
        self.cx.store.warmed(path, range);
        self.queues.wake_cold();
    }

    pub fn stats(&mut self) -> &mut Stats {
        &mut self.cx.desk.stats
    }

    /// What other nodes of the cluster are short of. Their queues are published to from here too.
    pub fn set_peers_shortage(&mut self, shortage: Shortage) {
        self.peers_shortage = shortage;
    }

    pub fn set_shortage(&mut self, shortage: Shortage) {
        self.shortage = shortage;
        self.cx.store.set_short_of_memory(shortage.memory);
        self.update_alarm();
    }

    fn update_alarm(&mut self) {
        let own = Shortage { disk: self.shortage.disk || self.cx.store.is_full(), ..self.shortage };
        let alarm = own.union(self.peers_shortage).alarm();
        self.clients.set_alarm(alarm, &mut self.cx.desk);
    }

    /// Whether a job is still to be answered.
    pub fn awaits_jobs(&self) -> bool {
        self.cx.store.awaits_jobs()
    }

    /// Syncs everything and marks the stop as clean. No job may be awaited.
    pub fn close(mut self) -> Result<(), Failure> {
        self.queues.iter().for_each(|queue| queue.stop(&mut self.cx));
        self.cx.store.close()
    }
}
