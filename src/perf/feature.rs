//! What a queue feature adds to a load: arguments for the queues, and a field that differs from message to message.

use clap::ValueEnum;

use super::Settings;
use super::message::Id;
use crate::wire::{TableBuf, Value};

const GROUP_HEADER: &str = "group";
/// Leaves a stream room for the messages that wait, many times over.
const STREAM_ROOM: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Feature {
    /// Messages expire after --wait, and are consumed as dead letters
    Ttl,
    /// Each message has one of --keys priorities
    Priority,
    /// The queues are streams
    Stream,
    /// Each message waits in the exchange for --wait, and up to --keys milliseconds more
    Delay,
    /// Each message has a deduplication key of its own
    Dedup,
    /// Each message is in one of --keys groups
    Groups,
}

impl Settings {
    /// The feature that the broker is asked for.
    pub(super) fn active(&self) -> Option<Feature> {
        self.feature.filter(|_| !self.plain)
    }

    /// The arguments of the queues that are consumed.
    pub(super) fn feature_arguments(&self) -> Vec<(&'static str, Value<'static>)> {
        match self.active() {
            Some(Feature::Priority) => vec![("x-max-priority", Value::I64(self.keys as i64 - 1))],
            Some(Feature::Stream) => {
                let bytes = STREAM_ROOM * (self.backlog + self.in_flight()) * self.size.max(1) as u64;
                let limit = self.messages.is_none().then_some(("x-max-length-bytes", Value::I64(bytes as i64)));
                [("x-queue-type", Value::Text(b"stream"))].into_iter().chain(limit).collect()
            }
            Some(Feature::Dedup) => vec![("x-message-deduplication", Value::Bool(true))],
            Some(Feature::Groups) => vec![("x-group-header", Value::Text(GROUP_HEADER.as_bytes()))],
            Some(Feature::Ttl | Feature::Delay) | None => Vec::new(),
        }
    }

    /// Adds the header whose last 8 bytes [`Field`] fills in.
    pub(super) fn add_feature_header(&self, headers: &mut TableBuf) {
        match self.feature {
            Some(Feature::Delay) => headers.push("x-delay", Value::I64(0)),
            Some(Feature::Dedup) => headers.push("x-deduplication-header", Value::Text(b"request-00000000")),
            Some(Feature::Groups) => headers.push(GROUP_HEADER, Value::Text(b"account-00000000")),
            Some(Feature::Ttl | Feature::Priority | Feature::Stream) | None => {}
        }
    }

    /// How many sets of a lane's messages there are that each stay in order.
    pub(super) fn orders(&self) -> usize {
        self.active().map_or(1, |_| self.keys)
    }
}

/// The part of a content header that depends on the message.
#[derive(Clone, Copy)]
pub struct Field {
    feature: Feature,
    keys: usize,
    wait_ms: u64,
    /// Whether the broker heeds it.
    active: bool,
    /// The delivery mode and the end of the frame come after the headers.
    bytes_after_headers: usize,
}

impl Field {
    pub fn of(settings: &Settings) -> Option<Self> {
        let Settings { keys, wait: wait_ms, plain, persistent, .. } = *settings;
        let bytes_after_headers = usize::from(persistent) + 1;
        Some(Self { feature: settings.feature?, keys, wait_ms, active: !plain, bytes_after_headers })
    }

    /// Fills in the header frame that `frames` ends with, and says how many nanoseconds the message must wait.
    #[inline]
    pub fn fill(self, id: Id, frames: &mut [u8]) -> u64 {
        let (key, end) = (id.key(self.keys) as u64, frames.len() - self.bytes_after_headers);
        let mut put = |value: u64| frames[end - 8..end].copy_from_slice(&value.to_be_bytes());
        match self.feature {
            Feature::Delay => put(self.wait_ms + key),
            Feature::Dedup => put(id.0),
            Feature::Groups => put(key),
            Feature::Priority => frames[frames.len() - 2] = key as u8,
            Feature::Ttl | Feature::Stream => {}
        }
        let waits = self.active && matches!(self.feature, Feature::Ttl | Feature::Delay);
        if waits { (self.wait_ms + key) * 1_000_000 } else { 0 }
    }
}
