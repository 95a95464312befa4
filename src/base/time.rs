//! The time that the core is handed.

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch. Within one process it never steps, whatever the wall clock does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    #[must_use]
    pub fn plus_ms(self, ms: u64) -> Self {
        Self(self.0.saturating_add(ms))
    }

    /// Times are rounded down, so it takes one millisecond more to be sure that `ms` have passed.
    #[must_use]
    pub fn after_whole_ms(self, ms: u64) -> Self {
        self.plus_ms(ms).plus_ms(1)
    }

    pub fn ms_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
