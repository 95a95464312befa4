//! The checker: clients on every node keep a history while nodes are killed, stopped and cut off at random.
//! `scripts/chaos` runs it at length.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::Duration;

use fastrand::Rng;
use leveret::wire::Value;
use rustix::process::Signal;
use serde_json::json;

use crate::client::Client;
use crate::network::Network;
use crate::nodes::{Nodes, enlist, host};
use crate::support::eventually;
use crate::workers::{Kind, QUEUES, Scene};
use crate::{QUORUM, STREAM, table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Stall,
    Terminate,
    /// The rest need namespaces. The node hears nobody and nobody hears it.
    Isolate,
    Mute,
    Deafen,
    /// Only the wire to its neighbour fails, in both directions or in one.
    CutPair,
    CutOneWay,
}

impl Fault {
    const ALL: [Self; 9] = {
        use Fault::*;
        [Kill, Stall, Terminate, Kill, Isolate, Mute, Deafen, CutPair, CutOneWay]
    };

    fn wires(self, node: usize) -> Vec<(usize, usize)> {
        let (one, other) = ((node + 1) % 3, (node + 2) % 3);
        match self {
            Self::Kill | Self::Stall | Self::Terminate => Vec::new(),
            Self::Isolate => vec![(node, one), (node, other), (one, node), (other, node)],
            Self::Mute => vec![(node, one), (node, other)],
            Self::Deafen => vec![(one, node), (other, node)],
            Self::CutPair => vec![(node, one), (one, node)],
            Self::CutOneWay => vec![(node, one)],
        }
    }

    fn begin(self, node: usize, nodes: &mut Nodes, scene: &Scene) {
        match self {
            Self::Kill => nodes[node].kill(),
            Self::Stall => nodes[node].signal(Signal::STOP),
            Self::Terminate => nodes[node].stop(),
            _ => self.wires(node).into_iter().for_each(|(from, to)| scene.network.as_ref().unwrap().cut(from, to)),
        }
    }

