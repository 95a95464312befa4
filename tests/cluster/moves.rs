//! Queues that become replicated.

use leveret::wire::{Method, Value};
use rustix::process::Signal;
use serde_json::json;

use crate::client::{Client, Heard};
use crate::nodes::{Nodes, is_taken};
use crate::support::{Broker, eventually};
use crate::{STREAM, numbers, table};

const DEDUPLICATING: (&str, Value<'_>) = ("x-message-deduplication", Value::Bool(true));

fn publish_key(client: &mut Client, key: u64, number: u64) {
    let headers = table(&[("x-deduplication-header", Value::I64(key as i64))]);
    client.publish_with(("", "q"), Some(headers.as_table()), number, 8);
}

fn mirror(nodes: &Nodes, node: usize, queue: &str) {
    let policy = json!({ "pattern": format!("^{queue}$"), "definition": { "ha-mode": "all" } });
    nodes.http(node).put(&format!("policies/%2f/{queue}"), policy);
}

/// Sets the policy while a node is stopped, and lets that go on before it has heard of it.
fn mirror_and_wake(nodes: &Nodes, queue: &str, stopped: usize, then: impl FnOnce()) {
    std::thread::scope(|scope| {
        scope.spawn(|| mirror(nodes, 0, queue));
        let is_set = || nodes.http(0).status("GET", &format!("policies/%2f/{queue}")) == 200;
        eventually("the policy", || is_set().then_some(()));
        nodes[stopped].signal(Signal::CONT);
        then();
    });
}

#[test]
fn a_policy_mirrors_a_filled_queue() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "q", &[]);
    nodes.fill(0, "q", 0..5000, 2000);
    mirror(&nodes, 1, "q");
    eventually("the messages to move", || (nodes.declare(1, "q", &[]) == 5000).then_some(()));
    // The count is reached before the old queue has heard so and ended. A confirm comes only after that.
    nodes.fill(2, "q", 5000..5005, 2000);
    nodes[0].kill();
    nodes.fill(2, "q", 5005..5010, 2000);
    assert_eq!(numbers(&nodes.contents(1, "q", 5010)), Vec::from_iter(0..5010));
}

#[test]
fn new_messages_stay_behind_those_that_move_to_the_replicas() {
    let nodes = Nodes::three();
    nodes.declare(0, "q", &[]);
    nodes.fill(0, "q", 0..10_000, 2000);
    mirror(&nodes, 2, "q");
    nodes.fill(2, "q", 10_000..10_010, 2000);
    assert_eq!(numbers(&nodes.contents(1, "q", 10_010)), Vec::from_iter(0..10_010));
}

#[test]
fn new_messages_wait_for_old_ones_whose_node_is_down() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "q", &[]);
    nodes.fill(0, "q", 0..10, 8);
    nodes[0].kill();
    mirror(&nodes, 1, "q");
    let mut publisher = nodes.publisher(1);
    publisher.publish("q", 10, 8);
    assert_eq!(publisher.declare("q").unwrap(), 0);
    nodes[0].start();
    assert!(matches!(publisher.hear(), Ok(Heard::Confirm { is_ack: true, .. })));
    assert_eq!(numbers(&nodes.contents(2, "q", 11)), Vec::from_iter(0..11));
}

#[test]
fn publishes_that_come_too_late_for_the_old_queue_follow_it_in_order() {
    let nodes = Nodes::three();
    for (node, queue) in [(2, "a"), (1, "b")] {
        nodes.declare(0, queue, &[]);
        let (mut client, mut consumer) = (nodes.client(node), nodes.client(node));
        // The old queue is empty and ends at once. The publisher's node reads these before it has heard of that.
        nodes[node].signal(Signal::STOP);
        (0..100).for_each(|number| client.publish(queue, number, 8));
        client.0.flush().unwrap();
        mirror_and_wake(&nodes, queue, node, || {
            (100..200).for_each(|number| client.publish(queue, number, 8));
            client.0.flush().unwrap();
        });
        consumer.consume(queue, 0).unwrap();
        assert_eq!(numbers(&consumer.take(200)), Vec::from_iter(0..200));
    }
}

#[test]
fn a_move_keeps_what_a_limit_or_a_forgotten_key_has_let_in() {
    let nodes = Nodes::three();
    let arguments = [
        ("x-max-length", Value::I32(2)),
        ("x-overflow", Value::Text(b"reject-publish")),
        DEDUPLICATING,
        ("x-cache-size", Value::I32(1)),
    ];
    nodes.declare(0, "q", &arguments);
    let (mut holder, mut publisher) = (nodes.consumer(0, "q", 0), nodes.publisher(0));
    for number in 0..6 {
        publish_key(&mut publisher, number % 2, number);
        publisher.confirmed().unwrap();
    }
    assert_eq!(holder.take(6).len(), 6);
    mirror(&nodes, 1, "q");
    eventually("the messages to move", || (nodes.declare(1, "q", &arguments) == 6).then_some(()));
    publisher.publish("q", 6, 8);
    assert!(matches!(publisher.hear(), Ok(Heard::Confirm { is_ack: false, .. })));
    assert_eq!(numbers(&nodes.contents(2, "q", 6)), Vec::from_iter(0..6));
}

