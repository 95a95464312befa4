//! `leveret serve`: how it starts, refuses to start, and stops.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;

use crate::blocking;
use crate::client::*;
use crate::raw;
use crate::support::{BINARY, eventually};

#[track_caller]
fn assert_advice(log: &str, words: &[&str]) {
    assert_eq!(log.lines().count(), 1, "{log}");
    assert!(words.iter().all(|word| log.contains(word)), "{log}");
}

#[test]
fn a_taken_port_is_named_with_the_flag_that_changes_it() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_advice(&Broker::new(1).flags(["--amqp", &address]).try_start().unwrap_err(), &[&address, "--amqp"]);
}

#[test]
fn a_data_directory_serves_one_broker_at_a_time() {
    let mut first = Broker::new(1).started();
    let mut second = Broker::new(1).env("LEVERET_DATA_DIR", first.data());
    assert_advice(&second.try_start().unwrap_err(), &[first.data().to_str().unwrap(), "--data-dir"]);
    first.kill();
    second.start();
}

#[test]
fn a_file_in_place_of_the_data_directory_is_refused() {
    let mut broker = Broker::new(1);
    std::fs::write(broker.data(), "mine").unwrap();
    assert_advice(&broker.try_start().unwrap_err(), &["--data-dir"]);
    assert_eq!(std::fs::read(broker.data()).unwrap(), b"mine");
}

#[test]
fn a_low_limit_on_locked_memory_is_explained() {
    let (home, mut shell) = (crate::support::directory(), Command::new("sh"));
    shell.args(["-c", "ulimit -l 64 && exec \"$0\" serve --amqp 127.0.0.1:0", BINARY]).current_dir(&home);
    let output = shell.envs([("LEVERET_HTTP", "off"), ("LEVERET_METRICS", "off")]).output().unwrap();
    assert!(!output.status.success());
    assert_advice(&String::from_utf8_lossy(&output.stderr), &["64 KiB", "ulimit -l"]);
}

#[test]
fn running_out_of_descriptors_refuses_new_connections_and_nothing_else() {
    let mut broker = Broker::new(2).env("LEVERET_HTTP", "127.0.0.1:0");
    broker.files_max = Some(160);
    broker.start();
    let (uri, http) = (broker.uri(), broker.address("HTTP"));
    let mut publisher = blocking::Client::confirming(&uri).unwrap();
    publisher.declare("q").unwrap();
    let others: Vec<_> = (0..160).map_while(|_| blocking::Client::open(&uri).ok()).collect();
    assert!(others.len() < 160);
    let _waiting: Vec<_> = (0..100).map(|_| TcpStream::connect(http).unwrap()).collect();

    // The log needs new files for this.
    publisher.publish_each("q", 0..70, 1 << 20);
    assert_eq!(publisher.declare("q").unwrap(), 70);
    drop(others);
    eventually("room for a connection", || blocking::Client::open(&uri).ok());
}

#[test]
fn a_bad_value_names_its_flag() {
    for (flag, value) in
        [("--cores", "0"), ("--cpus", "3-1"), ("--cpus", "1000"), ("--amqp", "5672:"), ("--memory-limit", "lots")]
    {
        let log = Broker::new(1).flags([flag, value]).try_start().unwrap_err();
        assert!(log.contains(flag) && !log.contains("panicked"), "{log}");
    }
}

#[test]
fn more_cores_than_cpus_work_with_a_warning() {
    let cpu = leveret::runtime::machine::allowed_cpus().unwrap()[0];
    let broker = Broker::new(3).env("LEVERET_CPUS", cpu.to_string()).started();
    assert!(broker.log().contains("WARN 3 cores share 1 CPU"), "{}", broker.log());
    raw::connect(&broker).close().unwrap();
}

#[tokio::test]
async fn a_signal_closes_connections_and_keeps_what_was_not_acknowledged() {
    for signal in [Signal::TERM, Signal::INT] {
        let (mut broker, client) = start().await;
        client.declare("q", json!({})).await;
        client.fill("q", &["acked", "held", "ready"]).await;
        ack(&client.take("q").await).await;
        client.take("q").await;
        let mut bystander = raw::connect(&broker);
        broker.signal(signal);
        let (code, text) = raw::farewell(&mut bystander);
        assert!(code == 320 && text.contains("shutdown"), "{code} {text}");
        assert!(broker.wait().success());

        broker.start();
        let client = Client::connect(&broker).await;
        let rest = [client.take("q").await, client.take("q").await].map(|it| (body(&it), it.redelivered));
        assert_eq!(rest, [("held".into(), true), ("ready".into(), false)]);
    }
}
