//! What stands in for the runtime. Like the real one it turns a core only for a reason, and looks only at the
//! connections that stir, so a lost wake-up shows as a queue that does not drain.

use std::collections::VecDeque;
use std::io::IoSlice;

use fastrand::Rng;
use leveret::base::{ConnectionId, CoreId, Time};
use leveret::mail::Mail;
use leveret::shard::{self, Settings, Shard};
use leveret::stats::Endpoints;
use leveret::store::{self, During, Failure, Job, Tuning};
use leveret::topology::{Hashing, Password};

use crate::client::Client;
use crate::disk::{MemoryDisk, Moment, ROOT};
use crate::ledger::Ledger;

pub struct Core {
    pub shard: Shard,
    /// The ring from each core.
    rings: Vec<VecDeque<Vec<Mail>>>,
    jobs: Vec<(Job, Moment)>,
    pub next_turn: Time,
}

pub struct Peer {
    pub client: Client,
    id: ConnectionId,
    is_paused: bool,
    is_full: bool,
}

/// A running broker and its clients. Dropping it is a kill.
pub struct Host {
    pub cores: Vec<Core>,
    pub peers: Vec<Peer>,
    disk: MemoryDisk,
    rng: Rng,
    ring_items: usize,
    /// How often, out of 100, a job, a ring or a socket is left for a later turn.
    pub lag: [u8; 3],
}

impl Host {
    pub fn start(disk: &MemoryDisk, tuning: Tuning, cores: usize, now: Time, mut rng: Rng) -> Result<Self, Failure> {
        let stores = disk.with_setup(tuning, |setup| store::open(setup, cores))?;
        let password = || Password::new(Hashing::Sha256, b"guest", [0; 16]);
        let first = || shard::first_settings("/".into(), "guest".into(), password());
        let settings = Settings { now, seed: rng.u128(..), unfinished_bytes: 1024 << rng.usize(0..12), first: &first };
        let rings = || (0..cores).map(|_| VecDeque::new()).collect();
        let core = |shard| Core { shard, rings: rings(), jobs: Vec::new(), next_turn: now };
        let cores = shard::start(stores, &settings)?.into_iter().map(core).collect();
        Ok(Self { cores, peers: Vec::new(), disk: disk.clone(), ring_items: rng.usize(1..4), rng, lag: [0; 3] })
    }

    /// Does something to a shard from outside, which wakes it.
    pub fn control<T>(&mut self, core: usize, now: Time, change: impl FnOnce(&mut Shard) -> T) -> T {
        let Core { shard, next_turn, .. } = &mut self.cores[core];
        *next_turn = now;
        shard.start_turn(now.0 * 1000);
        change(shard)
    }

    pub fn connect(&mut self, now: Time) {
        let (core, address) = (self.rng.usize(..self.cores.len()), ([127, 0, 0, 1], 1).into());
        let endpoints = Endpoints { peer: address, local: address, tls: None };
        let id = self.control(core, now, |shard| shard.accept(endpoints, None));
        self.peers.push(Peer { client: Client::connect(), id, is_paused: false, is_full: false });
    }

    pub fn disconnect(&mut self, at: usize, ledger: &mut Ledger) {
        let Peer { client, id, .. } = self.peers.remove(at);
        self.control(id.core.index(), ledger.now, |shard| shard.disconnect(id));
        client.vanish(ledger);
    }

    pub fn is_due(&self, at: usize, now: Time) -> bool {
        let Core { rings, jobs, next_turn, .. } = &self.cores[at];
        let is_ready = |peer: &Peer| peer.is_full || !(peer.is_paused || peer.client.to_broker.is_empty());
        *next_turn <= now
            || !jobs.is_empty()
            || rings.iter().any(|ring| !ring.is_empty())
            || self.peers.iter().any(|peer| peer.id.core.index() == at && is_ready(peer))
    }

    pub fn turn(&mut self, at: usize, ledger: &mut Ledger) -> Result<(), Failure> {
        self.control(at, ledger.now, |_| {});
        self.finish_jobs(at)?;
        self.receive_mail(at);
        self.read_sockets(at);
        let Core { shard, jobs, .. } = &mut self.cores[at];
        shard.finish_turn()?;
        let began = self.disk.state().now;
        jobs.extend(shard.take_jobs().map(|job| (job, began)));
        drop(shard.take_notices());
        self.send_mail(at);
        self.write_sockets(at, ledger);
        let all_sent = self.send_mail(at);
        let core = &mut self.cores[at];
        core.next_turn = core.shard.next_turn().filter(|_| all_sent).unwrap_or(ledger.now);
        while let Some(failed) = self.peers.iter().position(|peer| peer.client.failed) {
            self.disconnect(failed, ledger);
        }
        Ok(())
    }

