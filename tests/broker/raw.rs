//! The load generator's own client, for what lapin will not do: flood, stop reading, and send bad frames.

use leveret::client::{Connection, Error, Incoming};
use leveret::wire::{Method, TableBuf};

use crate::blocking::publish;
use crate::support::{Broker, PATIENCE};

/// A connection with channel 1 open.
pub fn connect(broker: &Broker) -> Connection {
    let mut connection = Connection::open(&broker.uri().parse().unwrap(), PATIENCE).unwrap();
    connection.call(1, &Method::ChannelOpen).unwrap();
    connection
}

/// Publishes persistent messages as fast as the broker reads them, and waits until it has them all.
pub fn flood(broker: &Broker, to: (&str, &str), body_bytes: usize, each: impl Iterator<Item = TableBuf>) {
    let (mut connection, body) = (connect(broker), vec![b'.'; body_bytes]);
    for headers in each {
        publish(&mut connection, to, Some(headers.as_table()), &body);
        if connection.outbox.bytes.len() > 1 << 18 {
            connection.flush().unwrap();
        }
    }
    connection.close().unwrap();
}

pub fn headerless(count: usize) -> impl Iterator<Item = TableBuf> {
    std::iter::repeat_n(TableBuf::default(), count)
}

/// Starts a consumer with the tag `raw`.
pub fn subscribe(broker: &Broker, queue: &str, no_ack: bool) -> Connection {
    let (mut connection, queue, arguments) = (connect(broker), queue.as_bytes(), Default::default());
    let (no_local, exclusive, no_wait) = (false, false, false);
    connection
        .call(1, &Method::BasicConsume { queue, consumer_tag: b"raw", no_local, no_ack, exclusive, no_wait, arguments })
        .unwrap();
    connection
}

/// Reads until this many messages have begun to arrive.
pub fn receive(connection: &mut Connection, mut count: usize) -> Result<(), Error> {
    while count > 0 {
        match connection.inbox.take()? {
            Some((_, Incoming::Header(_))) => count -= 1,
            Some(_) => {}
            None => connection.wait()?,
        }
    }
    Ok(())
}

/// The code and the text with which the broker closes a connection.
pub fn farewell(connection: &mut Connection) -> (u16, String) {
    match receive(connection, usize::MAX) {
        Err(Error::Closed { channel: 0, code, text }) => (code, text),
        other => panic!("expected connection.close, got {other:?}"),
    }
}
