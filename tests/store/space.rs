//! What the store takes of the disk and of memory, and how it copes when the disk is full.

use leveret::base::limits::{KIB, MIB};
use leveret::store::{Full, Need, Store, Tuning};

use crate::disk::MemoryDisk;
use crate::messages::batch;
use crate::rig::{BODY_BYTES, Rig, TUNING, all, queue};

/// What a log may take at rest besides its messages: a segment, and twice the headroom for a full index.
const FLOOR_BYTES: usize = TUNING.segment_bytes + 2 * (TUNING.headroom_bytes + 160 * TUNING.runs);

/// Publishes to queue 0 until the disk is full, and one in `slow_every` to queue 1. Says how many went to each.
fn fill(rig: &mut Rig, capacity_bytes: usize, slow_every: u64) -> (u64, u64) {
    rig.disk.state().capacity_bytes = Some(capacity_bytes);
    let (mut busy, mut slow) = (0, 0);
    while rig.append(0, busy..busy + 1).is_ok() {
        busy += 1;
        if busy % slow_every == 0 && rig.append(1, slow..slow + 1).is_ok() {
            slow += 1;
        }
        rig.sync();
    }
    assert!(rig.stores[0].is_full() && busy > 200);
    (busy, slow)
}

#[test]
fn a_few_old_messages_do_not_pin_what_a_busy_neighbour_wrote() {
    let (mut rig, mut peak_bytes) = (Rig::new(1), 0);
    for round in 0..200 {
        rig.publish(1, round..round + 1);
        rig.publish(0, 0..40);
        rig.settle(0, round * 40..round * 40 + 40);
        peak_bytes = peak_bytes.max(rig.used_bytes());
    }
    assert!(peak_bytes < 400 * KIB, "{peak_bytes} of the 2 MB that were written");
    rig.rest();
    assert!(rig.used_bytes() < 2 * 200 * (BODY_BYTES + 50) + FLOOR_BYTES, "{}", rig.used_bytes());
    assert_eq!(Rig::open(&rig.lose_power(0), 1).unwrap().contents(1), all(0..200));
}

#[test]
fn one_live_message_in_each_batch_does_not_pin_the_others() {
    let mut rig = Rig::new(1);
    for first in (0..5000).step_by(50) {
        rig.append(0, first..first + 50).unwrap();
        rig.settle(0, first + 1..first + 50);
    }
    rig.rest();
    assert!(rig.used_bytes() < 2 * 100 * (BODY_BYTES + 50) + FLOOR_BYTES, "{}", rig.used_bytes());
    assert!(rig.contents(0).into_iter().eq((0..5000).step_by(50)));
}

#[test]
fn every_way_out_gives_the_space_back_while_idle() {
    for (persistent, delete) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut rig = Rig::new(1);
        let (store, lane) = rig.lane(0);
        for first in (0..5000).step_by(10) {
            store.append(&[lane], &batch(first..first + 10, BODY_BYTES), persistent).unwrap();
            store.flush().and_then(|()| store.finish_jobs()).unwrap();
            assert!(store.resident_bytes() <= TUNING.resident_bytes);
        }
        assert!(rig.used_bytes() > 4900 * BODY_BYTES);
        assert_eq!(rig.contents(0), all(0..5000));
        if delete {
            rig.stores[0].remove_queue(queue(0))
        } else {
            rig.settle(0, 0..5000)
        }
        rig.rest();
        assert!(rig.used_bytes() < 4 * TUNING.headroom_bytes, "{}", rig.used_bytes());
    }
}

#[test]
fn after_a_change_of_cores_each_keeps_only_its_own_share() {
    let mut rig = Rig::new(1);
    for first in (0..1000).step_by(5) {
        (0..4).for_each(|queue| rig.append(queue, first..first + 5).unwrap());
    }
    let mut rig = Rig::open(&rig.close(), 4).unwrap();
    (1..4).for_each(|queue| rig.settle(queue, 0..1000));
    rig.rest();
    assert!(rig.used_bytes() < 2 * 1000 * (BODY_BYTES + 30) + FLOOR_BYTES, "{}", rig.used_bytes());
    assert_eq!(rig.contents(0), all(0..1000));
}

#[test]
fn an_idle_store_stops_writing() {
    let mut rig = Rig::new(1);
    rig.publish(0, 0..1000);
    rig.settle(0, 3..990);
    rig.rest();
    let before = rig.disk.state().now;
    rig.rest();
    assert_eq!(rig.disk.state().now, before);
}

