//! Logging in, heartbeats, and frames that are wrong.

use std::io::{Read, Write};
use std::net::TcpStream;

use lapin::Connection;
use leveret::wire::{Method, frame};

use crate::client::*;
use crate::raw;

#[tokio::test]
async fn both_mechanisms_take_the_right_password_only() {
    let broker = Broker::new(2).started();
    for mechanism in ["plain", "amqplain"] {
        let uri = format!("{}?auth_mechanism={mechanism}", broker.uri());
        let connection = Connection::connect(&uri, Default::default()).await.unwrap();
        connection.update_secret("guest".into(), "renewed".into()).await.unwrap();
        connection.close(200, "".into()).await.unwrap();
        let wrong = Connection::connect(&uri.replace(":guest@", ":other@"), Default::default()).await;
        assert_refused(wrong, 403, "ACCESS_REFUSED");
    }
    let elsewhere = Connection::connect(&broker.uri().replace("%2f", "other"), Default::default()).await;
    assert_refused(elsewhere, 530, "other");
}

#[test]
fn another_protocol_is_told_which_one_is_spoken() {
    let broker = Broker::new(1).started();
    let (mut socket, mut answer) = (TcpStream::connect(broker.address("AMQP")).unwrap(), Vec::new());
    socket.write_all(b"AMQP\0\x01\0\0").unwrap();
    socket.read_to_end(&mut answer).unwrap();
    assert_eq!(answer, frame::PROTOCOL_HEADER);
}

#[test]
fn a_silent_client_gets_heartbeats_and_is_then_dropped() {
    let broker = Broker::new(1).started();
    let (mut said, mut heard, mut heartbeat) = (frame::PROTOCOL_HEADER.to_vec(), Vec::new(), Vec::new());
    let response = leveret::wire::LongStr(b"\0guest\0guest");
    for method in [
        Method::ConnectionStartOk { properties: Default::default(), mechanism: b"PLAIN", response, locale: b"en_US" },
        Method::ConnectionTuneOk { channel_max: 1, frame_max: 4096, heartbeat: 1 },
        Method::ConnectionOpen { vhost: b"/", capabilities: b"", insist: false },
    ] {
        method.encode(0, &mut said);
    }
    let mut socket = TcpStream::connect(broker.address("AMQP")).unwrap();
    socket.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    socket.write_all(&said).unwrap();
    socket.read_to_end(&mut heard).unwrap();
    frame::encode(frame::HEARTBEAT, 0, &mut heartbeat, |_| {});
    assert!(heard.ends_with(&heartbeat));
    broker.wait_for_log("missed its heartbeats");
}

#[tokio::test]
async fn a_malformed_frame_closes_its_own_connection_and_no_other() {
    let (broker, client) = start().await;
    client.declare("q", json!({})).await;
    let cases: [(&[u8], u16); 7] = [
        (b"\x01\0\x01\0\0\0\x04\0\x5a\0\x0a\0", 501),
        (b"\x09\0\x01\0\0\0\0\xce", 501),
        (b"\x01\0\x01\xff\xff\xff\xff", 501),
        (b"\x01\0\x01\0\0\0\x05\0\x32\0\x0a\0\xce", 501),
        (b"\x03\0\x01\0\0\0\x01.\xce", 505),
        (b"\x01\0\x07\0\0\0\x04\0\x5a\0\x0a\xce", 504),
        (b"\x01\0\x01\0\0\0\x05\0\x14\0\x0a\0\xce", 504),
    ];
    for (bytes, code) in cases {
        let mut connection = raw::connect(&broker);
        connection.outbox.bytes.extend_from_slice(bytes);
        assert_eq!(raw::farewell(&mut connection).0, code, "{bytes:?}");
        client.fill("q", &["fine"]).await;
    }
    assert_eq!(client.count("q").await, 7);
}

#[tokio::test]
async fn a_failed_channel_gives_back_its_messages_and_spares_its_neighbours() {
    let (_broker, client) = start().await;
    client.declare("q", json!({})).await;
    client.fill("q", &["one"]).await;
    let other = client.connection.create_channel().await.unwrap();
    other.basic_get("q".into(), Default::default()).await.unwrap().unwrap();
    let missing = other.basic_get("nope".into(), Default::default()).await;
    assert_refused(missing, 404, "NOT_FOUND - no queue 'nope' in vhost '/'");
    assert!(client.take("q").await.redelivered);
}
