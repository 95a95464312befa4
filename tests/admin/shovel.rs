//! Shovels, within one broker and between two.

use std::collections::BTreeSet;

use leveret::admin::joined;
use serde_json::{Value, json};

use crate::amqp::Amqp;
use crate::browse::{declare, fill, numbers, wait_for_count};
use crate::http::Http;
use crate::support::{Broker, eventually};
use crate::{assert_contains, ctl, managed, tls};

const PATH: &str = "parameters/shovel/%2f/s";

/// A shovel from the local queue `from` to the local queue `to`, but for `changes`.
fn shovel(changes: Value) -> Value {
    let usual = json!({ "src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to" });
    json!({ "value": joined(usual, changes) })
}

fn with_source(count: u32, arguments: Value) -> (Broker, Http) {
    let broker = managed().started();
    let http = Http::guest(&broker);
    declare(&http, "from", arguments);
    fill(&broker, "from", 0..count);
    (broker, http)
}

fn wait_until(http: &Http, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || Some(http.get("shovels")[0].clone()).filter(&holds))
}

fn wait_for_reason(http: &Http, part: &str) {
    wait_until(http, part, |it| it["reason"].as_str().is_some_and(|reason| reason.contains(part)));
}

#[test]
fn it_moves_a_count_or_the_backlog_in_order_and_deletes_itself() {
    let (_broker, http) = with_source(3000, json!({}));
    for (until, moved) in
        [(json!(0), 0), (json!(1200), 1200), (json!("queue-length"), 3000), (json!("queue-length"), 3000)]
    {
        http.put(PATH, shovel(json!({ "src-delete-after": until })));
        wait_until(&http, "the shovel to go", Value::is_null);
        wait_for_count(&http, "from", "messages", 3000 - moved);
        assert!(numbers(&http, "to").into_iter().eq(0..moved));
    }
    assert_eq!(http.get("parameters"), json!([]));
}

#[test]
fn it_relays_an_exchange_with_the_headers_and_properties_asked_for() {
    let (_broker, http) = with_source(0, json!({}));
    declare(&http, "to", json!({}));
    http.post("bindings/%2f/e/amq.direct/q/to", json!({ "routing_key": "eu.paid" }));
    let relay = json!({
        "src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "eu.*", "dest-queue": null,
        "dest-exchange": "amq.direct", "add-forward-headers": true, "dest-add-timestamp-header": true,
        "dest-publish-properties": { "delivery_mode": 2, "app_id": "relay" },
    });
    http.put(PATH, shovel(relay));
    wait_until(&http, "it to run", |it| it["state"] == "running");
    for key in ["us.paid", "eu.paid", "eu.unbound"] {
        let properties = json!({ "type": "order", "headers": { "own": 1 } });
        http.post(
            "exchanges/%2f/amq.topic/publish",
            json!({ "routing_key": key, "payload": key, "properties": properties }),
        );
    }
    assert_eq!(wait_until(&http, "two to pass", |it| it["forwarded"] == 2)["unroutable"], 1);
    let [Value::Object(message)] = &http.take("to")[..] else { panic!("one message should arrive") };
    let (properties, headers) = (&message["properties"], &message["properties"]["headers"]);
    assert_eq!(
        json!([properties["type"], properties["app_id"], properties["delivery_mode"]]),
        json!(["order", "relay", 2])
    );
    assert!(headers["own"] == 1 && headers["x-shovelled"][0]["shovel-name"] == "s", "{headers}");
    assert!(headers["x-shovelled-timestamp"].is_u64());
}

#[test]
fn a_message_is_not_copied_again_by_its_cc_header() {
    let (_broker, http) = with_source(0, json!({}));
    declare(&http, "copy", json!({}));
    let message = json!({ "routing_key": "from", "payload": "1", "properties": { "headers": { "CC": ["copy"] } } });
    http.post("exchanges/%2f/amq.default/publish", message);
    http.put(PATH, shovel(json!({})));
    wait_until(&http, "it to pass", |it| it["forwarded"] == 1);
    assert_eq!(http.column("queues", "messages"), [1, 0, 1]);
}

