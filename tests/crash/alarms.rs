//! The memory and disk alarms, and the clients that try to get past them.

use std::io::Write;

use leveret::base::limits::MIB;
use leveret::wire::{Method, MethodId, TableBuf, Value};

use crate::client::Client;
use crate::support::{Broker, eventually};

const LIMIT_BYTES: usize = 128 * MIB;
const NO_OP: Method<'_> = Method::BasicQos { prefetch_size: 0, prefetch_count: 0, global: false };

fn limited() -> Broker {
    Broker::new(2).flags(["--memory-limit", &LIMIT_BYTES.to_string()]).started()
}

/// The clients have asked for a gigabyte. The peak counts the program and its mapped files too.
fn assert_bounded_and_serving(broker: &Broker) {
    let mut client = Client::confirming(&broker.uri()).unwrap();
    client.declare("healthy").unwrap();
    client.publish_each("healthy", 0..1, 100);
    client.consume("healthy", 1).unwrap();
    assert_eq!(client.next().unwrap().unwrap().number, 0);
    let peak_bytes = broker.memory_bytes("VmHWM");
    assert!(peak_bytes < 2 * LIMIT_BYTES, "the broker took {peak_bytes} bytes");
}

/// A client with an open transaction of this many megabytes, or fewer if it is blocked.
fn hoarder(broker: &Broker, megabytes: u64) -> Client {
    let mut client = Client::open(&broker.uri()).unwrap();
    client.declare("hoard").unwrap();
    client.0.call(1, &Method::TxSelect).unwrap();
    for number in 0..megabytes {
        client.publish("hoard", number, MIB);
        client.0.outbox.method(1, &NO_OP);
        if client.answer_unless_blocked().is_none() {
            break;
        }
    }
    client
}

#[test]
fn a_memory_alarm_blocks_publishers_and_ends_by_itself_once_the_memory_is_freed() {
    let broker = limited();
    let (first, mut second) = (hoarder(&broker, 50), hoarder(&broker, 250));
    assert_eq!(first.0.inbox.blocked, None);
    assert_eq!(second.0.inbox.blocked.as_deref(), Some("low on memory"));
    drop(first);
    second.0.reply(1, |reply| matches!(reply, Method::BasicQosOk).then_some(())).unwrap();
    assert_eq!(second.0.inbox.blocked, None);
}

#[test]
fn under_a_disk_alarm_publishers_are_blocked_and_consumers_carry_on() {
    let mut broker = Broker::new(2).started();
    let mut client = Client::confirming(&broker.uri()).unwrap();
    client.declare("work").unwrap();
    client.publish_each("work", 0..3, 100);
    drop(client);
    broker.stop();
    let broker = broker.flags(["--disk-free-limit", "1000PB"]).started();

    let mut publisher = Client::confirming(&broker.uri()).unwrap();
    publisher.publish("work", 3, 100);
    assert_eq!(publisher.answer_unless_blocked(), None::<MethodId>);
    assert_eq!(publisher.0.inbox.blocked.as_deref(), Some("low on disk"));
    let mut consumer = Client::open(&broker.uri()).unwrap();
    consumer.consume("work", 1).unwrap();
    for number in 0..3 {
        let delivery = consumer.next().unwrap().unwrap();
        assert_eq!(delivery.number, number);
        consumer.ack_through(delivery.tag);
    }
    assert_eq!(consumer.declare("work").unwrap(), 0);
}

#[test]
fn half_sent_bodies_stay_within_the_memory_limit() {
    let broker = limited();
    let mut model = Client::open(&broker.uri()).unwrap();
    model.publish("anywhere", 0, 16 * MIB);
    let half_sent = &model.0.outbox.bytes[..15 * MIB];
    let mut senders: Vec<_> = (0..70).map(|_| (Client::open(&broker.uri()).unwrap(), half_sent)).collect();
    eventually("the broker to close a connection", || {
        for (client, rest) in &mut senders {
            *rest = &rest[client.0.socket.write(rest).unwrap_or(0)..];
        }
        broker.log().contains("half sent").then_some(())
    });
    assert_bounded_and_serving(&broker);
}

/// Each reader of a stream gets its own copy of the messages, with their offsets added.
#[test]
fn readers_that_do_not_read_stay_within_the_memory_limit() {
    let broker = limited();
    let mut publisher = Client::confirming(&broker.uri()).unwrap();
    let stream = TableBuf::from_iter([("x-queue-type", Value::Text(b"stream"))]);
    publisher.declare_with("history", stream.as_table()).unwrap();
    publisher.publish_each("history", 0..40, 50_000);

    let (first, no) = (TableBuf::from_iter([("x-stream-offset", Value::Text(b"first"))]), false);
    let (queue, consumer_tag, arguments) = (&b"history"[..], &b""[..], first.as_table());
    let consume =
        Method::BasicConsume { queue, consumer_tag, no_local: no, no_ack: no, exclusive: no, no_wait: true, arguments };
    let mut readers: Vec<_> = (0..100).map(|_| Client::open(&broker.uri()).unwrap()).collect();
    for Client(reader) in &mut readers {
        reader.call(1, &Method::BasicQos { prefetch_size: 0, prefetch_count: 1000, global: false }).unwrap();
        (0..10).for_each(|_| reader.outbox.method(1, &consume));
        reader.flush().unwrap();
    }
    broker.wait_for_log("does not read");
    assert_bounded_and_serving(&broker);
}
