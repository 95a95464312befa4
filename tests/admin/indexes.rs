//! The indexes over bindings, which a replica builds when it first routes and keeps up from then on.

use leveret::base::{Name, QueueId, hasher};
use leveret::topology::{Binding, Destination, ExchangeDef, ExchangeKind, QueueDef, Request, Routes, Topology};
use leveret::wire::{Properties, TableBuf, Value};

const KINDS: [ExchangeKind; 4] =
    [ExchangeKind::Direct, ExchangeKind::Topic, ExchangeKind::Headers, ExchangeKind::ConsistentHash];

fn headers(rng: &mut fastrand::Rng) -> TableBuf {
    (0..rng.usize(0..3)).map(|_| (["a", "b"][rng.usize(0..2)], Value::I64(rng.i64(0..2)))).collect()
}

fn any_request(rng: &mut fastrand::Rng, topology: &Topology) -> Request {
    let (vhost, number) = (Name::from("/"), rng.usize(0..KINDS.len()));
    let [name, other, key] = [number, rng.usize(0..4), rng.usize(1..3)].map(|it| Name::from(&*it.to_string()));
    let (durable, auto_delete, mut arguments) = (true, false, TableBuf::default());
    let current = topology.vhost(&vhost).unwrap();
    let bound = current.bindings().nth(rng.usize(0..20));
    match (rng.usize(0..30), current.find_queue(&name), bound) {
        (0, Some(def), _) => Request::DeleteQueue(def.clone()),
        (1, ..) => Request::DeleteExchange { vhost, name, if_unused: false },
        (2..8, _, Some(binding)) => Request::Unbind(binding.clone()),
        (..10, ..) => {
            let def = QueueDef { id: QueueId(0), vhost, name, durable, auto_delete, owner: None, arguments };
            Request::DeclareQueue(def.into())
        }
        (10..14, ..) => {
            let (kind, internal, holder) = (KINDS[number], false, None);
            let def = ExchangeDef { vhost, name, kind, durable, auto_delete, internal, arguments, holder };
            Request::DeclareExchange(def.into())
        }
        _ => {
            arguments = headers(rng);
            arguments.push("x-match", Value::Text([b"all", b"any"][rng.usize(0..2)]));
            let destination = if rng.u8(..5) == 0 { Destination::Exchange(other) } else { Destination::Queue(other) };
            Request::Bind(Binding { vhost, source: name, destination, key, arguments }.into())
        }
    }
}

#[test]
fn an_index_that_follows_the_changes_routes_like_a_new_one() {
    let mut reached = 0;
    for seed in 0..20 {
        let (mut rng, mut routing) = (fastrand::Rng::with_seed(seed), Topology::new(1, hasher(seed)));
        routing.decide(&Request::AddVhost("/".into())).unwrap().iter().for_each(|it| drop(routing.apply(it)));
        let mut idle = routing.clone();
        for _ in 0..500 {
            for change in routing.decide(&any_request(&mut rng, &routing)).unwrap_or_default() {
                assert_eq!(routing.apply(&change), idle.apply(&change));
            }
            let (exchange, key, headers) = ([rng.u8(b'0'..b'4')], [rng.u8(b'1'..b'3')], headers(&mut rng));
            let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
            let [followed, new] = [&routing, &idle.clone()].map(|topology| {
                let mut routes = Routes::new(hasher(seed));
                topology.vhost(b"/").unwrap().route(&exchange, &[&key], &properties, &mut routes);
                routes.queues
            });
            assert_eq!(followed, new, "seed {seed}");
            reached += new.len();
        }
    }
    assert!(reached > 1000, "{reached}");
}
