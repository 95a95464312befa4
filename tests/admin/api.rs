//! The management API as an administrator uses it.

use serde_json::{Value, json};

use crate::amqp::{Amqp, assert_refused};
use crate::http::Http;
use crate::support::eventually;
use crate::{assert_contains, managed};

#[test]
fn objects_are_created_read_and_deleted_with_rabbitmqs_statuses() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    for (path, body) in [
        ("vhosts/v", json!({})),
        ("users/u", json!({ "password_hash": "", "tags": "" })),
        ("permissions/%2f/guest", json!({ "configure": ".*", "write": ".*", "read": ".*" })),
        ("queues/%2f/a%2Fb%20c", json!({ "durable": true })),
        ("exchanges/%2f/x", json!({ "type": "topic" })),
        ("policies/%2f/p", json!({ "pattern": "a", "definition": { "expires": 3_600_000 } })),
        ("parameters/federation-upstream/%2f/f", json!({ "value": {} })),
        ("global-parameters/g", json!({ "value": [1] })),
    ] {
        admin.status("DELETE", path);
        let put = || admin.send("PUT", path, body.clone()).status;
        let [get, delete] = ["GET", "DELETE"].map(|method| || admin.status(method, path));
        assert_eq!(
            [get(), put(), put(), get(), delete(), delete(), put()],
            [404, 201, 204, 200, 204, 404, 201],
            "{path}"
        );
    }
    let answer = admin.send("PUT", "queues/%2f/a%2Fb%20c", json!({ "durable": false }));
    assert_eq!(answer.status, 400);
    assert_contains(&answer.body, "inequivalent arg 'durable'");
}

#[test]
fn a_bindings_location_finds_it_again() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    admin.put("queues/%2f/q", json!({}));
    for (key, arguments) in [("", json!({})), ("~", json!({})), ("a.# b/%20", json!({})), ("", json!({ "a": 1 }))] {
        let answer =
            admin.send("POST", "bindings/%2f/e/amq.topic/q/q", json!({ "routing_key": key, "arguments": arguments }));
        let location = answer.head.lines().find_map(|line| line.strip_prefix("location: ")).unwrap();
        let binding = admin.get(&format!("bindings/%2f/e/amq.topic/q/{location}"));
        assert_eq!((&binding["routing_key"], &binding["arguments"]), (&key.into(), &arguments));
    }
    admin.delete("bindings/%2f/e/amq.topic/q/q/~");
    assert_eq!(admin.column("queues/%2f/q/bindings", "routing_key"), ["q", "", "a.# b/%20", "~"]);
}

#[test]
fn lists_are_filtered_sorted_and_paged() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    // More than the admin thread's replica lets wait, and than a core reports in one turn.
    let queues: Vec<_> = (0..5000).map(|number| json!({ "name": format!("q{number:04}") })).collect();
    admin.post("definitions/%2f", json!({ "queues": queues }));
    admin.publish("q0123", "x");
    assert_eq!(
        admin.column("queues?columns=name", "name"),
        queues.iter().map(|it| it["name"].clone()).collect::<Vec<_>>()
    );
    let page = admin.get("queues/%2f?page=2&page_size=8&use_regex=true&name=%5EQ012&columns=name");
    let items = json!([{ "name": "q0128" }, { "name": "q0129" }]);
    let due = json!({ "items": items, "page": 2, "page_size": 8, "page_count": 2, "item_count": 2, "filtered_count": 10, "total_count": 5000 });
    assert_eq!(page, due);
    for list in ["queues", "bindings"] {
        let (all, page) = (admin.get(list), admin.get(&format!("{list}?page=3&page_size=7&columns=name,destination")));
        let ends = |items: &[Value]| items.iter().map(|it| json!([it["name"], it["destination"]])).collect::<Vec<_>>();
        assert_eq!(ends(page["items"].as_array().unwrap()), ends(&all.as_array().unwrap()[14..21]));
    }
    let fullest = admin.get("queues?page=1&page_size=1&sort=messages&sort_reverse=true");
    assert_eq!(fullest["items"][0]["name"], "q0123");
    assert_eq!(admin.get("queues?page=1&name=q.")["items"], json!([]));
    for query in ["page=0", "page=99", "page=1&page_size=501", "page=x", "name=(&use_regex=true"] {
        assert_eq!(admin.status("GET", &format!("queues?{query}")), 400, "{query}");
    }
}

#[test]
fn a_message_comes_back_as_it_was_published_and_counts_are_current() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    admin.put("queues/%2f/q", json!({}));
    let properties = json!({ "delivery_mode": 2, "type": "t", "timestamp": 5, "headers": { "a": [1, 0.5, { "b": null }], "é": true } });
    let message =
        json!({ "routing_key": "q", "payload": "/wA=", "payload_encoding": "base64", "properties": properties });
    assert_eq!(admin.post("exchanges/%2f//publish", message.clone())["routed"], true);
    assert_eq!(admin.post("exchanges/%2f/amq.direct/publish", message)["routed"], false);
    let queue = admin.get("queues/%2f/q");
    assert!(
        queue["messages_ready"] == 1 && queue["oldest_message_age_ms"].is_u64() && queue["core"].is_u64(),
        "{queue}"
    );
    assert_eq!(admin.get("overview")["queue_totals"]["messages"], 1);

    let got = &admin.post("queues/%2f/q/get", json!({ "count": 5, "ackmode": "ack_requeue_true" }))[0];
    assert_eq!((&got["payload"], &got["properties"]), (&"/wA=".into(), &properties));
    assert_eq!(admin.status("DELETE", "queues/%2f/q?if-empty=true"), 400);
    admin.delete("queues/%2f/q/contents");
    assert_eq!(admin.take("q"), [Value::Null; 0]);
    assert_eq!(admin.get("aliveness-test/%2f")["status"], "ok");
}

