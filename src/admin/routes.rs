//! Every route of the management API with the tag that it needs, and the one place where that is enforced.
//! A route whose path has a `{vhost}` also needs permissions in that virtual host, or the administrator tag.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Query, RawPathParams, Request, State};
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};

use super::api::{
    access, browse, cluster, connections, exchanges, health, messages, overview, policies, queues, shovels,
};
use super::auth::{Caller, Tag, refuse_other_sites};
use super::broker::Broker;
use super::call::{Call, Failure, Reply};
use super::server::Peer;
use super::{DEFINITIONS_BYTES_MAX, console, definitions, sessions};
use crate::base::limits::MIB;
use crate::topology::PolicyKind::{Operator, Regular};

/// Enough for the largest message in base64.
const BODY_BYTES_MAX: usize = 32 * MIB;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Route {
    pub method: Method,
    /// What follows `/api/`.
    pub path: &'static str,
    pub tag: Tag,
    pub(super) handler: fn(Call) -> Pin<Box<dyn Future<Output = Reply> + Send>>,
}

macro_rules! routes {
    ($($tag:ident { $($method:ident $path:literal $handler:path $([$argument:expr])?;)* })*) => {
        pub static ROUTES: &[Route] = &[$($(Route {
            method: Method::$method,
            path: $path,
            tag: Tag::$tag,
            handler: |call| Box::pin($handler(call $(, $argument)?)),
        },)*)*];
    };
}

