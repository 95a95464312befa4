//! Dead-lettering: its headers, its cycles, and that it loses nothing.

use crate::client::*;

#[tokio::test]
async fn a_dead_letter_tells_its_story_to_every_target() {
    let (_broker, client) = start().await;
    let targets = ["a", "b", "c", "d", "e", "f"];
    for queue in targets {
        client.bind(queue, "amq.fanout", "", json!({})).await;
    }
    client.declare("q", json!({"x-dead-letter-exchange": "amq.fanout"})).await;
    client.send("", "q", "bad", headed(json!({"mine": 1}))).await;
    reject(&client.take("q").await, false).await;
    let death = json!({"count": 1, "reason": "rejected", "queue": "q", "time": "Timestamp", "exchange": "", "routing-keys": ["q"]});
    let story = json!({
        "mine": 1, "x-death": [death],
        "x-first-death-queue": "q", "x-first-death-reason": "rejected", "x-first-death-exchange": "",
        "x-last-death-queue": "q", "x-last-death-reason": "rejected", "x-last-death-exchange": "",
    });
    for queue in targets {
        assert_eq!(headers_of(&client.take(queue).await), story);
    }
}

#[tokio::test]
async fn a_loop_with_a_rejection_in_it_goes_on() {
    let (_broker, client) = start().await;
    client.declare("work", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "wait"})).await;
    client
        .declare("wait", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work", "x-message-ttl": 1}))
        .await;
    client.fill("work", &["again"]).await;
    for _ in 0..5 {
        reject(&client.take("work").await, false).await;
    }
    let deaths = headers_of(&client.take("work").await)["x-death"].take();
    let summary: Vec<_> = deaths.as_array().unwrap().iter().map(|it| json!([it["queue"], it["count"]])).collect();
    assert_eq!(summary, [json!(["wait", 5]), json!(["work", 5])]);
}

#[tokio::test]
async fn a_loop_with_no_rejection_is_cut() {
    let (_broker, client) = start().await;
    client.bind("witness", "amq.fanout", "", json!({})).await;
    client.declare("q", json!({"x-dead-letter-exchange": "amq.fanout", "x-message-ttl": 0})).await;
    client
        .channel
        .queue_bind("q".into(), "amq.fanout".into(), "".into(), Default::default(), table(json!({})))
        .await
        .unwrap();
    let mut consumer = client.consume("witness", 0).await;
    for body in ["1", "2", "3"] {
        client.fill("q", &[body]).await;
        assert_eq!(receive(&mut consumer, 1).await, [body]);
    }
}

#[tokio::test]
async fn a_dead_letter_outwaits_a_full_target_and_a_crash() {
    let (mut broker, mut client) = start().await;
    client.declare("full", json!({"x-max-length": 1, "x-overflow": "reject-publish"})).await;
    client
        .declare("q", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "full", "x-message-ttl": 0}))
        .await;
    client.fill("full", &["in the way"]).await;
    client.fill("q", &["patient"]).await;
    crash(&mut broker, &mut client).await;
    assert_eq!(receive(&mut client.consume("full", 0).await, 2).await, ["in the way", "patient"]);
}
