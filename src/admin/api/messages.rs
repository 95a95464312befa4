//! Publishing and getting messages over HTTP.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::admin::call::{Call, Failure, Reply, json};
use crate::admin::convert::{self, joined, text};
use crate::admin::fields::{Fields, required};
use crate::admin::link::{Link, check_fits};
use crate::base::limits::MIB;
use crate::wire::{Method, Properties, Table};

/// A get stops at the message that takes it past this many bytes.
const GET_BYTES_MAX: usize = 64 * MIB;
const GET_COUNT_MAX: i64 = 50_000;

pub fn encode_properties(fields: &Fields) -> Result<Vec<u8>, String> {
    fn number<T: TryFrom<i64>>(fields: &Fields, field: &str) -> Result<Option<T>, String> {
        fields.integer(field)?.map(|it| it.try_into().map_err(|_| format!("'{field}' is out of range"))).transpose()
    }
    let headers = fields.table("headers")?;
    check_fits("headers", headers.as_table())?;
    let mut properties = Properties {
        headers: fields.get("headers").map(|_| headers.as_table()),
        delivery_mode: number(fields, "delivery_mode")?,
        priority: number(fields, "priority")?,
        timestamp: number(fields, "timestamp")?,
        ..Properties::default()
    };
    for (field, slot) in properties.texts() {
        *slot = fields.optional_key(field)?;
    }
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    Ok(encoded)
}

pub async fn publish(call: Call) -> Reply {
    let fields = call.fields()?;
    let (key, properties) = (fields.key("routing_key")?, encode_properties(&fields.object("properties")?)?);
    let body = match (fields.text("payload")?, fields.optional_text("payload_encoding")?) {
        (payload, None | Some("string")) => payload.into(),
        (payload, Some("base64")) => {
            BASE64_STANDARD.decode(payload).map_err(|_| "'payload' is not base64".to_owned())?
        }
        _ => return Err("'payload_encoding' must be \"string\" or \"base64\"".to_owned().into()),
    };
    let routed = send(&call, &mut call.link().await?, &call.exchange("name"), &key, &properties, &body).await?;
    json(&json!({ "routed": routed }))
}

/// Publishes, waits for the confirm, and says whether any queue took the message.
async fn send(
    call: &Call,
    link: &mut Link,
    exchange: &[u8],
    routing_key: &[u8],
    properties: &[u8],
    body: &[u8],
) -> Result<bool, Failure> {
    // The link would be blocked like any publisher, and leave the caller in doubt when it gave up.
    if let Some(alarm) = call.broker.vitals().alarms().first() {
        return Err(Failure::unavailable(format_args!("publishing is blocked by the {alarm} alarm")));
    }
    link.send(&Method::ConfirmSelect { no_wait: true });
    link.send(&Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false });
    link.send_content(properties, body);
    let mut routed = true;
    let confirmed = link.method(|method| {
        routed &= !matches!(method, Method::BasicReturn { .. });
        matches!(method, Method::BasicAck { .. } | Method::BasicNack { .. }).then_some(method.id())
    });
    if confirmed.await? != crate::wire::MethodId::BASIC_ACK {
        return Err("a queue refused the message; check its limits".to_owned().into());
    }
    Ok(routed)
}

/// How bodies are shown.
pub struct Payloads {
    always_base64: bool,
    truncate_bytes: usize,
}

impl Payloads {
    pub fn new(fields: &Fields) -> Result<Self, String> {
        let always_base64 = match fields.optional_text("encoding")? {
            None | Some("auto") => false,
            Some("base64") => true,
            Some(_) => return Err("'encoding' must be \"auto\" or \"base64\"".to_owned()),
        };
        let truncate_bytes = fields.integer("truncate")?.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        Ok(Self { always_base64, truncate_bytes })
    }

    pub fn write(&self, properties: &[u8], body: &[u8]) -> Value {
        let shown = &body[..body.len().min(self.truncate_bytes)];
        let (payload, encoding) = match str::from_utf8(body) {
            Ok(text) if !self.always_base64 => (text[..text.floor_char_boundary(shown.len())].to_owned(), "string"),
            _ => (BASE64_STANDARD.encode(shown), "base64"),
        };
        json!({
            "properties": convert::properties(Properties::decode(properties).unwrap_or_default()),
            "payload": payload, "payload_encoding": encoding, "payload_bytes": body.len(),
        })
    }
}

async fn get_one(link: &mut Link, queue: &[u8]) -> Result<Option<Value>, Failure> {
    link.send(&Method::BasicGet { queue, no_ack: false });
    let envelope = link.method(|method| match method {
        Method::BasicGetOk { redelivered, exchange, routing_key, messages, .. } => Some(Some(json!({
            "redelivered": redelivered, "exchange": text(exchange), "routing_key": text(routing_key),
            "message_count": messages,
        }))),
        Method::BasicGetEmpty => Some(None),
        _ => None,
    });
    Ok(envelope.await?)
}

pub async fn get(call: Call) -> Reply {
    let fields = call.fields()?;
    let (count, payloads) = (required("count", fields.integer("count")?)?, Payloads::new(&fields)?);
    let settle = match fields.text("ackmode")? {
        "ack_requeue_false" => Method::BasicAck { tag: 0, multiple: true },
        "ack_requeue_true" | "reject_requeue_true" => Method::BasicNack { tag: 0, multiple: true, requeue: true },
        "reject_requeue_false" => Method::BasicNack { tag: 0, multiple: true, requeue: false },
        _ => return Err("'ackmode' must be ack_requeue_ or reject_requeue_, then true or false".to_owned().into()),
    };
    let (mut link, queue, mut messages, mut bytes) = (call.link().await?, call.name("name"), Vec::new(), 0);
    while (messages.len() as i64) < count.min(GET_COUNT_MAX) && bytes < GET_BYTES_MAX {
        let Some(envelope) = get_one(&mut link, &queue).await? else { break };
        let content = link.content().await?;
        bytes += content.properties.len() + content.body.len();
        messages.push(joined(envelope, payloads.write(&content.properties, &content.body)));
    }
    link.send(&settle);
    link.close().await?;
    json(&messages.into())
}

/// Sends a message through a queue of its own, so that checks that run at once do not disturb each other.
pub async fn aliveness_test(call: Call) -> Reply {
    let mut link = call.link().await?;
    let queue = format!("aliveness-test-{:016x}", fastrand::u64(..));
    let (queue, arguments) = (queue.as_bytes(), Table::default());
    let (passive, durable, auto_delete, no_wait) = (false, false, false, false);
    link.call(&Method::QueueDeclare { queue, passive, durable, exclusive: true, auto_delete, no_wait, arguments })
        .await?;
    send(&call, &mut link, b"", queue, &encode_properties(&Fields::default())?, b"test_message").await?;
    get_one(&mut link, queue).await?.ok_or_else(|| Failure::unavailable("the test message did not arrive"))?;
    link.close().await?;
    json(&json!({ "status": "ok" }))
}
