//! Declaring, purging and deleting queues, and how long they live.

use crate::client::*;

/// Publishing is the one way to ask that does not count as a use.
async fn is_there(broker: &Broker, queue: &str) -> bool {
    Client::connect(broker).await.try_send("", queue, b"", persistent()).await.unwrap().take_message().is_none()
}

#[tokio::test]
async fn a_crash_keeps_durable_queues_and_their_persistent_messages_only() {
    let (mut broker, mut client) = start().await;
    client.channel.queue_declare("fleeting".into(), Default::default(), table(json!({}))).await.unwrap();
    for (queue, kind) in [("classic", "classic"), ("quorum", "quorum")] {
        client.declare(queue, json!({"x-queue-type": kind})).await;
        client.send("", queue, "transient", BasicProperties::default()).await;
        client.fill(queue, &["persistent"]).await;
    }
    crash(&mut broker, &mut client).await;
    assert_eq!(client.drain("classic").await, ["persistent"]);
    assert_eq!(client.drain("quorum").await, ["transient", "persistent"]);
    assert!(!is_there(&broker, "fleeting").await);
}

#[tokio::test]
async fn an_exclusive_queue_is_its_connections_alone_and_ends_with_it() {
    let (broker, owner) = start().await;
    let queue =
        owner.channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), table(json!({}))).await.unwrap();
    let name = queue.name().as_str();
    assert!(name.starts_with("amq.gen-"));
    assert_refused(Client::connect(&broker).await.inspect(name).await, 405, "exclusive");
    owner.close().await;
    assert_refused(Client::connect(&broker).await.inspect(name).await, 404, name);
}

#[tokio::test]
async fn a_queue_goes_with_its_last_consumer_or_when_it_is_unused_for_long() {
    let (broker, client) = start().await;
    client
        .channel
        .queue_declare("auto".into(), QueueDeclareOptions::default().auto_delete(), table(json!({})))
        .await
        .unwrap();
    let consumer = client.consume("auto", 1).await;
    client.declare("unused", json!({"x-expires": 20})).await;
    until("the unused queue to go", async || !is_there(&broker, "unused").await).await;
    assert!(is_there(&broker, "auto").await);
    client.channel.basic_cancel(consumer.tag(), Default::default()).await.unwrap();
    until("the auto-delete queue to go", async || !is_there(&broker, "auto").await).await;
}

#[tokio::test]
async fn a_passive_declare_counts_as_a_use() {
    let (broker, client) = start().await;
    client.declare("q", json!({"x-expires": 500})).await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    let used = std::time::Instant::now();
    let was_in_time = client.inspect("q").await.is_ok();
    until("the queue to go", async || !is_there(&broker, "q").await).await;
    assert!(!was_in_time || used.elapsed().as_millis() >= 500);
}

#[tokio::test]
async fn a_purge_lasts_and_spares_unacknowledged_messages() {
    let (mut broker, mut client) = start().await;
    client.declare("q", json!({})).await;
    client.fill("q", &["held", "b", "c"]).await;
    client.take("q").await;
    assert_eq!(client.purge("q").await, 2);
    crash(&mut broker, &mut client).await;
    assert_eq!(client.drain("q").await, ["held"]);
}

#[tokio::test]
async fn a_conditional_delete_spares_a_queue_that_is_in_use() {
    let (broker, client) = start().await;
    client.declare("q", json!({})).await;
    client.fill("q", &["a", "b"]).await;
    let _consumer = client.consume("q", 1).await;
    let delete = async |if_unused, if_empty| {
        let options = QueueDeleteOptions { if_unused, if_empty, nowait: false };
        Client::connect(&broker).await.channel.queue_delete("q".into(), options).await
    };
    assert_refused(delete(true, false).await, 406, "in use");
    assert_refused(delete(false, true).await, 406, "not empty");
    assert_eq!(delete(false, false).await.unwrap(), 1);
}

#[tokio::test]
async fn a_bad_or_changed_argument_is_named() {
    let (broker, client) = start().await;
    client.declare("q", json!({"x-max-length": 5})).await;
    let cases = [
        ("q", "x-max-length", json!({"x-max-length": 6})),
        ("new", "x-message-ttl", json!({"x-message-ttl": -1})),
        ("new", "x-overflow", json!({"x-overflow": "explode"})),
        ("new", "x-max-priority", json!({"x-queue-type": "quorum", "x-max-priority": 3})),
        ("new", "x-max-age", json!({"x-queue-type": "stream", "x-max-age": "soon"})),
        ("new", "x-delayed-retry-min", json!({"x-delayed-retry-type": "all"})),
        ("new", "x-delayed-retry-max", json!({"x-delayed-retry-min": 9, "x-delayed-retry-max": 8})),
        ("new", "x-delayed-retry-multiplier", json!({"x-delayed-retry-multiplier": 0.5})),
        ("new", "x-message-deduplication", json!({"x-message-deduplication": "yes"})),
        ("new", "x-cache-size", json!({"x-cache-size": 0})),
        ("new", "x-group-header", json!({"x-group-header": "key", "x-max-priority": 2})),
        ("new", "x-group-header", json!({"x-group-header": "key", "x-queue-type": "stream"})),
    ];
    for (queue, name, arguments) in cases {
        assert_refused(Client::connect(&broker).await.try_declare(queue, arguments).await, 406, name);
    }
    let quorum = table(json!({"x-queue-type": "quorum"}));
    assert_refused(client.channel.queue_declare("new".into(), Default::default(), quorum).await, 406, "non-durable");
}
