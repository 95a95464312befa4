//! `leveret perf` against the broker. Its audit fails on loss, duplicates, disorder and early messages.

use crate::support::{Broker, command};

fn run(flags: &str) {
    let broker = Broker::new(4).started();
    let output =
        command().args(["perf", "--uri", &broker.uri(), "--timeout", "60"]).args(flags.split(' ')).output().unwrap();
    assert!(output.status.success(), "{flags}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_plain_workloads_pass_their_audit() {
    run("transient-16 ack-1k durable-1k fanout-10 rpc --messages 2000");
}

#[test]
fn the_feature_workloads_pass_their_audit() {
    for flags in ["--queues 3 --consumers 3", "--plain", "--backlog 5000 --persistent", "--mode backlog --confirms 500"]
    {
        run(&format!("ttl priority stream delay dedup groups --messages 20000 {flags}"));
    }
}

#[test]
fn many_different_delays_are_never_early() {
    run("delay --messages 120000 --in-flight 120000 --size 16 --wait 1000 --keys 1000");
}
