//! Classic queues, which live on one node until a policy mirrors them.

use leveret::client::Error;
use leveret::wire::{Method, Value};
use rustix::process::Signal;
use serde_json::json;

use crate::client::Heard;
use crate::nodes::{Nodes, assert_is_drained, is_taken};
use crate::support::eventually;
use crate::{QUORUM, numbers, table};

#[test]
fn a_classic_queue_keeps_its_order_and_prefetch_from_other_nodes() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "q", &[]);
    nodes.fill(1, "q", 0..2000, 3000);
    let mut consumer = nodes.consumer(2, "q", 10);
    let first = consumer.take(10);
    assert_eq!(numbers(&first), Vec::from_iter(0..10));
    consumer.ack_through(first[4].tag);
    assert_eq!(numbers(&consumer.take(5)), Vec::from_iter(10..15));
    assert_is_drained(&mut consumer, "q");

    nodes[2].kill();
    eventually("the messages to return", || (nodes.declare(1, "q", &[]) == 1995).then_some(()));
    let rest = nodes.contents(1, "q", 1995);
    assert!(rest.iter().map(|it| (it.number, it.redelivered)).eq((5..2000).map(|number| (number, number < 15))));
}

#[test]
fn while_its_node_is_away_publishes_are_nacked_and_consumers_cancelled() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "q", &[]);
    let mut publisher = nodes.publisher(1);
    assert!(is_taken(&mut publisher, "q", 0));
    for (round, signal) in (0..).zip([Signal::KILL, Signal::STOP]) {
        let mut consumer = nodes.consumer(2, "q", 1);
        assert_eq!(numbers(&consumer.take(1)), [0]);
        nodes[0].signal(signal);
        assert!(matches!(consumer.hear(), Ok(Heard::Cancel)));
        assert!(!is_taken(&mut publisher, "q", 1));
        assert!(matches!(nodes.client(2).consume("q", 1), Err(Error::Closed { code: 404, .. })));
        let mut careless = nodes.client(2);
        careless.publish("q", 2, 8);
        careless.0.flush().unwrap();
        nodes[2].wait_for_log("dropping messages that were published without confirms to [\"queue 'q'");

        nodes[0].kill();
        nodes[0].start();
        eventually("the queue to be back", || is_taken(&mut publisher, "q", 3 + round).then_some(()));
        eventually("the queue to be back", || nodes.client(2).declare("q").ok());
    }
    assert_eq!(numbers(&nodes.contents(2, "q", 3)), [0, 3, 4]);
}

#[test]
fn dead_letters_wait_for_a_queue_whose_node_is_down() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "dead", &[]);
    let routing = [("x-dead-letter-exchange", Value::Text(b"")), ("x-dead-letter-routing-key", Value::Text(b"dead"))];
    nodes.declare(1, "q", &[QUORUM, ("x-message-ttl", Value::I32(0)), routing[0], routing[1]]);
    nodes[0].kill();
    nodes.fill(2, "q", 0..20, 100);
    nodes[0].start();
    let (mut consumer, mut missing) = (nodes.consumer(0, "dead", 0), Vec::from_iter(0..20));
    while !missing.is_empty() {
        let number = consumer.take(1)[0].number;
        missing.retain(|other| *other != number);
    }
}

#[test]
fn an_exclusive_queue_goes_with_its_node() {
    let mut nodes = Nodes::three();
    let (mut owner, no, arguments) = (nodes.client(1), false, Default::default());
    let declare = Method::QueueDeclare {
        queue: b"mine",
        passive: no,
        durable: no,
        exclusive: true,
        auto_delete: no,
        no_wait: no,
        arguments,
    };
    owner.0.call(1, &declare).unwrap();
    assert!(matches!(nodes.client(2).0.call(1, &declare), Err(Error::Closed { code: 405, .. })));
    nodes[1].kill();
    nodes[1].start();
    eventually("the name to be free", || nodes.client(2).0.call(1, &declare).ok());
}

fn mirror(nodes: &Nodes, node: usize, queue: &str) {
    let policy = json!({ "pattern": format!("^{queue}$"), "definition": { "ha-mode": "all" } });
    nodes.http(node).put(&format!("policies/%2f/{queue}"), policy);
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
        std::thread::scope(|scope| {
            let policy = scope.spawn(|| mirror(&nodes, 0, queue));
            let is_set = || nodes.http(0).status("GET", &format!("policies/%2f/{queue}")) == 200;
            eventually("the policy", || is_set().then_some(()));
            nodes[node].signal(Signal::CONT);
            (100..200).for_each(|number| client.publish(queue, number, 8));
            client.0.flush().unwrap();
            policy.join().unwrap();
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
        ("x-message-deduplication", Value::Bool(true)),
        ("x-cache-size", Value::I32(1)),
    ];
    nodes.declare(0, "q", &arguments);
    let (mut holder, mut publisher) = (nodes.consumer(0, "q", 0), nodes.publisher(0));
    for number in 0..6 {
        let key = table(&[("x-deduplication-header", Value::I64(number as i64 % 2))]);
        publisher.publish_with(("", "q"), Some(key.as_table()), number, 8);
        publisher.confirmed().unwrap();
    }
    assert_eq!(holder.take(6).len(), 6);
    mirror(&nodes, 1, "q");
    eventually("the messages to move", || (nodes.declare(1, "q", &arguments) == 6).then_some(()));
    publisher.publish("q", 6, 8);
    assert!(matches!(publisher.hear(), Ok(Heard::Confirm { is_ack: false, .. })));
    assert_eq!(numbers(&nodes.contents(2, "q", 6)), Vec::from_iter(0..6));
}
