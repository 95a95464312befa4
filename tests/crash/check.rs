//! `leveret check`, and a broker that finds its data damaged.

use std::fs;
use std::path::{Path, PathBuf};

use crate::client::{Client, body, contents};
use crate::support::{Broker, command, directory};

/// Whether it succeeded, and all that it said.
fn check(data: &Path, flags: &[&str]) -> (bool, String) {
    let output = command().args(["check", "--data-dir"]).arg(data).args(flags).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A stopped broker with messages 100 to 109 in a queue.
fn filled(queue: &str) -> Broker {
    let mut broker = Broker::new(2).started();
    let mut client = Client::confirming(&broker.uri()).unwrap();
    client.declare(queue).unwrap();
    client.publish_each(queue, 100..110, 64);
    drop(client);
    broker.stop();
    broker
}

/// Flips a bit of these bytes in the segment that has them.
fn damage(data: &Path, wanted: &[u8]) -> PathBuf {
    let files = fs::read_dir(data).unwrap().filter_map(|entry| fs::read_dir(entry.unwrap().path()).ok()).flatten();
    for path in files.map(|entry| entry.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(wanted.len()).position(|window| window == wanted) {
            bytes[at] ^= 1;
            fs::write(&path, bytes).unwrap();
            return path;
        }
    }
    panic!("no segment has the bytes");
}

fn numbers(mut broker: Broker, queue: &str) -> Vec<u64> {
    broker.start();
    contents(&broker.uri(), queue).iter().map(|delivery| delivery.number).collect()
}

#[test]
fn damage_is_named_and_stops_the_start_until_it_is_repaired() {
    let queue = "orders\x1b[2J";
    let mut broker = filled(queue);
    let (sound, said) = check(&broker.data(), &[]);
    assert!(sound && said.contains(r#"intact: 10 of queue "orders\u{1b}[2J" in vhost "/""#), "{said}");

    let path = damage(&broker.data(), &body(104, 64));
    let refusal = broker.try_start().unwrap_err();
    assert!(refusal.contains(&format!("{} is damaged at offset", path.display())), "{refusal}");
    let (sound, said) = check(&broker.data(), &[]);
    assert!(!sound && said.contains("lost: 1 of queue \"orders"), "{said}");
    let (repaired, said) = check(&broker.data(), &["--repair"]);
    assert!(repaired && said.contains("set aside in"), "{said}");
    assert_eq!(numbers(broker, queue), [100, 101, 102, 103, 105, 106, 107, 108, 109]);
}

#[test]
fn messages_outlive_the_loss_of_their_queues_definition() {
    let broker = filled("unlucky");
    damage(&broker.data(), b"unlucky");
    let (repaired, said) = check(&broker.data(), &["--repair"]);
    let adopted = said.split('"').find(|part| part.starts_with("recovered-")).filter(|_| repaired);
    assert_eq!(numbers(broker, adopted.expect(&said)), Vec::from_iter(100..110));
}

#[test]
fn a_directory_that_is_in_use_or_holds_no_data_is_refused() {
    let (sound, said) = check(directory().path(), &["--repair"]);
    assert!(!sound && said.contains("holds no data"), "{said}");
    let broker = Broker::new(1).started();
    let (sound, said) = check(&broker.data(), &["--repair"]);
    assert!(!sound && said.contains("another leveret"), "{said}");
}
