//! A real file system that fills up. `scripts/full-disk` mounts one and runs this.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use leveret::wire::{Method, MethodId};

use crate::client::{Client, contents};
use crate::support::{Broker, eventually};

const QUEUES: [&str; 4] = ["kept", "consumed", "purged", "deleted"];
const BODY_BYTES: usize = 200_000;

#[test]
#[ignore = "needs a small file system of its own in SMALL_DISK"]
fn a_full_disk_still_starts_delivers_acks_purges_and_deletes_and_then_recovers() {
    let disk = PathBuf::from(std::env::var_os("SMALL_DISK").expect("SMALL_DISK names an empty file system"));
    let space = rustix::fs::statvfs(&disk).unwrap();
    assert!(space.f_blocks * space.f_frsize <= 1 << 30, "SMALL_DISK is going to be filled, and is not small");
    for free_limit in ["0", "128MiB"] {
        let home = tempfile::tempdir_in(&disk).unwrap();
        let broker = Broker::new(2).flags(["--disk-free-limit", free_limit, "--data-dir"]);
        let mut broker = broker.flags([home.path().join("data")]).started();
        let mut client = Client::confirming(&broker.uri()).unwrap();
        QUEUES.iter().for_each(|queue| _ = client.declare(queue).unwrap());
        let is_taken = |number: &u64| {
            client.publish(QUEUES[*number as usize % 4], number / 4, BODY_BYTES);
            client.answer_unless_blocked() == Some(MethodId::BASIC_ACK)
        };
        let each = (0..).take_while(is_taken).count() as u64 / 4;
        let mut ballast = File::create(home.path().join("ballast")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut ballast).unwrap_err().kind(), io::ErrorKind::StorageFull);
        broker.kill();
        broker.start();

        let mut client = Client::open(&broker.uri()).unwrap();
        client.consume("consumed", 1).unwrap();
        for number in 0..each {
            let delivery = client.next().unwrap().unwrap();
            assert_eq!(delivery.number, number);
            client.ack_through(delivery.tag);
        }
        client.0.flush().unwrap();
        let (mut client, no) = (Client::open(&broker.uri()).unwrap(), false);
        client.0.call(1, &Method::QueuePurge { queue: b"purged", no_wait: no }).unwrap();
        client.0.call(1, &Method::QueueDelete { queue: b"deleted", if_unused: no, if_empty: no, no_wait: no }).unwrap();

        let mut client = Client::confirming(&broker.uri()).unwrap();
        for number in 0..each {
            eventually("a message to be taken again", || {
                client.publish("purged", number, BODY_BYTES / 4);
                client.0.reply(1, |reply| Some(reply.id() == MethodId::BASIC_ACK)).unwrap().then_some(())
            });
        }
        broker.kill();
        broker.start();
        for queue in ["kept", "purged"] {
            let numbers = contents(&broker.uri(), queue).into_iter().map(|delivery| delivery.number);
            assert!(numbers.take(each as usize).eq(0..each), "{queue}");
        }
        println!("--disk-free-limit {free_limit}: the disk took {} MB", 4 * each * BODY_BYTES as u64 / 1_000_000);
    }
}
