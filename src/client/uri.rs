//! `amqp[s]://user:password@host:port/vhost?options`, as RabbitMQ reads it. Nothing here ever prints the password.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use url::Url;

use super::TlsOptions;

/// Options of other clients that change nothing here.
const IGNORED: [&str; 5] = ["channel_max", "connection_timeout", "fail_if_no_peer_cert", "frame_max", "versions"];

#[derive(Clone)]
pub struct Uri {
    /// The host and the port.
    pub address: String,
    /// Whether the URI named a host.
    pub has_host: bool,
    pub vhost: Vec<u8>,
    pub tls: Option<TlsOptions>,
    pub heartbeat_seconds: Option<u16>,
    pub user: Vec<u8>,
    pub(super) password: Vec<u8>,
    pub(super) logs_in_by_certificate: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUri {
    #[error("not a URI")]
    Syntax(#[from] url::ParseError),
    #[error("the URI must start with amqp:// or amqps://")]
    Scheme,
    #[error("write / ? # and @ in a password or a virtual host as %2f %3f %23 and %40")]
    Unescaped,
    #[error("{0}")]
    Option(&'static str),
}

impl FromStr for Uri {
    type Err = InvalidUri;

    fn from_str(text: &str) -> Result<Self, InvalidUri> {
        let url = Url::parse(text)?;
        let (is_secure, host) = (url.scheme() == "amqps", url.host_str().unwrap_or("localhost"));
        if !(is_secure || url.scheme() == "amqp") || !url.has_authority() {
            return Err(InvalidUri::Scheme);
        }
        // An unescaped password spills into these parts, and would be printed with them.
        let vhost = url.path().strip_prefix('/').unwrap_or_default();
        if vhost.contains(['/', '@']) || url.query().is_some_and(|it| it.contains('@')) || url.fragment().is_some() {
            return Err(InvalidUri::Unescaped);
        }
        let mut options: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        let decode = |part: &str, default| percent_decode_str(if part.is_empty() { default } else { part }).collect();
        let heartbeat = options.remove("heartbeat").map(|seconds| seconds.parse()).transpose();
        let uri = Self {
            address: format!("{host}:{}", url.port().unwrap_or(if is_secure { 5671 } else { 5672 })),
            has_host: url.host_str().is_some(),
            user: decode(url.username(), "guest"),
            password: decode(url.password().unwrap_or_default(), "guest"),
            vhost: decode(vhost, "/"),
            tls: is_secure.then(|| tls_options(host, &mut options)).transpose().map_err(InvalidUri::Option)?,
            heartbeat_seconds: heartbeat.or(Err(InvalidUri::Option("heartbeat must be a number of seconds")))?,
            logs_in_by_certificate: options
                .remove("auth_mechanism")
                .is_some_and(|it| it.eq_ignore_ascii_case("external")),
        };
        if !options.keys().all(|option| IGNORED.contains(&option.as_str())) {
            return Err(InvalidUri::Option(
                "the options are heartbeat and auth_mechanism, and with amqps:// also cacertfile, certfile, keyfile \
                 and server_name_indication",
            ));
        }
        if uri.vhost.len() > usize::from(u8::MAX) {
            return Err(InvalidUri::Option("the virtual host is longer than 255 bytes"));
        }
        Ok(uri)
    }
}

fn tls_options(host: &str, options: &mut BTreeMap<String, String>) -> Result<TlsOptions, &'static str> {
    if options.remove("verify").is_some_and(|verify| verify != "verify_peer") {
        return Err("the broker's certificate is always verified; name its authority with cacertfile");
    }
    let name = options.remove("server_name_indication").unwrap_or_else(|| host.trim_matches(['[', ']']).to_owned());
    let identity = match (options.remove("certfile"), options.remove("keyfile")) {
        (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
        (None, None) => None,
        _ => return Err("certfile and keyfile go together"),
    };
    let server_name = name.try_into().or(Err("no certificate can name that host"))?;
    Ok(TlsOptions { server_name, authorities: options.remove("cacertfile").map(Into::into), identity })
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [user, vhost] = [&self.user, &self.vhost].map(|part| percent_encode(part, NON_ALPHANUMERIC));
        write!(f, "amqp{}://{user}@{}/{vhost}", if self.tls.is_some() { "s" } else { "" }, self.address)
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
            assert_eq!(uri.has_host, text != "amqp://");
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

    #[test]
    fn options_that_would_weaken_tls_are_refused() {
        let uri: Uri = "amqps://host?cacertfile=/ca.pem&verify=verify_peer&heartbeat=5".parse().unwrap();
        assert_eq!((&*uri.to_string(), uri.heartbeat_seconds), ("amqps://guest@host:5671/%2F", Some(5)));
        assert_eq!(uri.tls.unwrap().authorities, Some("/ca.pem".into()));
        for text in ["amqps://host?verify=verify_none", "amqp://host?cacertfile=/ca.pem", "amqps://host?keyfile=/k"] {
            assert!(matches!(text.parse::<Uri>(), Err(InvalidUri::Option(_))), "{text}");
        }
    }
}
