//! A node that has missed more than the log keeps.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use crate::nodes::Nodes;
use crate::{QUORUM, STREAM, numbers};

const BODY_BYTES: usize = 10_000;

/// Leaves the node as the only one that has the messages, by giving each of the others an empty disk in turn.
fn copy_from(nodes: &mut Nodes, node: usize) {
    for other in [(node + 1) % 3, (node + 2) % 3] {
        nodes.wait_for_members(node, 0..3);
        nodes[other].kill();
        nodes.wipe(other);
        nodes[other].start();
    }
    nodes.wait_for_members(node, 0..3);
}

#[test]
fn a_node_catches_up_with_its_own_disk_and_with_an_empty_one() {
    let mut nodes = Nodes::three();
    for (queue, kind) in [("q", QUORUM), ("s", STREAM), ("gone", QUORUM)] {
        nodes.declare(0, queue, &[kind]);
        nodes.fill(0, queue, 0..200, BODY_BYTES);
    }
    nodes[2].kill();
    nodes.http(0).delete("queues/%2f/gone");
    nodes.declare(0, "new", &[QUORUM]);
    for queue in ["q", "s", "new"] {
        nodes.fill(1, queue, 200..2000, BODY_BYTES);
    }
    let mut consumer = nodes.consumer(1, "q", 500);
    let tag = consumer.take(500)[499].tag;
    consumer.ack_through(tag);
    consumer.0.close().unwrap();

    nodes[2].start();
    copy_from(&mut nodes, 2);
    for lost in 0..3 {
        nodes[lost].kill();
        let node = (lost + 1) % 3;
        assert_eq!(nodes.http(node).column("queues", "name"), ["new", "q", "s"]);
        assert_eq!(numbers(&nodes.contents(node, "q", 1500)), Vec::from_iter(500..2000));
        assert_eq!(numbers(&nodes.contents(node, "new", 1800)), Vec::from_iter(200..2000));
        assert_eq!(numbers(&nodes.reader(node, "s", "first").take(2000)), Vec::from_iter(0..2000));
        nodes[lost].start();
    }
}

#[test]
#[ignore = "needs a small file system of its own in SMALL_DISK"]
fn a_node_with_a_full_disk_gives_up_the_lead_and_catches_up_later() {
    let disk = PathBuf::from(std::env::var_os("SMALL_DISK").expect("SMALL_DISK names an empty file system"));
    let space = rustix::fs::statvfs(&disk).unwrap();
    assert!(space.f_blocks * space.f_frsize <= 1 << 30, "SMALL_DISK is going to be filled, and is not small");
    let (home, mut nodes) = (tempfile::tempdir_in(&disk).unwrap(), Nodes::new(&[2, 1, 1]));
    nodes[0].flags = vec!["--disk-free-limit=0".into(), "--data-dir".into(), home.path().join("data").into()];
    let (mut nodes, queues) = (nodes.started(), ["a", "b", "c"]);
    queues.iter().for_each(|queue| _ = nodes.declare(0, queue, &[QUORUM]));
    queues.iter().for_each(|queue| nodes.fill(1, queue, 0..100, BODY_BYTES));

    let mut ballast = tempfile::tempfile_in(&disk).unwrap();
    fill_up(&mut ballast);
    queues.iter().for_each(|queue| nodes.fill(1, queue, 100..5000, BODY_BYTES));
    nodes[0].wait_for_log("stand still");
    for queue in queues {
        assert_eq!(numbers(&nodes.contents(2, queue, 5000)), Vec::from_iter(0..5000));
    }
    drop(ballast);
    copy_from(&mut nodes, 0);
    for queue in queues {
        assert_eq!(numbers(&nodes.contents(0, queue, 5000)), Vec::from_iter(0..5000));
    }
}

/// Leaves a little, so that no alarm stops the publishers before the node has tried to write.
fn fill_up(ballast: &mut File) {
    assert_eq!(io::copy(&mut io::repeat(1), ballast).unwrap_err().kind(), io::ErrorKind::StorageFull);
    ballast.set_len(ballast.metadata().unwrap().len() - (1 << 20)).unwrap();
}
