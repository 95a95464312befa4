//! Damage to synced data, data of a newer format, and repair.

use leveret::store::{Disk, FORMAT_VERSION, Failure};

use crate::disk::MemoryDisk;
use crate::messages::{batch, body};
use crate::rig::{BODY_BYTES, Rig, all, check, queue, snapshot};

/// The file and the offset of a message's body.
fn locate(disk: &MemoryDisk, number: u64) -> (String, usize) {
    let wanted = body(number, BODY_BYTES);
    let find = |(path, bytes): (_, Vec<u8>)| Some((path, bytes.windows(BODY_BYTES).position(|at| at == wanted)?));
    snapshot(disk).into_iter().rev().find_map(find).unwrap()
}

fn flip(disk: &MemoryDisk, path: &str, offset: usize) {
    disk.state().damage(path, |bytes| bytes[offset] ^= 0x10);
}

/// Messages 1000..1200 in one queue, of which the first ten are settled.
fn backlog() -> Rig {
    let mut rig = Rig::new(1);
    rig.publish(0, 1000..1200);
    rig.settle(0, 0..10);
    rig.rest();
    rig
}

#[test]
fn a_damaged_message_stops_the_start_until_a_repair_sets_it_aside() {
    for (number, stop) in
        [(1020, Rig::kill as fn(_) -> _), (1198, Rig::kill), (1199, |rig| rig.lose_power(0)), (1199, Rig::close)]
    {
        let disk = stop(backlog());
        let (damaged, at) = locate(&disk, number);
        flip(&disk, &damaged, at + 50);
        let before = snapshot(&disk);

        let Err(Failure::Damaged { path, offset }) = Rig::open(&disk, 2) else { panic!("it started") };
        assert!(path.to_str() == Some(&damaged) && (at - 64..at).contains(&(offset as usize)));
        let report = check(&disk, false).unwrap();
        assert_eq!(report.findings.len(), 1);
        assert_eq!((report.findings[0].lost[&queue(0)], report.messages[&queue(0)]), (1, 189));
        assert!(snapshot(&disk) == before, "only a repair may write");

        let finding = check(&disk, true).unwrap().findings.remove(0);
        let original = &before.iter().find(|(path, _)| *path == damaged).unwrap().1;
        let set_aside = disk.state().contents(finding.set_aside.unwrap().to_str().unwrap()).to_vec();
        assert_eq!(set_aside, original[finding.bytes.start as usize..finding.bytes.end as usize]);
        assert!(check(&disk, false).unwrap().findings.is_empty());
        assert!(Rig::open(&disk, 2).unwrap().contents(0).into_iter().eq((1010..1200).filter(|kept| *kept != number)));
    }
}

#[test]
fn damage_that_appears_while_running_is_not_served() {
    let mut rig = backlog();
    let (path, at) = locate(&rig.disk, 1010);
    flip(&rig.disk, &path, at);
    let (store, lane) = rig.lane(0);
    assert!(store.read(lane, 10..11, usize::MAX).is_none());
    assert!(matches!(store.flush(), Err(Failure::Damaged { .. })));
    assert!(matches!(Rig::open(&rig.kill(), 1), Err(Failure::Damaged { .. })));
}

#[test]
fn no_flipped_bit_in_any_file_loses_a_message_silently_or_more_than_one() {
    let mut rig = Rig::new(1);
    rig.publish(0, 0..4);
    let mut rig = Rig::open(&rig.close(), 1).unwrap();
    rig.publish(0, 4..8);
    rig.settle(0, 0..1);
    rig.sync();
    let intact = rig.kill();
    for (path, bytes) in snapshot(&intact) {
        for offset in 0..=bytes.iter().rposition(|byte| *byte != 0).unwrap() {
            let disk = intact.fork();
            flip(&disk, &path, offset);
            match Rig::open(&disk, 1) {
                Ok(mut rig) => assert_eq!(rig.contents(0), all(1..8), "{path} at {offset}"),
                Err(Failure::NewerFormat { .. }) => assert!((8..12).contains(&offset)),
                Err(_) => {
                    assert_eq!(check(&disk, true).unwrap().findings.len(), 1, "{path} at {offset}");
                    let kept = Rig::open(&disk, 1).unwrap().contents(0);
                    assert!(kept.is_sorted() && kept.iter().filter(|n| **n > 0).count() >= 6, "{path} at {offset}");
                }
            }
        }
    }
}