#[test]
fn connections_are_shown_and_closed() {
    let broker = managed().started();
    let (admin, mut amqp) = (Http::guest(&broker), Amqp::at(&broker.uri()).unwrap());
    amqp.declare("q", &[]).and_then(|()| amqp.consume("q")).unwrap();
    admin.publish("q", "x");
    assert_eq!(amqp.receive(), b"x");
    assert_eq!(admin.column("channels", "messages_unacknowledged"), [1]);
    assert_eq!(admin.get("queues/%2f/q")["consumer_details"], admin.get("consumers"));
    assert_eq!(admin.get("overview")["object_totals"]["connections"], 1);
    admin.header("x-reason: maintenance").delete("connections/username/guest");
    assert_refused(amqp.ping(), "320 CONNECTION_FORCED - maintenance");
    eventually("the message to return", || (admin.column("queues", "messages_ready") == [1]).then_some(()));
}

#[test]
fn the_firehose_copies_what_passes_while_it_is_on_but_not_its_own_copies() {
    let broker = managed().started();
    let (admin, mut amqp) = (Http::guest(&broker), Amqp::at(&broker.uri()).unwrap());
    let queue = "q".repeat(255);
    amqp.declare(&queue, &[]).and_then(|()| amqp.declare("trace", &[])).unwrap();
    amqp.bind("trace", "amq.rabbitmq.trace", "#").and_then(|()| amqp.publish("amq.direct", "", b"before")).unwrap();
    admin.put("vhosts/%2f", json!({ "tracing": true }));
    amqp.publish("", &queue, b"during").and_then(|()| amqp.consume(&queue)).unwrap();
    assert_eq!(amqp.receive(), b"during");
    eventually("the copies", || (admin.get("queues/%2f/trace")["messages"] == 2).then_some(()));
    let copies = admin.take("trace");
    let [publish, deliver] = &copies[..] else { panic!("{copies:?}") };
    assert_eq!([&publish["routing_key"], &publish["payload"]], ["publish.", "during"]);
    assert_eq!(publish["properties"]["headers"]["routed_queues"], json!([queue]));
    assert_eq!(deliver["routing_key"], format!("deliver.{queue}")[..255]);
    assert_eq!(deliver["properties"]["headers"]["connection"], admin.column("connections", "name")[0]);

    let deep = (0..63).fold(json!(1), |inner, _| json!({ "a": inner }));
    admin.post(
        "exchanges/%2f/amq.direct/publish",
        json!({ "routing_key": "", "payload": "", "properties": { "headers": deep } }),
    );
    admin.put("vhosts/%2f", json!({ "tracing": false }));
    amqp.publish("amq.direct", "", b"after").unwrap();
    let users: Vec<_> = admin.take("trace").iter().map(|it| it["properties"]["headers"]["user"].clone()).collect();
    assert_eq!(users, ["guest"]);
}

#[test]
fn an_alarm_fails_the_health_check_and_refuses_publishes_at_once() {
    let broker = managed().flags(["--disk-free-limit", "1000TB"]).started();
    let admin = Http::guest(&broker);
    assert_eq!(["alarms", "virtual-hosts"].map(|it| admin.status("GET", &format!("health/checks/{it}"))), [503, 200]);
    assert_eq!(admin.column("nodes", "disk_free_alarm"), [true]);
    let answer = admin.send("POST", "exchanges/%2f/amq.direct/publish", json!({ "routing_key": "", "payload": "" }));
    assert_contains(&answer.body, "blocked by the disk alarm");
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    let long = format!("/api/queues/%2f/{}", "q".repeat(256));
    for (http, path, body, status, cause) in [
        (&admin, "/api/queues/%2f/q", "{", 400, "not valid JSON"),
        (&admin, "/api/queues/%2f/q", r#"{"durable":3}"#, 400, "'durable' must be true or false"),
        (&admin, "/api/queues/%2f/%ff", "{}", 400, "UTF-8"),
        (&admin, &long, "{}", 400, "longer than 255 bytes"),
        (&admin, "/api/users/u", r#"{"password_hash":"hunter2!"}"#, 400, "is not base64"),
        (&admin.header("content-length: 99999999999"), "/api/queues/%2f/q", "", 413, "a body may have"),
        (&admin.header("origin: http://elsewhere.example"), "/api/queues/%2f/q", "{}", 403, "another site"),
    ] {
        let answer = http.raw("PUT", path, body.as_bytes());
        assert!(
            answer.status == status && answer.body.contains(cause) && !answer.body.contains("hunter2"),
            "{answer:?}"
        );
    }
    assert_eq!(admin.get("queues"), json!([]));
}
