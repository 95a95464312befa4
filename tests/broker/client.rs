//! lapin in few words. Tables are written as JSON, bodies are text, and everything is durable and confirmed.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use futures_lite::StreamExt;
pub use lapin::BasicProperties;
pub use lapin::message::Delivery;
pub use lapin::options::*;
pub use lapin::types::AMQPValue;
use lapin::types::FieldTable;
use lapin::{Channel, Confirmation, Connection, Consumer, ErrorKind, ExchangeKind};
use serde_json::Value;
pub use serde_json::json;

pub use crate::support::Broker;
use crate::support::PATIENCE;

/// A wait that no test sees the end of.
pub const HOUR_MS: u64 = 3_600_000;

/// One connection with one channel.
pub struct Client {
    pub connection: Connection,
    pub channel: Channel,
}

pub async fn start() -> (Broker, Client) {
    let broker = Broker::new(4).started();
    let client = Client::connect(&broker).await;
    (broker, client)
}

/// `kill -9`, and a start with another number of cores. What `client` has done so far is on the disk by then.
pub async fn crash(broker: &mut Broker, client: &mut Client) {
    client.sync().await;
    broker.kill();
    broker.cores = if broker.cores == 4 { 3 } else { 4 };
    broker.start();
    *client = Client::connect(broker).await;
}

impl Client {
    pub async fn connect(broker: &Broker) -> Self {
        let client = Self::unconfirmed(broker).await;
        client.channel.confirm_select(Default::default()).await.unwrap();
        client
    }

    pub async fn unconfirmed(broker: &Broker) -> Self {
        let connection = Connection::connect(&broker.uri(), Default::default()).await.unwrap();
        Self { channel: connection.create_channel().await.unwrap(), connection }
    }

    pub async fn close(self) {
        self.connection.close(200, "".into()).await.unwrap();
    }

    /// Waits until the broker has handled what this client sent, and every core has written that to its log.
    async fn sync(&self) {
        let channel = self.connection.create_channel().await.unwrap();
        // A change of topology is answered once every core has applied it, behind the mail that it had before.
        for _ in 0..2 {
            channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), table(json!({}))).await.unwrap();
        }
    }

    pub async fn try_declare(&self, queue: &str, arguments: Value) -> lapin::Result<lapin::Queue> {
        self.channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), table(arguments)).await
    }

    pub async fn declare(&self, queue: &str, arguments: Value) {
        self.try_declare(queue, arguments).await.unwrap();
    }

    /// Declares `queue`, and the queue `dead` for its dead letters.
    pub async fn declare_with_dead(&self, queue: &str, mut arguments: Value) {
        arguments["x-dead-letter-exchange"] = "".into();
        arguments["x-dead-letter-routing-key"] = "dead".into();
        self.declare("dead", json!({})).await;
        self.declare(queue, arguments).await;
    }

    pub async fn try_exchange(&self, name: &str, kind: &str, arguments: Value) -> lapin::Result<()> {
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.channel.exchange_declare(name.into(), ExchangeKind::Custom(kind.into()), options, table(arguments)).await
    }

    pub async fn exchange(&self, name: &str, kind: &str, arguments: Value) {
        self.try_exchange(name, kind, arguments).await.unwrap();
    }

    /// Declares a plain queue and binds it.
    pub async fn bind(&self, queue: &str, exchange: &str, key: &str, arguments: Value) {
        self.declare(queue, json!({})).await;
        self.channel
            .queue_bind(queue.into(), exchange.into(), key.into(), Default::default(), table(arguments))
            .await
            .unwrap();
    }

    /// Publishes with `mandatory`, and waits for the confirm.
    pub async fn try_send(
        &self,
        exchange: &str,
        key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> lapin::Result<Confirmation> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        soon(self.channel.basic_publish(exchange.into(), key.into(), options, body, properties).await?).await
    }

    /// Says whether the broker took the message.
    pub async fn offer(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) -> bool {
        !self.try_send(exchange, key, body.as_bytes(), properties).await.unwrap().is_nack()
    }

    pub async fn send(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) {
        assert!(self.offer(exchange, key, body, properties).await, "{body} was refused");
    }

    pub async fn fill(&self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            self.send("", queue, body, persistent()).await;
        }
    }

    pub async fn inspect(&self, queue: &str) -> lapin::Result<lapin::Queue> {
        self.channel.queue_declare(queue.into(), QueueDeclareOptions::default().passive(), table(json!({}))).await
    }

    pub async fn count(&self, queue: &str) -> u32 {
        self.inspect(queue).await.unwrap().message_count()
    }

    pub async fn await_count(&self, queue: &str, count: u32) {
        until(&format!("{count} messages in {queue}"), async || self.count(queue).await == count).await;
    }

    pub async fn purge(&self, queue: &str) -> u32 {
        self.channel.queue_purge(queue.into(), Default::default()).await.unwrap()
    }

    pub async fn get(&self, queue: &str) -> Option<Delivery> {
        self.channel.basic_get(queue.into(), Default::default()).await.unwrap().map(|message| message.delivery)
    }

    /// Waits for a message, and leaves it unacknowledged.
    pub async fn take(&self, queue: &str) -> Delivery {
        let mut got = None;
        until(&format!("a message in {queue}"), async || {
            got = self.get(queue).await;
            got.is_some()
        })
        .await;
        got.unwrap()
    }

    /// Gets and acknowledges what there is, and gives the bodies.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(delivery) = self.get(queue).await {
            bodies.push(ack(&delivery).await);
        }
        bodies
    }

    pub async fn try_consume(&self, queue: &str, prefetch: u16, arguments: Value) -> lapin::Result<Consumer> {
        self.channel.basic_qos(prefetch, Default::default()).await?;
        self.channel.basic_consume(queue.into(), "".into(), Default::default(), table(arguments)).await
    }

    pub async fn consume(&self, queue: &str, prefetch: u16) -> Consumer {
        self.try_consume(queue, prefetch, json!({})).await.unwrap()
    }
}

