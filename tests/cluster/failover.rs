//! Replicated queues when their leader dies, stalls or stops, and when no majority is left.

use std::time::Duration;

use leveret::client::{Connection, Error};
use leveret::wire::Method;
use rustix::process::Signal;

use crate::client::Client;
use crate::nodes::{Nodes, assert_is_drained, is_taken};
use crate::{QUORUM, STREAM, numbers};

#[test]
fn clients_carry_on_when_the_leader_dies_or_falls_silent() {
    for signal in [Signal::KILL, Signal::STOP] {
        let nodes = Nodes::three();
        nodes.declare(0, "q", &[QUORUM]);
        let [leader, one, other] = nodes.roles("q");
        let (mut publisher, mut consumer) = (nodes.publisher(one), nodes.consumer(other, "q", 100));
        publisher.publish_each("q", 0..10, 100);
        let first = consumer.take(10);
        consumer.ack_through(first[3].tag);
        assert_is_drained(&mut consumer, "q");

        nodes[leader].signal(signal);
        publisher.publish_each("q", 10..20, 100);
        // On a busy machine the survivors may elect twice, and each leader starts with what is unacked.
        let mut again = consumer.take(16);
        while again.last().unwrap().number != 19 {
            again.extend(consumer.take(1));
        }
        let last = &again[again.len() - 16..];
        assert!(last.iter().map(|it| it.number).eq(4..20), "after {signal:?}: {again:?}");
        assert!(last[..6].iter().all(|it| it.redelivered) && again.iter().all(|it| it.number >= 4), "{again:?}");
        consumer.ack_through(last[15].tag);
        consumer.0.close().unwrap();
        assert_eq!(nodes.declare(one, "q", &[QUORUM]), 0);
    }
}

#[test]
fn a_commit_fails_if_its_acks_are_for_an_earlier_leader() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "q", &[QUORUM]);
    nodes.fill(0, "q", 0..1, 8);
    let [leader, one, other] = nodes.roles("q");
    let (mut holder, mut bystander) = (nodes.client(one), nodes.client(one));
    [&mut holder, &mut bystander].into_iter().for_each(|client| client.0.call(1, &Method::TxSelect).unwrap());
    holder.consume("q", 1).unwrap();
    let held = holder.take(1)[0];
    holder.0.call(1, &Method::BasicCancel { consumer_tag: b"consumer", no_wait: false }).unwrap();

    nodes[leader].kill();
    bystander.publish("q", 1, 8);
    bystander.0.call(1, &Method::TxCommit).unwrap();
    holder.publish("q", 2, 8);
    holder.ack_through(held.tag);
    assert!(matches!(holder.0.call(1, &Method::TxCommit), Err(Error::Closed { code: 406, .. })));
    assert_eq!(numbers(&nodes.contents(other, "q", 2)), [0, 1]);
}

#[test]
fn a_minority_confirms_nothing() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "s", &[STREAM]);
    let [leader, one, other] = nodes.roles("s");
    let mut publisher =
        Client(Connection::open(&nodes[leader].uri().parse().unwrap(), Duration::from_secs(3)).unwrap());
    publisher.0.call(1, &Method::ChannelOpen).unwrap();
    publisher.0.call(1, &Method::ConfirmSelect { no_wait: false }).unwrap();
    nodes[one].kill();
    nodes[other].kill();
    publisher.publish("s", 0, 8);
    assert!(matches!(publisher.hear(), Err(Error::Timeout(_))));

    nodes[one].start();
    assert!(is_taken(&mut nodes.publisher(leader), "s", 1));
    assert_eq!(numbers(&nodes.reader(one, "s", "first").take(2)), [0, 1]);
}

#[test]
fn a_rolling_restart_refuses_and_repeats_nothing() {
    let mut nodes = Nodes::three();
    let streams = ["a", "b", "c"];
    streams.iter().for_each(|stream| _ = nodes.declare(0, stream, &[STREAM]));
    let mut sent = 0;
    for node in 0..3 {
        let (mut publisher, first) = (nodes.publisher((node + 1) % 3), sent);
        nodes[node].signal(Signal::TERM);
        while sent == first || nodes[node].is_running() {
            streams.iter().for_each(|stream| publisher.publish(stream, sent, 100));
            sent += 1;
            while publisher.confirmed().unwrap() < (sent - first) * 3 {}
        }
        assert!(nodes[node].wait().success());
        nodes[node].start();
        nodes.wait_for_members(node, 0..3);
    }
    for stream in streams {
        assert_eq!(nodes.declare(0, stream, &[STREAM]), sent as u32);
        assert_eq!(numbers(&nodes.reader(0, stream, "first").take(sent as usize)), Vec::from_iter(0..sent));
    }
}

#[test]
fn a_follower_that_comes_and_goes_causes_no_election() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "q", &[QUORUM]);
    let [leader, ..] = nodes.roles("q");
    // The first node leads the topology.
    let follower = (1..3).find(|node| *node != leader).unwrap();
    let terms = nodes.terms(leader);
    nodes[follower].kill();
    nodes.fill(leader, "q", 0..100, 100);
    nodes[follower].start();
    nodes.wait_for_members(leader, 0..3);
    assert_eq!(nodes.terms(leader), terms);
}
