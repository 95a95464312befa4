//! What the kinds of queues promise, through the death of their leader.

use leveret::wire::{Method, Value};
use serde_json::json;

use crate::client::Client;
use crate::nodes::{Nodes, assert_is_drained};
use crate::{QUORUM, STREAM, numbers, table};

fn publish_with_header(publisher: &mut Client, to: (&str, &str), header: (&str, Value<'_>), number: u64) {
    publisher.publish_with(to, Some(table(&[header]).as_table()), number, 8);
    publisher.confirmed().unwrap();
}

#[test]
fn return_counts_and_retries_last_and_end_in_a_dead_letter() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "dead", &[QUORUM]);
    let arguments = [
        QUORUM,
        ("x-delivery-limit", Value::I32(2)),
        ("x-delayed-retry-type", Value::Text(b"all")),
        ("x-delayed-retry-min", Value::I32(300)),
        ("x-dead-letter-exchange", Value::Text(b"")),
        ("x-dead-letter-routing-key", Value::Text(b"dead")),
    ];
    nodes.declare(0, "q", &arguments);
    nodes.fill(0, "q", 0..1, 8);
    let [leader, one, other] = nodes.roles("q");
    let mut consumer = nodes.consumer(one, "q", 1);
    for returns in [None, Some(1), Some(2)] {
        let delivery = consumer.take(1)[0];
        assert_eq!(delivery.returns, returns);
        consumer.0.outbox.method(1, &Method::BasicReject { tag: delivery.tag, requeue: true });
        if returns.is_none() {
            consumer.0.call(1, &Method::BasicCancel { consumer_tag: b"consumer", no_wait: false }).unwrap();
            assert_is_drained(&mut consumer, "q");
            nodes[leader].kill();
            consumer.consume("q", 1).unwrap();
        }
    }
    consumer.0.flush().unwrap();
    assert_eq!(numbers(&nodes.consumer(other, "dead", 1).take(1)), [0]);
}

#[test]
fn delayed_and_expiring_messages_arrive_whichever_node_dies() {
    let mut nodes = Nodes::three();
    let delayed = json!({ "type": "x-delayed-message", "durable": true, "arguments": { "x-delayed-type": "fanout" } });
    nodes.http(0).put("exchanges/%2f/later", delayed);
    nodes.declare(0, "due", &[QUORUM]);
    nodes.http(0).post("bindings/%2f/e/later/q/due", json!({}));
    let expiring = [QUORUM, ("x-message-ttl", Value::I32(500)), ("x-dead-letter-exchange", Value::Text(b"later"))];
    nodes.declare(0, "expiring", &expiring);
    for node in 0..3 {
        let (survivor, mut missing) = ((node + 1) % 3, vec![node as u64, node as u64 + 10]);
        nodes.wait_for_members(survivor, 0..3);
        publish_with_header(&mut nodes.publisher(survivor), ("later", ""), ("x-delay", Value::I32(500)), missing[0]);
        nodes.fill(survivor, "expiring", missing[1]..missing[1] + 1, 8);
        nodes[node].kill();
        let mut consumer = nodes.consumer(survivor, "due", 0);
        while !missing.is_empty() {
            let number = consumer.take(1)[0].number;
            missing.retain(|other| *other != number);
        }
        nodes[node].start();
    }
}

#[test]
fn a_new_leader_knows_the_keys_of_deduplication() {
    let mut nodes = Nodes::three();
    let arguments = [QUORUM, ("x-message-deduplication", Value::Bool(true)), ("x-cache-ttl", Value::I32(600_000))];
    nodes.declare(0, "q", &arguments);
    let key = |key: &'static [u8]| ("x-deduplication-header", Value::Text(key));
    publish_with_header(&mut nodes.publisher(0), ("", "q"), key(b"a"), 0);
    nodes.client(0).0.call(1, &Method::QueuePurge { queue: b"q", no_wait: false }).unwrap();
    publish_with_header(&mut nodes.publisher(0), ("", "q"), key(b"b"), 1);
    let [_, one, other] = nodes.kill_leader("q");
    for (number, name) in (2..).zip([b"a", b"b", b"c"]) {
        publish_with_header(&mut nodes.publisher(one), ("", "q"), key(name), number);
    }
    assert_eq!(numbers(&nodes.contents(other, "q", 2)), [1, 4]);
}

