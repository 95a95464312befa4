//! Crashes, restarts and changes of the core count.

use fastrand::Rng;
use leveret::store::{Job, Need};

use crate::disk::MemoryDisk;
use crate::messages::batch;
use crate::rig::{BODY_BYTES, Rig, all, check};

#[test]
fn what_is_written_after_a_torn_tail_survives_the_next_restart() {
    for seed in 0..50 {
        let mut rig = Rig::new(1);
        rig.publish(0, 0..5);
        (5..25).for_each(|number| rig.append(0, number..number + 1).unwrap());
        let mut rig = Rig::open(&rig.lose_power(seed), 1).unwrap();
        let mut expected = rig.contents(0);
        assert!(expected.len() >= 5 && expected == all(0..expected.len() as u64), "seed {seed}: {expected:?}");

        rig.publish(0, 100..103);
        expected.extend(100..103);
        assert_eq!(Rig::open(&rig.lose_power(seed), 1).unwrap().contents(0), expected);
    }
}

#[test]
fn every_kind_of_record_survives_being_torn_at_any_byte() {
    let mut rig = Rig::new(1);
    rig.publish(0, 0..3);
    let synced = rig.stores[0].sync_all();
    rig.settle(0, 0..1);
    let (store, lane) = rig.lane(0);
    store.begin_group(4 * BODY_BYTES, Need::Ordinary).unwrap();
    (3..5).for_each(|number| _ = store.append(&[lane], &batch(number..number + 1, BODY_BYTES), true));
    store.end_group();
    let spilled = store.open_lane(crate::rig::queue(9), 0, false);
    store.append(&[spilled], &batch(0..1, 9000), false).unwrap();
    rig.append(0, 5..6).unwrap();
    let end = rig.stores[0].sync_all();
    let (disk, path) = (rig.kill(), format!("data/log-1-0/{:016x}.seg", end.segment.0));

    let mut states = Vec::new();
    for cut in (synced.offset..=end.offset).filter(|cut| cut - synced.offset < 800 || end.offset - cut < 300) {
        let disk = disk.fork();
        disk.state().damage(&path, |bytes| bytes[cut as usize..].fill(0xAA));
        states.push(Rig::open(&disk, 1).unwrap().contents(0));
    }
    states.dedup();
    assert_eq!(states, [all(0..3), all(1..3), all(1..5), all(1..6)]);
}

#[test]
fn the_old_records_in_a_reused_segment_never_count() {
    let (mut rig, mut reused) = (Rig::new(1), false);
    for number in 0..600 {
        rig.publish(0, number..number + 1);
        let end = rig.stores[0].sync_all();
        let path = format!("data/log-1-0/{:016x}.seg", end.segment.0);
        if rig.disk.state().contents(&path)[end.offset as usize..].iter().any(|byte| *byte != 0) {
            reused = true;
            assert_eq!(Rig::open(&rig.disk.fork(), 1).unwrap().contents(0), [number]);
        }
        rig.settle(0, number..number + 1);
    }
    assert!(reused);
}

#[test]
fn the_delivered_mark_is_exact_after_a_stop_and_covers_everything_after_a_crash() {
    let mark = |rig: &mut Rig| {
        let (store, lane) = rig.lane(1);
        store.delivered(lane)
    };
    let mut rig = Rig::new(1);
    rig.publish(1, 0..10);
    let (store, lane) = rig.lane(1);
    store.mark_delivered(lane, 4);
    let mut rig = Rig::open(&rig.close(), 3).unwrap();
    assert_eq!(mark(&mut rig), 4);
    let mut rig = Rig::open(&rig.lose_power(0), 3).unwrap();
    assert_eq!(mark(&mut rig), 10);
}

#[test]
fn a_settlement_never_covers_what_is_appended_later_in_its_turn() {
    let mut rig = Rig::new(1);
    rig.publish(0, 0..3);
    let (store, lane) = rig.lane(0);
    store.settle(lane, 0..u64::MAX);
    rig.publish(0, 3..4);
    assert_eq!(Rig::open(&rig.kill(), 1).unwrap().contents(0), [3]);
}

#[test]
fn a_crash_at_any_step_of_a_change_of_cores_keeps_every_message_in_order() {
    let mut rig = Rig::new(4);
    for round in 0..5 {
        (0..9).for_each(|queue| rig.append(queue, round * 8..round * 8 + 8).unwrap());
    }
    (0..9).for_each(|queue| rig.settle(queue, 0..queue));
    rig.sync();
    let (disk, mut rng) = (rig.kill(), Rng::with_seed(1));
    for (before, cores) in [(4, 1), (1, 7), (7, 4)] {
        for steps in 0.. {
            let crashed = disk.fork();
            crashed.state().stays_failed = true;
            crashed.state().fail_after = Some(steps);
            let finished = Rig::open(&crashed, cores).is_ok();
            crashed.state().fail_after = None;
            if steps % 3 > 0 {
                crashed.state().lose_power(&mut rng);
            }
            assert!(check(&crashed, false).unwrap().findings.is_empty());
            let mut rig = Rig::open(&crashed, *rng.choice(&[before, cores, 2]).unwrap()).unwrap();
            (0..9).for_each(|queue| assert_eq!(rig.contents(queue), all(queue..40), "after {steps} steps"));
            if finished {
                break;
            }
        }
        Rig::open(&disk, cores).unwrap();
    }
}

#[test]
fn a_crash_at_any_step_of_the_first_start_leaves_a_directory_that_starts() {
    for (steps, seed) in (0..80).flat_map(|steps| (0..4).map(move |seed| (steps, seed))) {
        let disk = MemoryDisk::default();
        disk.state().stays_failed = true;
        disk.state().fail_after = Some(steps);
        drop(Rig::open(&disk, 2));
        disk.state().fail_after = None;
        disk.state().lose_power(&mut Rng::with_seed(seed));
        assert!(Rig::open(&disk, 2).unwrap().contents(0).is_empty());
    }
}

#[test]
fn pages_that_a_failed_sync_left_in_the_cache_are_written_at_the_next_start() {
    let mut rig = Rig::new(1);
    rig.append(0, 0..3).unwrap();
    let position = rig.stores[0].sync_appends();
    rig.stores[0].flush().unwrap();
    let job @ Job::Sync(_) = rig.stores[0].take_jobs().next().unwrap() else { panic!("a sync is due") };
    rig.disk.state().fail_after = Some(0);
    assert!(rig.disk.run(&job, u64::MAX).is_err());
    assert!(!rig.stores[0].is_synced(position));

    let mut rig = Rig::open(&rig.kill(), 1).unwrap();
    assert_eq!(rig.contents(0), all(0..3));
    assert_eq!(Rig::open(&rig.lose_power(0), 1).unwrap().contents(0), all(0..3));
}
