//! Queues with `x-message-deduplication`.

use std::time::Instant;

use leveret::client::{Connection, Error, Incoming};
use leveret::wire::{Method, TableBuf, Value};

use crate::client::*;
use crate::{blocking, raw};

fn keyed(key: &str) -> BasicProperties {
    headed(json!({"x-deduplication-header": key}))
}

/// Each body is its own key.
async fn send_keys(client: &Client, keys: &str) {
    for key in keys.split(' ') {
        client.send("", "q", key, keyed(key)).await;
    }
}

fn publish_key(connection: &mut Connection, key: &str) {
    let headers: TableBuf = [("x-deduplication-header", Value::Text(key.as_bytes()))].into_iter().collect();
    blocking::publish(connection, ("", "q"), Some(headers.as_table()), key.as_bytes());
}

/// A channel in a transaction that holds this many messages, and gets no more.
fn transact(broker: &Broker, count: usize) -> Connection {
    let mut worker = raw::subscribe(broker, "q", false);
    raw::receive(&mut worker, count).unwrap();
    while !matches!(worker.inbox.take().unwrap(), Some((_, Incoming::Body(_)))) {
        worker.wait().unwrap();
    }
    worker.call(1, &Method::BasicCancel { consumer_tag: b"raw", no_wait: false }).unwrap();
    worker.call(1, &Method::TxSelect).unwrap();
    worker
}

#[tokio::test]
async fn a_key_is_known_while_its_message_is_in_the_queue_and_through_crashes() {
    for arguments in [json!({"x-queue-type": "quorum"}), json!({"x-max-priority": 3}), json!({"x-group-header": "key"})]
    {
        let (mut broker, mut client) = start().await;
        let mut arguments = arguments;
        arguments["x-message-deduplication"] = true.into();
        client.declare("q", arguments).await;
        send_keys(&client, "a b a c").await;
        client.fill("q", &["keyless", "keyless"]).await;
        ack(&client.take("q").await).await;
        client.take("q").await;
        send_keys(&client, "b").await;
        crash(&mut broker, &mut client).await;
        send_keys(&client, "a b c").await;
        assert_eq!(client.drain("q").await, ["b", "c", "keyless", "keyless", "a"]);
        send_keys(&client, "c").await;
        client.purge("q").await;
        send_keys(&client, "c b").await;
        assert_eq!(client.drain("q").await, ["c", "b"]);
    }
}

#[tokio::test]
async fn a_key_with_a_time_to_live_outlasts_its_message_and_a_crash() {
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true, "x-cache-ttl": HOUR_MS})).await;
    send_keys(&client, "a").await;
    assert_eq!(client.drain("q").await, ["a"]);
    crash(&mut broker, &mut client).await;
    send_keys(&client, "a b").await;
    assert_eq!(client.drain("q").await, ["b"]);
}

#[tokio::test]
async fn a_key_ends_with_its_time_to_live_however_often_it_is_resent() {
    let (_broker, client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true, "x-cache-ttl": 200})).await;
    let first = Instant::now();
    until("the key to end", async || {
        send_keys(&client, "a").await;
        client.count("q").await == 2
    })
    .await;
    assert!(first.elapsed().as_millis() >= 200);
}

#[tokio::test]
async fn a_full_cache_forgets_its_oldest_key() {
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true, "x-cache-size": 2})).await;
    send_keys(&client, "a b c").await;
    crash(&mut broker, &mut client).await;
    send_keys(&client, "c b a").await;
    assert_eq!(client.drain("q").await, ["a", "b", "c", "a"]);
}

#[tokio::test]
async fn a_refused_message_leaves_no_key_and_a_duplicate_is_not_refused() {
    let (_broker, client) = start().await;
    let arguments = json!({"x-message-deduplication": true, "x-cache-ttl": HOUR_MS, "x-max-length": 1, "x-overflow": "reject-publish"});
    client.declare("q", arguments).await;
    send_keys(&client, "a a").await;
    assert!(!client.offer("", "q", "b", keyed("b")).await);
    assert_eq!(client.drain("q").await, ["a"]);
    send_keys(&client, "b").await;
    assert_eq!(client.drain("q").await, ["b"]);
}

#[tokio::test]
async fn duplicates_within_one_batch_are_dropped_for_that_queue_alone() {
    let (broker, client) = start().await;
    client.bind("plain", "amq.fanout", "", json!({})).await;
    client.declare("q", json!({"x-message-deduplication": true})).await;
    client
        .channel
        .queue_bind("q".into(), "amq.fanout".into(), "".into(), Default::default(), table(json!({})))
        .await
        .unwrap();
    let header = |at: i64| [("x-deduplication-header", Value::I64(at % 7))].into_iter().collect();
    raw::flood(&broker, ("amq.fanout", ""), 1, (0..1000).map(header));
    assert_eq!((client.count("q").await, client.count("plain").await), (7, 1000));
}

