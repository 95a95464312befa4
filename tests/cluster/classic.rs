//! Classic queues, which live on one node.

use leveret::client::Error;
use leveret::wire::{Method, Value};
use rustix::process::Signal;

use crate::client::Heard;
use crate::nodes::{Nodes, assert_is_drained, is_taken};
use crate::support::eventually;
use crate::{QUORUM, numbers};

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
