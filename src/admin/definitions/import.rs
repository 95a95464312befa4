//! Reading a definitions file into one request, which is rehearsed first and then met whole or not at all.

use std::fmt;

use axum::body::Bytes;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::admin::broker::Broker;
use crate::admin::call::{Failure, reason_of};
use crate::admin::fields::{Fields, decode};
use crate::admin::{api, forms};
use crate::base::{Name, suggestion};
use crate::topology::{Change, Hashing, Limit, PolicyKind, Request, Resource, Setting, Topology, is_inert};
use crate::wire::TableBuf;

/// In the order that they are applied in. The last five can stand in the file of a single virtual host.
const SECTIONS: [&str; 10] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "global_parameters",
    "parameters",
    "policies",
    "queues",
    "exchanges",
    "bindings",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
    /// A queue or exchange that has been declared otherwise since does not keep the broker from starting.
    AtStart,
}

pub struct Import {
    pub mode: Mode,
    /// The virtual host that everything goes into, whatever the file says.
    pub vhost: Option<Name>,
    pub author: Option<Name>,
}

/// An entry of the file.
#[derive(Clone, Copy)]
struct Place<'a> {
    section: &'static str,
    index: usize,
    file: &'a str,
    entry: &'a RawValue,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] on line {}", self.section, self.index, line_of(self.file, self.entry))
    }
}

fn line_of(file: &str, part: &RawValue) -> usize {
    1 + file[..part.get().as_ptr().addr() - file.as_ptr().addr()].matches('\n').count()
}

/// Reads an object as a list, which keeps a key that is given twice.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with sections such as \"queues\"")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[derive(serde::Serialize)]
pub struct Report {
    pub changes: Vec<String>,
    /// What the file has and the broker does not act on.
    pub without_effect: Vec<String>,
}

impl Import {
    pub async fn run(self, broker: &Broker, file: Bytes) -> Result<Report, Failure> {
        let (mode, topology) = (self.mode, broker.topology());
        let plan = tokio::task::spawn_blocking(move || self.plan(&decode(&file)?, &topology));
        let (requests, report) = plan.await.map_err(Failure::unavailable)??;
        if mode != Mode::DryRun {
            broker.request(Request::All(requests)).await?;
        }
        Ok(report)
    }

    fn plan(&self, file: &str, topology: &Topology) -> Result<(Vec<Request>, Report), String> {
        let mut reader = serde_json::Deserializer::from_str(file);
        let members = reader.deserialize_map(Members).and_then(|members| reader.end().map(|()| members));
        let members = members.map_err(|error| format!("not a definitions file: {error}"))?;
        let sections = &SECTIONS[if self.vhost.is_some() { 5 } else { 0 }..];
        let (mut steps, mut notes) = (Vec::new(), Vec::new());
        for (name, _) in members.iter().filter(|(name, it)| it.get().starts_with('[') && !sections.contains(&&**name)) {
            match SECTIONS.contains(&&**name) {
                true => notes.push(format!("section '{name}' is not imported into a single vhost")),
                false => return Err(format!("unknown section '{name}'{}", suggestion(name, SECTIONS))),
            }
        }
        for &section in sections {
            for (_, list) in members.iter().filter(|(name, _)| name == section) {
                let entries = serde_json::from_str::<Option<Vec<&RawValue>>>(list.get())
                    .map_err(|_| format!("'{section}' on line {} must be a list", line_of(file, list)))?;
                for (index, entry) in entries.into_iter().flatten().enumerate() {
                    let place = Place { section, index, file, entry };
                    let requests =
                        self.read(section, entry, topology).map_err(|reason| format!("{place}: {reason}"))?;
                    let wanted = requests.into_iter().filter(|request| self.review(request, topology, &mut notes));
                    steps.extend(wanted.map(|request| (request, place)));
                }
            }
        }
        let changes = topology.rehearse(steps.iter().map(|(request, _)| request));
        let changes = changes.map_err(|(at, error)| format!("{}: {}", steps[at].1, reason_of(error.text())))?;
        let changes: Vec<_> = changes.iter().filter_map(|change| describe(change, topology)).collect();
        let report = Report { changes, without_effect: notes };
        Ok((steps.into_iter().map(|(request, _)| request).collect(), report))
    }

