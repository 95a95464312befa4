//! What routing one message costs, by the type of the exchange and the number of its bindings.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use leveret::base::{Name, QueueId, hasher};
use leveret::topology::{Binding, Destination, QueueDef, Request, Routes, Topology};
use leveret::wire::{Properties, TableBuf, Value};

const QUEUES: usize = 100;

fn meet(topology: &mut Topology, request: Request) {
    topology.decide(&request).unwrap().iter().for_each(|change| drop(topology.apply(change)));
}

fn headers(number: usize) -> TableBuf {
    [("region", Value::I64(number as i64 % 7)), ("shop", Value::I64(number as i64))].into_iter().collect()
}

fn bound(exchange: &str, bindings: usize, key: fn(usize) -> String) -> Topology {
    let (mut topology, vhost) = (Topology::new(1, hasher(1)), Name::from("/"));
    let queue = |number: usize| Name::from(format!("queue-{}", number % QUEUES).as_str());
    meet(&mut topology, Request::AddVhost(vhost.clone()));
    for name in (0..QUEUES).map(queue) {
        let (id, vhost, arguments) = (QueueId::TOPOLOGY, vhost.clone(), TableBuf::default());
        let def = QueueDef { id, vhost, name, durable: false, auto_delete: false, owner: None, arguments };
        meet(&mut topology, Request::DeclareQueue(def.into()));
    }
    for number in 0..bindings {
        let (vhost, source, key) = (vhost.clone(), exchange.into(), key(number).as_str().into());
        let arguments = if exchange == "amq.headers" { headers(number) } else { TableBuf::default() };
        let binding = Binding { vhost, source, destination: Destination::Queue(queue(number)), key, arguments };
        meet(&mut topology, Request::Bind(binding.into()));
    }
    topology
}

fn routing(criterion: &mut Criterion) {
    let exact: fn(usize) -> String = |number| format!("orders.{number}.eu.paid");
    let wild: fn(usize) -> String = |number| format!("*.{number}.#");
    for (exchange, binding_key) in [("amq.direct", exact), ("amq.topic", wild), ("amq.headers", exact)] {
        let mut group = criterion.benchmark_group(exchange);
        for bindings in [10, 10_000] {
            let (topology, mut routes) = (bound(exchange, bindings, binding_key), Routes::new(hasher(2)));
            let messages: Vec<_> = (0..bindings).map(|number| (exact(number), headers(number))).collect();
            let (vhost, mut messages) = (topology.vhost(b"/").unwrap(), messages.iter().cycle());
            group.bench_function(BenchmarkId::from_parameter(bindings), |bencher| {
                bencher.iter(|| {
                    let (key, headers) = messages.next().unwrap();
                    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
                    vhost.route(exchange.as_bytes(), &[key.as_bytes()], &properties, &mut routes);
                    assert_eq!(black_box(&routes.queues).len(), 1);
                });
            });
        }
    }
}

criterion_group!(benches, routing);
criterion_main!(benches);
