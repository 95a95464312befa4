//! Policies on queues and exchanges that exist already.

use serde_json::{Value, json};

use crate::http::Http;
use crate::support::eventually;
use crate::{assert_contains, managed};

fn wait_for_messages(admin: &Http, queue: &str, count: u64) {
    eventually("the count", || (admin.get(&format!("queues/%2f/{queue}"))["messages"] == count).then_some(()));
}

#[test]
fn a_policy_acts_on_a_live_queue_and_an_operator_policy_caps_it() {
    let mut broker = managed().started();
    let admin = Http::guest(&broker);
    ["jobs", "dead"].iter().for_each(|queue| admin.put(&format!("queues/%2f/{queue}"), json!({ "durable": true })));
    (0..5).for_each(|number| admin.publish("jobs", &number.to_string()));
    let definition =
        json!({ "max-length": 3, "dead-letter-exchange": "", "dead-letter-routing-key": "dead", "ha-mode": "all" });
    admin.put("policies/%2f/short", json!({ "pattern": "^(?!dead)", "definition": definition }));
    wait_for_messages(&admin, "dead", 2);
    admin.put("operator-policies/%2f/cap", json!({ "pattern": "^jobs", "definition": { "max-length": 1 } }));
    wait_for_messages(&admin, "dead", 4);
    assert_eq!(admin.take("jobs")[0]["payload"], "4");

    broker.kill();
    broker.start();
    let admin = Http::guest(&broker);
    let shown =
        admin.get("queues/%2f/jobs?columns=policy,operator_policy,replicas,effective_policy_definition.max-length");
    let effective = json!({ "max-length": 1 });
    assert_eq!(
        shown,
        json!({ "policy": "short", "operator_policy": "cap", "replicas": 1, "effective_policy_definition": effective })
    );
    ["policies/%2f/short", "operator-policies/%2f/cap"].iter().for_each(|path| admin.delete(path));
    (0..5).for_each(|_| admin.publish("jobs", "x"));
    wait_for_messages(&admin, "jobs", 5);
}

#[test]
fn the_highest_priority_among_those_that_reach_an_object_applies() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    admin.put("queues/%2f/classic", json!({}));
    admin.put("queues/%2f/quorum", json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }));
    admin.post("bindings/%2f/e/amq.fanout/q/classic", json!({}));
    for (priority, reach) in ["all", "exchanges", "quorum_queues"].into_iter().enumerate() {
        let definition = json!({ "alternate-exchange": "amq.fanout" });
        admin.put(
            &format!("policies/%2f/{reach}"),
            json!({ "pattern": "", "apply-to": reach, "priority": priority, "definition": definition }),
        );
    }
    assert_eq!(admin.column("queues", "policy"), ["all", "quorum_queues"]);
    assert_eq!(
        admin.post("exchanges/%2f/amq.direct/publish", json!({ "routing_key": "k", "payload": "" }))["routed"],
        true
    );
}

#[test]
fn the_newer_features_come_by_policy_too() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    admin.put("queues/%2f/q", json!({}));
    let definition =
        json!({ "message-deduplication": true, "delayed-retry-type": "all", "delayed-retry-min": 3_600_000 });
    admin.put("policies/%2f/p", json!({ "pattern": "^q$", "definition": definition }));
    let message =
        json!({ "routing_key": "q", "payload": "", "properties": { "headers": { "x-deduplication-header": "a" } } });
    (0..2).for_each(|_| drop(admin.send("POST", "exchanges/%2f/amq.default/publish", message.clone())));
    wait_for_messages(&admin, "q", 1);
    admin.post("queues/%2f/q/get", json!({ "count": 1, "ackmode": "reject_requeue_true" }));
    assert_eq!(admin.get("queues/%2f/q")["messages_scheduled"], 1);
}

#[test]
fn a_faulty_policy_is_refused_with_its_cause() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    admin.put(&format!("queues/%2f/{}", "a".repeat(99)), json!({}));
    assert_eq!(admin.status("GET", "queues?use_regex=true&name=((?!x)a%7C(?!y)a)*b"), 400);
    for (pattern, definition, cause) in [
        ("((?!x)a|(?!y)a)*b", json!({ "max-length": 1 }), "backtracks too often"),
        ("(", json!({ "max-length": 1 }), "not a regular expression"),
        ("", json!({ "max-lenght": 1 }), "did you mean 'max-length'?"),
        ("", json!({ "max-length": -1 }), "invalid key 'max-length'"),
        ("", json!({ "queue-type": "quorum" }), "only when declaring"),
        ("", Value::Null, "the definition is empty"),
    ] {
        let answer = admin.send("PUT", "policies/%2f/p", json!({ "pattern": pattern, "definition": definition }));
        assert_eq!(answer.status, 400);
        assert_contains(&answer.body, cause);
    }
}
