//! A cluster as its API, its metrics and `leveret ctl` show it.

use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::amqp::Amqp;
use crate::http::Http;
use crate::support::{Broker, eventually};
use crate::{assert_contains, ctl, managed, write};

struct Node {
    broker: Broker,
    address: String,
}

impl Node {
    fn name(&self) -> Value {
        format!("leveret@{}", self.address).into()
    }

    fn http(&self) -> Http {
        Http::guest(&self.broker)
    }

    fn ctl(&self, line: &str) -> (i32, String) {
        ctl::run(&self.broker, &format!("--data-dir data {line}"), "")
    }

    fn scrape(&self, path: &str) -> String {
        Http::anonymous(self.broker.address("metrics")).raw("GET", path, b"").body
    }

    /// Waits until what a path gives is as wanted.
    #[track_caller]
    fn sees(&self, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(path, || {
            let answer = self.http().send("GET", path, Value::Null);
            (answer.status != 503).then(|| answer.json()).filter(&is_wanted)
        })
    }

    /// Declares a quorum queue, and waits until its leader has heard from every replica.
    fn replicate(&self, queue: &str) -> Value {
        let path = format!("queues/%2f/{queue}");
        self.http().put(&path, json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }));
        self.sees(&path, |it| it["state"] == "running" && it["replica_lag"].as_object().unwrap().len() == 3)
    }
}

/// Three nodes on a loopback address that only this process uses.
fn start(prepare: impl Fn(Broker) -> Broker) -> [Node; 3] {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(26300);
    let (port, [low, middle, high, _]) = (NEXT_PORT.fetch_add(3, Ordering::Relaxed), std::process::id().to_le_bytes());
    let addresses = [0, 1, 2].map(|node| format!("127.{}.{middle}.{low}:{}", high + 1, port + node));
    let nodes = [0, 1, 2].map(|node| {
        let flags = ["--cluster", &addresses[node], "--peers", &addresses.join(","), "--cluster-secret-file", "secret"];
        let mut broker = prepare(managed().env("LEVERET_METRICS", "127.0.0.1:0").flags(flags));
        write(&broker, "secret", "a secret for the tests");
        broker.cores = 1 + node % 2;
        broker.spawn();
        Node { broker, address: addresses[node].clone() }
    });
    nodes.iter().for_each(|node| _ = node.broker.address("AMQP"));
    nodes
}

fn three() -> [Node; 3] {
    start(|broker| broker)
}

