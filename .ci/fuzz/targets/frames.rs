//! Methods, properties and tables: what decodes must encode to something that decodes to the same.

#![no_main]

use leveret::wire::frame::{ContentHeader, Frame};
use leveret::wire::{Method, Properties, Table, Value};

fn walk(value: Value<'_>) {
    std::hint::black_box((value.to_string(), value.identity(), value.integer(), value.widened()));
    match value {
        Value::Table(table) => table.sorted().as_table().iter().for_each(|(_, inner)| walk(inner)),
        Value::Array(array) => array.iter().for_each(walk),
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut again = Vec::new();
    if let Ok(method) = Method::decode(bytes) {
        method.encode(1, &mut again);
        assert_eq!(Method::decode(Frame::split(&mut &again[..]).unwrap().payload), Ok(method));
    }
    let encoded = ContentHeader::decode(bytes).map_or(bytes, |header| header.properties);
    if let Ok(properties) = Properties::decode(encoded) {
        again.clear();
        properties.encode(&mut again);
        assert_eq!(again, encoded);
    }
    Table::parse(bytes).map(Value::Table).into_iter().for_each(walk);
});