#[test]
fn a_full_or_failing_destination_costs_no_message_and_no_delivery() {
    let (broker, http) = with_source(10, json!({ "x-queue-type": "quorum", "x-delivery-limit": 0 }));
    declare(&http, "to", json!({ "x-max-length": 4, "x-overflow": "reject-publish" }));
    http.put(PATH, shovel(json!({ "dest-predeclared": true })));
    wait_until(&http, "it to be blocked", |it| it["blocked_status"] == "blocked" && it["forwarded"] == 4);
    wait_for_count(&http, "from", "messages_unacknowledged", 6);
    http.delete("queues/%2f/to");
    wait_for_reason(&http, "no queue 'to'");
    declare(&http, "to", json!({}));
    wait_for_count(&http, "from", "messages", 0);
    assert!(numbers(&http, "to").ends_with(&[5, 6, 7, 8, 9]));
    assert_contains(&ctl::run(&broker, "--data-dir data shovel_status", "").1, "s\trunning\t10\t");
}

#[test]
fn crashes_of_either_broker_lose_nothing() {
    const COUNT: u32 = 60_000;
    let (mut far, _) = with_source(COUNT, json!({}));
    far.environment.insert("LEVERET_AMQP".into(), far.address("AMQP").to_string().into());
    let mut near = managed().started();
    Http::guest(&near).put(PATH, shovel(json!({ "src-uri": far.uri(), "src-prefetch-count": 200 })));
    for (mark, kills_far) in [(5000, false), (20_000, true), (35_000, false)] {
        let arrived = || Http::guest(&near).get("overview")["queue_totals"]["messages"].as_u64();
        eventually("progress", || arrived().filter(|count| *count > mark));
        let victim = if kills_far { &mut far } else { &mut near };
        victim.kill();
        victim.start();
    }
    wait_for_count(&Http::guest(&far), "from", "messages", 0);
    assert!(numbers(&Http::guest(&near), "to").into_iter().collect::<BTreeSet<_>>().into_iter().eq(0..COUNT));
}

#[test]
fn a_restart_or_a_delete_repeats_nothing() {
    let (broker, http) = with_source(30_000, json!({}));
    http.put(PATH, shovel(json!({ "src-prefetch-count": 100 })));
    wait_until(&http, "progress", |it| it["forwarded"] != 0);
    assert_eq!(ctl::run(&broker, "--data-dir data restart_shovel s", "").0, 0);
    wait_until(&http, "it to run", |it| it["state"] == "running");
    assert_eq!(ctl::run(&broker, "--data-dir data delete_shovel s", "").0, 0);
    wait_for_count(&http, "from", "consumers", 0);
    wait_for_count(&http, "from", "messages_unacknowledged", 0);
    assert!(numbers(&http, "to").into_iter().chain(numbers(&http, "from")).eq(0..30_000));
}

