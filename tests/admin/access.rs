//! Users, permissions and limits, as AMQP clients meet them.

use std::os::unix::fs::PermissionsExt;

use leveret::wire::Method;
use serde_json::json;

use crate::amqp::{Amqp, assert_refused};
use crate::http::Http;
use crate::support::{Broker, eventually};
use crate::{assert_contains, managed};

/// With the user `ann`, who has these permissions in `/`.
fn with_ann(patterns: [&str; 3]) -> (Broker, Http) {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    admin.add_user("ann", "management");
    admin.permit("%2f", "ann", patterns);
    (broker, admin)
}

fn ann(broker: &Broker) -> Amqp {
    Amqp::open(broker, "ann:pw", "%2f").unwrap()
}

#[test]
fn each_right_is_checked_over_amqp_and_http() {
    let (broker, admin) = with_ann(["^ann-"; 3]);
    admin.put("queues/%2f/other", json!({}));
    ann(&broker).declare("ann-1", &[]).unwrap();
    assert_refused(ann(&broker).declare("bob-1", &[]), "403 ACCESS_REFUSED - configure access to queue 'bob-1'");
    assert_refused(ann(&broker).consume("other"), "read access to queue 'other'");
    assert_refused(ann(&broker).publish("", "ann-1", b"x"), "write access to exchange 'amq.default'");
    assert_refused(ann(&broker).bind("ann-1", "amq.topic", "#"), "read access to exchange 'amq.topic'");
    assert_refused(
        ann(&broker).declare("ann-2", &[("x-dead-letter-exchange", "amq.topic")]),
        "write access to exchange",
    );

    let body = json!({
        "routing_key": "", "payload": "", "count": 1, "ackmode": "ack_requeue_true",
        "arguments": { "alternate-exchange": "amq.topic" },
    });
    for (method, path) in [
        ("PUT", "queues/%2f/bob-1"),
        ("PUT", "exchanges/%2f/ann-x"),
        ("DELETE", "queues/%2f/other"),
        ("DELETE", "queues/%2f/other/contents"),
        ("POST", "queues/%2f/other/get"),
        ("POST", "exchanges/%2f/amq.topic/publish"),
        ("POST", "bindings/%2f/e/amq.topic/q/ann-1"),
    ] {
        assert_eq!(admin.login("ann", "pw").send(method, path, body.clone()).status, 401, "{method} {path}");
    }
}

#[test]
fn topic_permissions_bound_routing_keys() {
    let (broker, admin) = with_ann([".*"; 3]);
    admin.put(
        "topic-permissions/%2f/ann",
        json!({ "exchange": "amq.topic", "write": "^{username}\\.", "read": "^news" }),
    );
    let mut amqp = ann(&broker);
    amqp.declare("q", &[]).and_then(|()| amqp.bind("q", "amq.topic", "news.#")).unwrap();
    amqp.publish("amq.topic", "ann.hello", b"x").unwrap();
    assert_refused(amqp.publish("amq.topic", "bob.hello", b"x"), "write access to topic 'bob.hello'");
    assert_refused(ann(&broker).bind("q", "amq.topic", "#"), "read access to topic '#'");
}

#[test]
fn a_change_reaches_live_connections() {
    let (broker, admin) = with_ann([".*"; 3]);
    let (mut publisher, mut consumer, mut idle) = (ann(&broker), ann(&broker), ann(&broker));
    publisher.publish("amq.direct", "", b"x").unwrap();
    consumer.declare("q", &[]).and_then(|()| consumer.consume("q")).unwrap();
    admin.permit("%2f", "ann", [""; 3]);
    assert_refused(publisher.publish("amq.direct", "", b"x"), "write access");
    assert_refused(consumer.ping(), "read access to queue 'q'");
    idle.ping().unwrap();
    admin.delete("users/ann");
    assert_refused(idle.ping(), "320 CONNECTION_FORCED - user 'ann' is deleted");
}

