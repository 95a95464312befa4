//! Writing what would survive a restart as a definitions file.

use serde_json::{Value, json};

use crate::admin::forms::{self, sorted};
use crate::base::{COMPATIBLE_VERSION, Name};
use crate::topology::{Change, PolicyKind, Setting, Topology, is_predeclared};

/// The definitions of the whole broker, or of `only` one virtual host, which its entries then do not name.
pub fn export(topology: &Topology, only: Option<&Name>) -> Value {
    let wanted = |vhost: &Name| only.is_none_or(|only| only == vhost);
    let settings = |pick: fn(&Setting) -> bool| -> Vec<_> {
        let picked = topology.settings().filter(|(key, setting)| pick(setting) && key.vhost().is_none_or(wanted));
        picked.map(|(_, setting)| forms::write_setting(topology, setting)).collect()
    };
    let vhosts = || topology.vhosts().filter(|vhost| wanted(&vhost.def().name));
    let queues = vhosts().flat_map(|vhost| vhost.queues()).filter(|def| def.is_stored());
    let exchanges =
        vhosts().flat_map(|vhost| vhost.exchanges()).filter(|def| def.durable && !is_predeclared(&def.name));
    let bindings = vhosts().flat_map(|it| it.bindings()).filter(|it| topology.is_durable(&Change::Bind((*it).clone())));
    let mut sections = vec![
        ("parameters", forms::write_parameters(topology, wanted)),
        ("policies", settings(|it| matches!(it, Setting::Policy(it) if it.kind == PolicyKind::Regular))),
        ("queues", sorted(queues, |it| (&it.vhost, &it.name)).iter().map(|it| forms::write_queue(it)).collect()),
        (
            "exchanges",
            sorted(exchanges, |it| (&it.vhost, &it.name)).iter().map(|it| forms::write_exchange(it)).collect(),
        ),
        ("bindings", sorted(bindings, |it| it).iter().map(|it| forms::write_binding(it)).collect()),
    ];
    if only.is_some() {
        let entries = sections.iter_mut().flat_map(|(_, entries)| entries).filter_map(Value::as_object_mut);
        entries.for_each(|entry| drop(entry.remove("vhost")));
    } else {
        sections.extend([
            ("users", settings(|it| matches!(it, Setting::User(_)))),
            ("vhosts", settings(|it| matches!(it, Setting::Vhost(_)))),
            ("permissions", settings(|it| matches!(it, Setting::Permission(_)))),
            ("topic_permissions", settings(|it| matches!(it, Setting::TopicPermission(_)))),
            ("global_parameters", settings(|it| matches!(it, Setting::Parameter(it) if it.scope.is_none()))),
        ]);
    }
    let mut file = json!({
        "rabbit_version": COMPATIBLE_VERSION, "rabbitmq_version": COMPATIBLE_VERSION,
        "product_name": env!("CARGO_PKG_NAME"), "product_version": env!("CARGO_PKG_VERSION"),
    });
    sections.into_iter().for_each(|(section, entries)| file[section] = entries.into());
    file
}