#[test]
fn a_transaction_through_another_node_may_publish_the_key_that_it_acks() {
    let nodes = Nodes::three();
    nodes.declare(0, "q", &[QUORUM, ("x-message-deduplication", Value::Bool(true))]);
    let ([_, other, _], key) = (nodes.roles("q"), ("x-deduplication-header", Value::I32(1)));
    publish_with_header(&mut nodes.publisher(other), ("", "q"), key, 0);
    let mut worker = nodes.consumer(other, "q", 1);
    let original = worker.take(1)[0];
    worker.0.call(1, &Method::BasicCancel { consumer_tag: b"consumer", no_wait: false }).unwrap();
    worker.0.call(1, &Method::TxSelect).unwrap();
    worker.ack_through(original.tag);
    worker.publish_with(("", "q"), Some(table(&[key]).as_table()), 1, 8);
    worker.0.call(1, &Method::TxCommit).unwrap();
    assert_eq!(numbers(&nodes.contents(other, "q", 1)), [1]);
}

#[test]
fn groups_keep_their_order_and_flag_what_comes_again() {
    for is_leader_lost in [true, false] {
        let mut nodes = Nodes::three();
        nodes.declare(0, "q", &[QUORUM, ("x-group-header", Value::Text(b"group"))]);
        for (number, group) in (0..).zip([1, 2, 1, 2]) {
            publish_with_header(&mut nodes.publisher(0), ("", "q"), ("group", Value::I32(group)), number);
        }
        let [leader, one, other] = nodes.roles("q");
        let lost = if is_leader_lost { leader } else { one };
        let mut first = nodes.consumer(lost, "q", 10);
        assert_eq!(numbers(&first.take(2)), [0, 1]);
        nodes[lost].kill();

        let mut second = nodes.consumer(other, "q", 10);
        let again = second.take(2);
        assert!(again.iter().map(|it| (it.number, it.redelivered)).eq([(0, true), (1, true)]));
        assert_is_drained(&mut second, "q");
        second.ack_through(again[1].tag);
        assert!(second.take(2).iter().map(|it| (it.number, it.redelivered)).eq([(2, false), (3, false)]));
    }
}

#[test]
fn readers_of_a_stream_miss_and_repeat_nothing() {
    let mut nodes = Nodes::three();
    nodes.declare(0, "s", &[STREAM]);
    nodes.fill(0, "s", 0..10, 100);
    let [leader, one, other] = nodes.roles("s");
    let (mut early, mut late) = (nodes.reader(one, "s", "first"), nodes.reader(one, "s", "next"));
    assert_eq!(numbers(&early.take(10)), Vec::from_iter(0..10));
    let mut publisher = nodes.publisher(one);
    nodes[leader].kill();
    publisher.publish_each("s", 10..15, 100);
    nodes.fill(other, "s", 15..20, 100);
    for reader in [&mut early, &mut late] {
        assert!(reader.take(10).iter().map(|it| (it.number, it.offset)).eq((10..20).map(|it| (it, Some(it as i64)))));
    }
}

#[test]
fn the_queues_of_one_group_each_keep_a_message_that_they_share() {
    let mut nodes = Nodes::three();
    let (queues, mut publisher) = (Vec::from_iter((0..50).map(|at| format!("q{at}"))), nodes.publisher(0));
    for queue in &queues {
        publisher.declare_with(queue, table(&[QUORUM]).as_table()).unwrap();
        let (queue, exchange, arguments) = (queue.as_bytes(), &b"amq.fanout"[..], Default::default());
        publisher
            .0
            .call(1, &Method::QueueBind { queue, exchange, routing_key: b"", no_wait: false, arguments })
            .unwrap();
    }
    for number in 0..3 {
        publisher.publish_with(("amq.fanout", ""), None, number, 20_000);
        publisher.confirmed().unwrap();
    }
    let [_, survivor, _] = nodes.kill_leader("q0");
    queues.iter().for_each(|queue| assert_eq!(numbers(&nodes.contents(survivor, queue, 3)), [0, 1, 2]));
}
