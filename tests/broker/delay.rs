//! Exchanges of type `x-delayed-message`.

use std::collections::BTreeMap;
use std::time::Instant;

use lapin::types::FieldTable;

use crate::client::*;

async fn start_delayed() -> (Broker, Client) {
    let (broker, client) = start().await;
    client.exchange("later", "x-delayed-message", json!({"x-delayed-type": "topic"})).await;
    client.bind("q", "later", "job.*", json!({})).await;
    (broker, client)
}

async fn delay(client: &Client, key: &str, body: &str, ms: impl serde::Serialize) {
    client.send("later", key, body, headed(json!({"x-delay": ms}))).await;
}

#[tokio::test]
async fn no_message_is_early_and_none_waits_behind_a_later_one() {
    let (_broker, client) = start_delayed().await;
    let (mut consumer, mut sent) = (client.consume("q", 0).await, Vec::new());
    for ms in [i64::MAX, 1 << 40, HOUR_MS as i64] {
        delay(&client, "job.a", "never", ms).await;
    }
    let delays_ms = [600, 1, 300, 29, 31, 62, 63, 150];
    for (at, ms) in delays_ms.into_iter().enumerate() {
        sent.push(Instant::now());
        delay(&client, "job.a", &at.to_string(), ms).await;
    }
    for _ in delays_ms {
        let delivery = next(&mut consumer).await;
        let at: usize = body(&delivery).parse().unwrap();
        assert!(sent[at].elapsed().as_millis() as i64 >= delays_ms[at]);
        assert_eq!(headers_of(&delivery), json!({"x-delay": -delays_ms[at]}));
        assert_eq!((delivery.exchange.as_str(), delivery.routing_key.as_str()), ("later", "job.a"));
    }
}

#[tokio::test]
async fn a_narrow_delay_comes_back_in_32_bits() {
    let (_broker, client) = start_delayed().await;
    let header = |ms| FieldTable::from(BTreeMap::from([("x-delay".into(), AMQPValue::LongInt(ms))]));
    client.send("later", "job.a", "", persistent().with_headers(header(5))).await;
    assert_eq!(next(&mut client.consume("q", 0).await).await.properties.headers(), &Some(header(-5)));
}

#[tokio::test]
async fn a_message_without_a_positive_delay_is_routed_at_once() {
    let (_broker, client) = start_delayed().await;
    client.send("later", "job.a", "none", persistent()).await;
    delay(&client, "job.a", "zero", 0).await;
    delay(&client, "job.a", "negative", -5).await;
    delay(&client, "job.a", "text", HOUR_MS.to_string()).await;
    assert_eq!(client.drain("q").await, ["none", "zero", "negative"]);
}

#[tokio::test]
async fn pending_messages_outlive_crashes_and_keep_their_order() {
    let (mut broker, mut client) = start_delayed().await;
    let sent = Instant::now();
    client.bind("other", "later", "#", json!({})).await;
    delay(&client, "job.a", "never", HOUR_MS).await;
    for body in ["1", "2", "3"] {
        delay(&client, "job.a", body, 1500).await;
    }
    crash(&mut broker, &mut client).await;
    crash(&mut broker, &mut client).await;
    for queue in ["q", "other"] {
        assert_eq!(receive(&mut client.consume(queue, 0).await, 3).await, ["1", "2", "3"]);
    }
    assert!(sent.elapsed().as_millis() >= 1500);
}

#[tokio::test]
async fn a_due_message_outwaits_a_full_queue() {
    let (_broker, client) = start_delayed().await;
    client.declare("full", json!({"x-max-length": 1, "x-overflow": "reject-publish"})).await;
    client
        .channel
        .queue_bind("full".into(), "later".into(), "#".into(), Default::default(), table(json!({})))
        .await
        .unwrap();
    client.fill("full", &["in the way"]).await;
    delay(&client, "job.a", "patient", 1).await;
    client.await_count("q", 1).await;
    assert_eq!(receive(&mut client.consume("full", 0).await, 2).await, ["in the way", "patient"]);
    assert_eq!(client.drain("q").await, ["patient"]);
}

#[tokio::test]
async fn a_delayed_exchange_must_say_how_it_routes() {
    let broker = Broker::new(1).started();
    for arguments in [json!({}), json!({"x-delayed-type": "x-delayed-message"}), json!({"x-delayed-type": 1})] {
        let declared = Client::connect(&broker).await.try_exchange("later", "x-delayed-message", arguments).await;
        assert_refused(declared, 406, "x-delayed-type");
    }
}
