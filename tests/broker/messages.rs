//! What a message carries, and transactions.

use lapin::types::DecimalValue;
use leveret::base::limits::BODY_BYTES_MAX;

use crate::client::*;

fn every_property() -> BasicProperties {
    let mut headers = table(json!({"text": "é", "none": null, "flag": true, "list": [1, 2.5, {"deep": []}]}));
    let values = [
        AMQPValue::ShortShortInt(-1),
        AMQPValue::ShortShortUInt(200),
        AMQPValue::ShortInt(-300),
        AMQPValue::ShortUInt(60_000),
        AMQPValue::LongInt(-70_000),
        AMQPValue::LongUInt(4_000_000_000),
        AMQPValue::Float(1.5),
        AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 }),
        AMQPValue::Timestamp(7),
        AMQPValue::ByteArray(vec![0, 255].into()),
    ];
    values.into_iter().enumerate().for_each(|(at, value)| _ = headers.insert(at.to_string().into(), value));
    persistent()
        .with_headers(headers)
        .with_content_type("text/plain".into())
        .with_content_encoding("none".into())
        .with_priority(3)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_expiration(HOUR_MS.to_string().into())
        .with_message_id("id".into())
        .with_timestamp(1)
        .with_type("type".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("".into())
}

#[tokio::test]
async fn every_property_and_size_of_body_comes_back_from_the_disk() {
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({})).await;
    let random = |bytes| std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect::<Vec<_>>();
    let bodies = [0, 1, 16_384, 131_064, 131_065, BODY_BYTES_MAX].map(random);
    for body in &bodies {
        assert!(client.try_send("", "q", body, every_property()).await.unwrap().is_ack());
    }
    crash(&mut broker, &mut client).await;
    for body in bodies {
        let delivery = client.take("q").await;
        assert!(delivery.data == body, "{} bytes", body.len());
        assert_eq!(delivery.properties, every_property());
    }
}

#[tokio::test]
async fn a_message_that_breaks_a_rule_is_refused_with_the_reason() {
    let broker = Broker::new(2).started();
    let cases = [
        (BODY_BYTES_MAX + 1, persistent(), "message size"),
        (1, persistent().with_user_id("boss".into()), "user_id"),
        (1, persistent().with_expiration("-5".into()), "expiration"),
        (1, headed(json!({"CC": "q"})), "CC"),
    ];
    for (bytes, properties, words) in cases {
        assert_refused(Client::connect(&broker).await.try_send("", "q", &vec![0; bytes], properties).await, 406, words);
    }
}

#[tokio::test]
async fn a_transaction_publishes_and_acknowledges_at_its_commit_only() {
    let (mut broker, mut client) = start().await;
    let targets = ["a", "b", "c", "d", "e", "f"];
    for queue in targets {
        client.bind(queue, "amq.fanout", "", json!({})).await;
    }
    client.declare("source", json!({})).await;
    client.fill("source", &["committed", "open"]).await;
    let worker = Client::unconfirmed(&broker).await;
    worker.channel.tx_select().await.unwrap();
    worker.send("amq.fanout", "", "rolled back", persistent()).await;
    worker.channel.tx_rollback().await.unwrap();
    for commits in [true, false] {
        worker.send("amq.fanout", "", &ack(&worker.take("source").await).await, persistent()).await;
        if commits {
            assert_eq!(worker.count("a").await, 0);
            worker.channel.tx_commit().await.unwrap();
        }
    }
    crash(&mut broker, &mut client).await;
    assert_eq!(client.drain("source").await, ["open"]);
    for queue in targets {
        assert_eq!(client.drain(queue).await, ["committed"]);
    }
}
