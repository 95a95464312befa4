//! A plain HTTP client, one connection a request.

#![allow(dead_code, reason = "each test binary uses a different part")]

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::support::{Broker, PATIENCE};

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    headers: String,
}

impl Http {
    pub fn anonymous(address: SocketAddr) -> Self {
        Self { address, headers: String::new() }
    }

    pub fn guest(broker: &Broker) -> Self {
        Self::anonymous(broker.address("HTTP")).login("guest", "guest")
    }

    pub fn login(&self, user: &str, password: &str) -> Self {
        let credentials = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self::anonymous(self.address).header(&format!("authorization: Basic {credentials}"))
    }

    pub fn header(&self, line: &str) -> Self {
        Self { headers: format!("{}{line}\r\n", self.headers), ..*self }
    }

    /// Sends a request, and does not wait for its answer.
    pub fn begin(&self, method: &str, path: &str, body: &[u8]) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let length = if body.is_empty() { String::new() } else { format!("content-length: {}\r\n", body.len()) };
        let head = format!("{method} {path} HTTP/1.0\r\nhost: {}\r\n{}{length}\r\n", self.address, self.headers);
        socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
        socket
    }

    pub fn raw(&self, method: &str, path: &str, body: &[u8]) -> Answer {
        let answer = std::io::read_to_string(self.begin(method, path, body)).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    /// `path` follows `/api/`.
    pub fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.raw(method, &format!("/api/{path}"), body.as_bytes())
    }

    pub fn status(&self, method: &str, path: &str) -> u16 {
        self.send(method, path, Value::Null).status
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, Value::Null).json()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) {
        self.send("PUT", path, body).json();
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, body).json()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.send("DELETE", path, Value::Null).json();
    }

    /// One field of each item of a list.
    #[track_caller]
    pub fn column(&self, path: &str, field: &str) -> Vec<Value> {
        self.get(path).as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }

    /// Adds a user whose password is `pw`, by a fast hash.
    pub fn add_user(&self, name: &str, tags: &str) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, b"saltpw");
        let hash = BASE64_STANDARD.encode([b"salt", digest.as_ref()].concat());
        self.put(&format!("users/{name}"), json!({ "password_hash": hash, "tags": tags }));
        self.login(name, "pw")
    }

    pub fn permit(&self, vhost: &str, user: &str, [configure, write, read]: [&str; 3]) {
        self.put(
            &format!("permissions/{vhost}/{user}"),
            json!({ "configure": configure, "write": write, "read": read }),
        );
    }

    /// Publishes to a queue of the virtual host `/`.
    pub fn publish(&self, queue: &str, payload: &str) {
        let answer =
            self.post("exchanges/%2f/amq.default/publish", json!({ "routing_key": queue, "payload": payload }));
        assert_eq!(answer["routed"], true);
    }

    /// Empties a queue of the virtual host `/`.
    pub fn take(&self, queue: &str) -> Vec<Value> {
        let taken =
            self.post(&format!("queues/%2f/{queue}/get"), json!({ "count": 100, "ackmode": "ack_requeue_false" }));
        serde_json::from_value(taken).unwrap()
    }
}
