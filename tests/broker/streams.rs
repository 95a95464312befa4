//! Streams: where a reader starts, and what is kept.

use std::time::{Duration, SystemTime};

use crate::client::*;

/// The offset and the body that a new reader gets first, once `then` has been published.
async fn first_read(broker: &Broker, offset: AMQPValue, then: &[&str]) -> (i64, String) {
    let (reader, mut arguments) = (Client::connect(broker).await, table(json!({})));
    arguments.insert("x-stream-offset".into(), offset);
    reader.channel.basic_qos(1, Default::default()).await.unwrap();
    let mut consumer =
        reader.channel.basic_consume("s".into(), "".into(), Default::default(), arguments).await.unwrap();
    reader.fill("s", then).await;
    let delivery = next(&mut consumer).await;
    (headers_of(&delivery)["x-stream-offset"].as_i64().unwrap(), ack(&delivery).await)
}

fn text(offset: &str) -> AMQPValue {
    AMQPValue::LongString(offset.into())
}

#[tokio::test]
async fn a_reader_starts_where_it_asks_to_after_a_crash() {
    let (mut broker, mut client) = start().await;
    client.declare("s", json!({"x-queue-type": "stream"})).await;
    client.fill("s", &["a", "b"]).await;
    // Timestamps have whole seconds, and the margins cover the rounding of the broker's clock.
    let (margin, now) = (Duration::from_millis(50), || SystemTime::UNIX_EPOCH.elapsed().unwrap());
    let second = (now() + margin).as_secs() + 1;
    tokio::time::sleep((Duration::from_secs(second) + margin).saturating_sub(now())).await;
    client.fill("s", &["c", "d"]).await;
    crash(&mut broker, &mut client).await;
    let cases = [
        (text("first"), 0, "a"),
        (AMQPValue::LongLongInt(1), 1, "b"),
        (AMQPValue::Timestamp(second), 2, "c"),
        (text("last"), 3, "d"),
        (text("1h"), 0, "a"),
    ];
    for (start, offset, body) in cases {
        assert_eq!(first_read(&broker, start.clone(), &[]).await, (offset, body.into()), "{start:?}");
    }
    assert_eq!(first_read(&broker, text("next"), &["e"]).await, (4, "e".into()));
}

#[tokio::test]
async fn a_stream_keeps_its_newest_bytes() {
    let (broker, client) = start().await;
    client.declare("s", json!({"x-queue-type": "stream", "x-max-length-bytes": 4})).await;
    client.fill("s", &["aa", "bb", "cc"]).await;
    assert_eq!(first_read(&broker, text("first"), &[]).await, (1, "bb".into()));
}

#[tokio::test]
async fn offsets_go_on_when_everything_has_aged_out() {
    let (mut broker, mut client) = start().await;
    client.declare("s", json!({"x-queue-type": "stream", "x-max-age": "1s"})).await;
    client.fill("s", &["a", "b"]).await;
    client.await_count("s", 0).await;
    crash(&mut broker, &mut client).await;
    broker.stop();
    broker.start();
    assert_eq!(first_read(&broker, text("first"), &["c"]).await, (2, "c".into()));
}

#[tokio::test]
async fn a_reader_needs_a_prefetch_and_a_valid_offset() {
    let (broker, client) = start().await;
    client.declare("s", json!({"x-queue-type": "stream"})).await;
    assert_refused(client.try_consume("s", 0, json!({})).await, 406, "prefetch");
    let lost = Client::connect(&broker).await.try_consume("s", 1, json!({"x-stream-offset": "middle"})).await;
    assert_refused(lost, 406, "x-stream-offset");
}
