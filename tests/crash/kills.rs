//! `kill -9` under load, with a new core count at each start.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use leveret::client::Error;
use leveret::wire::Method;

use crate::client::{Client, Delivery, contents};
use crate::support::Broker;

const QUEUES: usize = 5;
const WINDOW: u64 = 64;

/// What the clients of one queue know.
#[derive(Default)]
struct History {
    /// Confirmed, and never acked.
    owed: BTreeSet<u64>,
    /// Delivered, and not acked for good.
    seen: BTreeSet<u64>,
    /// Everything before this is acked for good.
    floor: u64,
}

/// What happened to one queue between a start and its kill.
#[derive(Default)]
struct Round {
    deliveries: Vec<Delivery>,
    /// How many of the deliveries were acked, and how many of those acks were committed.
    acked: usize,
    committed: usize,
}

impl History {
    fn check(&mut self, round: &Round) {
        let mut next = self.floor;
        for Delivery { number, redelivered, .. } in &round.deliveries {
            assert!(*number >= next, "{number:#x} was repeated or came out of order");
            assert_eq!(self.owed.range(next..*number).next(), None, "a confirmed message was lost");
            assert!(self.seen.insert(*number) || *redelivered, "{number:#x} came again without the flag");
            next = number + 1;
        }
        round.deliveries[..round.acked].iter().for_each(|acked| _ = self.owed.remove(&acked.number));
        self.floor = round.deliveries[..round.committed].last().map_or(self.floor, |last| last.number + 1);
        self.seen = self.seen.split_off(&self.floor);
    }
}

fn publish(
    uri: &str,
    queue: &str,
    first: u64,
    confirmed: &mut u64,
    progress: &mpsc::Sender<()>,
) -> Result<Infallible, Error> {
    let (mut client, mut rng, mut sent) = (Client::confirming(uri)?, Rng::with_seed(first), 0);
    loop {
        while sent < *confirmed + WINDOW {
            let len = if rng.u8(0..100) == 0 { rng.usize(8..300_000) } else { rng.usize(8..3000) };
            client.publish(queue, first + sent, len);
            sent += 1;
        }
        *confirmed = client.confirmed()?;
        _ = progress.send(());
    }
}

/// Acks in transactions, because only a commit tells that an ack will outlive a crash.
fn consume(uri: &str, queue: &str, round: &mut Round) -> Result<Infallible, Error> {
    let mut client = Client::open(uri)?;
    client.0.call(1, &Method::TxSelect)?;
    client.consume(queue, 1000)?;
    loop {
        match client.next()? {
            Some(delivery) => round.deliveries.push(delivery),
            None => round.committed = round.acked,
        }
        if round.committed == round.acked && round.acked < round.deliveries.len() {
            round.acked = round.deliveries.len();
            client.ack_through(round.deliveries[round.acked - 1].tag);
            client.0.outbox.method(1, &Method::TxCommit);
        }
    }
}

fn ended_by_the_kill(Err(error): Result<Infallible, Error>) {
    assert!(matches!(error, Error::Io(_) | Error::HungUp), "{error}");
}

#[test]
fn kills_under_load_lose_damage_repeat_and_reorder_nothing() {
    let rounds = std::env::var("ROUNDS").map_or(4, |rounds| rounds.parse::<u64>().expect("ROUNDS is a number"));
    let (mut broker, mut rng, mut total) = (Broker::new(1), Rng::with_seed(rounds), 0);
    let mut queues: Vec<_> = (0..QUEUES).map(|at| (format!("queue-{at}"), History::default())).collect();
    for number in 0..rounds {
        if number % 4 == 3 {
            // This kill lands anywhere in the recovery or the change of cores, or after them.
            broker.cores = rng.usize(1..8);
            broker.spawn();
            thread::sleep(Duration::from_millis(rng.u64(0..100)));
            broker.kill();
        }
        broker.cores = [4, 1, 7, 2, 2, 3][number as usize % 6];
        broker.start();
        let (uri, (progress, confirms)) = (&broker.uri(), mpsc::channel());
        queues.iter().for_each(|(queue, _)| _ = Client::open(uri).unwrap().declare(queue).unwrap());
        thread::scope(|scope| {
            for (queue, history) in &mut queues {
                let (progress, has_consumer) = (progress.clone(), rng.u8(0..4) > 0);
                let (queue, first) = (&*queue, number << 32);
                scope.spawn(move || {
                    let (mut round, mut confirmed) = (Round::default(), 0);
                    thread::scope(|scope| {
                        has_consumer.then(|| scope.spawn(|| ended_by_the_kill(consume(uri, queue, &mut round))));
                        ended_by_the_kill(publish(uri, queue, first, &mut confirmed, &progress));
                    });
                    history.owed.extend(first..first + confirmed);
                    history.check(&round);
                });
            }
            drop(progress);
            total += confirms.iter().take(rng.usize(1..600)).count();
            assert!(broker.is_running());
            broker.kill();
        });
    }
    broker.start();
    for (queue, history) in &mut queues {
        let deliveries = contents(&broker.uri(), queue);
        history.check(&Round { acked: deliveries.len(), committed: 0, deliveries });
        assert_eq!(history.owed.first(), None, "a confirmed message was lost");
    }
    println!("{rounds} kills, {total} batches of confirms");
}

#[test]
fn redelivered_is_exact_after_a_stop_and_set_after_a_kill() {
    let mut broker = Broker::new(2).started();
    let mut client = Client::confirming(&broker.uri()).unwrap();
    client.declare("work").unwrap();
    client.publish_each("work", 0..5, 100);
    client.consume("work", 2).unwrap();
    (0..2).for_each(|_| _ = client.next().unwrap());
    broker.stop();

    for expected in [[true, true, false, false, false], [true; 5]] {
        broker.cores = 3;
        broker.start();
        let flags: Vec<_> = contents(&broker.uri(), "work").iter().map(|delivery| delivery.redelivered).collect();
        assert_eq!(flags, expected);
        broker.kill();
    }
}
