//! Who is calling, and what their tags let them reach.

use axum::http::{HeaderMap, Method, StatusCode, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::broker::Broker;
use super::call::Failure;
use super::server::Peer;
use crate::base::Name;
use crate::topology::{Identity, Topology};

/// The tag that a route needs. Every tag includes `management`, and `administrator` includes them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

impl Tag {
    const ALL: [Self; 4] = [Self::Management, Self::Policymaker, Self::Monitoring, Self::Administrator];

    pub fn name(self) -> &'static str {
        ["management", "policymaker", "monitoring", "administrator"][self as usize]
    }
}

pub struct Caller {
    pub identity: Identity,
}

impl Caller {
    pub async fn log_in(broker: &Broker, peer: Peer, headers: &HeaderMap) -> Result<Self, Failure> {
        let Peer::Network(address) = peer else { return Ok(Self { identity: Identity::Operator }) };
        if let Some(token) = super::sessions::token(headers) {
            let user = broker.sessions.user(token, address.ip(), &broker.topology());
            return Ok(Self { identity: Identity::User(user.ok_or_else(|| Failure::refused("Not_Authorized"))?) });
        }
        let (name, password) = credentials(headers).ok_or_else(|| Failure::refused("Not_Authorized"))?;
        let user = broker.topology().user_from(&name, address.ip()).cloned();
        match user {
            Some(user) if broker.passwords.check(&user, password).await => Ok(Self { identity: Identity::User(user) }),
            _ => {
                tracing::warn!(user = ?name, peer = %address, "HTTP login refused");
                Err(Failure::refused("Not_Authorized"))
            }
        }
    }

    /// The operator on the broker's host is no user.
    pub fn user_name(&self) -> Option<Name> {
        matches!(self.identity, Identity::User(_)).then(|| self.identity.name())
    }

    pub fn has(&self, tag: Tag) -> bool {
        let Identity::User(user) = &self.identity else { return true };
        let grants = |held: &Tag| tag == Tag::Management || *held == tag || *held == Tag::Administrator;
        Tag::ALL.into_iter().filter(grants).any(|held| user.has_tag(held.name()))
    }

    pub fn require(&self, tag: Tag) -> Result<(), Failure> {
        if self.has(tag) { Ok(()) } else { Err(Failure::refused(format_args!("Not {} user", tag.name()))) }
    }

    /// Whether the caller may see the queues, exchanges and policies of a virtual host.
    pub fn may_enter(&self, topology: &Topology, vhost: &Name) -> bool {
        self.has(Tag::Administrator) || topology.permission(vhost, &self.identity.name()).is_some()
    }

    /// Whether the caller may see that a virtual host exists, and its totals.
    pub fn may_watch(&self, topology: &Topology, vhost: &Name) -> bool {
        self.has(Tag::Monitoring) || self.may_enter(topology, vhost)
    }

    /// Whether the caller may see the connections and channels of `user`.
    pub fn may_watch_user(&self, user: &Name) -> bool {
        self.has(Tag::Monitoring) || self.identity.name() == *user
    }
}

fn credentials(headers: &HeaderMap) -> Option<(Name, Vec<u8>)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let mut pair = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    let password = pair.split_off(colon + 1);
    Some((pair[..colon].into(), password))
}

/// A browser sends the credentials that it remembers along with any other site's request.
pub fn refuse_other_sites(method: &Method, headers: &HeaderMap) -> Result<(), Failure> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_foreign = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text("host"),
        (None, None) => false,
    };
    if is_foreign && !method.is_safe() {
        return Err(Failure::new(StatusCode::FORBIDDEN, "another site's page may not change anything here"));
    }
    Ok(())
}
