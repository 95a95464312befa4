//! Queues with `x-group-header`.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_lite::future::{or, zip};
use leveret::base::limits::GROUP_LOOKAHEAD;

use crate::client::*;

/// The first letter of a body is its group.
async fn send_grouped(client: &Client, bodies: &str) {
    for body in bodies.split(' ') {
        client.send("", "q", body, headed(json!({"key": body[..1]}))).await;
    }
}

#[tokio::test]
async fn a_group_waits_for_its_oldest_message_and_others_go_on() {
    let (mut broker, mut client) = start().await;
    client.declare_with_dead("q", json!({"x-group-header": "key"})).await;
    send_grouped(&client, "a1 a2 b1 a3 b2").await;
    client.fill("q", &["free", "free"]).await;
    let oldest = client.take("q").await;
    assert_eq!(client.drain("q").await, ["b1", "b2", "free", "free"]);
    nack(&oldest).await;
    assert_eq!(body(&client.take("q").await), "a1");
    crash(&mut broker, &mut client).await;
    let oldest = client.take("q").await;
    assert!(client.get("q").await.is_none());
    reject(&oldest, false).await;
    assert_eq!(ack(&client.take("q").await).await, "a2");
    assert_eq!([client.drain("q").await, client.drain("dead").await], [["a3"], ["a1"]]);
}

#[tokio::test]
async fn a_group_waits_with_its_retry_through_a_crash() {
    let (mut broker, mut client) = start().await;
    client
        .declare("q", json!({"x-group-header": "key", "x-delayed-retry-type": "all", "x-delayed-retry-min": HOUR_MS}))
        .await;
    send_grouped(&client, "a1 a2 b1").await;
    nack(&client.take("q").await).await;
    crash(&mut broker, &mut client).await;
    assert_eq!(client.drain("q").await, ["b1"]);
    assert_eq!(client.purge("q").await, 2);
    send_grouped(&client, "a3").await;
    assert_eq!(client.drain("q").await, ["a3"]);
}

#[tokio::test]
async fn order_holds_among_consumers_that_requeue_and_die() {
    const EACH: usize = 25;
    let (broker, client) = start().await;
    let retry = json!({"x-group-header": "key", "x-queue-type": "quorum", "x-delivery-limit": -1, "x-delayed-retry-type": "returned", "x-delayed-retry-min": 2});
    client.declare("q", retry).await;
    let (groups, mut rng) = ("abcdefgh", fastrand::Rng::with_seed(1));
    let mut keys: Vec<_> = groups.repeat(EACH).chars().collect();
    rng.shuffle(&mut keys);
    // How many of each group were sent, and how many are done.
    let (mut sent, done) = (BTreeMap::<char, usize>::new(), RefCell::new(BTreeMap::<char, usize>::new()));
    let publish = async {
        for key in keys {
            let number = sent.entry(key).or_default();
            send_grouped(&client, &format!("{key}{number}")).await;
            *number += 1;
        }
    };
    let work = async |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        loop {
            let worker = Client::connect(&broker).await;
            let mut consumer = worker.consume("q", 3).await;
            while let (delivery, 1..) = (next(&mut consumer).await, rng.u8(..20)) {
                let (key, number) = (delivery.data[0].into(), body(&delivery)[1..].parse::<usize>().unwrap());
                assert_eq!(*done.borrow_mut().entry(key).or_default(), number, "group {key}");
                match rng.u8(..6) {
                    0 => nack(&delivery).await,
                    1 => reject(&delivery, true).await,
                    _ => {
                        done.borrow_mut().insert(key, number + 1);
                        ack(&delivery).await;
                    }
                }
            }
            worker.close().await;
        }
    };
    let finished = until("every message", async || done.borrow().values().sum::<usize>() == groups.len() * EACH);
    zip(publish, or(finished, or(work(1), or(work(2), work(3))))).await;
}

#[tokio::test]
async fn messages_that_have_left_the_queue_do_not_use_up_the_lookahead() {
    let (broker, client) = start().await;
    client.declare("q", json!({"x-group-header": "key"})).await;
    let header = |at: usize| [("key", leveret::wire::Value::I64(at as i64 % 2))].into_iter().collect();
    crate::raw::flood(&broker, ("", "q"), 0, (0..GROUP_LOOKAHEAD + 2).map(header));
    let _held = [client.take("q").await, client.take("q").await];
    assert!(client.get("q").await.is_none());
    client.purge("q").await;
    send_grouped(&client, "a1").await;
    assert_eq!(client.drain("q").await, ["a1"]);
}
