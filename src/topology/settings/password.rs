//! Password hashes: RabbitMQ's fast ones, which are imported, and the slow one that passwords set here get.
//!
//! A slow hash protects what is on disk. Once a password has been seen to be right, a fast digest of it stays in
//! memory, shared by all replicas, so that only a user's first login after a start is slow.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::OnceLock;

use md5::{Digest, Md5};
use ring::{digest, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::Shared;

/// What OWASP asks of PBKDF2 with SHA-256.
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    Md5,
    Sha256,
    Sha512,
    Pbkdf2,
}

impl Hashing {
    /// The name in definitions files, and the bytes of salt and of digest.
    const FORMS: [(Self, &'static str, usize, usize); 4] = [
        (Self::Md5, "rabbit_password_hashing_md5", 4, 16),
        (Self::Sha256, "rabbit_password_hashing_sha256", 4, 32),
        (Self::Sha512, "rabbit_password_hashing_sha512", 4, 64),
        (Self::Pbkdf2, "leveret_password_hashing_pbkdf2_sha256", 16, 32),
    ];

    /// Takes the full name, or its end, such as `SHA256`.
    pub fn parse(name: &str) -> Result<Self, String> {
        let short = format!("rabbit_password_hashing_{}", name.to_ascii_lowercase());
        let found = Self::FORMS.iter().find(|form| form.1 == name || form.1 == short);
        found.map(|form| form.0).ok_or_else(|| format!("unknown hashing algorithm '{name}'"))
    }

    /// The algorithm of a hash that names none, which its length gives away.
    pub fn of_length(hash_bytes: usize) -> Self {
        Self::FORMS[..3].iter().find(|form| form.2 + form.3 == hash_bytes).map_or(Self::Sha256, |form| form.0)
    }

    pub fn name(self) -> &'static str {
        Self::FORMS[self as usize].1
    }

    fn digest(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let salted = [salt, password].concat();
        match self {
            Self::Md5 => Md5::digest(salted).to_vec(),
            Self::Sha256 => digest::digest(&digest::SHA256, &salted).as_ref().to_vec(),
            Self::Sha512 => digest::digest(&digest::SHA512, &salted).as_ref().to_vec(),
            Self::Pbkdf2 => {
                let mut key = vec![0; 32];
                pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, password, &mut key);
                key
            }
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password {
    hashing: Hashing,
    /// The salt and then the digest, or nothing for a user who cannot log in by password.
    hash: Vec<u8>,
    #[serde(skip)]
    known: Shared<OnceLock<Vec<u8>>>,
}

impl Password {
    pub fn none() -> Self {
        Self { hashing: Hashing::Sha256, hash: Vec::new(), known: Shared::default() }
    }

    pub fn from_hash(hashing: Hashing, hash: Vec<u8>) -> Result<Self, String> {
        let (_, name, salt_bytes, digest_bytes) = Hashing::FORMS[hashing as usize];
        match (hash.len(), salt_bytes + digest_bytes) {
            (0, _) => Ok(Self::none()),
            (found, due) if found != due => Err(format!("a hash by {name} has {due} bytes, and this has {found}")),
            _ => Ok(Self { hashing, hash, known: Shared::default() }),
        }
    }

    /// Hashes a password, which is slow if `hashing` is.
    pub fn new(hashing: Hashing, password: &[u8], random: [u8; 16]) -> Self {
        let salt = &random[..Hashing::FORMS[hashing as usize].2];
        let new = Self { hashing, hash: [salt, &hashing.digest(salt, password)].concat(), known: Shared::default() };
        new.known.get_or_init(|| new.fingerprint(password));
        new
    }

    pub fn hashing(&self) -> Hashing {
        self.hashing
    }

    pub fn hash(&self) -> &[u8] {
        &self.hash
    }

    /// A fast, salted digest of an attempt.
    pub fn fingerprint(&self, attempt: &[u8]) -> Vec<u8> {
        Hashing::Sha256.digest(&self.hash, attempt)
    }

    /// Whether the attempt is right, if that can be said at once.
    pub fn check_quickly(&self, attempt: &[u8]) -> Option<bool> {
        match self.known.get() {
            Some(known) => Some(known.ct_eq(&self.fingerprint(attempt)).into()),
            None => (self.hashing != Hashing::Pbkdf2).then(|| self.check(attempt)),
        }
    }

    /// Whether the attempt is right. This may take a tenth of a second, so no core calls it.
    pub fn check(&self, attempt: &[u8]) -> bool {
        let Some((salt, due)) = self.hash.split_at_checked(Hashing::FORMS[self.hashing as usize].2) else {
            return false;
        };
        let right = bool::from(self.hashing.digest(salt, attempt).ct_eq(due));
        // HMAC pads its key with zeros, so these would pass for the password, and then displace it.
        let right = right && !(self.hashing == Hashing::Pbkdf2 && attempt.ends_with(&[0]));
        if right {
            self.known.get_or_init(|| self.fingerprint(attempt));
        }
        right
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hashing.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_hash_is_slow_only_until_the_password_has_been_right_once() {
        let set = Password::new(Hashing::Pbkdf2, b"secret", [7; 16]);
        let recovered = Password::from_hash(Hashing::Pbkdf2, set.hash().to_vec()).unwrap();
        let replica = recovered.clone();
        assert!(!recovered.check(b"wrong"));
        assert_eq!(replica.check_quickly(b"secret"), None);
        assert!(recovered.check(b"secret"));
        assert_eq!([replica.check_quickly(b"secret"), replica.check_quickly(b"wrong")], [Some(true), Some(false)]);
    }

    #[test]
    fn a_user_without_a_password_has_no_right_one() {
        assert_eq!(Password::none().check_quickly(b""), Some(false));
    }
}
