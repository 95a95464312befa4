//! What a shovel's parameter says, in RabbitMQ's fields, and whether its author may have that.

use std::time::Duration;

use serde_json::Value;
use url::Url;

use crate::admin::api::messages::encode_properties;
use crate::admin::fields::{Fields, required};
use crate::admin::link::check_fits;
use crate::base::{Name, suggestion};
use crate::client::Uri;
use crate::topology::{Access, Identity, Parameter, Right, Topology};
use crate::wire::{self, TableBuf};

/// What is shown in place of a password.
const HIDDEN: &str = "****";

/// Each follows `src-` or `dest-`.
const OF_BOTH_ENDS: [&str; 7] = ["uri", "protocol", "queue", "queue-args", "predeclared", "exchange", "exchange-key"];
/// Older definitions have these without their end.
const OF_ONE_END: [&str; 5] = [
    "src-prefetch-count",
    "src-delete-after",
    "dest-add-forward-headers",
    "dest-add-timestamp-header",
    "dest-publish-properties",
];
const OTHERS: [&str; 4] = ["src-consumer-args", "src-consumer-name", "ack-mode", "reconnect-delay"];

pub struct End {
    /// Each attempt takes the next. One without a host is this broker.
    pub uris: Vec<Uri>,
    pub queue: Option<Name>,
    /// What a missing queue is declared with, unless it must be there.
    pub queue_arguments: Option<TableBuf>,
    pub exchange: Option<Name>,
    pub key: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Deleted,
    /// The messages that are ready when it starts have been moved.
    QueueLength,
    Count(u64),
}

pub struct Plan {
    pub source: End,
    pub destination: End,
    pub prefetch: u16,
    pub until: Until,
    pub consumer_tag: Name,
    pub consumer_arguments: TableBuf,
    /// Encoded. They replace those of each message.
    pub properties: Option<Vec<u8>>,
    pub adds_route: bool,
    pub adds_time: bool,
    /// The first wait after a failure. Zero is never to try again.
    pub reconnect_delay: Duration,
}

fn table(fields: &Fields, field: &str) -> Result<TableBuf, String> {
    let table = fields.table(field)?;
    check_fits(field, table.as_table()).map(|()| table)
}

impl End {
    fn read(fields: &Fields, end: &str) -> Result<Self, String> {
        let field = |name| format!("{end}-{name}");
        let name = |part| Ok::<_, String>(fields.optional_key(&field(part))?.map(Name::from));
        if !matches!(fields.optional_text(&field("protocol"))?, None | Some("amqp091" | "local")) {
            return Err(format!("'{end}-protocol' must be amqp091"));
        }
        let given = required(&field("uri"), fields.get(&field("uri")).filter(|it| **it != Value::Array(Vec::new())))?;
        let parse = |uri: &Value| match uri.as_str() {
            None => Err(format!("'{end}-uri' must be a string or a list of strings")),
            Some(uri) if uri.contains(&format!(":{HIDDEN}@")) => {
                Err(format!("'{end}-uri' has {HIDDEN} in place of its password"))
            }
            Some(uri) => uri.parse().map_err(|error| format!("'{end}-uri': {error}")),
        };
        let uris = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice).iter().map(parse);
        let is_predeclared = fields.flag(&field("predeclared"), false)?;
        Ok(Self {
            uris: uris.collect::<Result<_, _>>()?,
            queue: name("queue")?.filter(|name| !name.is_empty()),
            queue_arguments: (!is_predeclared).then_some(table(fields, &field("queue-args"))?),
            exchange: name("exchange")?,
            key: name("exchange-key")?,
        })
    }

    fn local_vhosts(&self) -> impl Iterator<Item = &[u8]> {
        self.uris.iter().filter(|uri| !uri.has_host).map(|uri| &*uri.vhost)
    }
}

/// The fields under their present names.
fn known_fields(given: &Fields) -> Result<Fields, String> {
    let of_ends = OF_BOTH_ENDS.iter().flat_map(|name| ["src", "dest"].map(|end| format!("{end}-{name}")));
    let known: Vec<_> = of_ends.chain(OF_ONE_END.into_iter().chain(OTHERS).map(str::to_owned)).collect();
    let mut fields = given.clone();
    for key in given.keys().filter(|key| !known.iter().any(|name| name == key)) {
        let newer = OF_ONE_END.into_iter().find(|name| name.split_once('-').is_some_and(|(_, older)| older == key));
        let unknown = || format!("unknown field '{key}'{}", suggestion(key, known.iter().map(String::as_str)));
        let newer = newer.ok_or_else(unknown)?;
        fields.set(newer, given.get(newer).or(given.get(key)).cloned());
    }
    Ok(fields)
}