#[test]
fn virtual_hosts_share_nothing_and_take_all_with_them() {
    let (broker, admin) = with_ann([".*"; 3]);
    admin.put("vhosts/other", json!({}));
    assert_refused(Amqp::open(&broker, "ann:pw", "other"), "530 NOT_ALLOWED");
    let mut amqp = Amqp::open(&broker, "guest:guest", "other").unwrap();
    amqp.declare("q", &[]).and_then(|()| ann(&broker).declare("q", &[])).unwrap();
    amqp.publish("", "q", b"x").unwrap();
    eventually("the message", || (admin.column("queues", "messages") == [0, 1]).then_some(()));
    admin.delete("vhosts/other");
    assert_refused(amqp.ping(), "vhost 'other' is deleted");
    admin.put("vhosts/other", json!({}));
    assert_eq!(admin.column("queues", "vhost"), ["/"]);
}

#[test]
fn limits_hold_across_cores() {
    let (broker, admin) = with_ann([".*"; 3]);
    admin.put("user-limits/ann/max-connections", json!({ "value": 2 }));
    admin.put("user-limits/ann/max-channels", json!({ "value": 2 }));
    admin.put("vhost-limits/%2f/max-queues", json!({ "value": 1 }));
    let (mut first, mut second) = (ann(&broker), ann(&broker));
    assert_refused(Amqp::open(&broker, "ann:pw", "%2f"), "user connection limit (2)");
    assert_contains(&second.0.call(2, &Method::ChannelOpen).unwrap_err().to_string(), "user limit of (2)");
    first.declare("one", &[]).unwrap();
    assert_refused(first.declare("two", &[]), "queue limit in vhost '/' (1)");
    drop(second);
    eventually("a free place", || Amqp::open(&broker, "ann:pw", "%2f").ok());
    admin.put("vhost-limits/%2f/max-connections", json!({ "value": 0 }));
    assert_refused(Amqp::open(&broker, "guest:guest", "%2f"), "connection limit (0)");
}

#[test]
fn the_default_user_has_a_slow_hash_that_a_crowd_gets_past_after_a_restart() {
    let broker = managed().env("RABBITMQ_DEFAULT_USER", "app").env("RABBITMQ_DEFAULT_PASS", "hunter2");
    let mut broker = broker.env("RABBITMQ_DEFAULT_VHOST", "shop").env("LEVERET_LOG", "debug").started();
    broker.kill();
    let mut broker = broker.env("RABBITMQ_DEFAULT_PASS", "too-late").started();
    assert_refused(Amqp::open(&broker, "app:too-late", "shop"), "403 ACCESS_REFUSED");
    std::thread::scope(|crowd| {
        (0..50).for_each(|_| drop(crowd.spawn(|| Amqp::open(&broker, "app:hunter2", "shop").unwrap())))
    });
    assert_refused(Amqp::open(&broker, "guest:guest", "%2f"), "403 ACCESS_REFUSED");
    let admin = Http::guest(&broker).login("app", "hunter2");
    assert_eq!(admin.column("users", "hashing_algorithm"), ["leveret_password_hashing_pbkdf2_sha256"]);
    assert_eq!(admin.column("vhosts", "name"), ["shop"]);
    broker.stop();
    assert!(!broker.log().contains("hunter2") && !broker.log().contains("too-late"));
    assert_eq!(broker.data().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn guest_logs_in_from_loopback_only() {
    use leveret::topology::{Password, Topology};
    let mut topology = Topology::new(1, leveret::base::hasher(1));
    for name in ["guest", "ann"] {
        let changes = topology.decide(&leveret::shard::first_settings("/".into(), name.into(), Password::none()));
        changes.unwrap().iter().for_each(|change| drop(topology.apply(change)));
    }
    let admits = |name: &str, peer: &str| topology.user_from(&name.into(), peer.parse().unwrap()).is_some();
    assert!(["127.0.0.1", "::1", "::ffff:127.0.0.1"].iter().all(|peer| admits("guest", peer)));
    assert!(!admits("guest", "192.0.2.1") && admits("ann", "192.0.2.1"));
}
