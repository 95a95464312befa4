//! Random operations, faults and restarts, checked against a plain model of what each lane must and may hold.

use std::collections::BTreeMap;

use fastrand::Rng;
use leveret::base::{Seq, Time};
use leveret::store::{self, Job, LaneId, Need, Position, Store, Tuning};

use crate::disk::{MemoryDisk, Moment};
use crate::messages::{batch, contents, numbers};
use crate::rig::queue;
use crate::seeds;

const QUEUES: u64 = 6;
/// This queue's lane is not durable.
const TRANSIENT: u64 = 5;

struct Message {
    number: u64,
    /// It must survive once its store has synced this far.
    safe_at: Option<Position>,
    safe: bool,
    settled: bool,
    /// It must stay gone once its store has synced this far.
    gone_at: Option<Position>,
}

struct World {
    rng: Rng,
    disk: MemoryDisk,
    tuning: Tuning,
    stores: Vec<Store>,
    jobs: Vec<(usize, Job, Moment)>,
    lanes: [BTreeMap<Seq, Message>; QUEUES as usize],
    /// The numbers of each group since the last start.
    groups: Vec<(u64, Vec<u64>)>,
    /// Settlements may have been left out of the log since the last start.
    was_full: bool,
    next_number: u64,
    now: Time,
}

impl World {
    fn lane(&mut self, number: u64) -> (usize, LaneId) {
        let core = queue(number).core(self.stores.len()).index();
        (core, self.stores[core].open_lane(queue(number), 0, number != TRANSIENT))
    }

    fn append(&mut self, queues: &[u64], persistent: bool) -> Vec<u64> {
        let new = self.next_number..self.next_number + self.rng.u64(1..5);
        let (cores, lanes): (Vec<_>, Vec<_>) = queues.iter().map(|number| self.lane(*number)).unzip();
        let store = &mut self.stores[cores[0]];
        let firsts: Vec<_> = lanes.iter().map(|lane| store.next(*lane)).collect();
        if store.append(&lanes, &batch(new.clone(), self.rng.usize(8..200)), persistent).is_err() {
            return Vec::new();
        }
        let position = self.rng.bool().then(|| store.sync_appends());
        for (queue, first) in queues.iter().zip(firsts) {
            let safe_at = position.filter(|_| persistent && *queue != TRANSIENT);
            let message = |number| Message { number, safe_at, safe: false, settled: false, gone_at: None };
            self.lanes[*queue as usize].extend((first..).zip(new.clone().map(message)));
        }
        self.next_number = new.end;
        new.collect()
    }

    fn settle(&mut self, number: u64) {
        let (core, lane) = self.lane(number);
        let store = &mut self.stores[core];
        let head = store.live(lane).first().map_or(0, |live| live.start);
        let start = if self.rng.bool() { head } else { self.rng.u64(head..=store.next(lane)) };
        let seqs = start..start + self.rng.u64(1..16);
        store.settle(lane, seqs.clone());
        let position = self.rng.bool().then(|| store.sync_all());
        for (_, message) in self.lanes[number as usize].range_mut(seqs).filter(|(_, message)| !message.settled) {
            (message.settled, message.gone_at) = (true, position);
        }
    }

    fn read(&mut self, number: u64) {
        let ((core, lane), model) = (self.lane(number), &self.lanes[number as usize]);
        let store = &mut self.stores[core];
        let live = model.iter().filter(|(_, message)| !message.settled).map(|(seq, _)| *seq);
        assert!(store.live(lane).iter().flatten().eq(live));
        let Some(seqs) = store.live(lane).first_within(self.rng.u64(0..=store.next(lane))..u64::MAX) else { return };
        if let Some(batch) = store.read(lane, seqs.clone(), self.rng.usize(1..1000)) {
            assert!(numbers(&batch).eq(seqs.take(batch.count as usize).map(|seq| model[&seq].number)));
        }
    }

    fn finish_job(&mut self) -> Option<()> {
        let (core, job, began) = self.jobs.swap_remove(self.rng.usize(..self.jobs.len()));
        self.disk.run(&job, began).ok()?;
        match job {
            Job::Sync(_) => self.stores[core].synced(),
            Job::Warm(path, range) => self.stores[core].warmed(path, range),
            Job::Remove(_) => {}
        }
        let (store, cores) = (&self.stores[core], self.stores.len());
        for number in (0..QUEUES).filter(|number| queue(*number).core(cores).index() == core) {
            self.lanes[number as usize].retain(|_, message| {
                message.safe |= message.safe_at.is_some_and(|position| store.is_synced(position));
                self.was_full || message.gone_at.is_none_or(|position| !store.is_synced(position))
            });
        }
        Some(())
    }

