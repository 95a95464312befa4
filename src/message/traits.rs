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
    /// They were addressed to the queue that their target replaces. They go first, and none is refused or dropped.
    pub moved: bool,
}

impl Traits {
    #[inline]
    pub fn of(properties: &Properties<'_>) -> Self {
        let persistent = properties.delivery_mode == Some(Properties::PERSISTENT);
        Self { persistent, expiring: properties.expiration.is_some(), moved: false }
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
