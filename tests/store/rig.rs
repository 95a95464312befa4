//! Stores on a simulated disk, driven a whole step at a time.

use std::ops::Range;

use fastrand::Rng;
use leveret::base::limits::KIB;
use leveret::base::{QueueId, Slot, Time};
use leveret::store::{self, Failure, Full, LaneId, Report, Store, Tuning};

use crate::disk::MemoryDisk;
use crate::messages::{batch, contents};

pub const BODY_BYTES: usize = 200;
pub const TUNING: Tuning = Tuning {
    segment_bytes: 16 * KIB,
    headroom_bytes: 4 * KIB,
    checkpoint_bytes: 64 * KIB,
    unsynced_bytes: 64 * KIB,
    slack_bytes: 32 * KIB,
    idle_slack_bytes: KIB,
    resident_bytes: 8 * KIB,
    joined_bytes: 4 * KIB,
    runs: 256,
};

pub fn queue(number: u64) -> QueueId {
    QueueId::new(number + 1, Slot::from_hash(number))
}

pub struct Rig {
    pub disk: MemoryDisk,
    pub stores: Vec<Store>,
    now: Time,
}

impl Rig {
    pub fn new(cores: usize) -> Self {
        Self::open(&MemoryDisk::default(), cores).unwrap()
    }

    pub fn open(disk: &MemoryDisk, cores: usize) -> Result<Self, Failure> {
        Self::tuned(disk, cores, TUNING)
    }

    pub fn tuned(disk: &MemoryDisk, cores: usize, tuning: Tuning) -> Result<Self, Failure> {
        let stores = disk.with_setup(tuning, |setup| store::open(setup, cores))?;
        Ok(Self { disk: disk.clone(), stores, now: Time(0) })
    }

    pub fn lane(&mut self, number: u64) -> (&mut Store, LaneId) {
        let core = queue(number).core(self.stores.len());
        let store = &mut self.stores[core.index()];
        let lane = store.open_lane(queue(number), 0, true);
        (store, lane)
    }

    /// Appends persistent messages in one record, and writes it without a sync.
    pub fn append(&mut self, queue: u64, numbers: Range<u64>) -> Result<(), Full> {
        let (store, lane) = self.lane(queue);
        store.append(&[lane], &batch(numbers, BODY_BYTES), true)?;
        store.flush().unwrap();
        Ok(())
    }

    /// Appends and syncs messages, each in a record of its own.
    pub fn publish(&mut self, queue: u64, numbers: Range<u64>) {
        for number in numbers {
            self.append(queue, number..number + 1).unwrap();
            self.sync();
        }
    }

    pub fn settle(&mut self, queue: u64, seqs: Range<u64>) {
        let (store, lane) = self.lane(queue);
        store.settle(lane, seqs);
        store.flush().unwrap();
    }

    pub fn sync(&mut self) {
        for store in &mut self.stores {
            store.sync_all();
            store.finish_jobs().unwrap();
        }
    }

    /// Lets ten seconds pass with no client.
    pub fn rest(&mut self) {
        for _ in 0..40 {
            self.now = self.now.plus_ms(250);
            for store in &mut self.stores {
                store.tick(self.now, false);
                store.flush().unwrap();
                while store.is_busy() {
                    store.flush().unwrap();
                }
                store.finish_jobs().unwrap();
            }
        }
    }

    pub fn contents(&mut self, queue: u64) -> Vec<u64> {
        let (store, lane) = self.lane(queue);
        contents(store, lane)
    }

    pub fn used_bytes(&self) -> usize {
        self.disk.state().used_bytes()
    }

    /// Ends the process and keeps the page cache.
    pub fn kill(self) -> MemoryDisk {
        self.disk
    }

    pub fn lose_power(self, seed: u64) -> MemoryDisk {
        let disk = self.kill();
        disk.state().lose_power(&mut Rng::with_seed(seed));
        disk
    }

    pub fn close(self) -> MemoryDisk {
        self.stores.into_iter().for_each(|store| store.close().unwrap());
        self.disk
    }
}

pub fn check(disk: &MemoryDisk, repair: bool) -> Result<Report, Failure> {
    disk.with_setup(TUNING, |setup| store::check(setup, repair))
}

/// Every file with its bytes.
pub fn snapshot(disk: &MemoryDisk) -> Vec<(String, Vec<u8>)> {
    let mut state = disk.state();
    state.paths().into_iter().map(|path| (path.clone(), state.contents(&path).to_vec())).collect()
}

pub fn all(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}
