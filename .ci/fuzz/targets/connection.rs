//! Two clients against a shard. The input picks valid methods, alters their bytes, cuts them up and lets time pass.

#![no_main]

#[allow(dead_code)]
#[path = "../../../tests/simulation/disk.rs"]
mod disk;

use leveret::base::{ConnectionId, Time};
use leveret::shard::{self, Settings, Shard};
use leveret::stats::Endpoints;
use leveret::store::{self, Job, Tuning};
use leveret::topology::{Hashing, Password};
use leveret::wire::{LongStr, Method, Properties, Table, TableBuf, Value, frame};

const NAMES: [&[u8]; 4] = [b"a", b"b", b"", b"amq.rabbitmq.reply-to"];
const KINDS: [&[u8]; 6] = [b"direct", b"fanout", b"topic", b"headers", b"x-consistent-hash", b"x-delayed-message"];
const ARGUMENTS: [(&str, Value<'_>); 21] = [
    ("x-queue-type", Value::Text(b"quorum")),
    ("x-queue-type", Value::Text(b"stream")),
    ("x-message-ttl", Value::I64(5)),
    ("x-expires", Value::I64(50)),
    ("x-max-length", Value::I64(2)),
    ("x-max-length-bytes", Value::I64(9)),
    ("x-overflow", Value::Text(b"reject-publish-dlx")),
    ("x-dead-letter-exchange", Value::Text(b"")),
    ("x-dead-letter-exchange", Value::Text(b"a")),
    ("x-max-priority", Value::I64(2)),
    ("x-single-active-consumer", Value::Bool(true)),
    ("x-delivery-limit", Value::I64(1)),
    ("x-delayed-retry-type", Value::Text(b"all")),
    ("x-delayed-retry-min", Value::I64(5)),
    ("x-message-deduplication", Value::Bool(true)),
    ("x-deduplication-header", Value::I64(1)),
    ("x-group-header", Value::Text(b"x-delay")),
    ("x-delayed-type", Value::Text(b"topic")),
    ("x-delay", Value::I64(40)),
    ("x-stream-offset", Value::Text(b"first")),
    ("alternate-exchange", Value::Text(b"b")),
];

fn handshake() -> Vec<u8> {
    let (mut out, response) = (frame::PROTOCOL_HEADER.to_vec(), LongStr(b"\0guest\0guest"));
    Method::ConnectionStartOk { properties: Table::default(), mechanism: b"PLAIN", response, locale: b"" }
        .encode(0, &mut out);
    Method::ConnectionTuneOk { channel_max: 2, frame_max: 4096, heartbeat: 1 }.encode(0, &mut out);
    Method::ConnectionOpen { vhost: b"/", capabilities: b"", insist: false }.encode(0, &mut out);
    (1..=2).for_each(|channel| Method::ChannelOpen.encode(channel, &mut out));
    out
}

fn frames(which: u8, channel: u16, bits: u8, chosen: &[u8]) -> Vec<u8> {
    let table: TableBuf = chosen.iter().filter_map(|at| ARGUMENTS.get(usize::from(*at) % 32).copied()).collect();
    let ([a, b, c, d], arguments, mut out) =
        ([4, 5, 6, 7].map(|bit| bits >> bit & 1 == 1), table.as_table(), Vec::new());
    let (queue, other, tag, no_wait) =
        (NAMES[usize::from(bits & 3)], NAMES[usize::from(bits >> 2 & 3)], u64::from(bits & 15), d);
    let (exchange, kind, routing_key) = (other, KINDS[usize::from(chosen[0]) % KINDS.len()], queue);
    let methods = [
        Method::QueueDeclare { queue, passive: false, durable: a, exclusive: b, auto_delete: c, no_wait, arguments },
        Method::ExchangeDeclare {
            exchange,
            kind,
            passive: false,
            durable: a,
            auto_delete: b,
            internal: c,
            no_wait,
            arguments,
        },
        Method::QueueBind { queue, exchange, routing_key, no_wait, arguments },
        Method::QueueUnbind { queue, exchange, routing_key, arguments },
        Method::ExchangeBind { destination: queue, source: exchange, routing_key, no_wait, arguments },
        Method::ExchangeDelete { exchange, if_unused: a, no_wait },
        Method::QueuePurge { queue, no_wait },
        Method::QueueDelete { queue, if_unused: a, if_empty: b, no_wait },
        Method::BasicQos { prefetch_size: 0, prefetch_count: tag as u16, global: a },
        Method::BasicConsume {
            queue,
            consumer_tag: other,
            no_local: false,
            no_ack: a,
            exclusive: b,
            no_wait,
            arguments,
        },
        Method::BasicCancel { consumer_tag: other, no_wait },
        Method::BasicGet { queue, no_ack: a },
        Method::BasicAck { tag, multiple: a },
        Method::BasicNack { tag, multiple: a, requeue: b },
        Method::BasicReject { tag, requeue: a },
        Method::BasicRecover { requeue: true },
        Method::ConfirmSelect { no_wait },
        Method::TxSelect,
        Method::TxCommit,
        Method::TxRollback,
        Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 },
        Method::ChannelCloseOk,
        Method::ChannelOpen,
    ];
    if let Some(method) = methods.get(usize::from(which)) {
        method.encode(channel, &mut out);
    } else if which == 31 {
        Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 }.encode(0, &mut out);
    } else {
        Method::BasicPublish { exchange, routing_key, mandatory: a, immediate: false }.encode(channel, &mut out);
        let (mut encoded, body) = (Vec::new(), vec![7; usize::from(which - 23).pow(5) / 3]);
        let (headers, delivery_mode, expiration) = (Some(arguments), b.then_some(2), c.then_some(&b"7"[..]));
        let reply_to = d.then_some(NAMES[3]);
        Properties { headers, delivery_mode, expiration, reply_to, priority: Some(which % 8), ..Default::default() }
            .encode(&mut encoded);
        frame::encode_header(channel, body.len(), &encoded, &mut out);
        frame::encode_body(channel, &body, 4096, &mut out, |out, piece| out.extend_from_slice(piece));
    }
    out
}