    fn end(self, node: usize, nodes: &mut Nodes, scene: &Scene, rng: &mut Rng) {
        match self {
            Self::Kill | Self::Terminate => {
                nodes[node].cores = rng.usize(1..=2);
                scene.within(node, || nodes[node].spawn());
            }
            Self::Stall => nodes[node].signal(Signal::CONT),
            _ => self.wires(node).into_iter().for_each(|(from, to)| scene.network.as_ref().unwrap().mend(from, to)),
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

fn start_all(nodes: &mut Nodes, scene: &Scene) {
    (0..3).for_each(|node| scene.within(node, || nodes[node].spawn()));
    nodes.start_all();
}

fn set_up() -> (Scene, Nodes) {
    let (network, mut nodes) = (Network::new(), Nodes::new(&[1, 2, 1]));
    let amqp = |node| format!("{}:6200", host(node));
    let scene =
        Scene { network, uris: (0..3).map(|node| format!("amqp://{}", amqp(node))).collect(), ..Scene::default() };
    let peers: Vec<_> = (0..3).map(|node| format!("{}:26200", Network::host(node))).collect();
    for (node, broker) in nodes.brokers.iter_mut().enumerate() {
        broker.environment.insert("LEVERET_AMQP".into(), amqp(node).into());
        broker.environment.insert("LEVERET_LOG".into(), "debug".into());
        scene.network.iter().for_each(|_| enlist(broker, &peers[node], &peers));
    }
    start_all(&mut nodes, &scene);
    scene.within(0, || {
        nodes.http(0).put("policies/%2f/ha", json!({ "pattern": "^mirrored$", "definition": { "ha-mode": "all" } }));
        for (name, kind, _) in QUEUES {
            nodes.declare(0, name, arguments(kind));
        }
    });
    (scene, nodes)
}

fn arguments(kind: Kind) -> &'static [(&'static str, Value<'static>)] {
    match kind {
        Kind::Quorum | Kind::Transacted => &[QUORUM, ("x-delivery-limit", Value::I32(-1))],
        Kind::Stream => &[STREAM],
        Kind::Mirrored | Kind::Classic => &[],
    }
}

#[track_caller]
fn assert_sound(scene: &Scene) {
    for (queue, (name, ..)) in QUEUES.iter().enumerate() {
        let violations: Vec<_> = scene.history(queue).violations.iter().take(10).cloned().collect();
        assert!(violations.is_empty(), "{name}: {violations:#?}");
    }
}

/// Until a whole window of publishes through every node is confirmed.
fn wait_for_progress(nodes: &mut Nodes, scene: &Scene) {
    let before = scene.progress.each_ref().map(|count| count.load(Relaxed));
    eventually("confirms through every node", || {
        assert_sound(scene);
        assert!(nodes.brokers.iter_mut().all(|broker| broker.is_running()), "a node has ended by itself");
        scene.progress.iter().zip(before).all(|(count, before)| count.load(Relaxed) > before + 300).then_some(())
    });
}

/// One fault at a time, or two that leave no majority. Some are over before anybody has noticed, and some outlast the
/// links. The next may come before the cluster has recovered.
fn do_harm(nodes: &mut Nodes, scene: &Scene, count: usize, rng: &mut Rng) -> BTreeMap<Fault, usize> {
    let (mut counts, mut deck) = (BTreeMap::new(), Vec::new());
    while counts.values().sum::<usize>() < count {
        let (first, mut faults) = (rng.usize(..3), Vec::new());
        for node in [first, (first + 1) % 3].into_iter().take(if rng.u8(..4) == 0 { 2 } else { 1 }) {
            if deck.is_empty() {
                deck.extend(Fault::ALL.into_iter().filter(|it| scene.network.is_some() || it.wires(0).is_empty()));
                rng.shuffle(&mut deck);
            }
            faults.extend(deck.pop().map(|fault| (fault, node)));
        }
        for (fault, node) in &faults {
            let longest_ms = [300, 2500, 2500, 8000][rng.usize(..4)];
            let lasts = Duration::from_millis(rng.u64(..longest_ms));
            println!("{fault:?} node {node}, then {lasts:?}");
            // Until it serves, a process may not have its signal handlers.
            if *fault == Fault::Terminate {
                nodes[*node].address("AMQP");
            }
            fault.begin(*node, nodes, scene);
            *counts.entry(*fault).or_default() += 1;
            sleep(lasts);
        }
        faults.into_iter().for_each(|(fault, node)| fault.end(node, nodes, scene, rng));
        if rng.u8(..3) > 0 {
            wait_for_progress(nodes, scene);
        }
    }
    counts
}

/// Ends the workers, also when the test fails.
struct Curtain<'a>(&'a Scene, &'a mut Nodes);

impl Drop for Curtain<'_> {
    fn drop(&mut self) {
        [&self.0.is_published, &self.0.is_over].iter().for_each(|flag| flag.store(true, Relaxed));
        for broker in &mut self.1.brokers {
            if broker.is_running() {
                broker.kill();
            }
        }
    }
}

/// Reads what the queues hold in the end, streams from their start.
fn read_all(scene: &Scene) -> Result<(), leveret::client::Error> {
    for (queue, (name, kind, _)) in QUEUES.into_iter().enumerate() {
        let mut client = Client::open(&scene.uris[0])?;
        let count = client.declare_with(name, table(arguments(kind)).as_table())?;
        assert!(count as usize >= scene.history(queue).stream.len(), "{name} has shrunk");
        client.consume_with(name, 1000, table(&[("x-stream-offset", Value::I64(0))]).as_table())?;
        for _ in 0..count {
            let delivery = client.take(1)[0];
            scene.history(queue).deliver(delivery);
            client.ack_through(delivery.tag);
        }
    }
    Ok(())
}

#[test]
fn nothing_is_lost_invented_or_doubled_through_faults() {
    let ((scene, mut nodes), seed) = (set_up(), setting("SEED").unwrap_or_else(|| fastrand::u64(..)));
    println!("SEED={seed}, {} namespaces", if scene.network.is_some() { "with" } else { "without" });
    assert!(scene.network.is_some() || setting("FAULTS").is_none(), "a long run needs to create network namespaces");
    let counts = scope(|threads| {
        let (scene, Curtain(_, nodes)) = (&scene, &mut Curtain(&scene, &mut nodes));
        let publisher = |node| move || scene.persist(node, &scene.is_published, |client| scene.publish(node, client));
        let publishers = [0, 1, 2].map(|node| threads.spawn(publisher(node)));
        for (queue, (_, kind, _)) in QUEUES.into_iter().enumerate() {
            for node in (queue..).take(if kind == Kind::Transacted { 1 } else { 2 }).map(|node| node % 3) {
                threads.spawn(move || scene.persist(node, &scene.is_over, |client| scene.consume(queue, client)));
            }
        }
        wait_for_progress(nodes, scene);
        let counts = do_harm(nodes, scene, setting("FAULTS").unwrap_or(6) as usize, &mut Rng::with_seed(seed));
        wait_for_progress(nodes, scene);
        scene.is_published.store(true, Relaxed);
        publishers.into_iter().for_each(|publisher| publisher.join().unwrap());
        for (queue, (name, ..)) in QUEUES.iter().enumerate() {
            eventually(&format!("all confirmed messages of {name}"), || {
                assert_sound(scene);
                scene.history(queue).owed.is_empty().then_some(())
            });
        }
        counts
    });
    start_all(&mut nodes, &scene);
    scene.within(0, || read_all(&scene)).unwrap();
    assert_sound(&scene);
    println!("{} faults: {counts:?}", counts.values().sum::<usize>());
    for (queue, (name, ..)) in QUEUES.iter().enumerate() {
        let it = scene.history(queue);
        println!("{name}: {} confirmed, {} nacked, {} redelivered", it.confirmed.len(), it.nacked, it.repeats);
    }
}
