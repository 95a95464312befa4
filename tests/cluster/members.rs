//! Adding, removing and replacing nodes.

use std::ffi::OsStr;

use crate::nodes::Nodes;
use crate::support::{Broker, command};
use crate::{QUORUM, numbers};

/// They are in neighbouring groups, so each node leads one.
const QUEUES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[track_caller]
fn ctl(broker: &Broker, words: &[&str]) {
    let output =
        command().args([OsStr::new("ctl"), "--data-dir".as_ref(), broker.data().as_ref()]).args(words).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

fn filled() -> Nodes {
    let nodes = Nodes::three();
    for queue in QUEUES {
        nodes.declare(0, queue, &[QUORUM]);
        nodes.fill(0, queue, 0..200, 10_000);
    }
    nodes
}

/// Starts one more node, which the cluster must know of.
fn start_next(nodes: &mut Nodes) {
    let new = nodes.brokers.len();
    nodes.brokers.push(Broker::new(1));
    nodes.enlist(new, 0..=new);
    nodes[new].start();
}

fn assert_holds(nodes: &Nodes, node: usize, count: u64) {
    for queue in QUEUES {
        assert_eq!(numbers(&nodes.contents(node, queue, count as usize)), Vec::from_iter(0..count), "{queue}");
    }
}

#[test]
fn replicas_move_to_added_nodes_and_back_when_those_are_removed() {
    let mut nodes = filled();
    for new in 3..5 {
        ctl(&nodes[1], &["add_node", &nodes.address(new)]);
        start_next(&mut nodes);
    }
    nodes.wait_for_members(3, 0..5);
    QUEUES.iter().for_each(|queue| nodes.fill(4, queue, 200..400, 10_000));
    assert_holds(&nodes, 3, 400);

    for (removed, rest) in [(0, 1..5), (1, 2..5)] {
        ctl(&nodes[2], &["remove_node", &nodes.address(removed)]);
        nodes[removed].wait_for_log("this node has been removed from its cluster");
        nodes.wait_for_members(2, rest);
    }
    nodes[3].kill();
    assert_holds(&nodes, 2, 400);
}

#[test]
fn a_dead_node_is_replaced_and_stays_out() {
    let mut nodes = filled();
    nodes.declare(0, "classic", &[]);
    nodes[0].kill();
    ctl(&nodes[1], &["replace_node", &nodes.address(0), &nodes.address(3), "--force"]);
    start_next(&mut nodes);
    nodes.wait_for_members(3, 1..4);
    nodes[0].spawn();
    nodes[0].wait_for_log("this node has been removed from its cluster");
    nodes[1].kill();
    assert_holds(&nodes, 3, 200);
    nodes.fill(2, "classic", 0..1, 8);
    assert_eq!(numbers(&nodes.contents(3, "classic", 1)), [0]);
}
