//! What a handler is given, and what it gives back.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::auth::Caller;
use super::broker::Broker;
use super::fields::Fields;
use super::link::Link;
use crate::base::Name;
use crate::topology::{Topology, Vhost};
use crate::wire::{self, Code};
use crate::{client, topology};

/// A request that has passed its route's rule.
pub struct Call {
    pub broker: Arc<Broker>,
    pub route: &'static super::Route,
    /// Another node has passed it on.
    pub is_relayed: bool,
    pub caller: Caller,
    /// The decoded parts of the path, by their names in the route.
    pub path: BTreeMap<String, String>,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn part(&self, part: &str) -> Option<Name> {
        self.path.get(part).map(|text| text.as_str().into())
    }

    /// A part that the route is known to have.
    pub fn name(&self, part: &str) -> Name {
        self.part(part).unwrap_or_default()
    }

    /// A part that names an exchange. A path cannot hold the default one's empty name.
    pub fn exchange(&self, part: &str) -> Name {
        self.part(part).filter(|name| **name != *b"amq.default").unwrap_or_default()
    }

    pub fn flag(&self, option: &str) -> bool {
        self.query.get(option).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The body's fields with the path's parts among them, which makes it an entry of a definitions file.
    pub fn fields(&self) -> Result<Fields, Failure> {
        let mut fields = Fields::from_body(&self.body)?;
        self.path.iter().for_each(|(part, text)| fields.set(part, text.as_str()));
        Ok(fields)
    }

    /// The virtual host in the path or, without one, all whose contents the caller may see. Sorted.
    pub fn vhosts<'a>(&self, topology: &'a Topology) -> Vec<&'a Vhost> {
        let mut vhosts: Vec<_> = match self.part("vhost") {
            Some(name) => topology.vhost(&name).into_iter().collect(),
            None => topology.vhosts().filter(|vhost| self.caller.may_enter(topology, &vhost.def().name)).collect(),
        };
        vhosts.sort_unstable_by_key(|vhost| &vhost.def().name);
        vhosts
    }

    pub fn vhost_names(&self) -> Vec<Name> {
        self.vhosts(&self.broker.topology()).iter().map(|vhost| vhost.def().name.clone()).collect()
    }

    /// An AMQP connection to the path's virtual host, with the caller's permissions.
    pub async fn link(&self) -> Result<Link, Failure> {
        Ok(Link::local(&self.broker, self.caller.identity.clone(), &self.name("vhost")).await?)
    }

    pub async fn request(&self, request: topology::Request) -> Result<(), Failure> {
        self.broker.request(request).await
    }
}

pub type Reply = Result<Response, Failure>;

pub fn json(value: &Value) -> Reply {
    json_bytes(value.to_string().into_bytes())
}

/// Items are written one at a time, since all of them at once would take many times their text's size.
pub fn write_list(out: &mut Vec<u8>, items: impl Iterator<Item = Value>) {
    serde::Serializer::collect_seq(&mut serde_json::Serializer::new(out), items).expect("a vector takes any JSON");
}

/// Adds such a list as the last field of the JSON object in `object`, which has a field already.
pub fn add_list(object: &mut Vec<u8>, name: &str, items: impl Iterator<Item = Value>) {
    let end = object.pop();
    object.extend(format!(",\"{name}\":").bytes());
    write_list(object, items);
    object.extend(end);
}

pub fn json_bytes(body: Vec<u8>) -> Reply {
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub fn done() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The answer to a `PUT`.
pub fn stored(existed: bool) -> Reply {
    if existed { done() } else { Ok(StatusCode::CREATED.into_response()) }
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub status: StatusCode,
    pub reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, reason: impl fmt::Display) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not Found")
    }

    /// RabbitMQ answers 401 also to one who is known and not allowed.
    pub fn refused(reason: impl fmt::Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, reason)
    }

    pub fn unavailable(reason: impl fmt::Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    fn of_reply_code(code: u16, text: &str) -> Self {
        let status = match code {
            _ if code == Code::NotFound as u16 => StatusCode::NOT_FOUND,
            _ if code == Code::AccessRefused as u16 || code == Code::NotAllowed as u16 => StatusCode::UNAUTHORIZED,
            _ if code == Code::ConnectionForced as u16 => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, reason_of(text))
    }
}

/// A reply text without the name of its code.
pub fn reason_of(text: &str) -> &str {
    text.split_once(" - ").map_or(text, |(_, reason)| reason)
}

/// A plain text says what is wrong with the request.
impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, reason }
    }
}

impl From<wire::Error> for Failure {
    fn from(error: wire::Error) -> Self {
        Self::of_reply_code(error.code() as u16, error.text())
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Closed { code, text, .. } => Self::of_reply_code(code, &text),
            other => Self::unavailable(other),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let error = match self.status {
            StatusCode::NOT_FOUND => "Object Not Found",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "not_authorised",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            _ => "bad_request",
        };
        let mut response = (self.status, json(&json!({ "error": error, "reason": self.reason }))).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"leveret\""));
        }
        response
    }
}
