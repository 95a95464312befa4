//! Changing a message's headers, in buffers that are reused.

use super::{Batch, BatchBuilder, Envelope};
use crate::wire::{Properties, Table, TableBuf, Value};

#[derive(Default)]
pub struct Editor {
    headers: TableBuf,
    properties: Vec<u8>,
    builder: BatchBuilder,
}

impl Editor {
    /// The encoding of `properties`.
    pub fn encode(&mut self, properties: &Properties<'_>) -> &[u8] {
        self.properties.clear();
        properties.encode(&mut self.properties);
        &self.properties
    }

    /// A copy of a batch in which each message has this header, with the value for its place in the batch.
    pub fn with_header(&mut self, batch: &Batch, name: &[u8], value: impl Fn(u64) -> i64) -> Batch {
        for (place, message) in (0..).zip(batch.iter()) {
            let properties = message.properties();
            set_header(&mut self.headers, properties.headers, name, Some(Value::I64(value(place))));
            self.properties.clear();
            Properties { headers: Some(self.headers.as_table()), ..properties }.encode(&mut self.properties);
            self.builder.push(&Envelope { properties: &self.properties, ..message.envelope() }, message.body());
        }
        self.builder.finish().expect("a batch is never empty")
    }

    /// `headers` with one of them replaced, added or removed.
    pub fn replaced(headers: Option<Table<'_>>, name: &[u8], value: Option<Value<'_>>) -> TableBuf {
        let mut edited = TableBuf::default();
        set_header(&mut edited, headers, name, value);
        edited
    }
}

fn set_header(out: &mut TableBuf, headers: Option<Table<'_>>, name: &[u8], value: Option<Value<'_>>) {
    let headers = headers.unwrap_or_default();
    if headers.get(name).is_some() {
        *out = headers.iter().filter(|(other, _)| *other != name).collect();
    } else {
        out.copy_from(headers);
    }
    if let Some(value) = value {
        out.push(name, value);
    }
}