routes! {
    Management {
        GET "overview" overview::get;
        GET "version" overview::version;
        GET "whoami" access::whoami;
        POST "session" sessions::begin;
        DELETE "session" sessions::end;
        GET "cluster-name" policies::get_cluster_name;
        GET "extensions" overview::empty_list;
        GET "vhosts" overview::list_vhosts;
        GET "vhosts/{name}" overview::get_vhost;
        GET "vhost-limits" access::list_vhost_limits;
        GET "vhost-limits/{vhost}" access::list_vhost_limits;

        GET "connections" aside[connections::list];
        GET "connections/{connection}" connections::get;
        DELETE "connections/{connection}" connections::close;
        GET "connections/{connection}/channels" aside[connections::list_channels];
        GET "connections/username/{user}" aside[connections::list];
        DELETE "connections/username/{user}" connections::close;
        GET "vhosts/{name}/connections" aside[connections::list];
        GET "vhosts/{name}/channels" aside[connections::list_channels];
        GET "channels" aside[connections::list_channels];
        GET "channels/{channel}" connections::get_channel;
        GET "consumers" aside[connections::list_consumers];
        GET "consumers/{vhost}" aside[connections::list_consumers];

        GET "exchanges" aside[exchanges::list];
        GET "exchanges/{vhost}" aside[exchanges::list];
        GET "exchanges/{vhost}/{name}" exchanges::get;
        PUT "exchanges/{vhost}/{name}" exchanges::put;
        DELETE "exchanges/{vhost}/{name}" exchanges::delete;
        POST "exchanges/{vhost}/{name}/publish" messages::publish;
        POST "exchanges/{vhost}/{name}/route" aside[browse::route];
        GET "exchanges/{vhost}/{source}/bindings/source" aside[exchanges::list_bindings];
        GET "exchanges/{vhost}/{exchange}/bindings/destination" aside[exchanges::list_bindings];

        GET "queues" aside[queues::list];
        GET "queues/detailed" aside[queues::list];
        GET "queues/{vhost}" aside[queues::list];
        GET "queues/{vhost}/{name}" queues::get;
        PUT "queues/{vhost}/{name}" queues::put;
        DELETE "queues/{vhost}/{name}" queues::delete;
        DELETE "queues/{vhost}/{name}/contents" queues::purge;
        POST "queues/{vhost}/{name}/get" messages::get;
        GET "queues/{vhost}/{name}/messages" browse::messages;
        POST "queues/{vhost}/{name}/redrive" browse::redrive;
        GET "queues/{vhost}/{queue}/bindings" aside[exchanges::list_bindings];

        GET "bindings" aside[exchanges::list_bindings];
        GET "bindings/{vhost}" aside[exchanges::list_bindings];
        GET "bindings/{vhost}/e/{source}/q/{queue}" exchanges::list_bindings;
        POST "bindings/{vhost}/e/{source}/q/{queue}" exchanges::bind;
        GET "bindings/{vhost}/e/{source}/q/{queue}/{key}" exchanges::get_binding;
        DELETE "bindings/{vhost}/e/{source}/q/{queue}/{key}" exchanges::unbind;
        GET "bindings/{vhost}/e/{source}/e/{exchange}" exchanges::list_bindings;
        POST "bindings/{vhost}/e/{source}/e/{exchange}" exchanges::bind;
        GET "bindings/{vhost}/e/{source}/e/{exchange}/{key}" exchanges::get_binding;
        DELETE "bindings/{vhost}/e/{source}/e/{exchange}/{key}" exchanges::unbind;

        GET "policies" policies::list[Regular];
        GET "policies/{vhost}" policies::list[Regular];
        GET "operator-policies" policies::list[Operator];
        GET "operator-policies/{vhost}" policies::list[Operator];

        GET "aliveness-test/{vhost}" messages::aliveness_test;
        GET "healthchecks/node" health::ok;
        GET "healthchecks/node/{node}" health::ok;
        GET "health/checks/alarms" health::alarms[false];
        GET "health/checks/local-alarms" health::alarms[true];
        GET "health/checks/virtual-hosts" health::ok;
        GET "health/checks/is-in-service" health::ok;
        GET "health/checks/ready-to-serve-clients" health::ok;
        GET "health/checks/metadata-store/initialized" health::ok;
        GET "health/checks/node-is-quorum-critical" health::quorum_critical;
        GET "health/checks/port-listener/{port}" health::port_listener;
        GET "health/checks/protocol-listener/{protocol}" health::protocol_listener;
        GET "health/checks/certificate-expiration/{within}/{unit}" health::certificate_expiration;
    }
    Monitoring {
        GET "shovels" shovels::list;
        GET "shovels/{vhost}" shovels::list;
        GET "shovels/vhost/{vhost}/{name}" shovels::get;
        GET "nodes" overview::list_nodes;
        GET "nodes/{node}" overview::get_node;
        GET "nodes/{node}/memory" overview::get_memory;
    }
    Policymaker {
        GET "policies/{vhost}/{name}" policies::get[Regular];
        PUT "policies/{vhost}/{name}" policies::put[Regular];
        DELETE "policies/{vhost}/{name}" policies::delete[Regular];
        GET "operator-policies/{vhost}/{name}" policies::get[Operator];
        GET "parameters" policies::list_parameters;
        GET "parameters/{component}" policies::list_parameters;
        GET "parameters/{component}/{vhost}" policies::list_parameters;
        GET "parameters/{component}/{vhost}/{name}" policies::get_parameter;
        PUT "parameters/{component}/{vhost}/{name}" policies::put_parameter;
        DELETE "parameters/{component}/{vhost}/{name}" policies::delete_parameter;
        DELETE "shovels/vhost/{vhost}/{name}" shovels::delete;
        DELETE "shovels/vhost/{vhost}/{name}/restart" shovels::restart;
    }
    Administrator {
        GET "definitions" aside[definitions::get];
        POST "definitions" definitions::post;
        GET "definitions/{vhost}" aside[definitions::get];
        POST "definitions/{vhost}" definitions::post;
        GET "feature-flags" overview::feature_flags;
        GET "deprecated-features" overview::empty_list;
        GET "deprecated-features/used" overview::empty_list;
        PUT "cluster-name" policies::put_cluster_name;
        GET "global-parameters" policies::list_globals;
        GET "global-parameters/{name}" policies::get_global;
        PUT "global-parameters/{name}" policies::put_global;
        DELETE "global-parameters/{name}" policies::delete_global;
        PUT "operator-policies/{vhost}/{name}" policies::put[Operator];
        DELETE "operator-policies/{vhost}/{name}" policies::delete[Operator];

        GET "cluster/status" cluster::status;
        PUT "cluster/nodes/{address}" cluster::put_node;
        DELETE "cluster/nodes/{address}" cluster::delete_node;

        PUT "vhosts/{name}" access::put_vhost;
        DELETE "vhosts/{name}" access::delete_vhost;
        POST "vhosts/{vhost}/deletion/protection" access::protect_vhost[true];
        DELETE "vhosts/{vhost}/deletion/protection" access::protect_vhost[false];
        GET "vhosts/{vhost}/permissions" access::list_permissions;
        GET "vhosts/{vhost}/topic-permissions" access::list_topic_permissions;
        PUT "vhost-limits/{vhost}/{name}" access::put_limit;
        DELETE "vhost-limits/{vhost}/{name}" access::delete_limit;

        GET "users" access::list_users;
        GET "users/without-permissions" access::list_users_without_permissions;
        POST "users/bulk-delete" access::delete_users;
        GET "users/{name}" access::get_user;
        PUT "users/{name}" access::put_user;
        DELETE "users/{name}" access::delete_user;
        GET "users/{user}/permissions" access::list_permissions;
        GET "users/{user}/topic-permissions" access::list_topic_permissions;
        GET "user-limits" access::list_user_limits;
        GET "user-limits/{user}" access::list_user_limits;
        PUT "user-limits/{user}/{name}" access::put_limit;
        DELETE "user-limits/{user}/{name}" access::delete_limit;

        GET "permissions" access::list_permissions;
        GET "permissions/{vhost}/{user}" access::get_permission;
        PUT "permissions/{vhost}/{user}" access::put_permission;
        DELETE "permissions/{vhost}/{user}" access::delete_permission;
        GET "topic-permissions" access::list_topic_permissions;
        GET "topic-permissions/{vhost}/{user}" access::list_topic_permissions;
        PUT "topic-permissions/{vhost}/{user}" access::put_topic_permission;
        DELETE "topic-permissions/{vhost}/{user}" access::delete_topic_permissions;
        DELETE "topic-permissions/{vhost}/{user}/{exchange}" access::delete_topic_permissions;
    }
}

