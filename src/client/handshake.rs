//! The start of a connection, without its I/O: login, tuning and the virtual host.

use super::{Error, Incoming, Uri};
use crate::base::limits::{FRAME_BYTES_MAX, FRAME_BYTES_MIN};
use crate::wire::{LongStr, Method, TableBuf, Value, frame};

const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

#[derive(Default)]
pub struct Handshake<'a> {
    /// The user and the password. Without them, the broker knows the client by other means.
    pub login: Option<(&'a [u8], &'a [u8])>,
    pub vhost: &'a [u8],
    /// What the broker lists the connection as.
    pub name: Option<&'a str>,
    /// The caller must send them. Zero declines them.
    pub heartbeat_seconds: u16,
}

/// What the broker has said about itself.
#[derive(Default)]
pub struct Terms {
    /// Its product and version.
    pub broker: String,
    pub frame_max: u32,
    pub channel_max: u16,
}

impl<'a> Handshake<'a> {
    pub const GREETING: &'static [u8] = frame::PROTOCOL_HEADER;

    pub fn to(uri: &'a Uri) -> Self {
        let login = (!uri.logs_in_by_certificate).then_some((&*uri.user, &*uri.password));
        Self { login, vhost: &uri.vhost, ..Self::default() }
    }

    /// Answers what the broker sends after the [greeting](Self::GREETING), and says whether the connection is open.
    pub fn answer(&self, incoming: &Incoming<'_>, terms: &mut Terms, out: &mut Vec<u8>) -> Result<bool, Error> {
        match *incoming {
            Incoming::Method(Method::ConnectionStart { properties, .. }) => {
                let words = ["product", "version"].iter().filter_map(|name| Some(properties.get(name)?.to_string()));
                terms.broker = words.collect::<Vec<_>>().join(" ");
                let (mechanism, response) = match self.login {
                    Some((user, password)) => (&b"PLAIN"[..], [&[][..], user, password].join(&0)),
                    None => (&b"EXTERNAL"[..], Vec::new()),
                };
                let properties = self.properties();
                let (properties, response) = (properties.as_table(), LongStr(&response));
                Method::ConnectionStartOk { properties, mechanism, response, locale: b"en_US" }.encode(0, out);
            }
            // Zero stands for no limit.
            Incoming::Method(Method::ConnectionTune { channel_max, frame_max, .. }) => {
                let channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
                let frame_max =
                    if frame_max == 0 { FRAME_BYTES_MAX } else { frame_max.clamp(FRAME_BYTES_MIN, FRAME_BYTES_MAX) };
                (terms.channel_max, terms.frame_max) = (channel_max, frame_max);
                Method::ConnectionTuneOk { channel_max, frame_max, heartbeat: self.heartbeat_seconds }.encode(0, out);
                Method::ConnectionOpen { vhost: self.vhost, capabilities: b"", insist: false }.encode(0, out);
            }
            Incoming::Method(Method::ConnectionOpenOk) if terms.frame_max > 0 => return Ok(true),
            _ => return Err(incoming.unexpected()),
        }
        Ok(false)
    }

    fn properties(&self) -> TableBuf {
        let capabilities: TableBuf = CAPABILITIES.iter().map(|name| (name, Value::Bool(true))).collect();
        let always = [
            ("product", Value::Text(env!("CARGO_PKG_NAME").as_bytes())),
            ("version", Value::Text(env!("CARGO_PKG_VERSION").as_bytes())),
            ("capabilities", Value::Table(capabilities.as_table())),
        ];
        always.into_iter().chain(self.name.map(|name| ("connection_name", Value::Text(name.as_bytes())))).collect()
    }
}
