//! An AMQP connection with one channel, whose failures are the broker's reply texts.

use leveret::client::{Connection, Error, Incoming};
use leveret::wire::{Method, Table, TableBuf, Value, frame};

use crate::support::{Broker, PATIENCE};

pub struct Amqp(pub Connection);

type Outcome<T = ()> = Result<T, String>;

fn text(error: Error) -> String {
    error.to_string()
}

impl Amqp {
    pub fn at(uri: &str) -> Outcome<Self> {
        let mut amqp = Self(Connection::open(&uri.parse().unwrap(), PATIENCE).map_err(text)?);
        amqp.call(&Method::ChannelOpen).map(|()| amqp)
    }

    /// `login` is `user:password`.
    pub fn open(broker: &Broker, login: &str, vhost: &str) -> Outcome<Self> {
        Self::at(&format!("amqp://{login}@{}/{vhost}", broker.address("AMQP")))
    }

    pub fn call(&mut self, method: &Method<'_>) -> Outcome {
        self.0.call(1, method).map_err(text)
    }

    pub fn declare(&mut self, queue: &str, arguments: &[(&str, &str)]) -> Outcome {
        let arguments: TableBuf = arguments.iter().map(|(name, text)| (name, Value::Text(text.as_bytes()))).collect();
        let (queue, arguments, [passive, durable, exclusive, auto_delete, no_wait]) =
            (queue.as_bytes(), arguments.as_table(), [false; 5]);
        self.call(&Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments })
    }

    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str) -> Outcome {
        let [queue, exchange, routing_key] = [queue, exchange, key].map(str::as_bytes);
        self.call(&Method::QueueBind { queue, exchange, routing_key, no_wait: false, arguments: Table::default() })
    }

    pub fn consume(&mut self, queue: &str) -> Outcome {
        let (queue, arguments, [no_local, no_ack, exclusive, no_wait]) =
            (queue.as_bytes(), Table::default(), [false; 4]);
        self.call(&Method::BasicConsume {
            queue,
            consumer_tag: b"tag",
            no_local,
            no_ack,
            exclusive,
            no_wait,
            arguments,
        })
    }

    /// Returns when the broker has looked at the message.
    pub fn publish(&mut self, exchange: &str, key: &str, body: &[u8]) -> Outcome {
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        self.0.outbox.method(1, &Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false });
        let out = &mut self.0.outbox.bytes;
        frame::encode_header(1, body.len(), &[0, 0], out);
        frame::encode_body(1, body, 4096, out, |out, piece| out.extend_from_slice(piece));
        self.ping()
    }

    /// Fails if the channel or the connection has been closed.
    pub fn ping(&mut self) -> Outcome {
        self.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: 10, global: false })
    }

    /// Waits for a delivery, and gives its body.
    pub fn receive(&mut self) -> Vec<u8> {
        let (mut body, mut due_bytes) = (Vec::new(), u64::MAX);
        while (body.len() as u64) < due_bytes {
            match self.0.inbox.take().unwrap() {
                Some((_, Incoming::Header(header))) => due_bytes = header.body_bytes,
                Some((_, Incoming::Body(piece))) => body.extend_from_slice(piece),
                Some(_) => {}
                None => self.0.wait().unwrap(),
            }
        }
        body
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: Outcome<T>, reason: &str) {
    crate::assert_contains(&outcome.err().expect("it should be refused"), reason);
}
