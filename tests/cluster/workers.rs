//! The checker's clients. Each stays with its node, and connects again when it loses its connection.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::Duration;

use leveret::client::Error;
use leveret::wire::{Method, Value};

use crate::client::{Client, Heard};
use crate::history::{CONNECTION_STEP, History};
use crate::network::Network;
use crate::table;

const PAUSE: Duration = Duration::from_millis(10);
/// How many rounds of publishes, one to each queue, may be unconfirmed.
const WINDOW: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Quorum,
    /// A quorum queue with one consumer, which acks in transactions.
    Transacted,
    Stream,
    Mirrored,
    Classic,
}

/// Neighbours are led by different nodes. Large bodies outrun the log, so that a node that was away needs a snapshot.
pub const QUEUES: [(&str, Kind, usize); 8] = [
    ("quorum-large", Kind::Quorum, 8000),
    ("quorum-small", Kind::Quorum, 40),
    ("transacted", Kind::Transacted, 100),
    ("stream-a", Kind::Stream, 16),
    ("stream-b", Kind::Stream, 100),
    ("stream-c", Kind::Stream, 1000),
    ("mirrored", Kind::Mirrored, 4000),
    ("classic", Kind::Classic, 100),
];

#[derive(Default)]
pub struct Scene {
    pub network: Option<Network>,
    pub uris: Vec<String>,
    pub histories: [Mutex<History>; QUEUES.len()],
    pub connections: AtomicU64,
    /// How many publishes through each node have been confirmed.
    pub progress: [AtomicU64; 3],
    pub is_published: AtomicBool,
    pub is_over: AtomicBool,
}

impl Scene {
    pub fn within<T: Send>(&self, node: usize, act: impl FnOnce() -> T + Send) -> T {
        match &self.network {
            Some(network) => network.within(node, act),
            None => act(),
        }
    }

    pub fn history(&self, queue: usize) -> MutexGuard<'_, History> {
        self.histories[queue].lock().unwrap()
    }

    /// Repeats the work until it succeeds or `is_done`. Only a dead node or an unreachable queue is an excuse.
    pub fn persist(&self, node: usize, is_done: &AtomicBool, work: impl Fn(Client) -> Result<(), Error> + Sync) {
        self.within(node, || {
            while !is_done.load(Relaxed) {
                match Client::open(&self.uris[node]).and_then(&work) {
                    Ok(()) => return,
                    Err(Error::Io(_) | Error::HungUp | Error::Closed { code: 320 | 404, .. }) => sleep(5 * PAUSE),
                    Err(Error::Closed { code: 406, text, .. }) if text.contains("acks of this transaction") => {}
                    Err(error) => return self.history(0).violations.push(format!("a client of node {node}: {error}")),
                }
            }
        });
    }

    /// It ends only when all that it has sent is answered.
    pub fn publish(&self, node: usize, mut client: Client) -> Result<(), Error> {
        client.0.call(1, &Method::ConfirmSelect { no_wait: false })?;
        let first = self.connections.fetch_add(1, Relaxed) * CONNECTION_STEP;
        let (mut number, mut open) = (first, VecDeque::new());
        loop {
            let is_last = self.is_published.load(Relaxed);
            for (queue, (name, _, len)) in QUEUES.into_iter().enumerate() {
                number += 1;
                self.history(queue).send(number);
                client.publish(name, number, len);
                open.push_back((queue, number));
            }
            client.0.flush()?;
            while open.len() > if is_last { 0 } else { WINDOW * QUEUES.len() } {
                let Heard::Confirm { tag, is_ack } = client.hear()? else { panic!("a publisher hears only confirms") };
                while let Some((queue, number)) = open.pop_front_if(|(_, number)| *number <= first + tag) {
                    self.history(queue).answer(number, is_ack);
                    self.progress[node].fetch_add(is_ack.into(), Relaxed);
                }
            }
            if is_last {
                return Ok(());
            }
            sleep(PAUSE);
        }
    }

    pub fn consume(&self, queue: usize, mut client: Client) -> Result<(), Error> {
        let (name, kind, _) = QUEUES[queue];
        if kind == Kind::Transacted {
            client.0.call(1, &Method::TxSelect)?;
        }
        let offset = [("x-stream-offset", Value::I64(self.history(queue).stream.len() as i64))];
        client.consume_with(name, 200, table(if kind == Kind::Stream { &offset } else { &[] }).as_table())?;
        let (mut unacked, mut committing, mut last_offset) = (Vec::new(), Vec::new(), None);
        loop {
            match client.hear()? {
                Heard::Delivery(delivery) => {
                    let mut history = self.history(queue);
                    history.deliver(delivery);
                    if std::mem::replace(&mut last_offset, delivery.offset)
                        .is_some_and(|it| Some(it + 1) != last_offset)
                    {
                        history.violations.push(format!("a reader has jumped to {delivery:?}"));
                    }
                    unacked.push(delivery);
                }
                Heard::CommitOk => self.history(queue).finished.extend(committing.drain(..)),
                Heard::Cancel if kind == Kind::Classic => return Err(Error::HungUp),
                other => panic!("the consumer of {name} has heard {other:?}"),
            }
            // Some messages are always held, so that a fault finds them unacked.
            if unacked.len() >= 10 && committing.is_empty() {
                let acked: Vec<_> = unacked.drain(..unacked.len() - 3).collect();
                client.ack_through(acked[acked.len() - 1].tag);
                if kind == Kind::Transacted {
                    committing.extend(acked.iter().map(|delivery| delivery.number));
                    client.0.outbox.method(1, &Method::TxCommit);
                }
            }
        }
    }
}
