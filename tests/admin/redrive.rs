//! Sending dead letters back.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::browse::{declare, fill, numbers, wait_for_count};
use crate::http::Http;
use crate::support::{Broker, eventually};
use crate::{ctl, managed};

/// A broker whose queues `a` and `b` send their dead letters to `dead`.
fn with_dead_letters() -> (Broker, Http) {
    let broker = managed().started();
    let http = Http::guest(&broker);
    declare(&http, "dead", json!({}));
    for queue in ["a", "b"] {
        declare(&http, queue, json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" }));
    }
    (broker, http)
}

fn reject(broker: &Broker, queue: &str, numbers: std::ops::Range<u32>) {
    let (http, count) = (Http::guest(broker), numbers.len() as u32);
    let before = http.get("queues/%2f/dead")["messages"].as_u64().unwrap() as u32;
    fill(broker, queue, numbers);
    http.post(&format!("queues/%2f/{queue}/get"), json!({ "count": count, "ackmode": "reject_requeue_false" }));
    wait_for_count(&http, "dead", "messages", before + count);
}

/// The figures that are not zero.
fn redrive(http: &Http, options: Value) -> Value {
    let mut outcome = http.post("queues/%2f/dead/redrive", options);
    outcome.as_object_mut().unwrap().retain(|_, count| *count != 0);
    outcome
}

#[test]
fn the_selected_go_home_in_order_and_the_rest_stay() {
    let (broker, http) = with_dead_letters();
    reject(&broker, "a", 0..3);
    fill(&broker, "dead", 3..4);
    reject(&broker, "b", 4..6);
    reject(&broker, "a", 6..8);
    assert_eq!(redrive(&http, json!({ "reason": "expired" })), json!({}));
    assert_eq!(redrive(&http, json!({ "origin": "a", "count": 4 })), json!({ "moved": 4 }));
    assert_eq!((numbers(&http, "a"), numbers(&http, "dead")), (vec![0, 1, 2, 6], vec![3, 4, 5, 7]));
    let first = &http.get("queues/%2f/a/messages")[0];
    assert!(first["routing_key"] == "a" && first["properties"]["headers"]["x-death"][0]["count"] == 1, "{first}");

    http.delete("queues/%2f/b");
    assert_eq!(redrive(&http, Value::Null), json!({ "moved": 1, "never_died": 1, "origin_missing": 2 }));
    let (code, output) = ctl::run(&broker, "--data-dir data --no-table-headers redrive dead --destination a", "");
    assert_eq!((code, &*output), (0, "3\t0\t0\t0\t0\n"));
    assert_eq!((numbers(&http, "a"), numbers(&http, "dead")), (vec![0, 1, 2, 6, 7, 3, 4, 5], vec![]));
}

#[test]
fn what_a_full_queue_refuses_keeps_its_place() {
    let (broker, http) = with_dead_letters();
    declare(&http, "small", json!({ "x-max-length": 2, "x-overflow": "reject-publish" }));
    reject(&broker, "a", 0..5);
    assert_eq!(redrive(&http, json!({ "destination": "small" })), json!({ "moved": 2, "refused": 3 }));
    assert_eq!(http.get("queues/%2f/dead")["messages_ready"], 3);
    assert_eq!((numbers(&http, "small"), numbers(&http, "dead")), (vec![0, 1], vec![2, 3, 4]));
}

#[test]
fn a_message_that_dies_again_at_once_is_sent_only_once() {
    let (broker, http) = with_dead_letters();
    http.put("policies/%2f/p", json!({ "pattern": "^a$", "definition": { "message-ttl": 0 } }));
    fill(&broker, "a", 0..5000);
    wait_for_count(&http, "dead", "messages", 5000);
    assert_eq!(redrive(&http, json!({ "reason": "expired" })), json!({ "moved": 5000 }));
    wait_for_count(&http, "dead", "messages", 5000);
}

#[test]
fn a_forged_history_reaches_no_queue_that_the_caller_may_not_write() {
    let (_broker, http) = with_dead_letters();
    for queue in ["a", "b"] {
        let death = json!({ "queue": queue, "exchange": "payments", "routing-keys": ["paid"] });
        let message =
            json!({ "routing_key": "dead", "payload": "1", "properties": { "headers": { "x-death": [death] } } });
        http.post("exchanges/%2f/amq.default/publish", message);
    }
    let ann = http.add_user("ann", "management");
    http.permit("%2f", "ann", ["", ".*", "^a$"]);
    assert_eq!(ann.status("POST", "queues/%2f/dead/redrive"), 401);
    http.permit("%2f", "ann", ["", "^a$", "^dead$"]);
    assert_eq!(ann.send("POST", "queues/%2f/dead/redrive", json!({ "destination": "b" })).status, 401);
    assert_eq!(redrive(&ann, json!({})), json!({ "moved": 1, "not_permitted": 1 }));
    assert_eq!(http.column("queues/%2f/a/messages", "exchange"), [""]);
}

#[test]
fn a_request_that_is_not_understood_moves_nothing() {
    let (broker, http) = with_dead_letters();
    reject(&broker, "a", 0..1);
    let options = [("orgin", "b"), ("origin", ""), ("reason", "bored"), ("count", "-1"), ("destination", "dead")];
    for (field, value) in options {
        assert_eq!(http.send("POST", "queues/%2f/dead/redrive", json!({ field: value })).status, 400, "{field}");
    }
    assert_eq!(http.status("POST", "queues/%2f/dead/redrive?count=0"), 400);
    assert_eq!(http.send("POST", "queues/%2f/dead/redrive", json!({ "destination": "none" })).status, 404);
    assert_eq!(numbers(&http, "dead"), [0]);
}

#[test]
fn a_crash_in_the_middle_loses_none() {
    const COUNT: u32 = 100_000;
    let (mut broker, http) = with_dead_letters();
    fill(&broker, "dead", 0..COUNT);
    let request = r#"{"destination":"a"}"#;
    let _unanswered = http.begin("POST", "/api/queues/%2f/dead/redrive", request.as_bytes());
    eventually("the first to arrive", || (http.get("queues/%2f/a")["messages"] != 0).then_some(()));
    broker.kill();
    broker.start();
    let http = Http::guest(&broker);
    redrive(&http, json!({ "destination": "a" }));
    assert!(numbers(&http, "a").into_iter().collect::<BTreeSet<_>>().into_iter().eq(0..COUNT));
}