#[test]
fn the_index_and_the_replay_do_not_grow_with_the_backlog() {
    let mut rig = Rig::new(1);
    rig.publish(0, 0..10_000);
    let disk = rig.kill();
    let before = disk.state().now;
    let mut rig = Rig::open(&disk, 1).unwrap();
    // A start reads each record that the index names, up to a limit that this backlog is far below.
    let operations = disk.state().now - before;
    assert!(operations < 3 * TUNING.runs as u64, "{operations}");
    assert_eq!(rig.contents(0), all(0..10_000));
}

#[test]
fn the_index_stays_small_under_publishers_that_outrun_its_merging() {
    let tuning = Tuning { runs: 1024, segment_bytes: MIB, checkpoint_bytes: MIB, unsynced_bytes: 4 * MIB, ..TUNING };
    let (mut rig, mut sent, mut most_runs) = (Rig::tuned(&MemoryDisk::default(), 1, tuning).unwrap(), 0, 0);
    while sent < 2000 {
        // A core takes no publishes while it is congested, and many after that.
        for _ in 0..if rig.stores[0].is_congested() { 0 } else { 20 } {
            for queue in 0..25 {
                let (store, lane) = rig.lane(queue);
                store.append(&[lane], &batch(sent..sent + 1, BODY_BYTES), true).unwrap();
            }
            sent += 1;
        }
        rig.stores[0].flush().unwrap();
        rig.sync();
        most_runs = most_runs.max(rig.stores[0].runs());
    }
    // Congestion begins at one and a half times the limit. A turn can pass that, and another come between two sweeps.
    assert!(most_runs <= tuning.runs / 2 * 3 + 2 * 20 * 25, "{most_runs}");
    assert_eq!(rig.contents(7), all(0..sent));
}

#[test]
fn a_full_disk_still_starts_reads_settles_and_deletes_and_then_takes_messages_again() {
    let mut rig = Rig::new(2);
    let (count, _) = fill(&mut rig, 256 * KIB, u64::MAX);
    for seed in 0..10 {
        let disk = rig.kill();
        let used_bytes = disk.state().used_bytes();
        disk.state().capacity_bytes = Some(used_bytes);
        rig = Rig::open(&disk, 2).unwrap();
        assert_eq!(rig.contents(0), all(seed..count));
        rig.settle(0, seed..seed + 1);
        rig.sync();
    }
    assert_eq!(rig.append(0, 0..100), Err(Full));
    (10..count / 2).for_each(|seq| rig.settle(0, seq..seq + 1));

    let ((store, lane), deletion) = (rig.lane(2), batch(0..1, 100));
    store.begin_group(Store::room_for(&deletion, 1), Need::Delete).unwrap();
    store.append(&[lane], &deletion, true).unwrap();
    store.end_group();
    rig.rest();
    assert!(!rig.stores[0].is_full());
    rig.publish(0, count..count + 10);
    assert_eq!(Rig::open(&rig.lose_power(0), 2).unwrap().contents(0), all(count / 2..count + 10));
}

#[test]
fn a_full_disk_recovers_although_every_segment_holds_a_live_message() {
    let mut rig = Rig::new(1);
    let (busy, slow) = fill(&mut rig, 256 * KIB, 20);
    let used_bytes = rig.used_bytes();
    rig.disk.state().capacity_bytes = Some(used_bytes);
    rig.settle(0, 0..busy);
    rig.rest();
    assert!(!rig.stores[0].is_full() && rig.used_bytes() < 100 * KIB, "{}", rig.used_bytes());
    assert_eq!(rig.contents(1), all(0..slow));
}

#[test]
fn a_change_of_cores_that_finds_no_space_leaves_the_old_count_working() {
    let mut rig = Rig::new(1);
    let (count, _) = fill(&mut rig, 256 * KIB, u64::MAX);
    let disk = rig.close();
    assert!(Rig::open(&disk, 200).is_err());
    assert_eq!(Rig::open(&disk, 1).unwrap().contents(0), all(0..count));
}

#[test]
fn a_transient_backlog_that_trickles_in_is_joined_without_compaction() {
    let mut rig = Rig::tuned(&MemoryDisk::default(), 1, Tuning { runs: MIB, joined_bytes: KIB, ..TUNING }).unwrap();
    let (store, lane) = rig.lane(0);
    for number in 0..5000 {
        store.append(&[lane], &batch(number..number + 1, 16), number == 2000).unwrap();
        if number == 3000 {
            store.settle(lane, 2990..2991);
        }
        store.flush().and_then(|()| store.finish_jobs()).unwrap();
    }
    assert!(store.runs() < 5000 / 10, "{} runs", store.runs());
    assert_eq!(rig.contents(0), [all(0..2990), all(2991..5000)].concat());
    assert_eq!(Rig::open(&rig.close(), 1).unwrap().contents(0), [2000]);
}
