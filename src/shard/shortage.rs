//! What a node is short of, and how clients and operators are told.

use serde::{Deserialize, Serialize};

use crate::connection::Alarm;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    pub memory: bool,
    pub disk: bool,
}

impl Shortage {
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self { memory: self.memory || other.memory, disk: self.disk || other.disk }
    }

    pub(super) fn alarm(self) -> Alarm {
        match (self.memory, self.disk) {
            (true, true) => Some("low on memory & disk"),
            (true, false) => Some("low on memory"),
            (false, true) => Some("low on disk"),
            (false, false) => None,
        }
    }

    /// The resources that the alarm names.
    pub fn names(self) -> Vec<&'static str> {
        self.alarm().into_iter().flat_map(|text| text.trim_start_matches("low on ").split(" & ")).collect()
    }
}
