//! The named workloads. Each is a line of flags, and the user's own flags are parsed after it.

use anyhow::Context;
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, CommandFactory, FromArgMatches, Parser};

use super::Settings;

const WORKLOADS: &[(&str, &str)] = &[
    ("transient-16", "--size 16 --in-flight 10000"),
    ("ack-1k", "--size 1KiB --ack each --prefetch 1000 --in-flight 2000"),
    ("durable-1k", "--size 1KiB --ack each --prefetch 1000 --in-flight 2000 --persistent --confirms 1000"),
    ("durable-sync", "--size 1KiB --ack each --persistent --confirms 1 --publishers 32 --queues 32 --consumers 32"),
    ("fanout-10", "--exchange fanout --queues 10 --consumers 10 --in-flight 2000"),
    ("topic-10k", "--exchange topic --bindings 10000 --queues 100"),
    ("queues-1000", "--publishers 50 --consumers 50 --queues 1000"),
    ("large-1m", "--size 1MiB --in-flight 8"),
    ("churn", "--mode churn --exchange direct --persistent"),
    ("backlog", "--mode backlog --messages 2000000 --persistent --confirms 10000 --ack batch --prefetch 10000"),
    ("latency-20k", "--rate 20000"),
    ("rpc", "--mode rpc --queues 2"),
    ("get", "--mode get --messages 200000 --confirms 1000"),
    ("idle-conns", "--mode idle --connections 5000"),
    ("ttl", "--feature ttl --ack each"),
    ("priority", "--feature priority --keys 10 --ack each"),
    ("stream", "--feature stream --ack each --persistent --confirms 10000"),
    ("delay", "--feature delay --exchange direct --ack each"),
    ("dedup", "--feature dedup --ack each"),
    ("groups", "--feature groups --keys 10000 --ack each"),
];

pub fn workload_names() -> PossibleValuesParser {
    WORKLOADS.iter().map(|&(name, flags)| PossibleValue::new(name).help(flags)).into()
}

/// The flags of [`Settings`] that the user typed.
pub struct Overrides(Vec<String>);

impl Overrides {
    /// The settings of each named workload, or of one called `custom` if there is no name.
    pub fn apply(&self, names: &[String]) -> anyhow::Result<Vec<(String, Settings)>> {
        let named = names.iter().filter_map(|name| WORKLOADS.iter().find(|row| row.0 == name).copied());
        let rows = named.chain(names.is_empty().then_some(("custom", "")));
        rows.map(|(name, flags)| {
            let settings = Settings::try_parse_from(flags.split_whitespace().chain(self.0.iter().map(String::as_str)))?;
            settings.check().context(name)?;
            Ok((name.to_owned(), settings))
        })
        .collect()
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Vec::new();
        for flag in Settings::command().get_arguments() {
            let (id, long) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                flags
                    .extend(matches.get_raw(id).into_iter().flatten().map(|raw| format!("--{long}={}", raw.display())));
            }
        }
        Ok(Self(flags))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|more| self.0.extend(more.0))
    }
}

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        command.args(Settings::command().get_arguments().cloned())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(name: &str, flags: &str) -> anyhow::Result<Settings> {
        let command = Overrides::augment_args(Command::new("perf").no_binary_name(true));
        let overrides = Overrides::from_arg_matches(&command.try_get_matches_from(flags.split_whitespace())?)?;
        Ok(overrides.apply(&[name.to_owned()])?.remove(0).1)
    }

    #[test]
    fn every_named_workload_is_valid() {
        for (name, _) in WORKLOADS {
            assert!(apply(name, "").is_ok(), "{name}");
        }
    }

    #[test]
    fn typed_flags_override_a_workload_and_defaults_do_not() {
        let settings = apply("durable-1k", "--persistent=false --prefetch 1 --queue-arg a=1 --queue-arg b=c").unwrap();
        assert_eq!((settings.persistent, settings.prefetch, settings.queue_args.len()), (false, 1, 2));
        assert_eq!((settings.size, settings.confirms), (1024, 1000));
    }

    #[test]
    fn contradictions_are_refused() {
        for (name, flags) in [
            ("durable-1k", "--tx 5"),
            ("rpc", "--rate 9"),
            ("ack-1k", "--tx 3000"),
            ("get", "--queues 2"),
            ("priority", "--keys 300"),
            ("stream", "--ack none"),
            ("rpc", "--feature dedup"),
        ] {
            assert!(apply(name, flags).is_err(), "{name} {flags}");
        }
    }
}
