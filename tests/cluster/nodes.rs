//! The nodes of one cluster. They have fixed ports, on loopback addresses that no other test uses.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut, Range};
use std::sync::atomic::{AtomicU16, Ordering};

use leveret::wire::{Method, Value};
use serde_json::Value as Json;

use crate::client::{Client, Delivery, Heard};
use crate::http::Http;
use crate::support::{Broker, eventually};
use crate::table;

pub const SECRET: &str = "a secret for the tests";

pub struct Nodes {
    pub brokers: Vec<Broker>,
    port: u16,
}

impl Index<usize> for Nodes {
    type Output = Broker;

    fn index(&self, node: usize) -> &Broker {
        &self.brokers[node]
    }
}

impl IndexMut<usize> for Nodes {
    fn index_mut(&mut self, node: usize) -> &mut Broker {
        &mut self.brokers[node]
    }
}

pub fn host(node: usize) -> String {
    let [low, high, ..] = std::process::id().to_le_bytes();
    format!("127.{}.{low}.{}", high.max(1), node + 1)
}

/// Gives a broker the settings of a cluster's node, from its next start on.
pub fn enlist(broker: &mut Broker, own: &str, peers: &[String]) {
    std::fs::write(broker.home().join("secret"), SECRET).unwrap();
    let settings =
        [("CLUSTER", own), ("PEERS", &peers.join(",")), ("CLUSTER_SECRET_FILE", "secret"), ("HTTP", "127.0.0.1:0")];
    broker.environment.extend(settings.map(|(name, value)| (format!("LEVERET_{name}").into(), value.into())));
}

