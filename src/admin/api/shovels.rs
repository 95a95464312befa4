//! How shovels are doing. They are made and changed as parameters.

use serde_json::Value;

use crate::admin::call::{Call, Failure, Reply, done};
use crate::admin::listing;
use crate::admin::members::Members;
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

/// The answer of the node that runs the shovels, if that is another one.
async fn relay(call: &Call) -> Option<Reply> {
    let members = Members::of(&call.broker).await;
    members.relay(call, members.foreman()).await
}

fn find(call: &Call) -> Vec<Value> {
    let (shovels, vhosts) = (&call.broker.shovels, call.vhost_names());
    shovels.follow_topology(&call.broker, None);
    shovels.report(&call.broker, |vhost| vhosts.binary_search(vhost).is_ok())
}

pub async fn list(call: Call) -> Reply {
    relay(&call).await.unwrap_or_else(|| listing::list(&call, find(&call)))
}

pub async fn get(call: Call) -> Reply {
    let own = || listing::one(&call, find(&call).into_iter().find(|shovel| shovel["name"] == call.path["name"]));
    relay(&call).await.unwrap_or_else(own)
}

pub async fn delete(call: Call) -> Reply {
    super::clear(&call, key(&call)).await
}

pub async fn restart(call: Call) -> Reply {
    call.broker.topology().setting(&key(&call)).ok_or_else(Failure::not_found)?;
    if let Some(reply) = relay(&call).await {
        return reply;
    }
    call.broker.shovels.follow_topology(&call.broker, Some(&key(&call)));
    done()
}
