//! Users, virtual hosts, permissions and limits.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{clear, set, settings};
use crate::admin::call::{Call, Failure, Reply, done, json};
use crate::admin::convert::text;
use crate::admin::fields::{Fields, required};
use crate::admin::{forms, listing};
use crate::base::Name;
use crate::topology::{Hashing, Identity, Key, Limit, Permission, Request, Setting, VhostDef};

pub async fn whoami(call: Call) -> Reply {
    let tags = match &call.caller.identity {
        Identity::User(user) => json!(user.tags),
        Identity::Operator => json!(["administrator"]),
    };
    json(&json!({ "name": text(&call.caller.identity.name()), "tags": tags, "is_internal_user": true }))
}

pub async fn list_users(call: Call) -> Reply {
    listing::list(&call, settings(&call, |key| matches!(key, Key::User(_))))
}

pub async fn list_users_without_permissions(call: Call) -> Reply {
    let permitted = settings(&call, |key| matches!(key, Key::Permission { .. }));
    let permitted: std::collections::HashSet<_> = permitted.iter().map(|it| &it["user"]).collect();
    listing::list(&call, settings(&call, |key| matches!(key, Key::User(name) if !permitted.contains(&text(name)))))
}

pub async fn get_user(call: Call) -> Reply {
    super::get(&call, &Key::User(call.name("name")))
}

pub async fn put_user(call: Call) -> Reply {
    let (fields, current) = (call.fields()?, call.broker.topology().user(&call.name("name")).cloned());
    let user = tokio::task::spawn_blocking(move || forms::user(&fields, current.as_deref(), Hashing::Pbkdf2));
    set(&call, user.await.map_err(Failure::unavailable)??).await
}

pub async fn delete_user(call: Call) -> Reply {
    clear(&call, Key::User(call.name("name"))).await
}

pub async fn delete_users(call: Call) -> Reply {
    let names = required("users", call.fields()?.words("users")?)?;
    let names: std::collections::BTreeSet<_> = names.iter().map(|name| Name::from(name.as_str())).collect();
    let known = names.into_iter().filter(|name| call.broker.topology().user(name).is_some());
    call.request(Request::All(known.map(Key::User).map(Request::Clear).collect())).await?;
    done()
}

/// Whoever makes a virtual host gets every permission in it, as in RabbitMQ.
pub async fn put_vhost(call: Call) -> Reply {
    let name = call.name("name");
    let is_new = call.broker.topology().vhost(&name).is_err();
    let vhost = forms::vhost(&call.fields()?, &call.broker.topology())?;
    let reply = set(&call, vhost).await?;
    if let Some(user) = call.caller.user_name().filter(|_| is_new) {
        call.request(Request::Set(Setting::Permission(Permission::full(name, user).into()))).await?;
    }
    Ok(reply)
}

pub async fn delete_vhost(call: Call) -> Reply {
    clear(&call, Key::Vhost(call.name("name"))).await
}

pub async fn protect_vhost(call: Call, protected_from_deletion: bool) -> Reply {
    let def = VhostDef::clone(call.broker.topology().vhost(&call.name("vhost"))?.def());
    set(&call, Setting::Vhost(Arc::new(VhostDef { protected_from_deletion, ..def }))).await
}

/// Whether a key belongs to the user and the virtual host in the path, as far as it names them.
fn is_in_path(call: &Call) -> Result<impl Fn(&Key) -> bool + use<>, Failure> {
    let (user, vhost) = (call.part("user"), call.part("vhost"));
    if user.as_ref().is_some_and(|user| call.broker.topology().user(user).is_none()) {
        return Err(Failure::not_found());
    }
    Ok(move |key: &Key| {
        (user.is_none() || key.user() == user.as_ref()) && (vhost.is_none() || key.vhost() == vhost.as_ref())
    })
}

pub async fn list_permissions(call: Call) -> Reply {
    let wanted = is_in_path(&call)?;
    listing::list(&call, settings(&call, |key| matches!(key, Key::Permission { .. }) && wanted(key)))
}

fn permission_key(call: &Call) -> Key {
    Key::Permission { vhost: call.name("vhost"), user: call.name("user") }
}

pub async fn get_permission(call: Call) -> Reply {
    super::get(&call, &permission_key(&call))
}

pub async fn put_permission(call: Call) -> Reply {
    set(&call, forms::permission(&call.fields()?)?).await
}

pub async fn delete_permission(call: Call) -> Reply {
    clear(&call, permission_key(&call)).await
}

pub async fn list_topic_permissions(call: Call) -> Reply {
    let wanted = is_in_path(&call)?;
    let found = settings(&call, |key| matches!(key, Key::TopicPermission { .. }) && wanted(key));
    if found.is_empty() && call.path.len() == 2 { Err(Failure::not_found()) } else { listing::list(&call, found) }
}

pub async fn put_topic_permission(call: Call) -> Reply {
    set(&call, forms::topic_permission(&call.fields()?)?).await
}

pub async fn delete_topic_permissions(call: Call) -> Reply {
    let mut found = call.broker.topology().topic_permissions(&call.name("vhost"), &call.name("user"));
    found.retain(|it| call.part("exchange").is_none_or(|exchange| it.exchange == exchange));
    if found.is_empty() {
        return Err(Failure::not_found());
    }
    let requests = found.into_iter().map(|it| Request::Clear(Setting::TopicPermission(it).key()));
    call.request(Request::All(requests.collect())).await?;
    done()
}

/// Lists `owners` that have any limit. `field` is what they are.
fn list_limits(call: &Call, field: &str, known: [Limit; 2], owners: Vec<Name>) -> Reply {
    let topology = call.broker.topology();
    let all =
        owners.iter().map(|name| json!({ field: text(name), "value": forms::write_limits(&topology, known, name) }));
    listing::list(call, all.filter(|limits: &Value| limits["value"] != json!({})).collect())
}

pub async fn list_vhost_limits(call: Call) -> Reply {
    list_limits(&call, "vhost", Limit::OF_VHOSTS, call.vhost_names())
}

pub async fn list_user_limits(call: Call) -> Reply {
    let wanted = is_in_path(&call)?;
    let user = |(key, _): (&Key, _)| key.user().filter(|_| matches!(key, Key::User(_)) && wanted(key)).cloned();
    let users = call.broker.topology().settings().filter_map(user).collect();
    list_limits(&call, "user", Limit::OF_USERS, users)
}

async fn change_limit(call: &Call, value: i64) -> Reply {
    let (known, on) = call.part("user").map_or((Limit::OF_VHOSTS, call.name("vhost")), |user| (Limit::OF_USERS, user));
    let mut values = Fields::default();
    values.set(&call.name("name").to_string(), value);
    let request = forms::limits(&values, known, &on, &call.broker.topology())?.pop();
    if let Some(request) = request {
        call.request(request).await?;
    }
    done()
}

pub async fn put_limit(call: Call) -> Reply {
    change_limit(&call, required("value", call.fields()?.integer("value")?)?).await
}

pub async fn delete_limit(call: Call) -> Reply {
    change_limit(&call, -1).await
}