impl Nodes {
    /// One for each core count. None has started yet.
    pub fn new(cores: &[usize]) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(26200);
        let brokers = cores.iter().map(|cores| Broker::new(*cores)).collect();
        let mut nodes = Self { brokers, port: NEXT_PORT.fetch_add(1, Ordering::Relaxed) };
        (0..cores.len()).for_each(|node| nodes.enlist(node, 0..cores.len()));
        nodes
    }

    pub fn three() -> Self {
        Self::new(&[1, 2, 1]).started()
    }

    pub fn enlist(&mut self, node: usize, peers: impl IntoIterator<Item = usize>) {
        let (own, peers) = (self.address(node), Vec::from_iter(peers.into_iter().map(|peer| self.address(peer))));
        enlist(&mut self[node], &own, &peers);
    }

    pub fn address(&self, node: usize) -> String {
        format!("{}:{}", host(node), self.port)
    }

    fn name(&self, node: usize) -> Json {
        format!("leveret@{}", self.address(node)).into()
    }

    /// Starts those that do not run, and waits until each is a member of every group.
    pub fn started(mut self) -> Self {
        self.start_all();
        self.wait_for_members(0, 0..self.brokers.len());
        self
    }

    pub fn start_all(&mut self) {
        for broker in &mut self.brokers {
            if !broker.is_running() {
                broker.spawn();
            }
        }
        self.brokers.iter().for_each(|broker| _ = broker.address("AMQP"));
    }

    pub fn wipe(&mut self, node: usize) {
        std::fs::remove_dir_all(self[node].data()).unwrap();
    }

    pub fn client(&self, node: usize) -> Client {
        Client::open(&self[node].uri()).unwrap()
    }

    pub fn publisher(&self, node: usize) -> Client {
        Client::confirming(&self[node].uri()).unwrap()
    }

    pub fn consumer(&self, node: usize, queue: &str, prefetch: u16) -> Client {
        let mut client = self.client(node);
        client.consume(queue, prefetch).unwrap();
        client
    }

    pub fn reader(&self, node: usize, stream: &str, offset: &str) -> Client {
        let (mut client, arguments) =
            (self.client(node), table(&[("x-stream-offset", Value::Text(offset.as_bytes()))]));
        client.consume_with(stream, u16::MAX, arguments.as_table()).unwrap();
        client
    }

    pub fn http(&self, node: usize) -> Http {
        Http::guest(&self[node])
    }

    /// Says how many messages are ready.
    pub fn declare(&self, node: usize, queue: &str, arguments: &[(&str, Value<'_>)]) -> u32 {
        self.client(node).declare_with(queue, table(arguments).as_table()).unwrap()
    }

    /// Publishes these messages, and waits until all are confirmed.
    pub fn fill(&self, node: usize, queue: &str, numbers: Range<u64>, len: usize) {
        let (mut client, count) = (self.publisher(node), numbers.end - numbers.start);
        numbers.for_each(|number| client.publish(queue, number, len));
        while client.confirmed().unwrap() < count {}
    }

    /// Takes what the queue holds, which must be this many messages, and leaves them unacked.
    pub fn contents(&self, node: usize, queue: &str, count: usize) -> Vec<Delivery> {
        let mut consumer = self.consumer(node, queue, 0);
        let deliveries = take_new(&mut consumer, count);
        assert_is_drained(&mut consumer, queue);
        deliveries
    }

    /// Waits until each group of three nodes is led by the one that keeps the lead, so that it does not move again.
    pub fn wait_for_balance(&self) {
        let is_settled = |group: &Json| {
            let slot = group["name"].as_str().unwrap().parse::<usize>();
            slot.ok().is_none_or(|slot| group["leader"] == self.name(slot % 3))
        };
        eventually("the leaders to settle", || self.groups(0).iter().all(is_settled).then_some(()));
        self.wait_for_members(0, 0..3);
    }

    /// Kills the queue's leader, and names it and the two survivors.
    pub fn kill_leader(&mut self, queue: &str) -> [usize; 3] {
        let roles = self.roles(queue);
        self[roles[0]].kill();
        roles
    }

    /// The leader, and the two others.
    pub fn roles(&self, queue: &str) -> [usize; 3] {
        self.wait_for_balance();
        let name = self.http(0).get(&format!("queues/%2f/{queue}"))["leader"].take();
        let leader = (0..3).find(|node| self.name(*node) == name).unwrap();
        [leader, (leader + 1) % 3, (leader + 2) % 3]
    }

    /// Waits until the cluster consists of these nodes, and each group has all its replicas among them, up to date.
    pub fn wait_for_members(&self, asked: usize, members: impl IntoIterator<Item = usize>) {
        let names: Vec<_> = members.into_iter().map(|node| self.name(node)).collect();
        eventually("the replicas to be in place", || {
            let is_whole = |group: &Json| {
                let (members, count) = (group["members"].as_array().unwrap(), names.len());
                let is_in_step =
                    |name: &Json| names.contains(name) && group["replica_lag"][name.as_str().unwrap()] == 0;
                members.len() == if group["name"] == "topology" { count } else { count.min(3) }
                    && members.iter().all(is_in_step)
            };
            self.groups(asked).iter().all(is_whole).then_some(())
        });
    }

    /// The term of each group, which rises with each election.
    pub fn terms(&self, asked: usize) -> Vec<Json> {
        self.groups(asked).iter().map(|group| group["term"].clone()).collect()
    }

    fn groups(&self, asked: usize) -> Vec<Json> {
        serde_json::from_value(self.http(asked).get("cluster/status")["groups"].take()).unwrap()
    }
}

/// The consumer, which has room, gets nothing new before the answer to a question that goes through its queue.
#[track_caller]
pub fn assert_is_drained(consumer: &mut Client, queue: &str) {
    let (queue, no, arguments) = (queue.as_bytes(), false, Default::default());
    let count = Method::QueueDeclare {
        queue,
        passive: true,
        durable: no,
        exclusive: no,
        auto_delete: no,
        no_wait: no,
        arguments,
    };
    consumer.0.outbox.method(1, &count);
    while let Some(delivery) = consumer.next().unwrap() {
        assert!(delivery.redelivered, "{delivery:?} is one too many");
    }
}

/// The next deliveries, without those that come again because the lead has moved meanwhile.
pub fn take_new(consumer: &mut Client, count: usize) -> Vec<Delivery> {
    let mut seen = BTreeSet::new();
    let all = std::iter::repeat_with(|| consumer.take(1)[0]);
    all.filter(|delivery| seen.insert(delivery.number) || !delivery.redelivered).take(count).collect()
}

/// Whether the next publish is confirmed rather than nacked.
pub fn is_taken(publisher: &mut Client, queue: &str, number: u64) -> bool {
    publisher.publish(queue, number, 8);
    matches!(publisher.hear().unwrap(), Heard::Confirm { is_ack: true, .. })
}
