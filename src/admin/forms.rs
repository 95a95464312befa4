//! Each kind of object in the JSON that the API and definitions files share: how it is read, and how it is written.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::convert::{joined, table, text};
use super::fields::{Fields, required};
use super::passwords;
use crate::base::{Name, QueueId, suggestion};
use crate::topology::{Binding, Component, Destination, ExchangeDef, ExchangeKind, QueueDef, Request, Topology};
use crate::topology::{Hashing, Key, Limit, Parameter, Password, Pattern, Permission, Policy, PolicyKind, Setting};
use crate::topology::{TopicPermission, User, VhostDef};

/// RabbitMQ keeps these two kinds of setting as parameters, and exports them so.
pub const OPERATOR_POLICY: &str = "operator_policy";
pub const VHOST_LIMITS: &str = "vhost-limits";

/// A user, whose tags stay as they are unless given. As in RabbitMQ, a password that is not given is cleared.
/// This is slow if `hashing` is.
pub fn user(fields: &Fields, current: Option<&User>, hashing: Hashing) -> Result<Setting, String> {
    let kept = current.map(|user| &user.password);
    let hash = fields.optional_text("password_hash")?;
    let password = match (fields.optional_text("password")?.filter(|it| !it.is_empty() || hash.is_none()), hash) {
        (Some(_), Some(hash)) if !hash.is_empty() => return Err("give 'password' or 'password_hash', not both".into()),
        (Some(plain), _) => passwords::hash(hashing, plain.as_bytes(), kept)?,
        (None, Some(hash)) => {
            let hash = BASE64_STANDARD.decode(hash).map_err(|_| "'password_hash' is not base64")?;
            let named = fields.optional_text("hashing_algorithm")?.filter(|name| !name.is_empty());
            let given = Password::from_hash(named.map_or(Ok(Hashing::of_length(hash.len())), Hashing::parse)?, hash)?;
            kept.filter(|kept| **kept == given).cloned().unwrap_or(given)
        }
        (None, None) => Password::none(),
    };
    let tags = fields.words("tags")?.or_else(|| current.map(|user| user.tags.clone())).unwrap_or_default();
    Ok(Setting::User(User { name: fields.name("name")?, password, tags, usage: Default::default() }.into()))
}

/// A virtual host, whose settings stay as they are unless given.
pub fn vhost(fields: &Fields, topology: &Topology) -> Result<Setting, String> {
    let name = fields.name("name")?;
    let mut def =
        topology.vhost(&name).map_or(VhostDef { name, ..VhostDef::default() }, |it| VhostDef::clone(it.def()));
    for fields in [&fields.object("metadata")?, fields] {
        def.description = fields.optional_text("description")?.map_or(def.description, str::to_owned);
        def.tags = fields.words("tags")?.unwrap_or(def.tags);
        let kind = fields.choice("default_queue_type")?.or(fields.choice("defaultqueuetype")?);
        def.default_queue_type = kind.unwrap_or(def.default_queue_type);
        def.tracing = fields.flag("tracing", def.tracing)?;
        def.protected_from_deletion = fields.flag("protected_from_deletion", def.protected_from_deletion)?;
    }
    Ok(Setting::Vhost(def.into()))
}

fn pattern(fields: &Fields, field: &str, new: impl Fn(&str) -> Result<Pattern, String>) -> Result<Pattern, String> {
    new(fields.text(field)?).map_err(|reason| format!("'{field}': {reason}"))
}

pub fn permission(fields: &Fields) -> Result<Setting, String> {
    let [configure, write, read] = ["configure", "write", "read"].map(|it| pattern(fields, it, Pattern::permitting));
    let (vhost, user) = (fields.name("vhost")?, fields.name("user")?);
    Ok(Setting::Permission(Permission { vhost, user, configure: configure?, write: write?, read: read? }.into()))
}

pub fn topic_permission(fields: &Fields) -> Result<Setting, String> {
    let variables = [("{username}", fields.text("user")?), ("{vhost}", fields.text("vhost")?)];
    let [write, read] = ["write", "read"].map(|it| pattern(fields, it, |it| Pattern::permitting_with(it, &variables)));
    let (vhost, user, exchange) = (fields.name("vhost")?, fields.name("user")?, fields.key("exchange")?);
    Ok(Setting::TopicPermission(TopicPermission { vhost, user, exchange, write: write?, read: read? }.into()))
}