#[test]
fn a_lost_manifest_or_control_file_is_rebuilt_exactly() {
    for lost in ["data/manifest", "data/log-1-0/control"] {
        let mut disk = backlog().kill();
        disk.remove(lost.as_ref()).unwrap();
        assert!(matches!(Rig::open(&disk, 1), Err(Failure::Damaged { path, .. }) if path.to_str() == Some(lost)));
        check(&disk, true).unwrap();
        assert_eq!(Rig::open(&disk, 1).unwrap().contents(0), all(1010..1200));
    }
}

#[test]
fn a_missing_or_shortened_segment_or_log_is_reported_and_the_rest_is_kept() {
    let damages: [fn(&mut MemoryDisk, &str); 3] = [
        |disk, path| disk.remove(path.as_ref()).unwrap(),
        |disk, path| disk.state().damage(path, |bytes| bytes.truncate(1000)),
        |disk, _| disk.remove("data/log-1-1".as_ref()).unwrap(),
    ];
    for damage in damages {
        let mut rig = Rig::new(2);
        rig.publish(0, 0..100);
        rig.publish(1, 1000..1200);
        let mut disk = rig.close();
        let (path, _) = locate(&disk, 1100);
        damage(&mut disk, &path);
        assert!(matches!(Rig::open(&disk, 2), Err(Failure::Damaged { .. })));
        let report = check(&disk, true).unwrap();
        let mut rig = Rig::open(&disk, 2).unwrap();
        assert_eq!(rig.contents(0), all(0..100));
        assert_eq!(rig.contents(1).len() as u64, report.messages.get(&queue(1)).copied().unwrap_or(0));
        assert!(!report.findings.is_empty() && !rig.contents(1).contains(&1100));
    }
}

#[test]
fn without_its_checkpoint_a_repair_still_finds_moved_messages_for_every_queue_that_shares_them() {
    let mut rig = Rig::new(1);
    let lanes = [rig.lane(0).1, rig.lane(1).1];
    for number in 0..10 {
        rig.stores[0].append(&lanes, &batch(number..number + 1, BODY_BYTES), true).unwrap();
        rig.publish(2, 0..60);
    }
    rig.settle(2, 0..600);
    rig.rest();
    assert!(rig.used_bytes() < 40_000, "the shared messages were moved");
    let disk = rig.close();
    let (path, bytes) = snapshot(&disk).into_iter().rfind(|(path, _)| path.ends_with(".seg")).unwrap();
    flip(&disk, &path, bytes.iter().rposition(|byte| *byte != 0).unwrap());

    assert!(check(&disk, true).unwrap().findings[0].consequence.contains("rebuilt"));
    let mut rig = Rig::open(&disk, 1).unwrap();
    assert_eq!([rig.contents(0), rig.contents(1)], [all(0..10), all(0..10)]);
}

#[test]
fn a_crash_at_any_step_of_a_repair_leaves_it_to_be_run_again() {
    for lose_control in [false, true] {
        let mut damaged = backlog().kill();
        let (path, at) = locate(&damaged, 1195);
        flip(&damaged, &path, at);
        if lose_control {
            damaged.remove("data/log-1-0/control".as_ref()).unwrap();
        }
        for steps in 0.. {
            let disk = damaged.fork();
            disk.state().stays_failed = true;
            disk.state().fail_after = Some(steps);
            let finished = check(&disk, true).is_ok();
            disk.state().fail_after = None;
            disk.state().lose_power(&mut fastrand::Rng::with_seed(steps));
            check(&disk, true).unwrap();
            let kept = Rig::open(&disk, 1).unwrap().contents(0);
            assert_eq!(kept, [all(1010..1195), all(1196..1200)].concat(), "after {steps} steps");
            if finished {
                break;
            }
        }
    }
}

#[test]
fn data_of_a_newer_format_is_refused_untouched() {
    for path in ["data/manifest", "data/log-1-0/control"] {
        let disk = backlog().kill();
        disk.state().damage(path, |bytes| bytes[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes()));
        let before = snapshot(&disk);
        assert!(matches!(Rig::open(&disk, 2), Err(Failure::NewerFormat { .. })));
        assert!(matches!(check(&disk, true), Err(Failure::NewerFormat { .. })));
        assert!(snapshot(&disk) == before);
    }
}
