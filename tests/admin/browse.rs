//! Browsing a queue, and asking where a key would go.

use leveret::wire::{Method, Properties, frame};
use serde_json::{Value, json};

use crate::amqp::Amqp;
use crate::http::Http;
use crate::support::{Broker, eventually};
use crate::{assert_contains, ctl, managed};

pub fn declare(http: &Http, queue: &str, arguments: Value) {
    http.put(&format!("queues/%2f/{queue}"), json!({ "durable": true, "arguments": arguments }));
}

/// Publishes persistent messages whose bodies are these numbers, and returns when they are on disk.
pub fn fill(broker: &Broker, queue: &str, numbers: std::ops::Range<u32>) {
    let (mut amqp, mut properties) = (Amqp::at(&broker.uri()).unwrap(), Vec::new());
    Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() }.encode(&mut properties);
    amqp.call(&Method::TxSelect).unwrap();
    for number in numbers {
        let (out, body, routing_key) = (&mut amqp.0.outbox.bytes, number.to_string(), queue.as_bytes());
        Method::BasicPublish { exchange: b"", routing_key, mandatory: false, immediate: false }.encode(1, out);
        frame::encode_header(1, body.len(), &properties, out);
        frame::encode_body(1, body.as_bytes(), 4096, out, |out, piece| out.extend_from_slice(piece));
        if number % 10_000 == 0 {
            amqp.call(&Method::TxCommit).unwrap();
        }
    }
    amqp.call(&Method::TxCommit).unwrap();
}

/// The bodies of all the messages that [`fill`] has put in a queue.
pub fn numbers(http: &Http, queue: &str) -> Vec<u32> {
    let page =
        |at: u32| http.column(&format!("queues/%2f/{queue}/messages?offset={}&count=1000", at * 1000), "payload");
    let bodies = (0..).map(page).take_while(|page| !page.is_empty()).flatten();
    bodies.map(|body| body.as_str().unwrap().parse().unwrap()).collect()
}

pub fn wait_for_count(http: &Http, queue: &str, field: &str, count: u32) {
    let path = format!("queues/%2f/{queue}");
    eventually(&format!("{count} {field} in {queue}"), || {
        let answer = http.send("GET", &path, Value::Null);
        (answer.status == 200 && answer.json()[field] == count).then_some(())
    });
}

#[test]
fn it_shows_what_a_get_would_and_marks_nothing() {
    let broker = managed().started();
    let http = Http::guest(&broker);
    declare(&http, "q", json!({ "x-max-priority": 5 }));
    for (priority, payload) in [(1, "/w=="), (5, "aGlnaA=="), (1, "")] {
        let properties = json!({ "priority": priority, "headers": { "a": [1, "b"] } });
        let message =
            json!({ "routing_key": "q", "payload": payload, "payload_encoding": "base64", "properties": properties });
        http.post("exchanges/%2f/amq.default/publish", message);
    }
    let mut browsed = http.get("queues/%2f/q/messages");
    for message in browsed.as_array_mut().unwrap().iter_mut().filter_map(Value::as_object_mut) {
        assert!(message.remove("age_ms").unwrap().is_u64() && message.remove("state").unwrap() == "ready");
    }
    assert_eq!(http.column("queues/%2f/q/messages?count=1&truncate=2", "payload"), ["hi"]);
    assert_contains(
        &ctl::run(&broker, "--data-dir data browse q --offset 1 payload_encoding", "").1,
        "base64\nstring\n",
    );
    assert_eq!(browsed, json!(http.take("q")));
}

#[test]
fn each_message_has_its_state() {
    let broker = managed().started();
    let http = Http::guest(&broker);
    declare(&http, "q", json!({ "x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000 }));
    fill(&broker, "q", 0..13);
    let mut amqp = Amqp::at(&broker.uri()).unwrap();
    amqp.ping().and_then(|()| amqp.consume("q")).unwrap();
    amqp.0.outbox.method(1, &Method::BasicReject { tag: 2, requeue: true });
    (0..10).for_each(|_| drop(amqp.receive()));
    amqp.0.flush().unwrap();
    wait_for_count(&http, "q", "messages_ready", 2);
    let states = [&["unacked", "scheduled"][..], &["unacked"; 9], &["ready"; 2]].concat();
    assert_eq!(http.column("queues/%2f/q/messages", "state"), states);
    assert!(http.get("queues/%2f/q/messages")[1]["due_at"].is_string());
}

#[test]
fn a_deep_page_is_right_among_holes_and_after_a_restart() {
    let mut broker = managed().started();
    let http = Http::guest(&broker);
    declare(&http, "q", json!({}));
    fill(&broker, "q", 0..50_000);
    // More holes than one turn passes over.
    let mut amqp = Amqp::at(&broker.uri()).unwrap();
    amqp.consume("q").unwrap();
    (0..50_000).for_each(|_| drop(amqp.receive()));
    (1..=20_000).step_by(2).for_each(|tag| amqp.0.outbox.method(1, &Method::BasicAck { tag, multiple: false }));
    amqp.0.close().unwrap();
    wait_for_count(&http, "q", "messages_ready", 40_000);
    broker.stop();
    broker.start();
    let http = Http::guest(&broker);
    assert_eq!(http.column("queues/%2f/q/messages?offset=9999&count=2", "payload"), ["19999", "20000"]);
    assert_eq!(http.column("queues/%2f/q/messages?offset=39998", "message_count"), [1, 0]);
    assert_eq!(http.get(&format!("queues/%2f/q/messages?offset={}", i64::MAX)), json!([]));
}

#[test]
fn it_needs_the_right_to_read_and_sane_options() {
    let broker = managed().started();
    let (http, path) = (Http::guest(&broker), "queues/%2f/q/messages");
    assert_eq!(http.status("GET", path), 404);
    declare(&http, "q", json!({}));
    for options in ["offset=-1", "offset=x", "count=1001", "encoding=hex"] {
        assert_eq!(http.status("GET", &format!("{path}?{options}")), 400, "{options}");
    }
    let ann = http.add_user("ann", "administrator");
    assert_eq!(ann.status("GET", path), 401);
    for (read, status) in [("^other$", 401), ("^q$", 200)] {
        http.permit("%2f", "ann", [".*", ".*", read]);
        assert_eq!(ann.status("GET", path), status);
    }
}

#[test]
fn a_route_is_told_without_publishing() {
    let broker = managed().started();
    let http = Http::guest(&broker);
    ["eu", "all"].iter().for_each(|queue| declare(&http, queue, json!({})));
    http.post("bindings/%2f/e/amq.topic/q/eu", json!({ "routing_key": "eu.*" }));
    http.post("bindings/%2f/e/amq.topic/e/amq.match", json!({ "routing_key": "#" }));
    http.post("bindings/%2f/e/amq.match/q/all", json!({ "arguments": { "audit": true } }));
    let route = |message| http.post("exchanges/%2f/amq.topic/route", message)["queues"].take();
    assert_eq!(route(json!({ "routing_key": "us.paid" })), json!([]));
    assert_eq!(route(json!({ "routing_key": "eu.paid", "headers": { "audit": true } })), json!(["all", "eu"]));
    assert_eq!(http.column("queues", "messages"), [0, 0]);
}
