//! Policies and runtime parameters.

use serde_json::{Value, json};

use super::{clear, set, settings};
use crate::admin::auth::Tag;
use crate::admin::call::{Call, Failure, Reply, done, json, stored};
use crate::admin::convert::text;
use crate::admin::fields::Fields;
use crate::admin::forms::{self, OPERATOR_POLICY, VHOST_LIMITS};
use crate::admin::{listing, shovel};
use crate::topology::{Component, Key, Limit, Parameter, PolicyKind, Request};

/// The components whose parameters tools may set, besides operator policies and limits.
const COMPONENTS: [&str; 3] = ["shovel", "federation-upstream", "federation-upstream-set"];
pub const CLUSTER_NAME: &str = "cluster_name";

/// Whether anything here acts on a parameter. The others are only kept.
pub fn has_effect(parameter: &Parameter) -> bool {
    let is_cluster_name = parameter.scope.is_none() && *parameter.name == *CLUSTER_NAME.as_bytes();
    is_cluster_name || (shovel::is_shovel(parameter) && shovel::Plan::of(parameter).is_ok())
}

fn policy_key(call: &Call, kind: PolicyKind) -> Key {
    Key::Policy { vhost: call.name("vhost"), kind, name: call.name("name") }
}

pub async fn list(call: Call, wanted: PolicyKind) -> Reply {
    let vhosts = call.vhost_names();
    let pick = |key: &Key| matches!(key, Key::Policy { vhost, kind, .. } if *kind == wanted && vhosts.binary_search(vhost).is_ok());
    listing::list(&call, settings(&call, pick))
}

pub async fn get(call: Call, kind: PolicyKind) -> Reply {
    super::get(&call, &policy_key(&call, kind))
}

pub async fn put(call: Call, kind: PolicyKind) -> Reply {
    let fields = call.fields()?;
    set(&call, forms::policy(&fields, &fields, kind)?).await
}

pub async fn delete(call: Call, kind: PolicyKind) -> Reply {
    clear(&call, policy_key(&call, kind)).await
}

fn find_parameters(call: &Call) -> Vec<Value> {
    let vhosts = call.vhost_names();
    let mut found = forms::write_parameters(&call.broker.topology(), |vhost| vhosts.binary_search(vhost).is_ok());
    found.retain(|parameter| call.path.iter().all(|(part, wanted)| parameter[part] == *wanted));
    found.iter_mut().for_each(|parameter| shovel::hide_passwords(&mut parameter["value"]));
    found
}

pub async fn list_parameters(call: Call) -> Reply {
    listing::list(&call, find_parameters(&call))
}

pub async fn get_parameter(call: Call) -> Reply {
    listing::one(&call, find_parameters(&call).pop())
}

/// What binds a policymaker is not theirs to change by the back door.
fn check_may_change(call: &Call) -> Result<(), Failure> {
    let binds = [OPERATOR_POLICY, VHOST_LIMITS].contains(&&*call.path["component"]);
    if binds { call.caller.require(Tag::Administrator) } else { Ok(()) }
}

pub async fn put_parameter(call: Call) -> Reply {
    check_may_change(&call)?;
    let component = &*call.path["component"];
    if !COMPONENTS.contains(&component) && ![OPERATOR_POLICY, VHOST_LIMITS].contains(&component) {
        return Err(format!("component '{component}' not found").into());
    }
    let existed = !find_parameters(&call).is_empty();
    let requests = forms::parameter(&call.fields()?, call.caller.user_name(), &call.broker.topology())?;
    super::shovels::check(&requests, &call.broker.topology())?;
    call.request(Request::All(requests)).await?;
    stored(existed)
}

pub async fn delete_parameter(call: Call) -> Reply {
    check_may_change(&call)?;
    let (vhost, name) = (call.name("vhost"), call.name("component"));
    match &*call.path["component"] {
        OPERATOR_POLICY => delete(call, PolicyKind::Operator).await,
        VHOST_LIMITS => {
            let none = Fields::of(Limit::OF_VHOSTS.into_iter().map(|limit| (limit.name(), -1)).collect())?;
            let requests = forms::limits(&none, Limit::OF_VHOSTS, &vhost, &call.broker.topology())?;
            call.request(Request::All(requests)).await.and_then(|()| done())
        }
        _ => clear(&call, Key::Parameter { scope: Some(Component { vhost, name }), name: call.name("name") }).await,
    }
}

pub async fn list_globals(call: Call) -> Reply {
    listing::list(&call, settings(&call, |key| matches!(key, Key::Parameter { scope: None, .. })))
}

pub async fn get_global(call: Call) -> Reply {
    super::get(&call, &Key::Parameter { scope: None, name: call.name("name") })
}

pub async fn put_global(call: Call) -> Reply {
    set(&call, forms::plain_parameter(&call.fields()?, None, None)?).await
}

pub async fn delete_global(call: Call) -> Reply {
    clear(&call, Key::Parameter { scope: None, name: call.name("name") }).await
}

pub async fn get_cluster_name(call: Call) -> Reply {
    json(&json!({ "name": call.broker.cluster_name() }))
}

pub async fn put_cluster_name(call: Call) -> Reply {
    let fields = Fields::of(json!({ "name": CLUSTER_NAME, "value": text(&call.fields()?.name("name")?) }))?;
    set(&call, forms::plain_parameter(&fields, None, None)?).await.and_then(|_| done())
}
