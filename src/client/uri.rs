//! `amqp://user:password@host:port/vhost`. Nothing here ever prints the password.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use url::Url;

#[derive(Clone)]
pub struct Uri {
    /// The host and the port.
    pub(super) address: String,
    pub(super) user: Vec<u8>,
    pub(super) password: Vec<u8>,
    pub(super) vhost: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUri {
    #[error("not a URI")]
    Syntax(#[from] url::ParseError),
    #[error("the URI must start with amqp://")]
    Scheme,
    #[error("write / ? # and @ in a password or a virtual host as %2f %3f %23 and %40")]
    Unescaped,
}

impl FromStr for Uri {
    type Err = InvalidUri;

    fn from_str(text: &str) -> Result<Self, InvalidUri> {
        let url = Url::parse(text)?;
        if url.scheme() != "amqp" || !url.has_authority() {
            return Err(InvalidUri::Scheme);
        }
        // An unescaped password spills into these parts, and would be printed with them.
        let vhost = url.path().strip_prefix('/').unwrap_or_default();
        if vhost.contains(['/', '@']) || url.query().is_some() || url.fragment().is_some() {
            return Err(InvalidUri::Unescaped);
        }
        let decode = |part: &str, default| percent_decode_str(if part.is_empty() { default } else { part }).collect();
        Ok(Self {
            address: format!("{}:{}", url.host_str().unwrap_or("localhost"), url.port().unwrap_or(5672)),
            user: decode(url.username(), "guest"),
            password: decode(url.password().unwrap_or_default(), "guest"),
            vhost: decode(vhost, "/"),
        })
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [user, vhost] = [&self.user, &self.vhost].map(|part| percent_encode(part, NON_ALPHANUMERIC));
        write!(f, "amqp://{user}@{}/{vhost}", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_parts_take_their_defaults() {
        for text in ["amqp://", "amqp://localhost", "amqp://localhost/", "amqp://guest:guest@localhost:5672/%2f"] {
            let uri: Uri = text.parse().unwrap();
            assert_eq!((&*uri.to_string(), &*uri.password), ("amqp://guest@localhost:5672/%2F", &b"guest"[..]));
        }
    }

    #[test]
    fn the_password_is_decoded_and_never_shown() {
        let uri: Uri = "amqp://ann:se%2fcret@[::1]:5700/shop".parse().unwrap();
        assert_eq!((&*uri.to_string(), &*uri.password), ("amqp://ann@[::1]:5700/shop", &b"se/cret"[..]));
        for text in ["amqp://ann:12/34@host", "amqp://ann:12?34@host", "amqp://ann:12#34@host"] {
            assert_eq!(text.parse::<Uri>().err(), Some(InvalidUri::Unescaped));
        }
        assert_eq!("ann:secret@host".parse::<Uri>().err(), Some(InvalidUri::Scheme));
    }
}
