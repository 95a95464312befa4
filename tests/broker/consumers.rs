//! Who gets a message, and what settling it does.

use futures_lite::StreamExt;

use crate::client::*;

#[tokio::test]
async fn consumers_take_turns() {
    let (broker, client) = start().await;
    client.declare("q", json!({})).await;
    let other = Client::connect(&broker).await;
    let (mut first, mut second) = (client.consume("q", 0).await, other.consume("q", 0).await);
    client.fill("q", &["1", "2", "3", "4"]).await;
    assert_eq!([receive(&mut first, 2).await, receive(&mut second, 2).await], [["1", "3"], ["2", "4"]]);
}

#[tokio::test]
async fn prefetch_holds_for_each_consumer_or_for_their_channel() {
    for (global, left) in [(false, 8), (true, 14)] {
        let (_broker, client) = start().await;
        let (queues, mut consumers) = (["a", "b", "c", "d"], Vec::new());
        client.channel.basic_qos(2, BasicQosOptions { global }).await.unwrap();
        for queue in queues {
            client.declare(queue, json!({})).await;
            client.fill(queue, &["."; 4]).await;
            consumers.push(
                client.channel.basic_consume(queue.into(), "".into(), Default::default(), table(json!({}))).await,
            );
        }
        let ready = async || {
            let mut sum = 0;
            for queue in queues {
                sum += client.count(queue).await;
            }
            sum
        };
        assert_eq!(ready().await, left);
        receive(consumers[0].as_mut().unwrap(), 1).await;
        until("one more delivery", async || ready().await == left - 1).await;
    }
}

#[tokio::test]
async fn a_full_shared_prefetch_holds_up_a_consumer_that_does_not_acknowledge() {
    let (_broker, client) = start().await;
    client.channel.basic_qos(1, BasicQosOptions { global: true }).await.unwrap();
    let mut consumers = Vec::new();
    for (queue, no_ack, bodies) in [("acking", false, &["held"][..]), ("no-ack", true, &["1", "2", "3"])] {
        client.declare(queue, json!({})).await;
        let options = BasicConsumeOptions { no_ack, ..Default::default() };
        consumers.push(client.channel.basic_consume(queue.into(), "".into(), options, table(json!({}))).await.unwrap());
        client.fill(queue, bodies).await;
        client.await_count(queue, if no_ack { 3 } else { 0 }).await;
    }
    receive(&mut consumers[0], 1).await;
    client.await_count("no-ack", 0).await;
}

#[tokio::test]
async fn requeued_messages_return_to_their_places() {
    let (_broker, client) = start().await;
    client.declare("q", json!({})).await;
    client.fill("q", &["1", "2", "3", "4", "5", "6"]).await;
    let mut held = Vec::new();
    for _ in 0..5 {
        held.push(client.take("q").await);
    }
    reject(&held[3], true).await;
    reject(&held[2], false).await;
    held[1].nack(BasicNackOptions { multiple: true, requeue: true }).await.unwrap();
    client.channel.basic_recover(BasicRecoverOptions { requeue: true }).await.unwrap();
    assert_eq!(client.drain("q").await, ["1", "2", "4", "5", "6"]);
}

#[tokio::test]
async fn a_consumer_hears_that_its_queue_is_deleted() {
    let (broker, client) = start().await;
    client.declare("q", json!({})).await;
    let mut consumer = client.consume("q", 1).await;
    Client::connect(&broker).await.channel.queue_delete("q".into(), Default::default()).await.unwrap();
    assert!(soon(consumer.next()).await.is_none());
}

#[tokio::test]
async fn a_consumer_of_lower_priority_gets_what_the_higher_has_no_room_for() {
    let (broker, client) = start().await;
    client.declare("q", json!({})).await;
    let other = Client::connect(&broker).await;
    let mut low = other.consume("q", 0).await;
    let mut high = client.try_consume("q", 2, json!({"x-priority": 5})).await.unwrap();
    client.fill("q", &["1", "2", "3", "4"]).await;
    assert_eq!([receive(&mut high, 2).await, receive(&mut low, 2).await], [["1", "2"], ["3", "4"]]);
}

#[tokio::test]
async fn messages_go_out_by_priority_after_a_crash() {
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({"x-max-priority": 5})).await;
    for (body, priority) in [("low", 0), ("top", 5), ("mid", 2), ("past the top", 200), ("mid again", 2)] {
        client.send("", "q", body, persistent().with_priority(priority)).await;
    }
    crash(&mut broker, &mut client).await;
    assert_eq!(client.drain("q").await, ["top", "past the top", "mid", "mid again", "low"]);
}

#[tokio::test]
async fn a_quorum_queue_gives_two_urgent_messages_for_each_older_normal_one() {
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({"x-queue-type": "quorum"})).await;
    for (body, priority) in [("a", 0), ("b", 4)] {
        client.send("", "q", body, persistent().with_priority(priority)).await;
    }
    // The broker's clock counts milliseconds, and a restart takes several.
    crash(&mut broker, &mut client).await;
    for body in ["1", "2", "3", "4", "5", "6", "7"] {
        client.send("", "q", body, persistent().with_priority(if body == "3" { 200 } else { 5 })).await;
    }
    client.send("", "q", "c", persistent()).await;
    crash(&mut broker, &mut client).await;
    assert_eq!(client.drain("q").await, ["1", "2", "a", "3", "4", "b", "5", "6", "7", "c"]);
}

#[tokio::test]
async fn any_settlement_completes_the_handover_of_a_single_active_consumer() {
    let (broker, client) = start().await;
    for (queue, rest) in [("ack", "2"), ("nack", "1"), ("reject", "1"), ("discard", "2"), ("close", "1")] {
        client.declare(queue, json!({"x-queue-type": "quorum", "x-single-active-consumer": true})).await;
        let first = Client::connect(&broker).await;
        let (mut active, mut waiting) = (first.consume(queue, 1).await, client.consume(queue, 1).await);
        client.fill(queue, &["1", "2"]).await;
        let held = next(&mut active).await;
        first.channel.basic_cancel(active.tag(), Default::default()).await.unwrap();
        assert_eq!(client.count(queue).await, 1, "the successor must wait");
        match queue {
            "ack" => drop(ack(&held).await),
            "nack" => nack(&held).await,
            "close" => first.close().await,
            _ => reject(&held, queue == "reject").await,
        }
        assert_eq!(body(&next(&mut waiting).await), rest, "{queue}");
    }
}

#[tokio::test]
async fn a_consumer_that_holds_a_message_too_long_loses_its_channel() {
    let (broker, client) = start().await;
    client.declare("q", json!({"x-consumer-timeout": 50})).await;
    client.fill("q", &["slow"]).await;
    let mut consumer = client.consume("q", 1).await;
    next(&mut consumer).await;
    assert_refused(soon(consumer.next()).await.unwrap(), 406, "timed out");
    assert!(Client::connect(&broker).await.take("q").await.redelivered);
}
