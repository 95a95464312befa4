//! Slow password hashing, away from the cores and from the thread that serves HTTP.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::base::Name;
use crate::base::limits::HANDSHAKE_TIMEOUT_MS;
use crate::runtime::machine::entropy;
use crate::topology::{Hashing, Password, User};

/// A fleet with a stale password retries the same few wrong ones.
const WRONG_REMEMBERED_MAX: usize = 16;
/// No client waits longer, so a flood of guesses leaves no backlog behind.
const TURN_TIMEOUT: Duration = Duration::from_millis(HANDSHAKE_TIMEOUT_MS);

/// The fingerprints of a user's latest wrong passwords. Holding the lock is that user's turn.
type Turn = Arc<tokio::sync::Mutex<VecDeque<Vec<u8>>>>;

#[derive(Default)]
pub struct Passwords {
    /// One for each user whose right password has not been seen yet.
    turns: Mutex<HashMap<Name, Turn>>,
}

impl Passwords {
    /// A user's attempts wait for each other. So a crowd costs one hash, and guesses at one user delay no other.
    pub async fn check(&self, user: &Arc<User>, attempt: Vec<u8>) -> bool {
        if let Some(verdict) = user.password.check_quickly(&attempt) {
            return verdict;
        }
        let turn = super::lock(&self.turns).entry(user.name.clone()).or_default().clone();
        let Ok(mut wrong) = tokio::time::timeout(TURN_TIMEOUT, turn.lock_owned()).await else { return false };
        let fingerprint = user.password.fingerprint(&attempt);
        if let Some(verdict) = user.password.check_quickly(&attempt).or(wrong.contains(&fingerprint).then_some(false)) {
            return verdict;
        }
        let password = user.password.clone();
        // The task keeps the turn, so a caller who hangs up does not start a second hash beside it.
        let hash = move || {
            let right = password.check(&attempt);
            if !right {
                wrong.truncate(WRONG_REMEMBERED_MAX - 1);
                wrong.push_front(fingerprint);
            }
            right
        };
        let right = tokio::task::spawn_blocking(hash).await.unwrap_or(false);
        if right {
            super::lock(&self.turns).remove(&user.name);
        }
        right
    }
}

/// Hashes a new password, unless it is the `current` one. An empty one allows no login.
pub fn hash(hashing: Hashing, plain: &[u8], current: Option<&Password>) -> Result<Password, String> {
    if plain.contains(&0) {
        return Err("a password cannot hold a zero byte".to_owned());
    }
    match current.filter(|current| current.check_quickly(plain).unwrap_or_else(|| current.check(plain))) {
        _ if plain.is_empty() => Ok(Password::none()),
        Some(current) => Ok(current.clone()),
        None => Ok(Password::new(hashing, plain, entropy().map_err(|error| error.to_string())?)),
    }
}
