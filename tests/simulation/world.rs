//! One run: lives of the broker under load and faults, and then a calm one in which everything must drain.

use fastrand::Rng;
use leveret::base::Time;
use leveret::shard::Shortage;
use leveret::stats::QueueReport;
use leveret::store::{self, Failure, Tuning};
use leveret::topology::QueueType;
use leveret::wire::{Code, Value};

use crate::client::{Awaited, Client, Consumer, Mode};
use crate::disk::MemoryDisk;
use crate::host::Host;
use crate::ledger::Ledger;
use crate::plan::{declare_exchanges, random_queues};
use crate::seeds::tiny_tuning;

/// Longer than any time to live, delay or retry, and than the two ticks that sync what follows from them.
const CALM_MS: u64 = 1000;

pub struct World {
    rng: Rng,
    disk: MemoryDisk,
    tuning: Tuning,
    cores: usize,
    ledger: Ledger,
    is_declared: bool,
}

impl World {
    /// Gives an account of the run, which is the same whenever the seed is.
    pub fn run(seed: u64) -> String {
        let mut rng = Rng::with_seed(seed);
        let (queues, bulky) = (random_queues(&mut rng), rng.u8(0..100) == 0);
        let ledger = Ledger { queues, bulky, now: Time(1 << 40), ..Ledger::default() };
        let (disk, tuning, cores) = (MemoryDisk::default(), tiny_tuning(&mut rng), rng.usize(1..5));
        let mut world = Self { rng, disk, tuning, cores, ledger, is_declared: false };
        for _ in 0..world.rng.usize(0..5) {
            world.live_with_faults();
        }
        world.live_to_the_end().unwrap();
        world.ledger.check_run();
        format!("{} {:?} {:?}", world.disk.state().now, world.ledger.now, world.ledger.drained)
    }

    fn live_with_faults(&mut self) {
        let failures = self.disk.state().failures;
        if self.rng.u8(0..6) == 0 {
            self.fail_within(150);
        }
        let outcome = self.start().and_then(|mut host| {
            let outcome = self.load(&mut host, true);
            let stops = outcome.is_ok() && self.rng.u8(0..4) == 0;
            if stops {
                return self.stop(host).map(|()| true);
            }
            host.peers.into_iter().for_each(|peer| peer.client.vanish(&mut self.ledger));
            outcome.map(|()| false)
        });
        let mut disk = self.disk.state();
        if let Err(failure) = &outcome {
            assert!(disk.failures > failures && matches!(failure, Failure::Io { .. }), "{failure}");
        }
        (disk.fail_after, disk.capacity_bytes) = (None, None);
        if self.rng.u8(0..4) > 0 {
            disk.lose_power(&mut self.rng);
        }
        self.ledger.restarted(outcome.unwrap_or(false));
        self.ledger.now.0 += self.rng.u64(0..100);
    }

    fn fail_within(&mut self, operations: u64) {
        let mut disk = self.disk.state();
        (disk.fail_after, disk.stays_failed) = (Some(self.rng.u64(0..operations)), self.rng.bool());
    }

    fn start(&mut self) -> Result<Host, Failure> {
        if self.rng.u8(0..3) == 0 {
            self.cores = self.rng.usize(1..5);
        }
        let mut host = Host::start(&self.disk, self.tuning, self.cores, self.ledger.now, self.rng.fork())?;
        self.declare(&mut host).map(|()| host)
    }

    /// Makes sure of every queue. Only a transient or a deleted one may need declaring again.
    fn declare(&mut self, host: &mut Host) -> Result<(), Failure> {
        let (ledger, at) = (&mut self.ledger, host.peers.len());
        host.connect(ledger.now);
        let client = &mut host.peers[at].client;
        client.open_channel(Mode::Plain, (0, false), false, ledger);
        if !self.is_declared {
            declare_exchanges(&mut client.to_broker);
        }
        for (at, queue) in ledger.queues.iter().enumerate() {
            let is_there = self.is_declared && queue.durable && !ledger.missing.contains(&at);
            client.declare(queue, is_there, Awaited::Restored(at));
        }
        host.settle(ledger)?;
        assert!(host.peers[at].client.awaited.is_empty(), "a declare has no answer");
        self.is_declared = true;
        Ok(())
    }

