//! The flags of `serve` that say what a new data directory starts with.

use std::path::PathBuf;

use crate::base::Name;
use crate::shard::first_settings;
use crate::topology::{Hashing, Password, Request};

const GUEST: &str = "guest";

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Users and definitions")]
pub struct Args {
    /// A definitions file to import at every start. A new data directory then gets no default user
    #[arg(long, value_name = "FILE", env = "LEVERET_DEFINITIONS")]
    pub definitions: Option<PathBuf>,
    /// The administrator of a new data directory
    #[arg(long, value_name = "NAME", env = "RABBITMQ_DEFAULT_USER", default_value = GUEST, value_parser = name)]
    default_user: String,
    /// That user's password. Other users of the host can see a flag, so prefer the variable
    #[arg(long, value_name = "PASSWORD", env = "RABBITMQ_DEFAULT_PASS", hide_env_values = true, default_value = GUEST)]
    default_pass: String,
    /// The virtual host of a new data directory
    #[arg(long, value_name = "NAME", env = "RABBITMQ_DEFAULT_VHOST", default_value = "/", value_parser = name)]
    default_vhost: String,
}

fn name(text: &str) -> Result<String, &'static str> {
    u8::try_from(text.len()).map(|_| text.to_owned()).map_err(|_| "a name may have at most 255 bytes")
}

impl Args {
    pub fn request(&self, salt: [u8; 16]) -> Request {
        // A compose file passes on a variable that is not set as an empty one.
        let given = [(&self.default_user, GUEST), (&self.default_pass, GUEST), (&self.default_vhost, "/")];
        let [user, password, vhost] = given.map(|(text, usual)| Name::from(if text.is_empty() { usual } else { text }));
        let (is_guest, is_known) = (*user == *GUEST.as_bytes(), *password == *GUEST.as_bytes());
        if self.definitions.is_some() {
            if !is_guest {
                tracing::warn!("user {user:?} is not created, because --definitions says who the users are");
            }
            return Request::All(Vec::new());
        }
        if is_known && !is_guest {
            tracing::warn!("user {user:?} has the password that everybody knows; set RABBITMQ_DEFAULT_PASS");
        }
        // A slow hash would hide nothing of that password.
        first_settings(
            vhost,
            user,
            Password::new(if is_known { Hashing::Sha256 } else { Hashing::Pbkdf2 }, &password, salt),
        )
    }
}
