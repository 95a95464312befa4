//! How long confirms pause when a leader is lost. `scripts/failover-times` runs this, which prints and judges nothing.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::QUORUM;
use crate::nodes::Nodes;

const ROUNDS: usize = 9;
/// One in each group, so that the lost node leads a third of them.
const QUEUES: usize = 24;

#[test]
#[ignore = "a measurement"]
fn pauses_of_confirms() {
    let (mut nodes, queues) = (Nodes::three(), Vec::from_iter((0..QUEUES).map(|queue| queue.to_string())));
    queues.iter().for_each(|queue| _ = nodes.declare(0, queue, &[QUORUM]));
    for (name, signal) in [("SIGKILL", Signal::KILL), ("SIGSTOP", Signal::STOP), ("SIGTERM", Signal::TERM)] {
        let mut pauses = Vec::new();
        for lost in (0..3).cycle().take(ROUNDS) {
            while queues.iter().filter(|queue| nodes.leader(lost, queue) == lost).count() < QUEUES / 3 {
                std::thread::sleep(Duration::from_millis(100));
            }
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
        println!("{name}: median {:.0?}, longest {:.0?} of {ROUNDS}", pauses[ROUNDS / 2], pauses[ROUNDS - 1]);
    }
}
