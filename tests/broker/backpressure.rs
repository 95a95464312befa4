//! Memory and disk stay bounded whatever clients do. Each test moves several times as much as the broker may hold.

use std::path::Path;

use leveret::base::limits::{KIB, MIB};
use leveret::wire::Value;

use crate::client::*;
use crate::raw;

const BODY_BYTES: usize = 8 * KIB;
const COUNT: usize = 32 * KIB;
const MEMORY_BYTES_MAX: usize = COUNT * BODY_BYTES / 2;

async fn start_small() -> (Broker, Client) {
    let broker = Broker::new(2).started();
    let client = Client::connect(&broker).await;
    (broker, client)
}

#[track_caller]
fn assert_bounded(broker: &Broker) {
    let bytes = broker.memory_bytes("RssAnon");
    assert!(bytes < MEMORY_BYTES_MAX, "{} MiB", bytes / MIB);
}

fn disk_bytes(path: &Path) -> usize {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_bytes(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len() as usize),
    }
}

#[tokio::test]
async fn a_consumer_that_stops_reading_gets_no_more_and_slows_nobody() {
    let (broker, client) = start_small().await;
    client.channel.queue_declare("stuck".into(), Default::default(), table(json!({}))).await.unwrap();
    let mut stuck = raw::subscribe(&broker, "stuck", true);
    raw::flood(&broker, ("", "stuck"), BODY_BYTES, raw::headerless(COUNT));
    assert!(client.count("stuck").await as usize > COUNT / 2);
    assert_bounded(&broker);
    client.declare("lively", json!({})).await;
    client.fill("lively", &["through"]).await;
    assert_eq!(client.drain("lively").await, ["through"]);
    raw::receive(&mut stuck, COUNT).unwrap();
}

#[tokio::test]
async fn mass_dead_lettering_is_paced_by_its_target() {
    let (broker, client) = start_small().await;
    client.declare("full", json!({"x-max-length": 1, "x-overflow": "reject-publish"})).await;
    client
        .declare("q", json!({"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "full"}))
        .await;
    raw::flood(&broker, ("", "q"), BODY_BYTES, raw::headerless(COUNT));
    client.await_count("q", 0).await;
    assert_bounded(&broker);
    raw::receive(&mut raw::subscribe(&broker, "full", true), COUNT / 64).unwrap();
}

#[tokio::test]
async fn delayed_messages_wait_on_the_disk() {
    let (broker, client) = start_small().await;
    client.exchange("later", "x-delayed-message", json!({"x-delayed-type": "fanout"})).await;
    client.bind("q", "later", "", json!({})).await;
    let header = |at: usize| [("x-delay", Value::I64(at as i64 % 2000 + 1500))].into_iter().collect();
    raw::flood(&broker, ("later", ""), BODY_BYTES, (0..COUNT).map(header));
    assert_bounded(&broker);
    client.await_count("q", COUNT as u32).await;
    assert_bounded(&broker);
}

#[tokio::test]
async fn every_way_out_of_a_queue_gives_the_disk_back_even_behind_a_held_message() {
    let (broker, client) = start_small().await;
    let queues = [
        ("expired", json!({"x-message-ttl": 500})),
        ("dropped", json!({"x-max-length": 1})),
        ("aged", json!({"x-queue-type": "stream", "x-max-age": "1s"})),
        ("purged", json!({"x-message-deduplication": true})),
        ("deleted", json!({})),
        ("consumed", json!({})),
    ];
    client.declare("held", json!({})).await;
    for (queue, arguments) in queues {
        client.declare(queue, arguments).await;
        raw::flood(&broker, ("", queue), BODY_BYTES, raw::headerless(COUNT / 8));
        client.fill("held", &["pin"]).await;
        client.take("held").await;
    }
    client.purge("purged").await;
    client.channel.queue_delete("deleted".into(), Default::default()).await.unwrap();
    raw::receive(&mut raw::subscribe(&broker, "consumed", true), COUNT / 8).unwrap();
    until("the disk to be given back", async || disk_bytes(&broker.data()) < 16 * MIB).await;
}

#[tokio::test]
async fn an_alarm_blocks_publishers_and_not_consumers() {
    let (mut broker, client) = start_small().await;
    client.declare("q", json!({})).await;
    client.fill("q", &["before"]).await;
    broker.stop();
    let broker = broker.flags(["--disk-free-limit", "1000PB"]).started();
    let (publisher, consumer) = (Client::unconfirmed(&broker).await, Client::connect(&broker).await);
    publisher.send("", "q", "blocked", persistent()).await;
    until("connection.blocked", async || publisher.connection.status().blocked()).await;
    assert_eq!(consumer.drain("q").await, ["before"]);
}
