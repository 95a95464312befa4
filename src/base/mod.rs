//! Identifiers, time values, limits and small collections that every other module shares.

mod ids;
pub mod limits;
mod name;
mod ranges;
mod time;

pub use ids::{ChannelId, ConnectionId, ConsumerId, CoreId, CoreSet, LaneNumber, NodeId, QueueId, Seq, Slot};
pub use name::Name;
pub use ranges::RangeSet;
pub use time::Time;

/// Clients and tools choose their behaviour by RabbitMQ's version, so leveret gives the one that it stands in for.
pub const COMPATIBLE_VERSION: &str = "4.2.0";

/// A keyed hasher. The core never draws entropy itself, so each map is handed one.
pub type Hasher = ahash::RandomState;
pub type Map<K, V> = hashbrown::HashMap<K, V, Hasher>;
pub type Set<K> = hashbrown::HashSet<K, Hasher>;

/// The hasher that belongs to `seed`.
pub fn hasher(seed: u64) -> Hasher {
    let mut keys = fastrand::Rng::with_seed(seed);
    Hasher::with_seeds(keys.u64(..), keys.u64(..), keys.u64(..), keys.u64(..))
}

/// A hash that is the same in every process and release, for choices that outlive a restart.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    // A CRC is linear, so similar names would land in a pattern without the multiplication.
    let spread = u64::from(crc32fast::hash(bytes)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    spread ^ (spread >> 32)
}

/// The end of an error message about the unknown word `given`: the most similar of `known`, if one is similar.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored =
        known.into_iter().map(|word| (strsim::sorensen_dice(given, word).max(strsim::jaro(given, word) - 0.25), word));
    let best = scored.filter(|(score, _)| *score > 0.5).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, word)| format!("; did you mean '{word}'?")).unwrap_or_default()
}
