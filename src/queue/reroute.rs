//! What a forwarded message looks like when it leaves, and where it goes.

use std::iter::{from_fn, once};

use super::Queue;
use super::forward::Cause;
use super::schedule::Waiting;
use crate::mail::Desk;
use crate::message::death::{self, Death};
use crate::message::{Batch, Editor, Envelope, Message, Traits, routing_keys};
use crate::topology::{DELAY_HEADER, delay_ms};
use crate::wire::{Properties, TableBuf, Value};

/// It gets 64 bits only if it had or needs them, since some clients read those as unsigned.
fn negated_delay(properties: &Properties<'_>) -> Option<Value<'static>> {
    let (ms, was_wide) = (-delay_ms(properties)?, matches!(properties.headers?.get(DELAY_HEADER)?, Value::I64(_)));
    Some(i32::try_from(ms).ok().filter(|_| !was_wide).map_or(Value::I64(ms), Value::I32))
}

impl Queue {
    /// Routes the messages of a batch into the staging area, and says how many bytes that took.
    pub(super) fn stage(&self, batch: &Batch, cause: Cause, desk: &mut Desk) -> usize {
        if let Cause::Moved { heir, part, is_wrapped } = cause {
            for message in batch.iter().map(|it| if is_wrapped { Waiting::unwrap(it).0 } else { it }) {
                let expiring = Properties::has_expiration(message.wire_parts().1);
                let traits = Traits { persistent: true, expiring, moved: Some(part) };
                desk.staging.builder(&[heir], traits, message.as_bytes().len(), None).push_encoded(message);
            }
            return batch.bytes.len();
        }
        let exchange =
            if cause == Cause::Due { Some(&self.def.name) } else { self.options.dead_letter_exchange.as_ref() };
        let (Some(exchange), Ok(vhost)) = (exchange, desk.topology.vhost(&self.def.vhost)) else { return 0 };
        let (mut headers, mut last, mut staged_bytes) = (TableBuf::default(), None, 0);
        let mut messages =
            batch.iter().map(|it| if cause == Cause::Due { Waiting::unwrap(it).0 } else { it }).peekable();
        while let Some(message) = messages.next() {
            let (original, properties) = (Envelope { time: desk.now, ..message.envelope() }, message.properties());
            let mut envelope = original;
            // Neighbours mostly agree in all that their new headers and their route depend on.
            let inputs = Some((
                envelope.exchange,
                envelope.routing_key,
                envelope.annex,
                properties.headers,
                properties.expiration,
            ));
            let is_new = inputs != std::mem::replace(&mut last, inputs);
            if is_new {
                headers = self.new_headers(cause, &envelope, &properties, desk);
            }
            let mut properties = Properties { headers: Some(headers.as_table()), ..properties };
            let mut copies = [headers.as_table(), envelope.annex];
            if cause != Cause::Due {
                (envelope.exchange, properties.expiration) = (exchange, None);
                if let Some(key) = &self.options.dead_letter_key {
                    (envelope.routing_key, envelope.annex, copies) = (key, Default::default(), Default::default());
                }
            }
            if is_new || !desk.routes.by_headers_alone {
                vhost.route(exchange, &routing_keys(envelope.routing_key, copies), &properties, &mut desk.routes);
                let cycle = death::unattended_queues(headers.as_table()).filter(|_| cause != Cause::Due);
                for closing in cycle.filter_map(|name| vhost.find_queue(name)) {
                    desk.routes.queues.retain(|queue| *queue != closing.id);
                }
            }
            if desk.routes.queues.is_empty() {
                continue;
            }
            let traits = Traits::of(&properties);
            let traits = Traits { persistent: traits.persistent || self.keeps_all(), ..traits };
            let envelope = Envelope { properties: desk.editor.encode(&properties), ..envelope };
            let is_twin = |next: &Message<'_>| {
                desk.routes.by_headers_alone && original == Envelope { time: desk.now, ..next.envelope() }
            };
            for message in once(message).chain(from_fn(|| messages.next_if(is_twin))) {
                let bytes = envelope.encoded_bytes() + message.body().len();
                desk.staging.builder(&desk.routes.queues, traits, bytes, None).push(&envelope, message.body());
                staged_bytes += bytes;
            }
        }
        staged_bytes
    }

    fn new_headers(&self, cause: Cause, envelope: &Envelope<'_>, properties: &Properties<'_>, desk: &Desk) -> TableBuf {
        match cause {
            // A negative delay tells the consumer how long the message waited, and keeps it from waiting again.
            Cause::Due | Cause::Moved { .. } => {
                Editor::replaced(properties.headers, DELAY_HEADER, negated_delay(properties))
            }
            Cause::Dead(reason) => {
                let rekeyed = self.options.dead_letter_key.is_some();
                Death { queue: &self.def.name, reason, time: desk.now, rekeyed }.headers(envelope, properties)
            }
        }
    }
}
