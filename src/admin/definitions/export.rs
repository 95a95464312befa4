//! Writing what would survive a restart as a definitions file.

use serde_json::{Value, json};

use crate::admin::call::add_list;
use crate::admin::forms::{self, sorted};
use crate::base::{COMPATIBLE_VERSION, Name};
use crate::topology::{Change, PolicyKind, Setting, Topology, is_predeclared};

/// The definitions of the whole broker, or of `only` one virtual host, which its entries then do not name.
pub fn export(topology: &Topology, only: Option<&Name>) -> Vec<u8> {
    let wanted = |vhost: &Name| only.is_none_or(|only| only == vhost);
    let settings = |pick: fn(&Setting) -> bool| {
        let picked = topology.settings().filter(move |(key, setting)| pick(setting) && key.vhost().is_none_or(wanted));
        picked.map(|(_, setting)| forms::write_setting(topology, setting))
    };
    let vhosts = || topology.vhosts().filter(|vhost| wanted(&vhost.def().name));
    let queues = vhosts().flat_map(|vhost| vhost.queues()).filter(|def| def.is_stored());
    let exchanges =
        vhosts().flat_map(|vhost| vhost.exchanges()).filter(|def| def.durable && !is_predeclared(&def.name));
    let bindings = vhosts().flat_map(|it| it.bindings()).filter(|it| topology.is_durable(&Change::Bind((*it).clone())));
    let versions = json!({
        "rabbit_version": COMPATIBLE_VERSION, "rabbitmq_version": COMPATIBLE_VERSION,
        "product_name": env!("CARGO_PKG_NAME"), "product_version": env!("CARGO_PKG_VERSION"),
    });
    let mut file = versions.to_string().into_bytes();
    let mut section = |name: &str, entries: &mut dyn Iterator<Item = Value>| {
        let placed = |mut entry: Value| {
            entry.as_object_mut().filter(|_| only.is_some()).and_then(|fields| fields.remove("vhost"));
            entry
        };
        add_list(&mut file, name, entries.map(placed));
    };
    if only.is_none() {
        section("users", &mut settings(|it| matches!(it, Setting::User(_))));
        section("vhosts", &mut settings(|it| matches!(it, Setting::Vhost(_))));
        section("permissions", &mut settings(|it| matches!(it, Setting::Permission(_))));
        section("topic_permissions", &mut settings(|it| matches!(it, Setting::TopicPermission(_))));
        section("global_parameters", &mut settings(|it| matches!(it, Setting::Parameter(it) if it.scope.is_none())));
    }
    section("parameters", &mut forms::write_parameters(topology, wanted).into_iter());
    section("policies", &mut settings(|it| matches!(it, Setting::Policy(it) if it.kind == PolicyKind::Regular)));
    section("queues", &mut sorted(queues, |it| (&it.vhost, &it.name)).iter().map(|it| forms::write_queue(it)));
    section("exchanges", &mut sorted(exchanges, |it| (&it.vhost, &it.name)).iter().map(|it| forms::write_exchange(it)));
    section("bindings", &mut sorted(bindings, |it| it).iter().map(|it| forms::write_binding(it)));
    file
}