/// Runs a handler whose work grows with the broker on a helper thread, where it holds up no shovel, login or health
/// check.
async fn aside<F: Future<Output = Reply> + 'static>(call: Call, handler: fn(Call) -> F) -> Reply {
    let turn = call.broker.list_turns.clone().acquire_owned().await.map_err(Failure::unavailable)?;
    let work = move || {
        let _turn = turn;
        tokio::runtime::Handle::current().block_on(handler(call))
    };
    tokio::task::spawn_blocking(work).await.map_err(Failure::unavailable)?
}

pub fn router(broker: Arc<Broker>) -> Router {
    let add = |router: Router<_>, route: &'static Route| {
        let method = MethodFilter::try_from(route.method.clone()).expect("routes use standard methods");
        let handler = move |State(broker), Extension(peer), request| dispatch(route, broker, peer, request);
        router.route(&format!("/api/{}", route.path), on(method, handler))
    };
    ROUTES.iter().fold(console::router(), add).fallback(async || Failure::not_found()).with_state(broker)
}

async fn dispatch(route: &'static Route, broker: Arc<Broker>, peer: Peer, request: Request) -> Reply {
    let (mut head, body) = request.into_parts();
    refuse_other_sites(&head.method, &head.headers)?;
    let caller = Caller::log_in(&broker, peer, &head.headers).await?;
    caller.require(route.tag)?;

    let parts = RawPathParams::from_request_parts(&mut head, &()).await.map_err(|error| error.body_text())?;
    let path: BTreeMap<_, _> = parts.iter().map(|(part, text)| (part.to_owned(), text.to_owned())).collect();
    if let Some((part, _)) = path.iter().find(|(part, text)| *part != "key" && text.len() > usize::from(u8::MAX)) {
        return Err(format!("the {part} in the path is longer than 255 bytes").into());
    }
    if let Some(vhost) = path.get("vhost") {
        let topology = broker.topology();
        // Whether a virtual host exists is no business of one who could not enter it.
        if !caller.may_enter(&topology, &vhost.as_str().into()) {
            return Err(Failure::refused("User not authorised to access virtual host"));
        }
        topology.vhost(vhost.as_bytes()).map_err(|_| Failure::new(StatusCode::NOT_FOUND, "vhost_not_found"))?;
    }
    let Query(query) = Query::try_from_uri(&head.uri).map_err(|error| error.body_text())?;
    let bytes_max = if route.path.starts_with("definitions") { DEFINITIONS_BYTES_MAX } else { BODY_BYTES_MAX };
    let too_large = || Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format_args!("a body may have {bytes_max} bytes"));
    if axum::body::HttpBody::size_hint(&body).lower() > bytes_max as u64 {
        return Err(too_large());
    }
    let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, bytes_max)).await;
    let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, format_args!("the body took over {BODY_TIMEOUT:?}"));
    let body = body.map_err(late)?.map_err(|_| too_large())?;
    (route.handler)(Call { broker, route, is_relayed: false, caller, path, query, headers: head.headers, body }).await
}