/// `body` holds what the policy says, and `fields` where it belongs.
pub fn policy(fields: &Fields, body: &Fields, kind: PolicyKind) -> Result<Setting, String> {
    let policy = Policy {
        vhost: fields.name("vhost")?,
        kind,
        name: fields.name("name")?,
        pattern: pattern(body, "pattern", Pattern::new)?,
        apply_to: body.choice("apply-to")?.or(body.choice("apply_to")?).unwrap_or_default(),
        priority: body.integer("priority")?.unwrap_or(0),
        definition: body.table("definition")?,
    };
    Ok(Setting::Policy(policy.into()))
}

pub fn limit_named(known: [Limit; 2], name: &str) -> Result<Limit, String> {
    let unknown = || format!("unknown limit '{name}'{}", suggestion(name, known.map(Limit::name)));
    known.into_iter().find(|limit| limit.name() == name).ok_or_else(unknown)
}

/// Sets each of the limits in `values`. A negative one is no limit.
pub fn limits(values: &Fields, known: [Limit; 2], on: &Name, topology: &Topology) -> Result<Vec<Request>, String> {
    let mut requests = Vec::new();
    for name in values.keys() {
        let limit = limit_named(known, name)?;
        match u64::try_from(required(name, values.integer(name)?)?) {
            Ok(value) => requests.push(Request::Set(Setting::Limit(limit, on.clone(), value))),
            Err(_) => requests.extend(topology.limit(limit, on).map(|_| Request::Clear(Key::Limit(limit, on.clone())))),
        }
    }
    Ok(requests)
}

pub fn parameter(fields: &Fields, author: Option<Name>, topology: &Topology) -> Result<Vec<Request>, String> {
    let setting = match fields.text("component")? {
        OPERATOR_POLICY => policy(fields, &fields.object("value")?, PolicyKind::Operator)?,
        VHOST_LIMITS => return limits(&fields.object("value")?, Limit::OF_VHOSTS, &fields.name("vhost")?, topology),
        _ => {
            let scope = Component { vhost: fields.name("vhost")?, name: fields.name("component")? };
            plain_parameter(fields, Some(scope), author)?
        }
    };
    Ok(vec![Request::Set(setting)])
}

pub fn plain_parameter(fields: &Fields, scope: Option<Component>, author: Option<Name>) -> Result<Setting, String> {
    let json = required("value", fields.get("value"))?.to_string();
    Ok(Setting::Parameter(Parameter { scope, name: fields.name("name")?, json, author }.into()))
}

/// `durable` is the default, which differs between the API and files.
pub fn queue(fields: &Fields, durable: bool) -> Result<QueueDef, String> {
    let mut arguments = fields.table("arguments")?;
    if let (Some(kind), None) = (fields.optional_text("type")?, arguments.as_table().get("x-queue-type")) {
        arguments.push("x-queue-type", crate::wire::Value::Text(kind.as_bytes()));
    }
    Ok(QueueDef {
        id: QueueId(0),
        vhost: fields.name("vhost")?,
        name: fields.name("name")?,
        durable: fields.flag("durable", durable)?,
        auto_delete: fields.flag("auto_delete", false)?,
        owner: None,
        arguments,
    })
}

pub fn exchange(fields: &Fields, durable: bool) -> Result<ExchangeDef, String> {
    let kind = ExchangeKind::parse(fields.optional_text("type")?.unwrap_or("direct").as_bytes());
    Ok(ExchangeDef {
        vhost: fields.name("vhost")?,
        name: fields.key("name")?,
        kind: kind.map_err(|error| super::call::reason_of(error.text()).to_owned())?,
        durable: fields.flag("durable", durable)?,
        auto_delete: fields.flag("auto_delete", false)?,
        internal: fields.flag("internal", false)?,
        arguments: fields.table("arguments")?,
        holder: None,
    })
}

pub fn binding(fields: &Fields) -> Result<Binding, String> {
    let destination = match fields.text("destination_type")? {
        "queue" | "q" => Destination::Queue(fields.name("destination")?),
        "exchange" | "e" => Destination::Exchange(fields.key("destination")?),
        _ => return Err("'destination_type' must be \"queue\" or \"exchange\"".to_owned()),
    };
    let key = fields.optional_key("routing_key")?.unwrap_or_default().into();
    let arguments = fields.table("arguments")?.as_table().sorted();
    Ok(Binding { vhost: fields.name("vhost")?, source: fields.key("source")?, destination, key, arguments })
}

pub fn write_limits(topology: &Topology, known: [Limit; 2], on: &Name) -> Value {
    known.into_iter().filter_map(|limit| Some((limit.name(), topology.limit(limit, on)?))).collect()
}

