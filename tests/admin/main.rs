//! Running the broker in production: users, TLS, policies, the management API, metrics, `ctl` and configuration.

mod access;
mod amqp;
mod api;
mod browse;
mod cluster;
mod config;
mod console;
mod ctl;
mod definitions;
#[path = "../support/http.rs"]
mod http;
mod indexes;
mod metrics;
mod policies;
mod redrive;
mod shovel;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod walk;

use support::Broker;

/// One that has not started yet, and will serve the management API.
fn managed() -> Broker {
    Broker::new(2).env("LEVERET_HTTP", "127.0.0.1:0")
}

/// Writes a file into the broker's working directory.
fn write(broker: &Broker, name: &str, content: impl AsRef<[u8]>) {
    std::fs::write(broker.home().join(name), content).unwrap();
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "'{part}' is not in: {text}");
}
