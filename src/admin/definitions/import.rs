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
use crate::topology::{
    Change, Hashing, Limit, PolicyKind, Request, Resource, Setting, Topology, is_argument, is_inert,
};
use crate::wire::TableBuf;

/// The sections in the order that they are applied in, each with the fields of its entries. The last five can stand
/// in the file of a single virtual host.
const SECTIONS: [(&str, &str); 10] = [
    ("users", "name password password_hash hashing_algorithm tags limits"),
    ("vhosts", "name description tags metadata default_queue_type tracing protected_from_deletion limits"),
    ("permissions", "user vhost configure write read"),
    ("topic_permissions", "user vhost exchange write read"),
    ("global_parameters", "name value"),
    ("parameters", "vhost component name value"),
    ("policies", "vhost name pattern apply-to apply_to priority definition"),
    ("queues", "vhost name type durable auto_delete arguments"),
    ("exchanges", "vhost name type durable auto_delete internal arguments"),
    ("bindings", "vhost source destination destination_type routing_key arguments properties_key"),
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
    /// Its place in [`SECTIONS`].
    section: usize,
    index: usize,
    file: &'a str,
    entry: &'a RawValue,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] on line {}", SECTIONS[self.section].0, self.index, line_of(self.file, self.entry))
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
        if mode != Mode::DryRun && !report.changes.is_empty() {
            broker.request(Request::All(requests)).await?;
        }
        Ok(report)
    }

    /// The entries that are to be imported, in the order of [`SECTIONS`].
    fn entries<'a>(&self, file: &'a str, notes: &mut Vec<String>) -> Result<Vec<Place<'a>>, String> {
        let mut reader = serde_json::Deserializer::from_str(file);
        let members = reader.deserialize_map(Members).and_then(|members| reader.end().map(|()| members));
        let (mut places, names) = (Vec::new(), SECTIONS.map(|(name, _)| name));
        for (name, value) in members.map_err(|error| format!("not a definitions file: {error}"))? {
            let (line, entries) =
                (|| line_of(file, value), serde_json::from_str::<Option<Vec<&RawValue>>>(value.get()));
            let Some(section) = names.iter().position(|known| *known == name) else {
                // Beside its sections, an export has versions and descriptions.
                if entries.is_ok_and(|entries| entries.into_iter().flatten().any(|it| it.get().starts_with('{'))) {
                    return Err(format!(
                        "unknown section '{name}' on line {}{}",
                        line(),
                        suggestion(&name.to_lowercase(), names)
                    ));
                }
                continue;
            };
            let entries =
                entries.map_err(|_| format!("'{name}' on line {} must be a list", line()))?.unwrap_or_default();
            if self.vhost.is_some() && section < 5 {
                notes.extend(
                    entries.first().map(|_| format!("section '{name}', which does not go into a single vhost")),
                );
                continue;
            }
            places.extend(entries.into_iter().enumerate().map(|(index, entry)| Place { section, index, file, entry }));
        }
        places.sort_by_key(|place| place.section);
        Ok(places)
    }

    fn plan(&self, file: &str, topology: &Topology) -> Result<(Vec<Request>, Report), String> {
        let (mut steps, mut notes) = (Vec::new(), Vec::new());
        for place in self.entries(file, &mut notes)? {
            let requests = self.read(place, topology, &mut notes).map_err(|reason| format!("{place}: {reason}"))?;
            let wanted = requests.into_iter().filter(|request| self.review(request, topology, &mut notes));
            steps.extend(wanted.map(|request| (request, place)));
        }
        // A new broker has no virtual host yet, and a file that names none means the usual one.
        let names_vhosts = steps.iter().any(|(request, _)| matches!(request, Request::Set(Setting::Vhost(_))));
        if let Some((_, place)) = steps.first().filter(|_| !names_vhosts && topology.vhosts().next().is_none()) {
            steps.insert(0, (Request::AddVhost("/".into()), *place));
        }
        let changes = topology.rehearse(steps.iter().map(|(request, _)| request));
        let changes = changes.map_err(|(at, error)| format!("{}: {}", steps[at].1, reason_of(error.text())))?;
        let changes: Vec<_> = changes.iter().filter_map(|change| describe(change, topology)).collect();
        let report = Report { changes, without_effect: notes };
        Ok((steps.into_iter().map(|(request, _)| request).collect(), report))
    }

    fn read(&self, place: Place<'_>, topology: &Topology, notes: &mut Vec<String>) -> Result<Vec<Request>, String> {
        let ((section, known), mut fields) = (SECTIONS[place.section], Fields::parse(place.entry.get())?);
        for field in fields.keys().filter(|field| !known.split(' ').any(|known| known == *field)) {
            // Passing over `auto-delete` or `Durable` would silently declare something else.
            let meant = field.trim().to_lowercase().replace(['-', '_'], "");
            if let Some(meant) = known.split(' ').find(|known| known.replace(['-', '_'], "") == meant) {
                return Err(format!("unknown field '{field}'; did you mean '{meant}'?"));
            }
            notes.push(format!("field '{field}' of {section}[{}]{}", place.index, suggestion(field, known.split(' '))));
        }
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
        let mut note = |owner: &dyn fmt::Display, table: &TableBuf, is_idle: &dyn Fn(&[u8]) -> bool| {
            let idle = table.as_table().iter().filter(|(key, _)| is_idle(key));
            notes.extend(idle.map(|(key, _)| format!("'{}' of {owner}", String::from_utf8_lossy(key))));
        };
        let is_idle_argument = |key: &[u8]| !is_argument(key) || key.strip_prefix(b"x-").is_some_and(is_inert);
        let exists = match request {
            Request::Set(setting @ Setting::Policy(policy)) => {
                note(&setting.key(), &policy.definition, &|key| is_inert(key) && !topology.places_by_key(key));
                false
            }
            Request::Set(setting @ Setting::Parameter(parameter)) => {
                notes.extend((!api::has_effect(parameter)).then(|| setting.key().to_string()));
                false
            }
            Request::DeclareQueue(def) => {
                note(&def.resource(), &def.arguments, &|key| {
                    is_idle_argument(key) && !topology.places_by_argument(key)
                });
                topology.vhost(&def.vhost).is_ok_and(|vhost| vhost.find_queue(&def.name).is_some())
            }
            Request::DeclareExchange(def) if def.name.is_empty() || def.name.starts_with(b"amq.") => {
                notes.push(format!("{}, which only the broker declares", def.resource()));
                return false;
            }
            Request::DeclareExchange(def) => {
                note(&def.resource(), &def.arguments, &is_idle_argument);
                topology.vhost(&def.vhost).is_ok_and(|it| it.exchange(&def.name).is_ok())
            }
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