#[test]
fn any_node_shows_the_queues_of_all() {
    let nodes = three();
    let [a, b, c] = &nodes;
    b.http().put("queues/%2f/classic", json!({ "durable": true }));
    a.replicate("quorum");
    ["classic", "quorum", "quorum"].iter().for_each(|queue| c.http().publish(queue, "x"));
    let names: Vec<_> = nodes.iter().map(Node::name).collect();
    for node in &nodes {
        let queues = node.sees("queues", |it| it[1]["messages"] == 2 && it[1]["online"] == json!(names));
        let (classic, quorum) = (&queues[0], &queues[1]);
        assert_eq!(json!([classic["node"], classic["messages"], classic["replicas"]]), json!([b.name(), 1, 1]));
        assert_eq!(json!([quorum["node"], quorum["members"], quorum["replicas"]]), json!([quorum["leader"], names, 3]));
        let overview = node.sees("overview", |it| it["queue_totals"]["messages"] == 3);
        assert_eq!(json!([overview["node"], overview["message_stats"]["publish"]]), json!([node.name(), 3]));
        assert_eq!(overview["cluster_name"], a.http().get("cluster-name")["name"]);
        assert_eq!(node.http().column("nodes", "name"), names);
        assert_eq!(node.http().column("nodes", "processors"), [1, 2, 1]);
        assert_eq!(node.http().get(&format!("nodes/leveret@{}", b.address))["os_pid"], b.broker.pid().to_string());
        assert_eq!(node.http().column("queues/%2f/classic/messages", "payload"), ["x"]);
        assert_eq!(node.http().column("queues/%2f/quorum/messages", "payload"), ["x", "x"]);
    }
    let count = |series: &str| nodes.iter().filter(|it| it.scrape("/metrics/per-object").contains(series)).count();
    assert_eq!(count(r#"rabbitmq_queue_messages{vhost="/",queue="classic"} 1"#), 1);
    assert_eq!(count("\nleveret_cluster_peers_reached 2\n"), 3);
    assert_eq!(count(r#"leveret_group_is_leader{group="topology"} 1"#), 1);
    assert_contains(&c.ctl("status").1, &c.address);
    assert_contains(&c.ctl("cluster_status").1, "3 of 3");
}

#[test]
fn any_node_shows_and_closes_the_connections_of_all() {
    let [a, b, c] = three();
    a.http().put("queues/%2f/q", json!({ "durable": true, "arguments": { "x-single-active-consumer": true } }));
    let [mut first, _second] = [&b, &a].map(|node| {
        let mut amqp = Amqp::at(&node.broker.uri()).unwrap();
        amqp.consume("q").map(|()| amqp).unwrap()
    });
    let states = |consumers: &Value| -> Value {
        let consumers = consumers.as_array().unwrap().iter();
        consumers.map(|it| (it["channel_details"]["node"].as_str().unwrap(), it["activity_status"].clone())).collect()
    };
    let expected = json!({ b.name().as_str().unwrap(): "single_active", a.name().as_str().unwrap(): "waiting" });
    for http in [&a, &b, &c].map(Node::http) {
        assert_eq!(states(&http.get("consumers")), expected);
        assert_eq!(states(&http.get("queues/%2f/q")["consumer_details"]), expected);
        assert_eq!(http.column("channels?sort=node", "node"), [a.name(), b.name()]);
    }
    assert_eq!(c.http().add_user("ann", "management").get("connections"), json!([]));
    c.http().delete("connections/username/guest");
    assert_contains(&first.ping().unwrap_err(), "Closed via management plugin");
}

#[test]
fn a_redrive_runs_where_its_queue_does_and_with_its_callers_rights() {
    let [a, b, c] = three();
    let dying = json!({ "x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
    a.http().put("queues/%2f/dead", json!({ "durable": true }));
    a.http().put("queues/%2f/work", json!({ "durable": true, "arguments": dying }));
    b.replicate("again");
    c.http().publish("work", "x");
    c.sees("queues/%2f/dead", |it| it["messages"] == 1);
    let (reader, body) = (c.http().add_user("ann", "management"), json!({ "destination": "again" }));
    c.http().permit("%2f", "ann", ["", "", ".*"]);
    let refused = reader.send("POST", "queues/%2f/dead/redrive", body.clone());
    assert!(refused.status == 401 || refused.json()["not_permitted"] == 1, "{refused:?}");
    assert_eq!(c.http().post("queues/%2f/dead/redrive", body)["moved"], 1);
    let back = json!({ "destination": "dead" });
    let moved = [&a, &b, &c].map(|node| node.http().post("queues/%2f/again/redrive", back.clone())["moved"].clone());
    assert_eq!(moved, [1, 0, 0]);
}

#[test]
fn a_silent_node_is_shown_as_down_and_makes_the_others_critical() {
    const CHECK: &str = "health/checks/node-is-quorum-critical";
    let [a, _b, c] = three();
    c.http().put("queues/%2f/classic", json!({ "durable": true }));
    a.replicate("quorum");
    eventually("a majority to spare", || (a.http().status("GET", CHECK) == 200).then_some(()));
    c.broker.signal(Signal::STOP);
    assert_eq!(a.http().column("nodes", "running"), [true, true, false]);
    let queues = a.sees("queues", |it| it[1]["state"] == "running" && it[1]["online"].as_array().unwrap().len() == 2);
    assert_eq!(json!([queues[0]["state"], queues[0]["node"], queues[0]["messages"]]), json!(["down", c.name(), null]));
    assert_eq!(a.http().status("GET", "queues/%2f/classic/messages"), 503);
    assert_eq!(a.ctl("list_queues -s state messages").1, "down\t\nrunning\t0\n");
    let critical = a.http().send("GET", CHECK, Value::Null);
    assert!(critical.status == 503 && critical.body.contains(r#""name":"quorum""#), "{critical:?}");
    Amqp::at(&a.broker.uri()).unwrap().publish("", "classic", b"x").unwrap();
    eventually("the count", || {
        a.scrape("/metrics").contains("\nleveret_messages_undeliverable_total 1\n").then_some(())
    });
}

#[test]
fn an_alarm_shows_on_every_node() {
    let [a, _b, mut c] = three();
    c.broker.stop();
    c.broker.flags.extend(["--disk-free-limit".into(), "1PB".into()]);
    c.broker.start();
    let alarms = || Some(a.http().send("GET", "health/checks/alarms", Value::Null)).filter(|it| it.status == 503);
    assert_contains(&eventually("the alarm", alarms).body, &c.address);
    assert_eq!([&a, &c].map(|node| node.ctl("check_local_alarms").0), [0, 3]);
}

#[test]
fn a_node_with_classic_queues_goes_only_by_force() {
    let [a, b, mut c] = three();
    c.http().put("queues/%2f/precious", json!({ "durable": true }));
    let (spare, states) = (format!("{}:26399", a.address.split_once(':').unwrap().0), || {
        let status = a.http().get("cluster/status");
        status["nodes"].as_array().unwrap().iter().map(|node| node["state"].clone()).collect::<Vec<_>>()
    });
    for (line, code, reason) in [
        (format!("remove_node {}", c.address), 1, "queue 'precious' in vhost '/'"),
        (format!("replace_node {} {spare}", c.address), 1, "queue 'precious' in vhost '/'"),
        (format!("replace_node {} {}", b.address, c.address), 1, "already"),
        (format!("remove_node {spare}"), 5, "has no node at"),
        ("add_node nowhere".to_owned(), 1, "expected HOST:PORT"),
    ] {
        let outcome = a.ctl(&line);
        assert!(outcome.0 == code && outcome.1.contains(reason), "{line}: {outcome:?}");
    }
    assert_eq!(a.ctl(&format!("add_node {spare}")), (0, String::new()));
    eventually("the seat", || (states() == ["running", "running", "running", "awaited"]).then_some(()));
    assert_eq!(a.ctl(&format!("remove_node {spare}")).0, 0);
    assert_eq!(a.ctl(&format!("forget_cluster_node leveret@{} --force", c.address)).0, 0);
    c.broker.wait();
    assert_eq!(states(), ["running", "running"]);
    a.sees("queues", |queues| *queues == json!([]));
}

#[test]
fn all_nodes_can_import_one_file_at_their_start() {
    let locator = json!({ "x-queue-leader-locator": "balanced" });
    let file = json!({
        "users": [{ "name": "guest", "password": "guest", "tags": "administrator" }], "vhosts": [{ "name": "/" }],
        "permissions": [{ "user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*" }],
        "policies": [{ "vhost": "/", "name": "ha", "pattern": "", "definition": { "ha-mode": "all", "ha-params": 2 } }],
        "queues": [{ "vhost": "/", "name": "q", "durable": true, "arguments": locator }],
    });
    let nodes = start(|broker| {
        write(&broker, "definitions.json", file.to_string());
        broker.flags(["--definitions", "definitions.json"])
    });
    nodes.iter().for_each(|node| _ = node.sees("queues/%2f/q", |it| it["replicas"] == 3));
    let report = nodes[0].http().post("definitions?dry_run=true", file);
    assert_eq!(report, json!({ "changes": [], "without_effect": ["'ha-params' of policy 'ha' in vhost '/'"] }));
}

#[test]
fn a_shovel_runs_on_one_node_and_moves_when_that_is_lost() {
    let mut nodes = three();
    ["from", "to"].iter().for_each(|queue| _ = nodes[0].replicate(queue));
    let shovel = json!({ "src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to" });
    nodes[1].http().put("parameters/shovel/%2f/s", json!({ "value": shovel }));
    let [runner, others @ ..] = [0, 1, 2].map(|at| nodes[at].sees("shovels", |it| it[0]["state"] == "running"));
    assert_eq!(others.map(|it| it[0]["node"].clone()), [0; 2].map(|_| runner[0]["node"].clone()));
    nodes[2].sees("queues/%2f/from", |it| it["consumers"] == 1);
    let lost = nodes.iter().position(|node| node.name() == runner[0]["node"]).unwrap();
    nodes[lost].broker.kill();
    let survivor = &nodes[(lost + 1) % 3];
    survivor.http().publish("from", "x");
    survivor.sees("queues/%2f/to", |it| it["messages"] == 1);
}

#[test]
fn a_lone_node_is_a_cluster_of_one_that_cannot_be_changed() {
    let node = Node { broker: managed().started(), address: String::new() };
    let status = node.http().get("cluster/status");
    assert_eq!(json!([status["nodes"][0]["name"], status["groups"]]), json!([status["name"], []]));
    assert_contains(&node.ctl("add_node 127.0.0.1:26399").1, "start it with --cluster");
    assert_eq!(node.ctl("check_if_node_is_quorum_critical").0, 0);
}
