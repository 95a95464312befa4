//! The real binary, driven through its sockets by lapin.

#[path = "../support/mod.rs"]
mod support;

#[test]
fn a_broker_restarts_on_its_directory() {
    let mut broker = support::Broker::new(2).started();
    broker.kill();
    broker.start();
    assert!(broker.address("AMQP").ip().is_loopback());
    broker.stop();
}
