//! What a queue must know of a batch without looking inside it.

use serde::{Deserialize, Serialize};

use super::Message;
use crate::base::Time;
use crate::wire::Properties;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits {
    pub persistent: bool,
    /// The messages have an `expiration`.
    pub expiring: bool,
    /// They come from the queue that their target replaces. They go first, and no limit refuses them.
    pub moved: Option<Moved>,
}

/// What a batch was to the queue that passes it to its heir.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moved {
    /// A note whose body is the offset of the first message.
    Start,
    /// The notes of its deduplication keys.
    Keys,
    /// Messages that it refused, and had yet to dead-letter.
    Refused,
    /// Messages that may have reached a consumer.
    Delivered,
    Waiting,
    /// Messages that came when it had begun to leave. Nobody has looked whether they are duplicates.
    Late,
}

impl Traits {
    #[inline]
    pub fn of(properties: &Properties<'_>) -> Self {
        let persistent = properties.delivery_mode == Some(Properties::PERSISTENT);
        Self { persistent, expiring: properties.expiration.is_some(), moved: None }
    }
}

/// The value of an `expiration` property, if it is a number.
pub fn expiration_ms(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

impl Message<'_> {
    /// The first time at which the message has expired, in a queue with this time to live.
    #[inline]
    pub fn deadline(self, queue_ttl_ms: Option<u64>) -> Time {
        let own_ms =
            Properties::has_expiration(self.wire_parts().1).then(|| expiration_ms(self.properties().expiration?));
        match own_ms.flatten().into_iter().chain(queue_ttl_ms).min() {
            None => Time::NEVER,
            Some(0) => Time(0),
            Some(ttl_ms) => self.time().after_whole_ms(ttl_ms),
        }
    }
}
