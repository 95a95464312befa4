//! The properties in a content header.

use super::codec::{Field, Malformed, Reader, Writer};
use super::table::{Table, Value};

macro_rules! properties {
    ($($bit:literal $name:ident: $type:ty,)*) => {
        /// The properties of the `basic` class. An absent one differs from an empty one.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Properties<'a> {
            $(pub $name: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            /// Reads the flags and the list that follows them.
            #[inline]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
                let mut reader = Reader::new(bytes);
                let flags = reader.read::<u16>()?;
                if flags & !(0 $(| 1 << $bit)*) != 0 {
                    return Err(Malformed::UnknownProperty);
                }
                let properties = Self {
                    $($name: if flags & 1 << $bit != 0 { Some(reader.read()?) } else { None },)*
                };
                reader.finish().map(|()| properties)
            }

            pub fn encode(&self, out: &mut Vec<u8>) {
                let mut writer = Writer::new(out);
                (0 $(| u16::from(self.$name.is_some()) << $bit)*).write(&mut writer);
                $(if let Some(value) = &self.$name {
                    value.write(&mut writer);
                })*
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8],
    14 content_encoding: &'a [u8],
    13 headers: Table<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: &'a [u8],
    9 reply_to: &'a [u8],
    8 expiration: &'a [u8],
    7 message_id: &'a [u8],
    6 timestamp: u64,
    5 kind: &'a [u8],
    4 user_id: &'a [u8],
    3 app_id: &'a [u8],
    2 cluster_id: &'a [u8],
}

impl<'a> Properties<'a> {
    /// The delivery mode of a message that must survive a restart.
    pub const PERSISTENT: u8 = 2;

    /// Looks at the flags of encoded properties only.
    #[inline]
    pub fn has_expiration(encoded: &[u8]) -> bool {
        encoded.first().is_some_and(|high_flags| high_flags & 1 != 0)
    }

    #[inline]
    pub fn has_priority(encoded: &[u8]) -> bool {
        encoded.first().is_some_and(|high_flags| high_flags & 8 != 0)
    }

    /// Those that are short strings, by the names that RabbitMQ gives them.
    pub fn texts(&mut self) -> [(&'static str, &mut Option<&'a [u8]>); 10] {
        [
            ("content_type", &mut self.content_type),
            ("content_encoding", &mut self.content_encoding),
            ("correlation_id", &mut self.correlation_id),
            ("reply_to", &mut self.reply_to),
            ("expiration", &mut self.expiration),
            ("message_id", &mut self.message_id),
            ("type", &mut self.kind),
            ("user_id", &mut self.user_id),
            ("app_id", &mut self.app_id),
            ("cluster_id", &mut self.cluster_id),
        ]
    }

    /// Those that are present, each by its name.
    pub fn named(mut self) -> impl Iterator<Item = (&'static str, Value<'a>)> {
        let others = [
            ("delivery_mode", self.delivery_mode.map(|mode| Value::I32(mode.into()))),
            ("priority", self.priority.map(|priority| Value::I32(priority.into()))),
            ("timestamp", self.timestamp.map(Value::Timestamp)),
            ("headers", self.headers.map(Value::Table)),
        ];
        let texts = self.texts().map(|(name, given)| (name, given.map(Value::Text)));
        texts.into_iter().chain(others).filter_map(|(name, given)| Some((name, given?)))
    }
}
