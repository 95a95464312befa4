//! The store and its disk on a real file system.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use leveret::base::limits::{KIB, MIB};
use leveret::base::{QueueId, Slot, Time};
use leveret::runtime::disk::{Files, warm};
use leveret::store::{self, Disk, Setup, Store, Tuning};

use crate::messages::{batch, contents, numbers};

fn directory() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn open(root: &Path, cores: usize) -> Vec<Store> {
    let tuning = Tuning { segment_bytes: MIB, resident_bytes: 256 * KIB, ..Tuning::for_cores(cores) };
    store::open(&Setup { root, disk: &|| Box::new(Files::default()), tuning, secret: 7 }, cores).unwrap()
}

#[test]
fn synced_messages_and_settlements_survive_reopening_with_any_core_count() {
    let (root, queue) = (directory(), QueueId::new(1, Slot::from_hash(5)));
    let mut store = open(root.path(), 1).remove(0);
    let lane = store.open_lane(queue, 0, true);
    for first in (0..5000).step_by(50) {
        assert_eq!(store.append(&[lane], &batch(first..first + 50, 1000), true), Ok(true));
        store.flush().unwrap();
    }
    let position = store.sync_appends();
    assert!(!store.is_synced(position));
    store.finish_jobs().unwrap();
    assert!(store.is_synced(position));
    assert!(numbers(&store.read(lane, 0..5000, usize::MAX).unwrap()).eq(0..50));
    drop(store);

    for (round, cores) in (0..).zip([1, 4, 1, 7]) {
        let mut store = open(root.path(), cores).remove(queue.core(cores).index());
        let lane = store.open_lane(queue, 0, true);
        assert!(contents(&mut store, lane).into_iter().eq(round * 1001..5000));
        store.settle(lane, round * 1001..(round + 1) * 1001);
        store.sync_all();
        store.tick(Time(0), false);
        store.finish_jobs().unwrap();
    }
}

#[test]
fn files_and_directories_are_private() {
    let root = directory();
    open(root.path(), 1).remove(0).close().unwrap();
    let mode = |path: &str| fs::metadata(root.path().join(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("manifest"), mode("log-1-0"), mode("log-1-0/control")], [0o600, 0o700, 0o600]);
}

#[test]
fn views_follow_a_file_that_grows_and_shrinks_and_outlive_its_removal() {
    let (root, mut files) = (directory(), Files::default());
    let path = root.path().join("file");
    files.create(&path).unwrap();
    assert!(files.read(&path, 0..100).unwrap().is_empty());
    files.write(&path, 0, [b"one", b"two"]).unwrap();
    let early = files.try_read(&path, 0..6).unwrap().unwrap();

    let far = 100 * MIB as u64;
    files.write(&path, far, [b"", b"far"]).unwrap();
    assert_eq!(files.try_read(&path, far..far + 100).unwrap().unwrap(), "far");
    files.truncate(&path, 6).unwrap();
    assert_eq!(files.try_read(&path, far..far + 3).unwrap().unwrap(), "");
    files.remove(&path).unwrap();
    files.create(&path).unwrap();
    assert_eq!(files.read(&path, 0..6).unwrap(), "");
    assert_eq!(early, "onetwo");
}

#[test]
fn a_range_can_be_read_without_waiting_once_it_is_warmed() {
    let (root, mut files) = (directory(), Files::default());
    let (path, range) = (root.path().join("file"), 3_000_000..3_100_000);
    files.create(&path).unwrap();
    files.write(&path, 0, [&vec![7; 4 * MIB], &[]]).unwrap();
    files.sync(&path).unwrap();
    // A file system in memory ignores this, so the range cannot be required to be cold now.
    rustix::fs::fadvise(File::open(&path).unwrap(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
    warm(&path, range.clone()).unwrap();
    assert_eq!(files.try_read(&path, range.start..range.start + 10).unwrap().unwrap(), vec![7; 10]);
    // A small range that the end of the file cuts short.
    warm(&path, 4 * MIB as u64 - 5..4 * MIB as u64).unwrap();
    assert_eq!(files.try_read(&path, 4 * MIB as u64 - 5..4 * MIB as u64 + 5).unwrap().unwrap(), vec![7; 5]);
    assert_eq!(files.try_read(&path, range).unwrap().unwrap(), vec![7; 100_000]);
}

#[test]
fn a_file_counts_as_viewed_until_its_last_view_goes_even_one_from_before_it_grew() {
    let (root, mut disk) = (directory(), Files::default());
    let path = root.path().join("file");
    disk.create(&path).and_then(|()| disk.write(&path, 0, [b"early", b""])).unwrap();
    assert!(!disk.is_viewed(&path));
    let early = disk.read(&path, 0..5).unwrap();
    disk.truncate(&path, 200 * MIB as u64).unwrap();
    let late = disk.read(&path, 100 * MIB as u64..100 * MIB as u64 + 1).unwrap();
    for view in [late, early] {
        (0..2).for_each(|_| disk.release(None));
        assert!(disk.is_viewed(&path));
        drop(view);
    }
    assert!(!disk.is_viewed(&path));
}
