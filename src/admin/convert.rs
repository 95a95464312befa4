//! AMQP's tables, names and properties, and the broker's counters, as JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value as Json, json};

use crate::base::Time;
use crate::stats::{Flow, FlowReading, Reading};
use crate::wire::{ArrayBuf, Properties, Table, TableBuf, Value};

pub fn text(bytes: &[u8]) -> Json {
    String::from_utf8_lossy(bytes).into()
}

pub fn table(table: Table<'_>) -> Json {
    table.iter().map(|(key, entry)| (String::from_utf8_lossy(key), value(entry))).collect()
}

fn value(given: Value<'_>) -> Json {
    match given.widened() {
        Value::Bool(flag) => flag.into(),
        Value::I64(number) => number.into(),
        Value::F64(number) => number.into(),
        Value::Timestamp(seconds) => seconds.into(),
        Value::Decimal { scale, value } => (f64::from(value) / 10f64.powi(scale.into())).into(),
        Value::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)).into(),
        },
        Value::Array(array) => array.iter().map(value).collect(),
        Value::Table(inner) => table(inner),
        _ => Json::Null,
    }
}

pub fn table_from(object: &Map<String, Json>) -> Result<TableBuf, String> {
    let mut table = TableBuf::default();
    for (key, json) in object {
        if key.len() > usize::from(u8::MAX) {
            return Err("a key is longer than 255 bytes".to_owned());
        }
        table.push(key, Owned::of(json)?.as_value());
    }
    // JSON may nest deeper than a table.
    Table::parse(table.as_table().as_bytes()).map_err(|error| error.to_string())?;
    Ok(table)
}

enum Owned<'a> {
    Plain(Value<'a>),
    Array(ArrayBuf),
    Table(TableBuf),
}

impl<'a> Owned<'a> {
    fn of(json: &'a Json) -> Result<Self, String> {
        Ok(match json {
            Json::Null => Self::Plain(Value::Void),
            Json::Bool(flag) => Self::Plain(Value::Bool(*flag)),
            Json::Number(number) => {
                Self::Plain(number.as_i64().map(Value::I64).or(number.as_f64().map(Value::F64)).unwrap_or(Value::Void))
            }
            Json::String(text) => Self::Plain(Value::Text(text.as_bytes())),
            Json::Array(list) => {
                let items = list.iter().map(Self::of).collect::<Result<Vec<_>, _>>()?;
                Self::Array(items.iter().map(Self::as_value).collect())
            }
            Json::Object(object) => Self::Table(table_from(object)?),
        })
    }

    fn as_value(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Array(array) => Value::Array(array.as_array()),
            Self::Table(table) => Value::Table(table.as_table()),
        }
    }
}

pub fn properties(of: Properties<'_>) -> Json {
    of.named().map(|(name, given)| (name, value(given))).collect()
}

/// The text with anything that a terminal would act on spelled out.
pub fn printable(text: &str) -> String {
    let acts =
        |letter: char| letter.is_control() || matches!(letter, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|letter| if acts(letter) { letter.escape_default().to_string() } else { letter.into() }).collect()
}

/// The fields of two objects together.
pub fn joined(mut first: Json, second: Json) -> Json {
    if let (Json::Object(all), Json::Object(more)) = (&mut first, second) {
        all.extend(more);
    }
    first
}

pub fn moment(time: Time) -> Json {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(time.0);
    humantime::format_rfc3339_millis(time).to_string().replace('Z', "+00:00").into()
}

pub fn rate(per_second: f64) -> Json {
    json!({ "rate": (per_second * 10.0).round() / 10.0 })
}

/// Each figure is the sum of its counters, and has its rate beside it.
pub fn counters<C: Into<usize> + Copy, const N: usize>(reading: &Reading<N>, figures: &[(&str, &[C])]) -> Json {
    let mut object = Map::new();
    for (name, parts) in figures {
        object.insert((*name).to_owned(), parts.iter().map(|part| reading.total(*part)).sum::<u64>().into());
        object.insert(format!("{name}_details"), rate(parts.iter().map(|part| reading.per_second(*part)).sum()));
    }
    object.into()
}

/// A queue has the first nine of these.
const MESSAGE_STATS: [(&str, &[Flow]); 12] = [
    ("publish", &[Flow::Publish]),
    ("deliver_get", &[Flow::Deliver, Flow::DeliverNoAck, Flow::Get, Flow::GetNoAck]),
    ("deliver", &[Flow::Deliver]),
    ("deliver_no_ack", &[Flow::DeliverNoAck]),
    ("get", &[Flow::Get]),
    ("get_no_ack", &[Flow::GetNoAck]),
    ("get_empty", &[Flow::GetEmpty]),
    ("redeliver", &[Flow::Redeliver]),
    ("ack", &[Flow::Ack]),
    ("confirm", &[Flow::Confirm]),
    ("return_unroutable", &[Flow::Returned]),
    ("drop_unroutable", &[Flow::Dropped]),
];

pub fn message_stats(flow: &FlowReading) -> Json {
    counters(flow, &MESSAGE_STATS)
}

pub fn queue_message_stats(flow: &FlowReading) -> Json {
    counters(flow, &MESSAGE_STATS[..9])
}
