//! Delivery counts, their limit, and waiting between deliveries.

use std::time::Instant;

use crate::client::*;

#[tokio::test]
async fn returns_are_counted_through_crashes_up_to_the_limit() {
    for kind in ["classic", "quorum"] {
        let (mut broker, mut client) = start().await;
        client.declare_with_dead("q", json!({"x-queue-type": kind, "x-delivery-limit": 2})).await;
        client.fill("q", &["poison"]).await;
        nack(&client.take("q").await).await;
        for returns in [1, 2] {
            crash(&mut broker, &mut client).await;
            let delivery = client.take("q").await;
            assert_eq!((delivery.redelivered, headers_of(&delivery)), (true, json!({"x-delivery-count": returns})));
            reject(&delivery, true).await;
        }
        assert_eq!(headers_of(&client.take("dead").await)["x-first-death-reason"], "delivery_limit");
        assert_eq!(client.count("q").await, 0);
    }
}

#[tokio::test]
async fn only_a_quorum_queue_has_a_limit_by_default() {
    let (_broker, client) = start().await;
    for (kind, left) in [("classic", 1), ("quorum", 0)] {
        client.declare(kind, json!({"x-queue-type": kind})).await;
        client.fill(kind, &["poison"]).await;
        for _ in 0..21 {
            nack(&client.take(kind).await).await;
        }
        assert_eq!(client.count(kind).await, left);
    }
}

#[tokio::test]
async fn a_message_that_was_held_in_a_crash_says_that_it_is_redelivered() {
    let (mut broker, mut client) = start().await;
    let queues = [
        ("plain", json!({})),
        ("priorities", json!({"x-max-priority": 2})),
        ("groups", json!({"x-group-header": "key"})),
    ];
    for (queue, arguments) in queues.clone() {
        client.declare(queue, arguments).await;
        client.fill(queue, &["held"]).await;
        assert!(!client.take(queue).await.redelivered);
    }
    crash(&mut broker, &mut client).await;
    for (queue, _) in queues {
        assert!(client.take(queue).await.redelivered, "{queue}");
    }
}

#[tokio::test]
async fn the_wait_grows_with_each_return_up_to_its_maximum() {
    let (_broker, client) = start().await;
    let cases = [
        ("linear", json!({}), [40, 80, 120]),
        ("exponential", json!({"x-delayed-retry-multiplier": 2.5}), [40, 100, 250]),
        ("capped", json!({"x-delayed-retry-multiplier": HOUR_MS, "x-delayed-retry-max": 90}), [40, 90, 90]),
    ];
    for (queue, mut arguments, waits_ms) in cases {
        (arguments["x-delayed-retry-type"], arguments["x-delayed-retry-min"]) = (json!("all"), json!(40));
        client.declare(queue, arguments).await;
        client.fill(queue, &["flaky"]).await;
        let mut consumer = client.consume(queue, 1).await;
        let mut delivery = next(&mut consumer).await;
        for wait_ms in waits_ms {
            let returned = Instant::now();
            nack(&delivery).await;
            delivery = next(&mut consumer).await;
            assert!(returned.elapsed().as_millis() >= wait_ms, "{queue}");
        }
    }
}

#[tokio::test]
async fn the_type_says_which_returns_wait_and_they_hold_up_no_others_after_a_crash() {
    let (mut broker, mut client) = start().await;
    let cases = [("disabled", "rnl"), ("all", "l"), ("failed", "nl"), ("returned", "rl")];
    for (kind, _) in cases {
        client.declare(kind, json!({"x-delayed-retry-type": kind, "x-delayed-retry-min": HOUR_MS})).await;
        client.fill(kind, &["r", "n", "l"]).await;
        let (rejected, nacked) = (client.take(kind).await, client.take(kind).await);
        reject(&rejected, true).await;
        nack(&nacked).await;
    }
    crash(&mut broker, &mut client).await;
    for (kind, ready) in cases {
        assert_eq!(client.drain(kind).await.concat(), ready, "{kind}");
        assert_eq!(client.purge(kind).await as usize, 3 - ready.len(), "{kind}");
    }
}

#[tokio::test]
async fn a_wait_that_a_crash_interrupts_still_ends() {
    let (mut broker, mut client) = start().await;
    client
        .declare("q", json!({"x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": 800}))
        .await;
    client.fill("q", &["flaky"]).await;
    let (delivery, returned) = (client.take("q").await, Instant::now());
    nack(&delivery).await;
    crash(&mut broker, &mut client).await;
    assert_eq!(headers_of(&client.take("q").await), json!({"x-delivery-count": 1}));
    assert!(returned.elapsed().as_millis() >= 800);
}

#[tokio::test]
async fn more_messages_can_wait_than_the_schedule_keeps_in_memory() {
    const COUNT: u32 = 70_000;
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": 3000})).await;
    crate::raw::flood(&broker, ("", "q"), 1, crate::raw::headerless(COUNT as usize));
    let mut worker = crate::raw::subscribe(&broker, "q", false);
    crate::raw::receive(&mut worker, COUNT as usize).unwrap();
    worker.outbox.method(1, &leveret::wire::Method::BasicCancel { consumer_tag: b"raw", no_wait: true });
    // Backwards, so that no two returns make one span.
    for tag in (1..=COUNT.into()).rev() {
        worker.outbox.method(1, &leveret::wire::Method::BasicReject { tag, requeue: true });
    }
    worker.close().unwrap();
    crash(&mut broker, &mut client).await;
    client.await_count("q", COUNT).await;
    assert_eq!(headers_of(&client.take("q").await), json!({"x-delivery-count": 1}));
    assert_eq!(client.purge("q").await, COUNT - 1);
}