#[test]
fn keys_with_a_time_to_live_move_without_their_messages() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "q", &[DEDUPLICATING, ("x-cache-ttl", Value::I32(600_000))]);
    let mut publisher = nodes.publisher(1);
    let mut send = |key, number| {
        publish_key(&mut publisher, key, number);
        publisher.confirmed().unwrap();
    };
    send(1, 1);
    nodes.client(1).0.call(1, &Method::QueuePurge { queue: b"q", no_wait: false }).unwrap();
    send(2, 2);
    mirror(&nodes, 1, "q");
    [(1, 10), (2, 20), (3, 3)].into_iter().for_each(|(key, number)| send(key, number));
    let [_, survivor, _] = nodes.kill_leader("q");
    let mut publisher = nodes.publisher(survivor);
    (1..5).for_each(|key| publish_key(&mut publisher, key, key));
    while publisher.confirmed().unwrap() < 4 {}
    assert_eq!(numbers(&nodes.contents(survivor, "q", 3)), [2, 3, 4]);
}

#[test]
fn a_resend_that_is_on_its_way_to_the_old_queue_is_a_duplicate() {
    let nodes = Nodes::three();
    nodes.declare(0, "q", &[DEDUPLICATING]);
    let mut publisher = nodes.publisher(2);
    publish_key(&mut publisher, 0, 0);
    publisher.confirmed().unwrap();
    nodes[2].signal(Signal::STOP);
    (0..2).for_each(|key| publish_key(&mut publisher, key, key));
    publisher.0.flush().unwrap();
    mirror_and_wake(&nodes, "q", 2, || while publisher.confirmed().unwrap() < 3 {});
    publish_key(&mut publisher, 2, 2);
    publisher.confirmed().unwrap();
    assert_eq!(numbers(&nodes.contents(1, "q", 3)), [0, 1, 2]);
}

#[test]
fn what_a_consumer_held_is_flagged_after_the_move() {
    let nodes = Nodes::three();
    let grouped = [("x-group-header", Value::Text(b"group"))];
    for (queue, arguments, flagged) in [("plain", &[][..], 2), ("grouped", &grouped, 4)] {
        nodes.declare(0, queue, arguments);
        nodes.fill(0, queue, 0..4, 8);
        let mut consumer = nodes.consumer(1, queue, 2);
        assert_eq!(numbers(&consumer.take(2)), [0, 1]);
        mirror(&nodes, 1, queue);
        nodes.fill(2, queue, 4..6, 8);
        let moved = nodes.contents(2, queue, 6);
        assert!(
            moved.iter().map(|it| (it.number, it.redelivered)).eq((0..6).map(|it| (it, it < flagged))),
            "{moved:?}"
        );
    }
}

#[test]
fn refused_messages_are_dead_lettered_after_the_move() {
    let mut nodes = Nodes::three();
    nodes.declare(2, "dead", &[]);
    let arguments = [
        ("x-max-length", Value::I32(0)),
        ("x-overflow", Value::Text(b"reject-publish-dlx")),
        ("x-dead-letter-exchange", Value::Text(b"")),
        ("x-dead-letter-routing-key", Value::Text(b"dead")),
    ];
    nodes.declare(0, "q", &arguments);
    nodes[2].kill();
    let mut publisher = nodes.publisher(0);
    assert!(!is_taken(&mut publisher, "q", 0));
    mirror(&nodes, 1, "q");
    assert!(!is_taken(&mut publisher, "q", 1));
    nodes[2].start();
    let (mut consumer, mut missing) = (nodes.consumer(2, "dead", 0), vec![0, 1]);
    while !missing.is_empty() {
        let number = consumer.take(1)[0].number;
        missing.retain(|other| *other != number);
    }
}

#[test]
fn a_stream_keeps_its_offsets_when_its_node_founds_a_cluster() {
    let mut nodes = Nodes::new(&[1, 1, 1]);
    nodes[0] = Broker::new(1).env("LEVERET_HTTP", "127.0.0.1:0").started();
    nodes.declare(0, "s", &[STREAM, ("x-max-length-bytes", Value::I32(1000))]);
    nodes.fill(0, "s", 0..50, 100);
    nodes[0].stop();
    nodes.enlist(0, 0..3);
    let mut nodes = nodes.started();
    nodes.fill(1, "s", 50..55, 100);
    let [_, survivor, _] = nodes.kill_leader("s");
    let read = nodes.reader(survivor, "s", "first").take(10);
    assert!(read.iter().map(|it| (it.number, it.offset)).eq((45..55).map(|it| (it, Some(it as i64)))), "{read:?}");
}
