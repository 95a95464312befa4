//! How shovels are doing. They are made and changed as parameters.

use serde_json::Value;

use crate::admin::call::{Call, Failure, Reply, done};
use crate::admin::listing;
use crate::admin::shovel::{COMPONENT, Plan, is_shovel};
use crate::topology::{Component, Key, Request, Setting, Topology};

/// Refuses a shovel that could not run.
pub fn check(requests: &[Request], topology: &Topology) -> Result<(), String> {
    requests.iter().try_for_each(|request| match request {
        Request::Set(Setting::Parameter(it)) if is_shovel(it) => {
            Plan::of(it)?.identity(it.author.as_ref(), topology).map(drop)
        }
        _ => Ok(()),
    })
}

fn key(call: &Call) -> Key {
    let scope = Component { vhost: call.name("vhost"), name: COMPONENT.into() };
    Key::Parameter { scope: Some(scope), name: call.name("name") }
}

fn find(call: &Call) -> Vec<Value> {
    let (shovels, vhosts) = (&call.broker.shovels, call.vhost_names());
    shovels.follow_topology(&call.broker, None);
    shovels.report(&call.broker, |vhost| vhosts.binary_search(vhost).is_ok())
}

pub async fn list(call: Call) -> Reply {
    listing::list(&call, find(&call))
}

pub async fn get(call: Call) -> Reply {
    listing::one(&call, find(&call).into_iter().find(|shovel| shovel["name"] == call.path["name"]))
}

pub async fn delete(call: Call) -> Reply {
    super::clear(&call, key(&call)).await
}

pub async fn restart(call: Call) -> Reply {
    call.broker.topology().setting(&key(&call)).ok_or_else(Failure::not_found)?;
    call.broker.shovels.follow_topology(&call.broker, Some(&key(&call)));
    done()
}
