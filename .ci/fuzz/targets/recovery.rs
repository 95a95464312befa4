//! Opening a damaged data directory: it is refused or serves intact messages only, and opens after a repair.

#![no_main]

#[allow(dead_code)]
#[path = "../../../tests/simulation/disk.rs"]
mod disk;

use std::sync::LazyLock;

use disk::MemoryDisk;
use leveret::base::{QueueId, Slot};
use leveret::message::{Batch, Envelope};
use leveret::store::{self, Failure, Store, Tuning};

fn tuning() -> Tuning {
    Tuning { segment_bytes: 2048, headroom_bytes: 1024, checkpoint_bytes: 3000, ..Tuning::for_cores(1) }
}

fn queue(number: u8) -> QueueId {
    QueueId::new(u64::from(number % 3) + 1, Slot::from_hash(0))
}

/// A directory as a kill leaves it.
static WRITTEN: LazyLock<MemoryDisk> = LazyLock::new(|| {
    let disk = MemoryDisk::default();
    let mut store = disk.with_setup(tuning(), |setup| store::open(setup, 1)).unwrap().remove(0);
    for number in 0..60 {
        let lane = store.open_lane(queue(number), 0, true);
        store.append(&[lane], &Batch::of(&Envelope::default(), &vec![number; 1 + usize::from(number)]), true).unwrap();
        store.settle(lane, u64::from(number / 8)..u64::from(number / 8 + number % 2));
        store.sync_all();
        store.flush().and_then(|()| store.finish_jobs()).unwrap();
    }
    disk
});

fn read_all(mut store: Store) -> Result<(), Failure> {
    (0..3).try_for_each(|number| {
        let lane = store.open_lane(queue(number), 0, true);
        store.scan(lane, 0..u64::MAX, |batch| {
            batch.iter().for_each(|it| assert_eq!(it.body(), vec![it.body()[0]; 1 + usize::from(it.body()[0])]));
        })
    })
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let disk = WRITTEN.fork();
    let paths = disk.state().paths();
    for &[file, kind, high, low, value] in input.as_chunks().0 {
        disk.state().damage(&paths[usize::from(file) % paths.len()], |bytes| {
            let (at, len) = (usize::from(u16::from_be_bytes([high, low])) % bytes.len().max(1), bytes.len());
            let span = at..len.min(at + usize::from(value));
            match kind % 4 {
                0 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = value),
                1 => bytes[span].fill(0),
                2 => bytes.copy_within(0..span.len(), at),
                _ => bytes.truncate(at),
            }
        });
    }
    let open = |disk: &MemoryDisk| {
        disk.with_setup(tuning(), |setup| store::open(setup, 1)).and_then(|mut all| read_all(all.remove(0)))
    };
    if open(&disk.fork()).is_err() && disk.with_setup(tuning(), |setup| store::check(setup, true)).is_ok() {
        open(&disk).unwrap();
    }
});
