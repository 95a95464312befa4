//! Founding a cluster, who is kept out of it, and what all its nodes share.

use std::io::{Read, Write};
use std::net::TcpStream;

use leveret::client::Error;
use leveret::wire::Value;
use serde_json::json;

use crate::client::Client;
use crate::nodes::{Nodes, SECRET, host};
use crate::support::{Broker, PATIENCE, eventually};
use crate::{QUORUM, STREAM, numbers, table};

fn assert_replicates(nodes: &Nodes) {
    nodes.declare(0, "q", &[QUORUM]);
    nodes.fill(1, "q", 0..10, 100);
    assert_eq!(numbers(&nodes.contents(2, "q", 10)), Vec::from_iter(0..10));
}

#[test]
fn nodes_form_in_any_order_and_with_any_core_counts() {
    for order in [[2, 1, 0], [1, 0, 2]] {
        let mut nodes = Nodes::new(&[3, 1, 2]);
        for node in order {
            nodes[node].spawn();
            nodes[node].wait_for_log("waiting for the nodes");
        }
        let mut nodes = nodes.started();
        assert_replicates(&nodes);
        for (broker, cores) in nodes.brokers.iter_mut().zip([1, 2, 3]) {
            broker.kill();
            broker.cores = cores;
        }
        nodes.start_all();
        assert_eq!(numbers(&nodes.contents(order[0], "q", 10)), Vec::from_iter(0..10));
    }
}

#[test]
fn a_stranger_and_a_wrong_secret_are_refused() {
    let mut nodes = Nodes::new(&[1, 1, 1]);
    std::fs::write(nodes[2].home().join("secret"), "this is another secret").unwrap();
    nodes.brokers.iter_mut().for_each(Broker::spawn);
    nodes.brokers.iter().for_each(|broker| broker.wait_for_log("it has another secret"));

    let (mut stranger, mut answer) = (TcpStream::connect(nodes.address(1)).unwrap(), Vec::new());
    stranger.set_read_timeout(Some(PATIENCE)).unwrap();
    stranger.write_all(b"AMQP\0\0\x09\x01").unwrap();
    stranger.read_to_end(&mut answer).unwrap();
    assert_eq!(answer.len(), 40, "it hears only the protocol's name and a nonce");
    nodes[1].wait_for_log("it is no leveret");
    assert!(nodes.brokers.iter().all(|broker| !broker.log().contains("listening on")));

    nodes[2].stop();
    std::fs::write(nodes[2].home().join("secret"), format!("{SECRET}\r\n")).unwrap();
    assert_replicates(&nodes.started());
}

#[test]
fn a_node_of_another_cluster_is_refused() {
    let mut nodes = Nodes::three();
    nodes[2].stop();
    nodes.wipe(2);
    nodes[0].stop();
    nodes[1].stop();
    nodes.enlist(2, [2]);
    nodes[2].start();
    nodes.declare(2, "theirs", &[QUORUM]);
    nodes.start_all();
    nodes[0].wait_for_log("it belongs to another cluster");
    nodes.declare(0, "ours", &[QUORUM]);
    assert_eq!(nodes.http(1).column("queues", "name"), ["ours"]);
    assert_eq!(nodes.http(2).column("queues", "name"), ["theirs"]);
}

#[test]
fn links_use_tls_and_trust_only_their_authority() {
    let issue = || rcgen::generate_simple_self_signed(Vec::from_iter((0..3).map(host))).unwrap();
    let (mut nodes, trusted, other) = (Nodes::new(&[1, 1, 1]), issue(), issue());
    let install = |broker: &Broker, own: &rcgen::CertifiedKey<rcgen::KeyPair>| {
        let files = [("ca", trusted.cert.pem()), ("cert", own.cert.pem()), ("key", own.signing_key.serialize_pem())];
        files.iter().for_each(|(name, pem)| std::fs::write(broker.home().join(name), pem).unwrap());
    };
    for (broker, own) in nodes.brokers.iter_mut().zip([&trusted, &trusted, &other]) {
        install(broker, own);
        broker.flags = ["--cluster-tls-ca", "ca", "--tls-cert", "cert", "--tls-key", "key"].map(Into::into).into();
        broker.spawn();
    }
    nodes[0].wait_for_log("invalid peer certificate");
    nodes[2].stop();
    install(&nodes[2], &trusted);
    assert_replicates(&nodes.started());
}