pub fn table(object: Value) -> FieldTable {
    fn field(value: Value) -> AMQPValue {
        match value {
            Value::Null => AMQPValue::Void,
            Value::Bool(flag) => AMQPValue::Boolean(flag),
            Value::Number(number) => {
                number.as_i64().map_or(AMQPValue::Double(number.as_f64().unwrap()), AMQPValue::LongLongInt)
            }
            Value::String(text) => AMQPValue::LongString(text.into()),
            Value::Array(items) => AMQPValue::FieldArray(items.into_iter().map(field).collect::<Vec<_>>().into()),
            Value::Object(_) => AMQPValue::FieldTable(table(value)),
        }
    }
    let mut table = FieldTable::default();
    object
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| _ = table.insert(name.as_str().into(), field(value.clone())));
    table
}

/// A timestamp, and any other value that JSON lacks, comes out as the name of its type.
pub fn headers_of(delivery: &Delivery) -> Value {
    fn plain(value: &AMQPValue) -> Value {
        match value {
            AMQPValue::LongLongInt(number) => json!(number),
            AMQPValue::LongString(text) => json!(text.to_string()),
            AMQPValue::FieldArray(items) => items.as_slice().iter().map(plain).collect(),
            AMQPValue::FieldTable(table) => table.into_iter().map(|(name, it)| (name.as_str(), plain(it))).collect(),
            other => json!(format!("{:?}", other.get_type())),
        }
    }
    plain(&AMQPValue::FieldTable(delivery.properties.headers().clone().unwrap_or_default()))
}

pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

pub fn headed(headers: Value) -> BasicProperties {
    persistent().with_headers(table(headers))
}

pub fn body(delivery: &Delivery) -> String {
    String::from_utf8(delivery.data.clone()).unwrap()
}

/// Gives the body.
pub async fn ack(delivery: &Delivery) -> String {
    delivery.ack(Default::default()).await.unwrap();
    body(delivery)
}

pub async fn reject(delivery: &Delivery, requeue: bool) {
    delivery.reject(BasicRejectOptions { requeue }).await.unwrap();
}

pub async fn nack(delivery: &Delivery) {
    delivery.nack(BasicNackOptions { multiple: false, requeue: true }).await.unwrap();
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    soon(consumer.next()).await.expect("the consumer is there").unwrap()
}

/// Acknowledges the next deliveries, and gives their bodies.
pub async fn receive(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let mut bodies = Vec::new();
    for _ in 0..count {
        bodies.push(ack(&next(consumer).await).await);
    }
    bodies
}

pub async fn soon<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(PATIENCE, future).await.expect("the broker should have answered")
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Expects the broker to have closed the channel or the connection with this code, and with `words` in its reason.
#[track_caller]
pub fn assert_refused<T: Debug>(outcome: lapin::Result<T>, code: u16, words: &str) {
    let error = outcome.unwrap_err();
    let ErrorKind::ProtocolError(refusal) = error.kind() else { panic!("not a refusal: {error}") };
    assert!(refusal.get_id() == code && refusal.get_message().as_str().contains(words), "{refusal:?}");
}