impl Plan {
    pub fn of(parameter: &Parameter) -> Result<Self, String> {
        let fields = &known_fields(&Fields::parse(&parameter.json)?)?;
        let (source, destination) = (End::read(fields, "src")?, End::read(fields, "dest")?);
        let until = match (fields.get("src-delete-after").and_then(Value::as_str), fields.integer("src-delete-after")) {
            (Some("never"), _) | (_, Ok(None)) => Until::Deleted,
            (Some("queue-length"), _) if source.queue.is_some() => Until::QueueLength,
            (_, Ok(Some(count @ 0..))) => Until::Count(count as u64),
            _ => return Err("'src-delete-after' must be never, a count or, with 'src-queue', queue-length".into()),
        };
        if source.queue.is_none() && source.exchange.is_none() {
            return Err("give 'src-queue' or 'src-exchange'".into());
        }
        if destination.queue.is_some() && destination.exchange.is_some() {
            return Err("give 'dest-queue' or 'dest-exchange', not both".into());
        }
        let shares_vhost = source.local_vhosts().any(|vhost| destination.local_vhosts().any(|other| vhost == other));
        if shares_vhost && source.queue.is_some() && source.queue == destination.queue {
            return Err("the source and the destination are the same queue".into());
        }
        if !matches!(fields.optional_text("ack-mode")?, None | Some("on-confirm" | "on-publish" | "no-ack")) {
            return Err("'ack-mode' must be on-confirm, on-publish or no-ack".into());
        }
        let small = |field, default| {
            let number = fields.integer(field)?.map_or(Ok(default), u16::try_from);
            number.map_err(|_| format!("'{field}' must be from 0 to {}", u16::MAX))
        };
        let properties = Some(fields.object("dest-publish-properties")?).filter(|it| it.keys().next().is_some());
        Ok(Self {
            source,
            destination,
            until,
            prefetch: small("src-prefetch-count", 1000)?,
            consumer_tag: fields.optional_key("src-consumer-name")?.unwrap_or_default().into(),
            consumer_arguments: table(fields, "src-consumer-args")?,
            properties: properties.as_ref().map(encode_properties).transpose()?,
            adds_route: fields.flag("dest-add-forward-headers", false)?,
            adds_time: fields.flag("dest-add-timestamp-header", false)?,
            reconnect_delay: Duration::from_secs(small("reconnect-delay", 1)?.into()),
        })
    }

    /// Whom the shovel's local ends act as. The broker judges each of their steps again.
    pub fn identity(&self, author: Option<&Name>, topology: &Topology) -> Result<Identity, String> {
        let Some(name) = author else { return Ok(Identity::Operator) };
        let user = topology.user(name).ok_or_else(|| format!("user '{name}', who made the shovel, is deleted"))?;
        let mut tls = self.source.uris.iter().chain(&self.destination.uris).filter_map(|uri| uri.tls.as_ref());
        if !user.has_tag("administrator") && tls.any(|tls| tls.authorities.is_some() || tls.identity.is_some()) {
            return Err("only an administrator's shovel may name files of the broker's host".into());
        }
        let identity = Identity::User(user.clone());
        self.check_access(&identity, topology).map(|()| identity).map_err(|error| error.text().to_owned())
    }

    fn check_access(&self, identity: &Identity, topology: &Topology) -> Result<(), wire::Error> {
        let Self { source, destination, .. } = self;
        for vhost in source.local_vhosts() {
            let access = Access::open(topology, identity, vhost)?;
            source.queue.iter().try_for_each(|name| access.check_queue(Right::Read, name))?;
            source.exchange.iter().try_for_each(|name| access.check_exchange(Right::Read, name))?;
        }
        for vhost in destination.local_vhosts() {
            let access = Access::open(topology, identity, vhost)?;
            self.exchange().into_iter().try_for_each(|name| access.check_exchange(Right::Write, name))?;
        }
        Ok(())
    }

    /// The two ends, by the names of their fields.
    pub fn describe(&self) -> impl Iterator<Item = (String, String)> {
        [("src", &self.source), ("dest", &self.destination)].into_iter().flat_map(|(prefix, end)| {
            let names = [("queue", &end.queue), ("exchange", &end.exchange), ("exchange-key", &end.key)];
            let names = names.into_iter().filter_map(|(field, name)| Some((field, name.as_ref()?.to_string())));
            let uris = end.uris.iter().map(shown).collect::<Vec<_>>().join(" ");
            names.chain([("uri", uris)]).map(move |(field, text)| (format!("{prefix}-{field}"), text))
        })
    }

    /// Where messages are published. Without one, each keeps its own.
    pub fn exchange(&self) -> Option<&[u8]> {
        if self.destination.queue.is_some() { Some(b"") } else { self.destination.exchange.as_deref() }
    }

    pub fn routing_key(&self) -> Option<&[u8]> {
        self.destination.queue.as_deref().or(self.destination.key.as_deref())
    }
}

/// A URI as it may be shown.
pub fn shown(uri: &Uri) -> String {
    let whole = uri.to_string();
    if uri.has_host { whole } else { format!("amqp:///{}", whole.rsplit('/').next().unwrap_or_default()) }
}

/// Hides the password of each URI in a parameter's value, and the whole of one that cannot be read.
pub fn hide_passwords(value: &mut Value) {
    fn hide(uri: &mut Value) {
        match uri {
            Value::Array(list) => list.iter_mut().for_each(hide),
            Value::String(text) if text.contains('@') => {
                let only_at_sign = |url: &Url| url.has_host() && !url[url::Position::BeforeHost..].contains('@');
                *text = Url::parse(text).ok().filter(only_at_sign).map_or(HIDDEN.to_owned(), |mut url| {
                    _ = url.set_password(url.password().map(|_| HIDDEN));
                    url.into()
                });
            }
            _ => {}
        }
    }
    let fields = value.as_object_mut().into_iter().flatten();
    fields.filter(|(name, _)| name.ends_with("uri")).for_each(|(_, uri)| hide(uri));
}
