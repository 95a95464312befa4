//! The real binary, driven through its sockets by lapin. Most tests run four cores, so that a client, its queue and
//! that queue's dead letters seldom share one.

mod backpressure;
#[path = "../support/client.rs"]
mod blocking;
mod client;
mod command;
mod connections;
mod consumers;
mod dead_letters;
mod deduplication;
mod delay;
mod groups;
mod layering;
mod limits;
mod messages;
mod queues;
mod raw;
mod retry;
mod routing;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod workloads;
