//! Every method of the protocol, declared once.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::codec::{Field, LongStr, Malformed, Reader, Writer};
use super::frame;
use super::table::Table;

type Str<'a> = &'a [u8];

/// A class and a method within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MethodId(pub u16, pub u16);

impl MethodId {
    pub const BASIC_PUBLISH: Self = Self(frame::BASIC_CLASS, 40);
    pub const BASIC_DELIVER: Self = Self(frame::BASIC_CLASS, 60);
    pub const BASIC_ACK: Self = Self(frame::BASIC_CLASS, 80);
    const BASIC_REJECT: Self = Self(frame::BASIC_CLASS, 90);
    const BASIC_NACK: Self = Self(frame::BASIC_CLASS, 120);

    /// Whether a client may wait for a reply to it.
    pub fn is_request(self) -> bool {
        !matches!(self, Self::BASIC_PUBLISH | Self::BASIC_ACK | Self::BASIC_REJECT | Self::BASIC_NACK)
    }
    pub const CONNECTION_CLASS: u16 = 10;

    /// The identifier that a method frame's payload starts with.
    #[inline]
    pub fn of(payload: &[u8]) -> Self {
        payload
            .first_chunk()
            .map_or(Self(0, 0), |&[a, b, c, d]| Self(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])))
    }
}

/// Fields in square brackets are reserved: they are skipped when read, and written empty.
macro_rules! methods {
    ($($class:literal $method:literal $text:literal $name:ident
        $([$($reserved:ty),*])? $({ $($field:ident: $type:ty),* })?;)*) => {
        /// A decoded method. `no_wait` asks for no reply.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method<'a> {
            $($name $({ $($field: $type),* })?,)*
        }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            #[inline(always)]
            pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
                let mut reader = Reader::new(payload);
                let method = match (reader.read::<u16>()?, reader.read::<u16>()?) {
                    $(($class, $method) => {
                        $($(reader.read::<$reserved>()?;)*)?
                        Self::$name $({ $($field: reader.read()?),* })?
                    })*
                    _ => return Err(Malformed::UnknownMethod),
                };
                reader.finish().map(|()| method)
            }

            /// Appends the method as a whole frame.
            pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
                frame::encode(frame::METHOD, channel, out, |out| {
                    let mut writer = Writer::new(out);
                    let MethodId(class, method) = self.id();
                    class.write(&mut writer);
                    method.write(&mut writer);
                    match self {
                        $(Self::$name $({ $($field),* })? => {
                            $($(<$reserved>::default().write(&mut writer);)*)?
                            $($($field.write(&mut writer);)*)?
                        })*
                    }
                });
            }

            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name { .. } => MethodId($class, $method),)*
                }
            }
        }

        impl fmt::Display for MethodId {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self($class, $method) => f.write_str($text),)*
                    Self(class, method) => write!(f, "method {method} of class {class}"),
                }
            }
        }
    };
}