#[tokio::test]
async fn a_dead_letter_that_comes_back_is_no_duplicate() {
    let (_broker, client) = start().await;
    let arguments = json!({"x-message-deduplication": true, "x-cache-ttl": HOUR_MS, "x-dead-letter-exchange": ""});
    client.declare("q", arguments).await;
    send_keys(&client, "a").await;
    reject(&client.take("q").await, false).await;
    assert_eq!(headers_of(&client.take("q").await)["x-last-death-reason"], "rejected");
}

#[tokio::test]
async fn a_confirmed_persistent_message_is_not_lost_with_a_transient_original() {
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true})).await;
    client.send("", "q", "a", keyed("a").with_delivery_mode(1)).await;
    send_keys(&client, "a").await;
    assert_eq!(client.count("q").await, 1);
    crash(&mut broker, &mut client).await;
    assert_eq!(client.drain("q").await, ["a"]);
}

#[tokio::test]
async fn keys_are_paged_with_their_backlog_and_known_after_a_crash() {
    const COUNT: i64 = 1_000_000;
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true})).await;
    let header = |at| [("x-deduplication-header", Value::I64(at))].into_iter().collect();
    raw::flood(&broker, ("", "q"), 0, (0..COUNT).map(header));
    crash(&mut broker, &mut client).await;
    raw::flood(&broker, ("", "q"), 0, (0..COUNT + 1).step_by(1000).map(header));
    assert_eq!(i64::from(client.count("q").await), COUNT + 1);
    if leveret::runtime::scratch::writes_in_place(&broker.data()) {
        let bytes = broker.memory_bytes("RssAnon");
        assert!(bytes < 32 * COUNT as usize, "{bytes} bytes");
    }
}

#[tokio::test]
async fn a_key_stays_known_while_those_behind_it_are_swept() {
    let (_broker, client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true})).await;
    send_keys(&client, "held").await;
    let held = client.take("q").await;
    for round in 0..200 {
        send_keys(&client, &format!("held {round} again")).await;
        assert_eq!(client.drain("q").await, [&round.to_string(), "again"]);
    }
    ack(&held).await;
    send_keys(&client, "held").await;
    assert_eq!(client.drain("q").await, ["held"]);
}

#[tokio::test]
async fn a_publish_right_behind_the_ack_of_its_key_is_no_duplicate() {
    let (broker, client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true})).await;
    send_keys(&client, "a b").await;
    let mut worker = raw::subscribe(&broker, "q", false);
    raw::receive(&mut worker, 2).unwrap();
    for (tag, key) in [(1, "a"), (2, "b")] {
        worker.outbox.method(1, &Method::BasicAck { tag, multiple: false });
        publish_key(&mut worker, key);
    }
    worker.close().unwrap();
    assert_eq!(client.drain("q").await, ["a", "b"]);
}

#[tokio::test]
async fn a_transaction_may_publish_the_keys_that_it_settles_for_good() {
    let (broker, client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true})).await;
    send_keys(&client, "early late rejected requeued held").await;
    let mut worker = transact(&broker, 5);
    worker.outbox.method(1, &Method::BasicAck { tag: 5, multiple: false });
    publish_key(&mut worker, "held");
    worker.call(1, &Method::TxRollback).unwrap();

    publish_key(&mut worker, "early");
    worker.outbox.method(1, &Method::BasicAck { tag: 2, multiple: true });
    worker.outbox.method(1, &Method::BasicReject { tag: 3, requeue: false });
    worker.outbox.method(1, &Method::BasicReject { tag: 4, requeue: true });
    ["late", "late", "rejected", "requeued", "held"].into_iter().for_each(|key| publish_key(&mut worker, key));
    worker.call(1, &Method::TxCommit).unwrap();
    send_keys(&client, "early late rejected requeued held").await;
    assert_eq!(client.drain("q").await, ["requeued", "early", "late", "rejected"]);
}

#[tokio::test]
async fn a_key_is_known_again_when_the_commit_of_its_ack_fails() {
    let (broker, client) = start().await;
    client.declare("q", json!({"x-message-deduplication": true})).await;
    client.declare("full", json!({"x-max-length": 0, "x-overflow": "reject-publish"})).await;
    send_keys(&client, "a").await;
    let mut worker = transact(&broker, 1);
    worker.outbox.method(1, &Method::BasicAck { tag: 1, multiple: false });
    publish_key(&mut worker, "b");
    blocking::publish(&mut worker, ("", "full"), None, b"");
    assert!(matches!(worker.call(1, &Method::TxCommit), Err(Error::Closed { code: 406, .. })));
    client.await_count("q", 2).await;
    send_keys(&client, "a").await;
    assert_eq!(client.drain("q").await, ["a", "b"]);
}

#[tokio::test]
async fn a_dead_letter_that_cannot_leave_yet_has_no_key() {
    let (_broker, client) = start().await;
    client.declare("full", json!({"x-max-length": 0, "x-overflow": "reject-publish"})).await;
    let arguments =
        json!({"x-message-deduplication": true, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "full"});
    client.declare("q", arguments).await;
    send_keys(&client, "a").await;
    reject(&client.take("q").await, false).await;
    send_keys(&client, "a a").await;
    assert_eq!(client.drain("q").await, ["a"]);
}
