//! Messages that are too old or too many.

use crate::client::*;

#[tokio::test]
async fn the_shorter_time_to_live_holds_and_an_expired_message_is_never_delivered() {
    let (_broker, client) = start().await;
    client.declare_with_dead("q", json!({"x-message-ttl": HOUR_MS})).await;
    client.fill("q", &["first"]).await;
    client.send("", "q", "brief", persistent().with_expiration("0".into())).await;
    client.fill("q", &["last"]).await;
    assert_eq!(client.drain("q").await, ["first", "last"]);
    let dead = client.take("dead").await;
    assert_eq!(headers_of(&dead)["x-death"][0]["original-expiration"], "0");
    assert_eq!(*dead.properties.expiration(), None);
}

#[tokio::test]
async fn a_waiting_consumer_gets_a_message_with_no_time_to_live() {
    let (_broker, client) = start().await;
    client.declare("q", json!({"x-message-ttl": 0})).await;
    client.fill("q", &["missed"]).await;
    let mut consumer = client.consume("q", 0).await;
    client.fill("q", &["caught"]).await;
    assert_eq!(receive(&mut consumer, 1).await, ["caught"]);
}

#[tokio::test]
async fn messages_go_on_expiring_after_a_crash() {
    let (mut broker, mut client) = start().await;
    client.declare_with_dead("by-queue", json!({"x-message-ttl": 700})).await;
    client.declare_with_dead("by-message", json!({})).await;
    client.fill("by-queue", &["old"]).await;
    client.send("", "by-message", "old", persistent().with_expiration("700".into())).await;
    crash(&mut broker, &mut client).await;
    client.await_count("by-queue", 0).await;
    client.await_count("by-message", 0).await;
    until("both dead letters", async || client.count("dead").await >= 2).await;
}

#[tokio::test]
async fn a_full_queue_drops_or_refuses_as_it_was_told_to_after_a_crash() {
    let (mut broker, mut client) = start().await;
    for (limit, max) in [("x-max-length", 2), ("x-max-length-bytes", 4)] {
        let cases = [
            ("drop-head", true, "bbcc", "aa"),
            ("reject-publish", false, "aabb", ""),
            ("reject-publish-dlx", false, "aabb", "cc"),
        ];
        for (overflow, ..) in cases {
            client.declare_with_dead(&format!("{limit}.{overflow}"), json!({limit: max, "x-overflow": overflow})).await;
            client.fill(&format!("{limit}.{overflow}"), &["aa", "bb"]).await;
        }
        crash(&mut broker, &mut client).await;
        for (overflow, taken, kept, dead) in cases {
            let queue = format!("{limit}.{overflow}");
            assert_eq!(client.offer("", &queue, "cc", persistent()).await, taken, "{queue}");
            assert_eq!(client.drain(&queue).await.concat(), kept, "{queue}");
            if !dead.is_empty() {
                let letter = client.take("dead").await;
                assert_eq!(ack(&letter).await, dead, "{queue}");
                assert_eq!(headers_of(&letter)["x-first-death-reason"], "maxlen");
            }
        }
    }
}

#[tokio::test]
async fn the_time_to_live_runs_from_the_commit() {
    let (broker, client) = start().await;
    client.declare_with_dead("q", json!({"x-message-ttl": 200})).await;
    let publisher = Client::unconfirmed(&broker).await;
    publisher.channel.tx_select().await.unwrap();
    publisher.fill("q", &["a", "b"]).await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    let committed = std::time::Instant::now();
    publisher.channel.tx_commit().await.unwrap();
    client.take("dead").await;
    assert!(committed.elapsed().as_millis() >= 200);
}