fn write_policy_body(policy: &Policy) -> Value {
    json!({
        "pattern": policy.pattern.as_str(), "apply-to": policy.apply_to, "priority": policy.priority,
        "definition": table(policy.definition.as_table()),
    })
}

pub fn write_setting(topology: &Topology, setting: &Setting) -> Value {
    match setting {
        Setting::User(user) => json!({
            "name": text(&user.name), "tags": user.tags, "limits": write_limits(topology, Limit::OF_USERS, &user.name),
            "password_hash": BASE64_STANDARD.encode(user.password.hash()),
            "hashing_algorithm": user.password.hashing().name(),
        }),
        Setting::Vhost(def) => {
            let metadata = json!({
                "description": def.description, "tags": def.tags, "default_queue_type": def.default_queue_type,
                "protected_from_deletion": def.protected_from_deletion,
            });
            joined(json!({ "name": text(&def.name), "metadata": metadata }), metadata)
        }
        Setting::Permission(it) => json!({
            "user": text(&it.user), "vhost": text(&it.vhost),
            "configure": it.configure.as_str(), "write": it.write.as_str(), "read": it.read.as_str(),
        }),
        Setting::TopicPermission(it) => json!({
            "user": text(&it.user), "vhost": text(&it.vhost), "exchange": text(&it.exchange),
            "write": it.write.as_str(), "read": it.read.as_str(),
        }),
        Setting::Limit(limit, _, value) => json!({ limit.name(): value }),
        Setting::Policy(it) => {
            joined(json!({ "vhost": text(&it.vhost), "name": text(&it.name) }), write_policy_body(it))
        }
        Setting::Parameter(it) => {
            let value = serde_json::from_str(&it.json).unwrap_or_default();
            match &it.scope {
                Some(Component { vhost, name }) => write_parameter(vhost, name, &it.name, value),
                None => json!({ "name": text(&it.name), "value": value }),
            }
        }
    }
}

fn write_parameter(vhost: &[u8], component: &[u8], name: &[u8], value: Value) -> Value {
    json!({ "vhost": text(vhost), "component": text(component), "name": text(name), "value": value })
}

/// The parameters of the virtual hosts that `wanted` accepts, with their operator policies and limits.
pub fn write_parameters(topology: &Topology, wanted: impl Fn(&Name) -> bool) -> Vec<Value> {
    let settings = topology.settings().filter(|(key, _)| key.vhost().is_some_and(&wanted));
    let parameters = settings.filter_map(|(_, setting)| match setting {
        Setting::Parameter(_) => Some(write_setting(topology, setting)),
        Setting::Policy(it) if it.kind == PolicyKind::Operator => {
            Some(write_parameter(&it.vhost, OPERATOR_POLICY.as_bytes(), &it.name, write_policy_body(it)))
        }
        Setting::Vhost(def) => Some(write_limits(topology, Limit::OF_VHOSTS, &def.name))
            .filter(|limits| *limits != json!({}))
            .map(|limits| write_parameter(&def.name, VHOST_LIMITS.as_bytes(), b"limits", limits)),
        _ => None,
    });
    parameters.collect()
}

pub fn write_queue(def: &QueueDef) -> Value {
    json!({
        "name": text(&def.name), "vhost": text(&def.vhost), "durable": def.durable, "auto_delete": def.auto_delete,
        "arguments": table(def.arguments.as_table()),
    })
}

pub fn write_exchange(def: &ExchangeDef) -> Value {
    json!({
        "name": text(&def.name), "vhost": text(&def.vhost), "type": def.kind.to_string(), "durable": def.durable,
        "auto_delete": def.auto_delete, "internal": def.internal, "arguments": table(def.arguments.as_table()),
    })
}

pub fn write_binding(binding: &Binding) -> Value {
    let (kind, destination) = binding.destination.parts();
    json!({
        "source": text(&binding.source), "vhost": text(&binding.vhost), "destination": text(destination),
        "destination_type": kind, "routing_key": text(&binding.key), "arguments": table(binding.arguments.as_table()),
    })
}

/// The items by the key that each has, for lists and files that read the same every time.
pub fn sorted<'a, T: 'a, K: Ord>(items: impl Iterator<Item = &'a Arc<T>>, key: impl Fn(&'a T) -> K) -> Vec<Arc<T>> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable_by_key(|item| key(item));
    items.into_iter().cloned().collect()
}
