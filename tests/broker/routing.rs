//! Exchanges and bindings.

use lapin::ExchangeKind;

use crate::client::*;

#[tokio::test]
async fn each_type_of_exchange_routes_by_its_bindings_after_a_crash() {
    let (mut broker, mut client) = start().await;
    client.bind("direct", "amq.direct", "a.b", json!({})).await;
    client.bind("fanout", "amq.fanout", "", json!({})).await;
    client.bind("star", "amq.topic", "a.*", json!({})).await;
    client.bind("hash", "amq.topic", "a.#", json!({})).await;
    client.bind("all", "amq.headers", "", json!({"x-match": "all", "size": 1, "colour": "red"})).await;
    client.bind("any", "amq.headers", "", json!({"x-match": "any", "size": 1, "colour": "red"})).await;
    crash(&mut broker, &mut client).await;
    for exchange in ["amq.direct", "amq.fanout", "amq.topic", "amq.headers"] {
        client.send(exchange, "a.b", "1", headed(json!({"size": 1, "colour": "red"}))).await;
        client.send(exchange, "a", "2", headed(json!({"size": 1}))).await;
        client.send(exchange, "b", "3", persistent()).await;
    }
    for (queue, bodies) in
        [("direct", "1"), ("fanout", "123"), ("star", "1"), ("hash", "12"), ("all", "1"), ("any", "12")]
    {
        assert_eq!(client.drain(queue).await.concat(), bodies, "{queue}");
    }
}

#[tokio::test]
async fn a_pattern_of_many_hashes_is_matched_without_backtracking() {
    let (_broker, client) = start().await;
    client.bind("q", "amq.topic", &("#.a.".repeat(60) + "b"), json!({})).await;
    client.send("amq.topic", &("a.".repeat(120) + "c"), "no", persistent()).await;
    client.send("amq.topic", &("a.".repeat(120) + "b"), "yes", persistent()).await;
    assert_eq!(client.drain("q").await, ["yes"]);
}

#[tokio::test]
async fn exchanges_bound_in_a_ring_deliver_once_and_an_internal_one_takes_no_publish() {
    let (_broker, client) = start().await;
    let internal = ExchangeDeclareOptions { internal: true, ..Default::default() };
    client.channel.exchange_declare("inner".into(), ExchangeKind::Fanout, internal, table(json!({}))).await.unwrap();
    for (to, from) in [("inner", "amq.fanout"), ("amq.fanout", "inner")] {
        client
            .channel
            .exchange_bind(to.into(), from.into(), "".into(), Default::default(), table(json!({})))
            .await
            .unwrap();
        client.bind("q", to, "", json!({})).await;
    }
    client.send("amq.fanout", "", "once", persistent()).await;
    assert_eq!(client.drain("q").await, ["once"]);
    assert_refused(client.try_send("inner", "", b"", persistent()).await, 403, "internal");
}

#[tokio::test]
async fn an_unroutable_message_is_returned_unless_an_alternate_exchange_takes_it() {
    let (_broker, client) = start().await;
    client.exchange("front", "direct", json!({"alternate-exchange": "amq.fanout"})).await;
    let returned = client.try_send("front", "key", b"lost", persistent()).await.unwrap().take_message().unwrap();
    assert_eq!((returned.reply_code, body(&returned.delivery)), (312, "lost".into()));
    client.bind("spare", "amq.fanout", "", json!({})).await;
    assert!(client.try_send("front", "key", b"found", persistent()).await.unwrap().take_message().is_none());
    assert_eq!(client.drain("spare").await, ["found"]);
}

#[tokio::test]
async fn cc_and_bcc_add_queues_and_only_cc_is_seen() {
    let (_broker, client) = start().await;
    for queue in ["to", "cc", "bcc"] {
        client.declare(queue, json!({})).await;
    }
    client.send("", "to", "memo", headed(json!({"CC": ["cc"], "BCC": ["bcc", "to"]}))).await;
    for queue in ["to", "cc", "bcc"] {
        assert_eq!(headers_of(&client.take(queue).await), json!({"CC": ["cc"]}));
        assert_eq!(client.count(queue).await, 0);
    }
}

#[tokio::test]
async fn a_consistent_hash_sends_a_key_to_the_same_queue_after_a_crash() {
    let (mut broker, mut client) = start().await;
    client.exchange("ring", "x-consistent-hash", json!({})).await;
    for queue in ["a", "b", "c"] {
        client.bind(queue, "ring", "10", json!({})).await;
    }
    let spread = async |client: &Client| {
        for key in (0..60).map(|key| key.to_string()) {
            client.send("ring", &key, &key, BasicProperties::default()).await;
        }
        [client.drain("a").await, client.drain("b").await, client.drain("c").await]
    };
    let before = spread(&client).await;
    assert!(before.concat().len() == 60 && before.iter().all(|share| !share.is_empty()), "{before:?}");
    crash(&mut broker, &mut client).await;
    assert_eq!(spread(&client).await, before);
}

#[tokio::test]
async fn a_direct_reply_reaches_the_channel_that_asked() {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let (broker, server) = start().await;
    server.declare("requests", json!({})).await;
    let (caller, no_ack) = (Client::connect(&broker).await, BasicConsumeOptions { no_ack: true, ..Default::default() });
    let mut replies = caller.channel.basic_consume(REPLY_TO.into(), "".into(), no_ack, table(json!({}))).await.unwrap();
    caller.send("", "requests", "ping", persistent().with_reply_to(REPLY_TO.into())).await;
    let address = server.take("requests").await.properties.reply_to().clone().unwrap();
    server.send("", address.as_str(), "pong", persistent()).await;
    assert_eq!(body(&next(&mut replies).await), "pong");
}