#[test]
fn large_messages_cross_tls_to_a_broker_that_is_trusted() {
    let ((near, http), far) = (with_source(0, json!({})), tls::secured(&[]).started());
    let bodies =
        [0, 9_000_000, 1, 9_000_000, 9_000_000].map(|size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    let mut amqp = Amqp::at(&near.uri()).unwrap();
    bodies.iter().for_each(|body| amqp.publish("", "from", body).unwrap());
    let uri = format!("amqps://{}/%2f", far.address("AMQPS"));
    http.put(PATH, shovel(json!({ "dest-uri": uri })));
    wait_for_reason(&http, "destination amqps://");
    http.put(PATH, shovel(json!({ "dest-uri": format!("{uri}?cacertfile={}/ca.pem", far.home().display()) })));
    wait_for_count(&http, "from", "messages", 0);
    assert_eq!(Http::guest(&far).column("connections", "user_provided_name"), ["Shovel s"]);
    let mut amqp = Amqp::at(&far.uri()).unwrap();
    amqp.consume("to").unwrap();
    assert!(bodies.iter().all(|body| amqp.receive() == *body));
}

#[test]
fn a_silent_broker_is_noticed_by_its_missing_heartbeats() {
    let ((_near, http), far) = (with_source(0, json!({})), managed().started());
    http.put(PATH, shovel(json!({ "src-uri": format!("{}?heartbeat=1", far.uri()) })));
    wait_until(&http, "it to run", |it| it["state"] == "running");
    far.signal(rustix::process::Signal::STOP);
    wait_for_reason(&http, "did not answer");
    far.signal(rustix::process::Signal::CONT);
    wait_until(&http, "it to run again", |it| it["state"] == "running");
}

#[test]
fn it_may_do_only_what_its_author_may() {
    let (broker, http) = with_source(1, json!({}));
    declare(&http, "to", json!({}));
    http.put("vhosts/other", json!({}));
    let ann = http.add_user("ann", "policymaker");
    let refusal = |changes| ann.send("PUT", PATH, shovel(changes)).body;
    http.permit("%2f", "ann", ["", "", "^from$"]);
    assert_contains(&refusal(json!({})), "write access to exchange 'amq.default'");
    http.permit("%2f", "ann", ["", ".*", "^(from|to)$"]);
    assert_contains(&refusal(json!({ "src-queue": "secret" })), "read access to queue 'secret'");
    assert_contains(&refusal(json!({ "dest-uri": "amqp:///other" })), "access to vhost 'other' refused");
    assert_contains(&refusal(json!({ "dest-uri": "amqps://127.0.0.1?cacertfile=ca.pem" })), "only an administrator");
    ann.put(PATH, shovel(json!({ "src-uri": broker.uri() })));
    wait_for_reason(&http, "as guest");

    ann.put(PATH, shovel(json!({})));
    wait_for_count(&http, "to", "messages", 1);
    http.permit("%2f", "ann", ["", ".*", ""]);
    wait_for_reason(&http, "read access");
    http.delete("users/ann");
    wait_for_reason(&http, "is deleted");
    wait_for_count(&http, "from", "consumers", 0);
    http.publish("from", "1");
    assert_eq!(http.column("queues", "messages_ready"), [1, 1]);
}

#[test]
fn no_answer_and_no_log_shows_a_password() {
    let (broker, http) = with_source(0, json!({}));
    let uri = |password| format!("amqp://ann:{password}@{}", broker.address("AMQP"));
    http.put(PATH, shovel(json!({ "src-uri": [uri("hunter2")] })));
    http.put("parameters/federation-upstream/%2f/f", json!({ "value": { "uri": uri("1/hunter2") } }));
    wait_for_reason(&http, "ACCESS_REFUSED");
    let paths = ["shovels", "shovels/vhost/%2f/s", "parameters", PATH];
    let unescaped = http.send("PUT", PATH, shovel(json!({ "src-uri": uri("1/hunter2") }))).body;
    for text in paths.map(|path| http.get(path).to_string()).into_iter().chain([unescaped, broker.log()]) {
        assert!(!text.contains("hunter2"), "{text}");
    }
    assert_contains(&http.send("PUT", PATH, http.get(PATH)).body, "in place of its password");
}

#[test]
fn a_definition_that_cannot_work_is_refused_with_the_reason() {
    let (_broker, http) = with_source(0, json!({}));
    for (changes, reason) in [
        (json!({ "src-uri": [] }), "'src-uri' is missing"),
        (json!({ "dest-uri": "http://" }), "'dest-uri'"),
        (json!({ "src-queue": null }), "give 'src-queue' or"),
        (json!({ "dest-queue": "from" }), "the same queue"),
        (json!({ "dest-exchange": "x" }), "not both"),
        (json!({ "dest-qeue": "x" }), "dest-queue"),
        (json!({ "src-protocol": "amqp10" }), "must be amqp091"),
        (json!({ "src-delete-after": -1 }), "'src-delete-after'"),
        (json!({ "src-prefetch-count": 70_000 }), "from 0 to 65535"),
    ] {
        let answer = http.send("PUT", PATH, shovel(changes));
        assert!(answer.status == 400 && answer.body.contains(reason), "{reason}: {answer:?}");
    }
    assert_eq!(http.get("shovels"), json!([]));
}