    fn finish_jobs(&mut self, at: usize) -> Result<(), Failure> {
        let Core { shard, jobs, .. } = &mut self.cores[at];
        for (job, began) in jobs.extract_if(.., |_| self.rng.u8(0..100) >= self.lag[0]) {
            self.disk.run(&job, began).during("do a job in", ROOT.as_ref())?;
            match job {
                Job::Sync(_) => shard.synced(),
                Job::Warm(path, range) => shard.warmed(path, range),
                Job::Remove(_) => {}
            }
        }
        Ok(())
    }

    fn receive_mail(&mut self, at: usize) {
        let Core { shard, rings, .. } = &mut self.cores[at];
        for (from, ring) in CoreId::all(rings.len()).zip(rings) {
            while let Some(mail) = ring.pop_front_if(|_| self.rng.u8(0..100) >= self.lag[1]) {
                shard.receive_mail(from, mail);
            }
        }
    }

    /// Says whether the rings had room for it all.
    fn send_mail(&mut self, at: usize) -> bool {
        let mut all_sent = true;
        for to in CoreId::all(self.cores.len()).filter(|to| to.index() != at) {
            let [from, target] = self.cores.get_disjoint_mut([at, to.index()]).unwrap();
            let (tray, ring) = (from.shard.tray(to), &mut target.rings[at]);
            if !tray.is_empty() && ring.len() < self.ring_items {
                ring.push_back(std::mem::take(tray));
            }
            all_sent &= tray.is_empty();
        }
        all_sent
    }

    /// How much of what is offered a socket passes on.
    fn share(rng: &mut Rng, lag: u8, bytes: usize) -> usize {
        if rng.u8(0..100) >= lag { bytes } else { rng.usize(0..=bytes) * rng.usize(0..2) }
    }

    fn read_sockets(&mut self, at: usize) {
        let shard = &mut self.cores[at].shard;
        for peer in self.peers.iter_mut().filter(|peer| peer.id.core.index() == at && !peer.is_paused) {
            let bytes = &mut peer.client.to_broker;
            let arrived = Self::share(&mut self.rng, self.lag[2], bytes.len());
            if arrived > 0 {
                let count = shard.read_allowance(peer.id).min(arrived);
                peer.is_paused = count == 0;
                if count > 0 {
                    shard.receive(peer.id, bytes.drain(..count).as_slice());
                }
            }
        }
    }

    fn write_sockets(&mut self, at: usize, ledger: &mut Ledger) {
        let (shard, mut stirred, mut scratch) = (&mut self.cores[at].shard, Vec::new(), Vec::new());
        shard.take_stirred(&mut stirred);
        for peer in self.peers.iter_mut().filter(|peer| peer.id.core.index() == at) {
            if !peer.is_full && !stirred.contains(&peer.id) {
                continue;
            }
            let Some(connection) = shard.connection(peer.id) else {
                peer.client.failed = true;
                continue;
            };
            peer.is_paused &= !connection.wants_input();
            let bytes = &mut peer.client.from_broker;
            let send = |slices: &[IoSlice<'_>]| {
                let before = bytes.len();
                slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
                let taken = Self::share(&mut self.rng, self.lag[2], bytes.len() - before);
                bytes.truncate(before + taken);
                Ok(taken)
            };
            peer.is_full = connection.has_output() && !shard.write(peer.id, &mut scratch, send).unwrap();
            peer.client.read(ledger);
        }
    }

    /// Turns the cores until none has anything to do at this time.
    pub fn settle(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        for _ in 0..100_000 {
            let (first, count) = (self.rng.usize(..self.cores.len()), self.cores.len());
            match (first..first + count).map(|at| at % count).find(|at| self.is_due(*at, ledger.now)) {
                Some(at) => self.turn(at, ledger)?,
                None => return Ok(()),
            }
        }
        panic!("the cores never come to rest");
    }

    /// Lets time pass, with the clients silent.
    pub fn rest(&mut self, ms: u64, ledger: &mut Ledger) -> Result<(), Failure> {
        let end = ledger.now.plus_ms(ms);
        loop {
            self.settle(ledger)?;
            if ledger.now == end {
                return Ok(());
            }
            ledger.now = self.cores.iter().map(|core| core.next_turn).fold(end, Time::min);
        }
    }
}
