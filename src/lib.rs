//! An AMQP 0-9-1 message broker. Each module imports only from those listed before it, and everything
//! up to `shard` is synchronous and free of I/O; `docs/architecture.md` gives the reasons.

pub mod base;

pub mod wire;

pub mod message;

pub mod topology;

pub mod stats;

pub mod mail;

pub mod store;

pub mod queue;

pub mod connection;

pub mod shard;

#[allow(unsafe_code)]
pub mod runtime;

pub mod cluster;

pub mod client;

pub mod perf;

pub mod admin;

pub mod ctl;

pub mod cli;
