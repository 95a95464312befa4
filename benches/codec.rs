//! What the codec costs for the frames on a message's path.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use leveret::base::limits::FRAME_BYTES_MAX;
use leveret::wire::frame::{self, ContentHeader, Frame};
use leveret::wire::{Method, Properties, Table, TableBuf, Value};

const PUBLISH: Method<'_> =
    Method::BasicPublish { exchange: b"orders", routing_key: b"eu.shop.new", mandatory: false, immediate: false };
const DELIVER: Method<'_> = Method::BasicDeliver {
    consumer_tag: b"worker-1",
    tag: 123_456,
    redelivered: false,
    exchange: b"orders",
    routing_key: b"eu.shop.new",
};
const ACK: Method<'_> = Method::BasicAck { tag: 123_456, multiple: false };

fn headers(count: usize) -> TableBuf {
    (0..count).map(|index| (format!("header-{index}"), Value::Text(b"some value"))).collect()
}

fn properties(header_count: usize) -> Vec<u8> {
    let (headers, mut bytes) = (headers(header_count), Vec::new());
    let headers = (header_count > 0).then(|| headers.as_table());
    Properties { headers, delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() }.encode(&mut bytes);
    bytes
}

fn encode_message(method: &Method<'_>, properties: &[u8], body: &[u8], out: &mut Vec<u8>) {
    out.clear();
    method.encode(1, out);
    frame::encode_header(1, body.len(), properties, out);
    frame::encode_body(1, body, FRAME_BYTES_MAX, out, |out, piece| out.extend_from_slice(piece));
}

fn decode_message(mut bytes: &[u8]) -> Option<(Method<'_>, Properties<'_>, &[u8])> {
    let method = Method::decode(Frame::split(&mut bytes)?.payload).ok()?;
    let header = ContentHeader::decode(Frame::split(&mut bytes)?.payload).ok()?;
    Some((method, Properties::decode(header.properties).ok()?, Frame::split(&mut bytes)?.payload))
}

fn messages(criterion: &mut Criterion) {
    let mut bytes = Vec::new();
    for count in [0, 4, 32] {
        encode_message(&PUBLISH, &properties(count), &[0; 256], &mut bytes);
        criterion.bench_with_input(BenchmarkId::new("decode publish, headers", count), &bytes, |bencher, bytes| {
            bencher.iter(|| decode_message(black_box(bytes)).unwrap());
        });
    }
    let properties = properties(0);
    for size in [16, 1024, 1 << 20] {
        criterion.bench_with_input(BenchmarkId::new("encode deliver, bytes", size), &vec![0; size], |bencher, body| {
            bencher.iter(|| encode_message(black_box(&DELIVER), &properties, body, black_box(&mut bytes)));
        });
    }
}

fn acks(criterion: &mut Criterion) {
    let mut bytes = Vec::new();
    ACK.encode(1, &mut bytes);
    criterion.bench_function("decode ack", |bencher| {
        bencher.iter(|| Method::decode(Frame::split(&mut black_box(&bytes[..])).unwrap().payload).unwrap());
    });
    criterion.bench_function("encode ack", |bencher| {
        bencher.iter(|| {
            bytes.clear();
            black_box(&ACK).encode(1, black_box(&mut bytes));
        });
    });
}

fn tables(criterion: &mut Criterion) {
    let headers = headers(32);
    let table = headers.as_table();
    criterion.bench_function("check 32 headers", |bencher| bencher.iter(|| Table::parse(black_box(table.as_bytes()))));
    criterion
        .bench_function("find the last of 32 headers", |bencher| bencher.iter(|| black_box(table).get("header-31")));
}

criterion_group!(benches, messages, acks, tables);
criterion_main!(benches);