    /// `None` if a store has failed.
    fn step(&mut self) -> Option<()> {
        let number = self.rng.u64(..QUEUES);
        let (core, cores) = (self.lane(number).0, self.stores.len());
        match self.rng.u8(0..100) {
            0..25 => {
                let neighbours = (number..QUEUES).step_by(cores).take(self.rng.usize(1..4));
                let persistent = self.rng.u8(0..4) > 0;
                self.append(&neighbours.collect::<Vec<_>>(), persistent);
            }
            25..28 if self.stores[core].begin_group(2500, Need::Ordinary).is_ok() => {
                let members = [self.append(&[number], true), self.append(&[number], true)].concat();
                self.stores[core].end_group();
                self.groups.push((number, members));
            }
            28..45 => self.settle(number),
            45..55 => self.read(number),
            55..62 => {
                self.now = self.now.plus_ms(self.rng.u64(0..3000));
                self.stores[core].tick(self.now, self.rng.u8(0..8) == 0);
            }
            62 => self.disk.state().drop_caches(),
            _ if !self.jobs.is_empty() => self.finish_job()?,
            _ => {}
        }
        self.was_full |= self.stores[core].is_full();
        if self.rng.bool() {
            self.stores[core].flush().ok()?;
            self.was_full |= self.stores[core].is_full();
            let now = self.disk.state().now;
            self.jobs.extend(self.stores[core].take_jobs().map(|job| (core, job, now)));
        }
        Some(())
    }

    fn stop(&mut self) -> Option<()> {
        while !self.jobs.is_empty() {
            self.finish_job()?;
        }
        self.stores.drain(..).try_for_each(Store::close).ok()?;
        if self.disk.state().capacity_bytes.is_none() {
            self.lanes.iter_mut().for_each(|lane| lane.retain(|_, message| !message.settled));
        }
        Some(())
    }

    fn arm_faults(&mut self, operations: u64) {
        let mut disk = self.disk.state();
        disk.fail_after = (self.rng.u8(0..3) == 0).then(|| self.rng.u64(0..operations));
        (disk.stays_failed, disk.failures, disk.capacity_bytes) = (self.rng.bool(), 0, None);
    }

    fn restart(&mut self, mut cores: usize) {
        (self.stores, self.jobs, self.was_full) = (Vec::new(), Vec::new(), false);
        while self.stores.is_empty() {
            if self.rng.bool() {
                self.disk.state().lose_power(&mut self.rng);
            }
            if self.rng.u8(0..3) == 0 {
                cores = self.rng.usize(1..5);
            }
            self.arm_faults(150);
            match self.disk.with_setup(self.tuning, |setup| store::open(setup, cores)) {
                Ok(stores) => self.stores = stores,
                Err(failure) => assert!(self.disk.state().failures > 0, "{failure}"),
            }
        }
        self.disk.state().fail_after = None;
        (0..QUEUES).for_each(|number| self.compare(number));
        self.groups.clear();
    }

    /// Checks what a lane holds after a restart, and makes that the model.
    fn compare(&mut self, number: u64) {
        let (core, lane) = self.lane(number);
        let (found, model) = (contents(&mut self.stores[core], lane), &mut self.lanes[number as usize]);
        let found: BTreeMap<_, _> = self.stores[core].live(lane).iter().flatten().zip(found).collect();
        for (seq, number) in &found {
            assert_eq!(model.get(seq).map(|message| message.number), Some(*number), "a message came back");
        }
        for (_, members) in self.groups.iter().filter(|(queue, _)| *queue == number) {
            let unsettled = model.iter().filter(|(_, message)| members.contains(&message.number) && !message.settled);
            let kept: Vec<_> = unsettled.map(|(seq, _)| found.contains_key(seq)).collect();
            assert!(kept.windows(2).all(|pair| pair[0] == pair[1]), "part of a group survived");
        }
        model.retain(|seq, message| {
            assert!(found.contains_key(seq) || message.settled || !message.safe, "{} was lost", message.number);
            *message = Message { number: message.number, safe_at: None, safe: true, settled: false, gone_at: None };
            found.contains_key(seq)
        });
    }
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (tuning, mut cores) = (seeds::tiny_tuning(&mut rng), rng.usize(1..4));
    let (disk, stores, jobs, lanes, groups, now) = Default::default();
    let mut world = World { rng, disk, tuning, stores, jobs, lanes, groups, was_full: false, next_number: 0, now };
    for _ in 0..5 {
        world.restart(cores);
        cores = world.stores.len();
        world.arm_faults(300);
        if world.rng.u8(0..4) == 0 {
            let mut disk = world.disk.state();
            disk.capacity_bytes = Some(disk.used_bytes() + world.rng.usize(0..20_000));
        }
        let steps = world.rng.usize(0..600);
        let outcome = (0..steps).try_for_each(|_| world.step());
        let outcome = outcome.and_then(|()| if world.rng.u8(0..4) == 0 { world.stop() } else { Some(()) });
        assert!(outcome.is_some() || world.disk.state().failures > 0, "a store failed without a fault");
    }
    world.restart(cores);
    world.stores.clear();
    assert!(world.disk.with_setup(tuning, |setup| store::check(setup, false)).unwrap().findings.is_empty());
}

#[test]
fn synced_messages_survive_and_settled_ones_stay_gone() {
    seeds::run(0..300, simulate);
}
