//! What the log costs on real files: appending, syncing, reading back and starting.

use std::hint::black_box;
use std::path::Path;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use leveret::base::{QueueId, Slot};
use leveret::message::{Batch, BatchBuilder, Envelope};
use leveret::runtime::disk::Files;
use leveret::store::{self, LaneId, Setup, Store, Tuning};
use tempfile::TempDir;

/// The system's temporary directory may be in memory, where a sync costs nothing.
fn directory() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn open(root: &Path) -> (Store, LaneId) {
    let setup = Setup { root, disk: &|| Box::new(Files::default()), tuning: Tuning::for_cores(1), secret: 1 };
    let mut store = store::open(&setup, 1).unwrap().remove(0);
    let lane = store.open_lane(QueueId::new(1, Slot::from_hash(0)), 0, true);
    (store, lane)
}

fn batch(count: usize, body_bytes: usize) -> Batch {
    let mut builder = BatchBuilder::default();
    (0..count).for_each(|_| builder.push(&Envelope::default(), &vec![7; body_bytes]));
    builder.finish().unwrap()
}

fn end_turn(store: &mut Store) {
    store.flush().and_then(|()| store.finish_jobs()).unwrap();
}

/// A batch is appended, read and settled, as in a queue that keeps up.
fn passing_through(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pass through");
    for (name, persistent, count) in [("transient", false, 64), ("synced", true, 1), ("synced", true, 1000)] {
        let (root, batch) = (directory(), batch(count, 1024));
        let (mut store, lane) = open(root.path());
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(BenchmarkId::new(name, format!("{count} of 1 KiB")), |bencher| {
            bencher.iter(|| {
                let seqs = store.next(lane)..store.next(lane) + count as u64;
                if store.append(&[lane], &batch, persistent).unwrap() {
                    store.sync_appends();
                }
                black_box(store.read(lane, seqs.clone(), usize::MAX));
                store.settle(lane, seqs);
                end_turn(&mut store);
            });
        });
    }
}

fn backlog(criterion: &mut Criterion) {
    const MESSAGES: u64 = 1_000_000;
    let (root, batch) = (directory(), batch(200, 256));
    let (mut store, lane) = open(root.path());
    while store.next(lane) < MESSAGES {
        store.append(&[lane], &batch, true).unwrap();
        end_turn(&mut store);
    }
    let mut group = criterion.benchmark_group("a million of 256 B");
    group.sample_size(10).throughput(Throughput::Elements(MESSAGES));
    group.bench_function("read and verify", |bencher| {
        bencher.iter(|| {
            for first in (0..MESSAGES).step_by(batch.count as usize) {
                store.scan(lane, first..first + u64::from(batch.count), |batch| _ = black_box(batch)).unwrap();
                end_turn(&mut store);
            }
        });
    });
    drop(store);
    group.bench_function("start", |bencher| bencher.iter(|| open(root.path())));
}

criterion_group!(benches, passing_through, backlog);
criterion_main!(benches);
