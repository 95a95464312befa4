//! The start of a connection: PLAIN login, tuning and the virtual host. Heartbeats are declined.

use super::{Connection, Error, Uri};
use crate::base::limits::{FRAME_BYTES_MAX, FRAME_BYTES_MIN};
use crate::wire::{LongStr, Method, TableBuf, Value, frame};

const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

impl Connection {
    pub(super) fn handshake(&mut self, uri: &Uri) -> Result<(), Error> {
        self.outbox.bytes.extend_from_slice(frame::PROTOCOL_HEADER);
        self.broker = self.reply(0, |method| {
            let Method::ConnectionStart { properties, .. } = method else { return None };
            let words = ["product", "version"].iter().filter_map(|name| Some(properties.get(name)?.to_string()));
            Some(words.collect::<Vec<_>>().join(" "))
        })?;

        let (properties, response) = (properties(), [&[][..], &uri.user, &uri.password].join(&0));
        let (properties, response) = (properties.as_table(), LongStr(&response));
        self.outbox
            .method(0, &Method::ConnectionStartOk { properties, mechanism: b"PLAIN", response, locale: b"en_US" });
        let (channel_max, frame_max) = self.reply(0, |method| match method {
            // Zero stands for no limit.
            Method::ConnectionTune { channel_max, frame_max, .. } => Some((
                if channel_max == 0 { u16::MAX } else { channel_max },
                if frame_max == 0 { FRAME_BYTES_MAX } else { frame_max.clamp(FRAME_BYTES_MIN, FRAME_BYTES_MAX) },
            )),
            _ => None,
        })?;

        (self.channel_max, self.frame_max) = (channel_max, frame_max);
        self.outbox.method(0, &Method::ConnectionTuneOk { channel_max, frame_max, heartbeat: 0 });
        self.call(0, &Method::ConnectionOpen { vhost: &uri.vhost, capabilities: b"", insist: false })
    }
}

fn properties() -> TableBuf {
    let capabilities: TableBuf = CAPABILITIES.iter().map(|name| (name, Value::Bool(true))).collect();
    TableBuf::from_iter([
        ("product", Value::Text(env!("CARGO_PKG_NAME").as_bytes())),
        ("version", Value::Text(env!("CARGO_PKG_VERSION").as_bytes())),
        ("capabilities", Value::Table(capabilities.as_table())),
    ])
}