    fn read(&self, section: &str, entry: &RawValue, topology: &Topology) -> Result<Vec<Request>, String> {
        let mut fields = Fields::parse(entry.get())?;
        if let Some(vhost) = &self.vhost {
            fields.set("vhost", vhost.to_string());
        }
        let fields = &fields;
        let with_limits = |setting, known| {
            let limits = forms::limits(&fields.object("limits")?, known, &fields.name("name")?, topology)?;
            Ok([Request::Set(setting)].into_iter().chain(limits).collect())
        };
        Ok(vec![match section {
            "users" => {
                let hashing = if self.mode == Mode::DryRun { Hashing::Sha256 } else { Hashing::Pbkdf2 };
                let current = topology.user(&fields.name("name")?).map(|user| &**user);
                return with_limits(forms::user(fields, current, hashing)?, Limit::OF_USERS);
            }
            "vhosts" => return with_limits(forms::vhost(fields, topology)?, Limit::OF_VHOSTS),
            "parameters" => return forms::parameter(fields, self.author.clone(), topology),
            "permissions" => Request::Set(forms::permission(fields)?),
            "topic_permissions" => Request::Set(forms::topic_permission(fields)?),
            "global_parameters" => Request::Set(forms::plain_parameter(fields, None, None)?),
            "policies" => Request::Set(forms::policy(fields, fields, PolicyKind::Regular)?),
            "queues" => Request::DeclareQueue(forms::queue(fields, true)?.into()),
            "exchanges" => Request::DeclareExchange(forms::exchange(fields, true)?.into()),
            _ => Request::Bind(forms::binding(fields)?.into()),
        }])
    }

    /// Notes what in a request has no effect, and says whether the rest is wanted.
    fn review(&self, request: &Request, topology: &Topology, notes: &mut Vec<String>) -> bool {
        let mut note_inert = |owner: &dyn fmt::Display, table: &TableBuf| {
            let inert = table.as_table().iter().filter(|(key, _)| is_inert(key.strip_prefix(b"x-").unwrap_or(key)));
            notes.extend(inert.map(|(key, _)| format!("'{}' of {owner}", String::from_utf8_lossy(key))));
        };
        let exists = match request {
            Request::Set(setting @ Setting::Policy(policy)) => {
                note_inert(&setting.key(), &policy.definition);
                false
            }
            Request::Set(setting @ Setting::Parameter(parameter)) => {
                notes.extend((!api::has_effect(parameter)).then(|| setting.key().to_string()));
                false
            }
            Request::DeclareQueue(def) => {
                note_inert(&def.resource(), &def.arguments);
                topology.vhost(&def.vhost).is_ok_and(|vhost| vhost.find_queue(&def.name).is_some())
            }
            Request::DeclareExchange(def) if def.name.is_empty() || def.name.starts_with(b"amq.") => {
                notes.push(format!("{}, which only the broker declares", def.resource()));
                return false;
            }
            Request::DeclareExchange(def) => topology.vhost(&def.vhost).is_ok_and(|it| it.exchange(&def.name).is_ok()),
            // Every queue is bound to the default exchange, and the others here are RabbitMQ's own.
            Request::Bind(it) if matches!(&*it.source, b"" | b"amq.rabbitmq.log" | b"amq.rabbitmq.event") => {
                notes.push(format!("a binding from {}", Resource::exchange(&it.vhost, &it.source)));
                return false;
            }
            _ => false,
        };
        let conflict = (exists && self.mode == Mode::AtStart).then(|| topology.decide(request).err()).flatten();
        conflict.map(|error| notes.push(format!("left as it is: {}", reason_of(error.text())))).is_none()
    }
}

fn describe(change: &Change, before: &Topology) -> Option<String> {
    Some(match change {
        Change::Set(setting) if before.setting(&setting.key()).is_some() => format!("change {}", setting.key()),
        Change::Set(setting) => format!("add {}", setting.key()),
        Change::Clear(key) => format!("remove {key}"),
        Change::AddQueue(def) => format!("add {}", def.resource()),
        Change::AddExchange(def) => format!("add {}", def.resource()),
        Change::Bind(binding) => {
            let ((kind, name), source) =
                (binding.destination.parts(), Resource::exchange(&binding.vhost, &binding.source));
            format!("bind {kind} '{}' to {source} by '{}'", Name::from(name), binding.key)
        }
        _ => return None,
    })
}
