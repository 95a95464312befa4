//! The console's logins. A token stands for a password, so that the browser need not keep that. It travels in a
//! header that no browser adds by itself, and ends with a logout, a change of password, a restart or the working day.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;

use super::call::{Call, Failure, Reply, done, json};
use super::convert::text;
use super::lock;
use crate::topology::{Identity, Topology, User};

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// A user's oldest session makes way for one more than this.
const OF_A_USER_MAX: usize = 64;

/// By token: the user as they were at the login, and when that was.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, (Arc<User>, Instant)>>);

pub fn token(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

impl Sessions {
    /// The user as they are now.
    pub fn user(&self, token: &str, peer: IpAddr, topology: &Topology) -> Option<Arc<User>> {
        let (known, _) = lock(&self.0).get(token).filter(|(_, began)| began.elapsed() < LIFETIME).cloned()?;
        topology.user_from(&known.name, peer).filter(|user| user.password == known.password).cloned()
    }

    fn add(&self, token: String, user: &Arc<User>) {
        let mut sessions = lock(&self.0);
        sessions.retain(|_, (_, began)| began.elapsed() < LIFETIME);
        let own: Vec<_> =
            sessions.iter().filter(|(_, (it, _))| it.name == user.name).map(|(token, it)| (it.1, token)).collect();
        if let Some(oldest) = own.iter().min().filter(|_| own.len() >= OF_A_USER_MAX).map(|it| it.1.clone()) {
            sessions.remove(&oldest);
        }
        sessions.insert(token, (user.clone(), Instant::now()));
    }
}

pub async fn begin(call: Call) -> Reply {
    let (Identity::User(user), None) = (&call.caller.identity, token(&call.headers)) else {
        return Err(Failure::refused("a session begins with a user's password"));
    };
    let secret = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new()).map_err(Failure::unavailable)?;
    let token = BASE64_URL_SAFE_NO_PAD.encode(secret.expose());
    call.broker.sessions.add(token.clone(), user);
    json(&json!({ "token": token, "name": text(&user.name), "tags": user.tags }))
}

pub async fn end(call: Call) -> Reply {
    if let Some(token) = token(&call.headers) {
        lock(&call.broker.sessions.0).remove(token);
    }
    done()
}
