//! Exchanges and bindings.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::policy_fields;
use crate::admin::call::{Call, Failure, Reply, done, stored};
use crate::admin::convert::joined;
use crate::admin::forms::{self, sorted};
use crate::admin::link::check_fits;
use crate::admin::listing::{self, Listing};
use crate::base::{Name, stable_hash};
use crate::topology::{Binding, Destination, ExchangeDef, Topology, Vhost};
use crate::wire::{Method, TableBuf};

fn write(topology: &Topology, def: &ExchangeDef) -> Value {
    let applied = topology.vhost(&def.vhost).map(|vhost| vhost.exchange_policies(&def.name));
    joined(forms::write_exchange(def), policy_fields(applied.unwrap_or_default()))
}

fn find(call: &Call) -> Option<Arc<ExchangeDef>> {
    call.broker.topology().vhost(&call.name("vhost")).ok()?.exchange(&call.exchange("name")).ok().cloned()
}

pub async fn list(call: Call) -> Reply {
    let topology = call.broker.topology();
    let mut defs = sorted(call.vhosts(&topology).into_iter().flat_map(Vhost::exchanges), |it| (&it.vhost, &it.name));
    Listing::narrow(&call, &mut defs, |def| &def.name)?.finish(&defs, |def| write(&topology, def))
}

pub async fn get(call: Call) -> Reply {
    listing::one(&call, find(&call).map(|def| write(&call.broker.topology(), &def)))
}

pub async fn put(call: Call) -> Reply {
    let ExchangeDef { kind, durable, auto_delete, internal, arguments, .. } = forms::exchange(&call.fields()?, false)?;
    let (exchange, kind, arguments) = (&call.exchange("name"), kind.to_string(), arguments.as_table());
    check_fits("arguments", arguments)?;
    let (kind, passive, no_wait, existed) = (kind.as_bytes(), false, false, find(&call).is_some());
    let declare =
        Method::ExchangeDeclare { exchange, kind, passive, durable, auto_delete, internal, no_wait, arguments };
    call.link().await?.call(&declare).await?;
    stored(existed)
}

pub async fn delete(call: Call) -> Reply {
    let def = find(&call).ok_or_else(Failure::not_found)?;
    let delete = Method::ExchangeDelete { exchange: &def.name, if_unused: call.flag("if-unused"), no_wait: false };
    call.link().await?.call(&delete).await?;
    done()
}

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// What tells a binding from the others between the same two ends.
fn properties_key(binding: &Binding) -> String {
    let key = percent_encode(&binding.key, ESCAPED);
    match binding.arguments.as_table().as_bytes() {
        [] if binding.key.is_empty() => "~".to_owned(),
        [] => key.to_string(),
        arguments => format!("{key}~{:016x}", stable_hash(arguments)),
    }
}

fn write_binding(binding: &Arc<Binding>) -> Value {
    joined(forms::write_binding(binding), json!({ "properties_key": properties_key(binding) }))
}

/// The binding that the default exchange has to every queue.
fn implied(vhost: &Vhost, queue: &Name) -> Arc<Binding> {
    let (vhost, destination) = (vhost.def().name.clone(), Destination::Queue(queue.clone()));
    Binding { vhost, source: Name::default(), destination, key: queue.clone(), arguments: TableBuf::default() }.into()
}

/// The bindings that have the ends that the path names, which must exist. They are in no order.
fn find_bindings(call: &Call) -> Result<Vec<Arc<Binding>>, Failure> {
    let topology = call.broker.topology();
    let source = call.part("source").map(|_| call.exchange("source"));
    let destination = match (call.part("queue"), call.part("exchange")) {
        (Some(queue), _) => Some(Destination::Queue(queue)),
        (_, exchange) => exchange.map(|_| Destination::Exchange(call.exchange("exchange"))),
    };
    let mut found = Vec::new();
    for vhost in call.vhosts(&topology) {
        source.as_ref().map(|source| vhost.exchange(source)).transpose()?;
        match &destination {
            Some(Destination::Queue(name)) => {
                found.push(implied(vhost, &vhost.find_queue(name).ok_or_else(Failure::not_found)?.name));
            }
            Some(Destination::Exchange(name)) => drop(vhost.exchange(name)?),
            None if source.as_ref().is_some_and(|source| !source.is_empty()) => {}
            None => found.extend(vhost.queues().map(|def| implied(vhost, &def.name))),
        }
        match (&destination, &source) {
            (Some(destination), _) => found.extend(vhost.bindings_to(destination).cloned()),
            (None, Some(source)) => found.extend(vhost.bindings_from(source).cloned()),
            (None, None) => found.extend(vhost.bindings().cloned()),
        }
    }
    found.retain(|binding| source.as_ref().is_none_or(|source| binding.source == *source));
    Ok(found)
}

fn find_binding(call: &Call) -> Result<Arc<Binding>, Failure> {
    // Some clients send the key as they read it, and others escape it once more.
    let (wanted, found) = (call.name("key"), find_bindings(call)?);
    let exact = found.iter().find(|binding| properties_key(binding).as_bytes() == &*wanted);
    let plain = || found.iter().find(|binding| binding.key == wanted && binding.arguments == TableBuf::default());
    exact.or_else(plain).cloned().ok_or_else(Failure::not_found)
}

pub async fn list_bindings(call: Call) -> Reply {
    let mut bindings = find_bindings(&call)?;
    listing::order(&call, &mut bindings, Ord::cmp);
    Listing::narrow(&call, &mut bindings, |_| b"")?.finish(&bindings, write_binding)
}

pub async fn get_binding(call: Call) -> Reply {
    listing::one(&call, Some(write_binding(&find_binding(&call)?)))
}

pub async fn bind(call: Call) -> Reply {
    let mut fields = call.fields()?;
    let kind = if call.part("queue").is_some() { "queue" } else { "exchange" };
    fields.set("destination_type", kind);
    fields.set("destination", call.name(kind).to_string());
    fields.set("source", call.exchange("source").to_string());
    let binding = forms::binding(&fields)?;
    check_fits("arguments", binding.arguments.as_table())?;
    call.link().await?.call(&binding_method(&binding, true)).await?;
    let key = properties_key(&binding);
    let [name, key] = [binding.destination.parts().1, key.as_bytes()].map(|part| percent_encode(part, ESCAPED));
    let location = format!("{name}/{key}").replace("%7E", "~");
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub async fn unbind(call: Call) -> Reply {
    let binding = find_binding(&call)?;
    call.link().await?.call(&binding_method(&binding, false)).await?;
    done()
}

fn binding_method(binding: &Binding, binds: bool) -> Method<'_> {
    let (source, routing_key, arguments, no_wait) =
        (&binding.source, &binding.key, binding.arguments.as_table(), false);
    match (&binding.destination, binds) {
        (Destination::Queue(queue), true) => {
            Method::QueueBind { queue, exchange: source, routing_key, no_wait, arguments }
        }
        (Destination::Queue(queue), false) => Method::QueueUnbind { queue, exchange: source, routing_key, arguments },
        (Destination::Exchange(destination), true) => {
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments }
        }
        (Destination::Exchange(destination), false) => {
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments }
        }
    }
}