    fn load(&mut self, host: &mut Host, with_errors: bool) -> Result<(), Failure> {
        let clients = self.rng.usize(1..5);
        host.lag = host.lag.map(|_| [0, 20, 50, 85][self.rng.usize(0..4)]);
        for _ in 0..self.rng.usize(0..600) {
            let (rng, ledger) = (&mut self.rng, &mut self.ledger);
            if host.peers.len() < clients {
                host.connect(ledger.now);
            }
            let (peer, core) = (rng.usize(..host.peers.len()), rng.usize(..host.cores.len()));
            match rng.u16(0..1000) {
                0..330 if host.peers[peer].client.awaited.len() < 4 => host.peers[peer].client.act(ledger, rng),
                0..900 if host.is_due(core, ledger.now) => host.turn(core, ledger)?,
                0..900 => {}
                900..970 => ledger.now.0 += rng.u64(0..30),
                970..974 => host.disconnect(peer, ledger),
                974..980 => self.disk.state().drop_caches(),
                980..982 => {
                    let shortage = Shortage { memory: rng.bool(), disk: rng.bool() };
                    host.control(core, ledger.now, |shard| shard.set_shortage(shortage));
                }
                982..992 => self.end_shortages(host),
                992 if with_errors => self.fail_within(30),
                993 if rng.bool() => {
                    let mut disk = self.disk.state();
                    disk.capacity_bytes = Some(disk.used_bytes() + rng.usize(0..2000));
                    (ledger.cramped, ledger.ever_cramped) = (true, true);
                }
                994..997 => self.calm_down(host)?,
                997 => self.check_credit(host)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn end_shortages(&mut self, host: &mut Host) {
        self.disk.state().capacity_bytes = None;
        for core in 0..host.cores.len() {
            host.control(core, self.ledger.now, |shard| shard.set_shortage(Shortage::default()));
        }
    }

    /// Afterwards everything that was sent has been answered and synced.
    fn calm_down(&mut self, host: &mut Host) -> Result<(), Failure> {
        self.end_shortages(host);
        host.rest(CALM_MS, &mut self.ledger)?;
        for Client { awaited, unconfirmed, closing, .. } in host.peers.iter().map(|peer| &peer.client) {
            assert!(awaited.is_empty(), "no answer to {awaited:?}");
            assert!(unconfirmed.is_empty() || *closing, "no confirm of {unconfirmed:?}");
        }
        self.ledger.everything_is_synced();
        Ok(())
    }

    fn ack_everything(&mut self, host: &mut Host) -> Result<(), Failure> {
        loop {
            host.settle(&mut self.ledger)?;
            let acked = host.peers.iter_mut().map(|peer| peer.client.ack_everything(&mut self.ledger));
            if acked.sum::<usize>() == 0 {
                return Ok(());
            }
        }
    }

    fn report(&self, host: &mut Host, queue: usize) -> Option<QueueReport> {
        let vhost = host.cores[0].shard.topology().vhost(b"/").unwrap();
        let (id, cores) = (vhost.find_queue(self.ledger.queues[queue].name.as_bytes())?.id, host.cores.len());
        host.cores[id.core(cores).index()].shard.queue_report(id, false)
    }

    /// Consumers that ack everything get everything, and then the queues count nothing against anybody.
    fn check_credit(&mut self, host: &mut Host) -> Result<(), Failure> {
        self.calm_down(host)?;
        self.ack_everything(host)?;
        for (at, queue) in self.ledger.queues.iter().enumerate() {
            let Some(report) = self.report(host, at) else { continue };
            let readers = host.peers.iter().filter(|peer| !peer.client.closing).flat_map(|peer| &peer.client.consumers);
            let readers = readers.filter(|consumer| consumer.queue == at && !consumer.cancelled).count();
            let may_wait = queue.kind == QueueType::Stream || (queue.grouped && report.scheduled > 0);
            let is_served = report.ready == 0 || readers == 0 || may_wait;
            let agrees = report.unacked == 0 && report.consumers as usize == readers;
            assert!(is_served && agrees, "{readers} consumers have acked everything: {report:?} {queue:?}");
        }
        Ok(())
    }

    /// What the runtime does on SIGTERM.
    fn stop(&mut self, mut host: Host) -> Result<(), Failure> {
        self.ledger.stopping = true;
        for core in 0..host.cores.len() {
            host.control(core, self.ledger.now, |shard| shard.close_connections(&Code::ConnectionForced.because("")));
        }
        let outcome = host.settle(&mut self.ledger);
        host.peers.into_iter().for_each(|peer| peer.client.vanish(&mut self.ledger));
        outcome.and_then(|()| host.cores.into_iter().try_for_each(|core| core.shard.close()))
    }

    fn live_to_the_end(&mut self) -> Result<(), Failure> {
        let mut host = self.start()?;
        if self.ledger.start == 0 || self.rng.bool() {
            self.load(&mut host, false)?;
        }
        host.peers.iter_mut().for_each(|peer| peer.client.close_channel(&mut self.ledger));
        self.check_credit(&mut host)?;
        self.declare(&mut host)?;
        host.rest(CALM_MS, &mut self.ledger)?;
        for queue in 0..self.ledger.queues.len() {
            self.drain(&mut host, queue)?;
        }
        self.check_space(&mut host)?;
        self.stop(host)?;
        let report = self.disk.with_setup(self.tuning, |setup| store::check(setup, false))?;
        assert!(report.findings.is_empty(), "{:?}", report.findings);
        Ok(())
    }

    fn drain(&mut self, host: &mut Host, queue: usize) -> Result<(), Failure> {
        let (ledger, at) = (&mut self.ledger, host.peers.len());
        host.connect(ledger.now);
        let client = &mut host.peers[at].client;
        client.open_channel(Mode::Plain, (self.rng.u16(1..50), false), true, ledger);
        let consumer = Consumer { queue, no_ack: false, asked_at: ledger.now, cancelled: false };
        client.consume(consumer, Value::Text(b"first"), ledger);
        self.ack_everything(host)?;
        let (report, queue) = (self.report(host, queue).unwrap(), &self.ledger.queues[queue]);
        let left = report.unacked + report.scheduled + if queue.kind == QueueType::Stream { 0 } else { report.ready };
        assert!(left == 0, "{queue:?} did not drain: {report:?}");
        Ok(())
    }

    /// With nothing left in the queues, an idle broker gives its disk back.
    fn check_space(&mut self, host: &mut Host) -> Result<(), Failure> {
        if self.ledger.queues.iter().all(|queue| queue.kind != QueueType::Stream && !queue.keeps_keys) {
            host.rest(4 * CALM_MS, &mut self.ledger)?;
            let used_bytes = self.disk.state().used_bytes();
            assert!(used_bytes < (self.cores + 1) * 32 * 1024, "{used_bytes} bytes stay in use");
        }
        Ok(())
    }
}