fn turn(shard: &mut Shard, clients: &[ConnectionId], reads: bool) {
    shard.finish_turn().unwrap();
    for job in shard.take_jobs().collect::<Vec<_>>() {
        match job {
            Job::Sync(_) => shard.synced(),
            Job::Warm(path, range) => shard.warmed(path, range),
            Job::Remove(_) => {}
        }
    }
    drop(shard.take_notices());
    shard.take_stirred(&mut Vec::new());
    for id in clients.iter().filter(|_| reads) {
        shard.write(*id, &mut Vec::new(), |slices| Ok(slices.iter().map(|slice| slice.len()).sum())).ok();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let tuning = Tuning { segment_bytes: 16384, headroom_bytes: 1024, resident_bytes: 8192, ..Tuning::for_cores(1) };
    let stores = disk::MemoryDisk::default().with_setup(tuning, |setup| store::open(setup, 1)).unwrap();
    let first = || shard::first_settings("/".into(), "guest".into(), Password::new(Hashing::Sha256, b"guest", [0; 16]));
    let mut now = Time(1_000_000);
    let shard =
        &mut shard::start(stores, &Settings { now, seed: 1, unfinished_bytes: 8192, first: &first }).unwrap()[0];
    let address = ([127, 0, 0, 1], 1).into();
    let clients = [(); 2].map(|()| shard.accept(Endpoints { peer: address, local: address, tls: None }, None));
    clients.iter().for_each(|id| shard.receive(*id, &handshake()));
    for &[which, bits, first, second, third, twist, at, value] in input.as_chunks().0 {
        let (id, mut bytes) = (
            clients[usize::from(which >> 7)],
            frames(which & 31, 1 + u16::from(which >> 6 & 1), bits, &[first, second, third]),
        );
        let at = usize::from(at) % bytes.len();
        match twist % 16 {
            1 => bytes[at] = value,
            2 => now = now.plus_ms(u64::from(value)),
            3 if value == 0 => shard.disconnect(id),
            _ => {}
        }
        shard.start_turn(now.0 * 1000);
        [&bytes[..at], &bytes[at..]].into_iter().for_each(|piece| shard.receive(id, piece));
        if which & 32 == 0 {
            turn(shard, &clients, twist % 16 != 4);
        }
    }
    clients.iter().for_each(|id| shard.disconnect(*id));
    turn(shard, &[], false);
    for id in shard.topology().queues().map(|def| def.id).collect::<Vec<_>>() {
        assert_eq!(shard.queue_report(id, false).map(|report| report.consumers), Some(0));
    }
});