methods! {
    10 10 "connection.start" ConnectionStart
        { major: u8, minor: u8, properties: Table<'a>, mechanisms: LongStr<'a>, locales: LongStr<'a> };
    10 11 "connection.start-ok" ConnectionStartOk
        { properties: Table<'a>, mechanism: Str<'a>, response: LongStr<'a>, locale: Str<'a> };
    10 20 "connection.secure" ConnectionSecure { challenge: LongStr<'a> };
    10 21 "connection.secure-ok" ConnectionSecureOk { response: LongStr<'a> };
    10 30 "connection.tune" ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 31 "connection.tune-ok" ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 40 "connection.open" ConnectionOpen { vhost: Str<'a>, capabilities: Str<'a>, insist: bool };
    10 41 "connection.open-ok" ConnectionOpenOk [Str];
    10 50 "connection.close" ConnectionClose { code: u16, text: Str<'a>, class: u16, method: u16 };
    10 51 "connection.close-ok" ConnectionCloseOk;
    10 60 "connection.blocked" ConnectionBlocked { reason: Str<'a> };
    10 61 "connection.unblocked" ConnectionUnblocked;
    10 70 "connection.update-secret" ConnectionUpdateSecret { secret: LongStr<'a>, reason: Str<'a> };
    10 71 "connection.update-secret-ok" ConnectionUpdateSecretOk;

    20 10 "channel.open" ChannelOpen [Str];
    20 11 "channel.open-ok" ChannelOpenOk [LongStr];
    20 20 "channel.flow" ChannelFlow { active: bool };
    20 21 "channel.flow-ok" ChannelFlowOk { active: bool };
    20 40 "channel.close" ChannelClose { code: u16, text: Str<'a>, class: u16, method: u16 };
    20 41 "channel.close-ok" ChannelCloseOk;

    30 10 "access.request" AccessRequest [Str, u8];
    30 11 "access.request-ok" AccessRequestOk { ticket: u16 };

    40 10 "exchange.declare" ExchangeDeclare [u16] {
        exchange: Str<'a>, kind: Str<'a>, passive: bool, durable: bool, auto_delete: bool, internal: bool,
        no_wait: bool, arguments: Table<'a>
    };
    40 11 "exchange.declare-ok" ExchangeDeclareOk;
    40 20 "exchange.delete" ExchangeDelete [u16] { exchange: Str<'a>, if_unused: bool, no_wait: bool };
    40 21 "exchange.delete-ok" ExchangeDeleteOk;
    40 30 "exchange.bind" ExchangeBind [u16]
        { destination: Str<'a>, source: Str<'a>, routing_key: Str<'a>, no_wait: bool, arguments: Table<'a> };
    40 31 "exchange.bind-ok" ExchangeBindOk;
    40 40 "exchange.unbind" ExchangeUnbind [u16]
        { destination: Str<'a>, source: Str<'a>, routing_key: Str<'a>, no_wait: bool, arguments: Table<'a> };
    40 51 "exchange.unbind-ok" ExchangeUnbindOk;

    50 10 "queue.declare" QueueDeclare [u16] {
        queue: Str<'a>, passive: bool, durable: bool, exclusive: bool, auto_delete: bool, no_wait: bool,
        arguments: Table<'a>
    };
    50 11 "queue.declare-ok" QueueDeclareOk { queue: Str<'a>, messages: u32, consumers: u32 };
    50 20 "queue.bind" QueueBind [u16]
        { queue: Str<'a>, exchange: Str<'a>, routing_key: Str<'a>, no_wait: bool, arguments: Table<'a> };
    50 21 "queue.bind-ok" QueueBindOk;
    50 30 "queue.purge" QueuePurge [u16] { queue: Str<'a>, no_wait: bool };
    50 31 "queue.purge-ok" QueuePurgeOk { messages: u32 };
    50 40 "queue.delete" QueueDelete [u16] { queue: Str<'a>, if_unused: bool, if_empty: bool, no_wait: bool };
    50 41 "queue.delete-ok" QueueDeleteOk { messages: u32 };
    50 50 "queue.unbind" QueueUnbind [u16]
        { queue: Str<'a>, exchange: Str<'a>, routing_key: Str<'a>, arguments: Table<'a> };
    50 51 "queue.unbind-ok" QueueUnbindOk;

    60 10 "basic.qos" BasicQos { prefetch_size: u32, prefetch_count: u16, global: bool };
    60 11 "basic.qos-ok" BasicQosOk;
    60 20 "basic.consume" BasicConsume [u16] {
        queue: Str<'a>, consumer_tag: Str<'a>, no_local: bool, no_ack: bool, exclusive: bool, no_wait: bool,
        arguments: Table<'a>
    };
    60 21 "basic.consume-ok" BasicConsumeOk { consumer_tag: Str<'a> };
    60 30 "basic.cancel" BasicCancel { consumer_tag: Str<'a>, no_wait: bool };
    60 31 "basic.cancel-ok" BasicCancelOk { consumer_tag: Str<'a> };
    60 40 "basic.publish" BasicPublish [u16]
        { exchange: Str<'a>, routing_key: Str<'a>, mandatory: bool, immediate: bool };
    60 50 "basic.return" BasicReturn { code: u16, text: Str<'a>, exchange: Str<'a>, routing_key: Str<'a> };
    60 60 "basic.deliver" BasicDeliver
        { consumer_tag: Str<'a>, tag: u64, redelivered: bool, exchange: Str<'a>, routing_key: Str<'a> };
    60 70 "basic.get" BasicGet [u16] { queue: Str<'a>, no_ack: bool };
    60 71 "basic.get-ok" BasicGetOk
        { tag: u64, redelivered: bool, exchange: Str<'a>, routing_key: Str<'a>, messages: u32 };
    60 72 "basic.get-empty" BasicGetEmpty [Str];
    60 80 "basic.ack" BasicAck { tag: u64, multiple: bool };
    60 90 "basic.reject" BasicReject { tag: u64, requeue: bool };
    60 100 "basic.recover-async" BasicRecoverAsync { requeue: bool };
    60 110 "basic.recover" BasicRecover { requeue: bool };
    60 111 "basic.recover-ok" BasicRecoverOk;
    60 120 "basic.nack" BasicNack { tag: u64, multiple: bool, requeue: bool };

    85 10 "confirm.select" ConfirmSelect { no_wait: bool };
    85 11 "confirm.select-ok" ConfirmSelectOk;

    90 10 "tx.select" TxSelect;
    90 11 "tx.select-ok" TxSelectOk;
    90 20 "tx.commit" TxCommit;
    90 21 "tx.commit-ok" TxCommitOk;
    90 30 "tx.rollback" TxRollback;
    90 31 "tx.rollback-ok" TxRollbackOk;
}
