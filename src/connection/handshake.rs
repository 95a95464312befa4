//! The methods of channel 0: opening a connection, and what an open one may still say there.

use super::{Connection, Phase};
use crate::base::COMPATIBLE_VERSION;
use crate::base::limits::{CHANNELS_MAX, FRAME_BYTES_MAX, FRAME_BYTES_MIN};
use crate::mail::Desk;
use crate::wire::frame::PROTOCOL_HEADER;
use crate::wire::{Code, Error, LongStr, Method, MethodId, TableBuf, Value};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

const IDENTITY: [(&str, &str); 4] = [
    ("product", "RabbitMQ"),
    ("version", COMPATIBLE_VERSION),
    ("platform", concat!("leveret ", env!("CARGO_PKG_VERSION"))),
    ("information", concat!("leveret ", env!("CARGO_PKG_VERSION"), ", compatible with RabbitMQ 4.2")),
];

impl Connection {
    pub(super) fn greet(&mut self, header: &[u8], desk: &mut Desk) {
        if header != PROTOCOL_HEADER {
            self.link.output.frames(|out| out.extend_from_slice(PROTOCOL_HEADER));
            return self.hang_up("it does not speak AMQP 0-9-1", desk);
        }
        let capabilities: TableBuf = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let mut properties: TableBuf =
            IDENTITY.into_iter().map(|(name, text)| (name, Value::Text(text.as_bytes()))).collect();
        properties.push("capabilities", Value::Table(capabilities.as_table()));
        let (mechanisms, locales) = (LongStr(self.login.mechanisms()), LongStr(b"en_US"));
        let start =
            Method::ConnectionStart { major: 0, minor: 9, properties: properties.as_table(), mechanisms, locales };
        self.link.output.method(0, &start);
        self.phase = Phase::Starting;
    }

    pub(super) fn handle_control(&mut self, method: Method<'_>, desk: &mut Desk) -> Result<(), Error> {
        match (self.phase, method) {
            (_, Method::ConnectionClose { .. }) => self.answer_close(desk),
            (Phase::Closing, Method::ConnectionCloseOk) => self.phase = Phase::Ended,
            (Phase::Closing | Phase::Draining, _) => {}
            (Phase::Checking, _) => self.input.stalled = true,
            (Phase::Starting, Method::ConnectionStartOk { properties, mechanism, response, .. }) => {
                self.log_in(properties, mechanism, response.0, desk);
            }
            (Phase::Tuning, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                if !(1..=CHANNELS_MAX).contains(&channel_max)
                    || !(FRAME_BYTES_MIN..=FRAME_BYTES_MAX).contains(&frame_max)
                {
                    self.hang_up(
                        format_args!("frame_max {frame_max} or channel_max {channel_max} is past what was offered"),
                        desk,
                    );
                    return Ok(());
                }
                (self.channel_max, self.link.frame_max) = (channel_max, frame_max);
                (self.heartbeat_ms, self.phase) = (u64::from(heartbeat) * 1000, Phase::Opening);
            }
            (Phase::Opening, Method::ConnectionOpen { vhost, .. }) => self.open(vhost, desk)?,
            (Phase::Open, Method::ConnectionUpdateSecret { .. }) => {
                self.link.output.method(0, &Method::ConnectionUpdateSecretOk)
            }
            (Phase::Open, Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked) => {}
            (_, other) if other.id().0 != MethodId::CONNECTION_CLASS => {
                return Err(Code::ChannelError.because(format_args!("unexpected method {} on channel 0", other.id())));
            }
            (_, other) => return Err(Code::CommandInvalid.because(format_args!("unexpected method {}", other.id()))),
        }
        Ok(())
    }
}
