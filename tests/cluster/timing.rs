//! How long confirms pause when a leader is lost. `scripts/failover-times` runs these, which only print.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::QUORUM;
use crate::nodes::Nodes;

const ROUNDS: usize = 9;
/// One in each group, so that the lost node leads a third of them.
const QUEUES: usize = 24;

fn measure(signal: Signal) {
    let (mut nodes, queues) = (Nodes::three(), Vec::from_iter((0..QUEUES).map(|queue| queue.to_string())));
    queues.iter().for_each(|queue| _ = nodes.declare(0, queue, &[QUORUM]));
    let mut pauses = Vec::new();
    for lost in (0..3).cycle().take(ROUNDS) {
        nodes.wait_for_balance();
        let (mut publisher, mut sent) = (nodes.publisher((lost + 1) % 3), 0);
        let mut confirm_in_each = || {
            let started = Instant::now();
            queues.iter().for_each(|queue| publisher.publish(queue, 0, 1000));
            sent += QUEUES as u64;
            while publisher.confirmed().unwrap() < sent {}
            started.elapsed()
        };
        confirm_in_each();
        nodes[lost].signal(signal);
        let until = Instant::now() + Duration::from_millis(300);
        pauses.extend(std::iter::from_fn(|| (Instant::now() < until).then(&mut confirm_in_each)).max());
        if nodes[lost].is_running() {
            nodes[lost].kill();
        }
        nodes[lost].start();
    }
    pauses.sort_unstable();
    println!("median {} ms, longest {} ms of {ROUNDS}", pauses[ROUNDS / 2].as_millis(), pauses[ROUNDS - 1].as_millis());
}

#[test]
#[ignore = "a measurement"]
fn after_sigkill() {
    measure(Signal::KILL);
}

#[test]
#[ignore = "a measurement"]
fn after_sigstop() {
    measure(Signal::STOP);
}

#[test]
#[ignore = "a measurement"]
fn after_sigterm() {
    measure(Signal::TERM);
}
