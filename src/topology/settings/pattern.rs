//! The regular expressions of permissions, policies and filters.

use std::fmt;
use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::base::limits::{PATTERN_BYTES_MAX, PATTERN_STEPS_MAX};

/// An unanchored expression that may look around. One that runs out of steps does not match.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Source", into = "Source")]
pub struct Pattern {
    source: Source,
    matcher: Matcher,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Source {
    written: String,
    expanded: String,
}

#[derive(Clone)]
enum Matcher {
    Everything,
    Nothing,
    Regex(Arc<Regex>),
}

impl Matcher {
    fn compile(text: &str) -> Result<Self, String> {
        if text.len() > PATTERN_BYTES_MAX {
            return Err(format!("the pattern is longer than {PATTERN_BYTES_MAX} bytes"));
        }
        if matches!(text, "" | ".*" | "^.*" | "^") {
            return Ok(Self::Everything);
        }
        let built = RegexBuilder::new(text).backtrack_limit(PATTERN_STEPS_MAX).build();
        built
            .map(|regex| Self::Regex(regex.into()))
            .map_err(|why| format!("'{text}' is not a regular expression: {why}"))
    }
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        Self::expanding(text, text.to_owned())
    }

    /// A permission, where the empty pattern allows nothing.
    pub fn permitting(text: &str) -> Result<Self, String> {
        Self::permitting_with(text, &[])
    }

    /// A permission in which each of `variables` stands for its value, taken literally.
    pub fn permitting_with(text: &str, variables: &[(&str, &str)]) -> Result<Self, String> {
        let start = if text.is_empty() { "^$" } else { text }.to_owned();
        let expand = |text: String, (name, value): &(&str, &str)| text.replace(name, &fancy_regex::escape(value));
        Self::expanding(text, variables.iter().fold(start, expand))
    }

    pub fn everything() -> Self {
        Source { written: ".*".to_owned(), expanded: ".*".to_owned() }.into()
    }

    fn expanding(written: &str, expanded: String) -> Result<Self, String> {
        Ok(Self { matcher: Matcher::compile(&expanded)?, source: Source { written: written.to_owned(), expanded } })
    }

    pub fn as_str(&self) -> &str {
        &self.source.written
    }

    pub fn matches_everything(&self) -> bool {
        matches!(self.matcher, Matcher::Everything)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.verdict(name).unwrap_or(false)
    }

    /// For trying many names, where running out of steps on each would add up to a stall.
    pub fn try_match(&self, name: &[u8]) -> Result<bool, String> {
        let name_text = || String::from_utf8_lossy(name);
        self.verdict(name).ok_or_else(|| format!("the pattern backtracks too often over the name '{}'", name_text()))
    }

    fn verdict(&self, name: &[u8]) -> Option<bool> {
        match &self.matcher {
            Matcher::Everything => Some(true),
            Matcher::Nothing => Some(false),
            Matcher::Regex(regex) => regex.is_match(&*String::from_utf8_lossy(name)).ok(),
        }
    }
}

impl From<Source> for Pattern {
    /// A stored pattern that a later release cannot compile must not keep the broker from starting.
    fn from(source: Source) -> Self {
        Self { matcher: Matcher::compile(&source.expanded).unwrap_or(Matcher::Nothing), source }
    }
}

impl From<Pattern> for Source {
    fn from(pattern: Pattern) -> Self {
        pattern.source
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Pattern {}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookahead_works() {
        let pattern = Pattern::new(r"^(?!amq\.).*").unwrap();
        assert!(pattern.matches(b"orders") && !pattern.matches(b"amq.gen-1"));
    }

    #[test]
    fn a_pattern_that_runs_out_of_steps_does_not_match() {
        assert!(!Pattern::new(r"^((?!x)a|(?!y)a)*b|c").unwrap().matches(format!("{}c", "a".repeat(200)).as_bytes()));
    }

    #[test]
    fn an_empty_permission_allows_nothing_and_an_empty_policy_matches_all() {
        assert!(!Pattern::permitting("").unwrap().matches(b"q") && Pattern::new("").unwrap().matches(b"q"));
    }

    #[test]
    fn a_variable_is_taken_literally() {
        let pattern = Pattern::permitting_with("^{username}-", &[("{username}", "a.*")]).unwrap();
        assert!(pattern.matches(b"a.*-1") && !pattern.matches(b"ann-1"));
    }
}