#[test]
fn a_lone_node_founds_a_cluster_and_keeps_its_data() {
    let mut nodes = Nodes::new(&[1, 2, 2]);
    nodes[1] = Broker::new(2).env("LEVERET_HTTP", "127.0.0.1:0").started();
    for (queue, arguments) in [("classic", &[][..]), ("quorum", &[QUORUM]), ("stream", &[STREAM])] {
        nodes.declare(1, queue, arguments);
        nodes.fill(1, queue, 0..500, 1000);
    }
    nodes.declare(1, "due", &[QUORUM]);
    let (http, mut publisher) = (nodes.http(1), nodes.publisher(1));
    let delayed = json!({ "type": "x-delayed-message", "durable": true, "arguments": { "x-delayed-type": "fanout" } });
    http.put("exchanges/%2f/later", delayed);
    http.post("bindings/%2f/e/later/q/due", json!({}));
    http.add_user("ann", "monitoring");
    publisher.publish_with(("later", ""), Some(table(&[("x-delay", Value::I32(3000))]).as_table()), 7, 8);
    publisher.confirmed().unwrap();
    nodes[1].stop();

    nodes.enlist(1, 0..3);
    let mut nodes = nodes.started();
    assert_eq!(nodes.http(0).login("ann", "pw").get("whoami")["name"], "ann");
    assert_eq!(numbers(&nodes.contents(2, "classic", 500)), Vec::from_iter(0..500));
    for (queue, kind) in [("quorum", QUORUM), ("stream", STREAM)] {
        eventually("the messages to move", || (nodes.declare(0, queue, &[kind]) == 500).then_some(()));
    }
    assert_eq!(numbers(&nodes.consumer(0, "due", 0).take(1)), [7]);
    nodes[1].kill();
    assert_eq!(numbers(&nodes.contents(2, "quorum", 500)), Vec::from_iter(0..500));
    assert_eq!(numbers(&nodes.reader(0, "stream", "first").take(500)), Vec::from_iter(0..500));
}

#[test]
fn topology_users_and_policies_are_the_same_everywhere() {
    let mut nodes = Nodes::three();
    nodes[2].kill();
    let http = nodes.http(0);
    http.put("vhosts/shop", json!({}));
    http.add_user("ann", "");
    http.permit("shop", "ann", [".*"; 3]);
    http.put("policies/shop/short", json!({ "pattern": "^q$", "definition": { "max-length": 2 } }));
    let ann = |broker: &Broker| Client::confirming(&format!("amqp://ann:pw@{}/shop", broker.address("AMQP")));
    ann(&nodes[1]).unwrap().declare("q").unwrap();
    http.permit("shop", "guest", [".*"; 3]);
    http.post("bindings/shop/e/amq.fanout/q/q", json!({}));

    nodes[2].start();
    let mut late = eventually("the node to catch up", || ann(&nodes[2]).ok());
    late.declare("q").unwrap();
    (0..5).for_each(|number| late.publish_with(("amq.fanout", ""), None, number, 8));
    while late.confirmed().unwrap() < 5 {}
    assert_eq!(late.declare("q").unwrap(), 2);
    for part in ["vhosts", "users", "permissions", "policies", "queues", "exchanges", "bindings"] {
        let export = |node| nodes.http(node).get("definitions")[part].clone();
        assert!(export(0) == export(1) && export(1) == export(2), "{part}");
    }
    nodes.http(1).delete("users/ann");
    assert!(matches!(late.hear(), Err(Error::Closed { channel: 0, .. })));
}
