//! Runs a seeded test, and says how to replay the seed that fails.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

use fastrand::Rng;
use leveret::store::Tuning;

/// Runs the seeds of `SEEDS`, which is one number or `FIRST..END`, or else `default`.
pub fn run(default: Range<u64>, test: impl Fn(u64) + RefUnwindSafe) {
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number or FIRST..END");
    let seeds = std::env::var("SEEDS").map_or(default, |text| match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    });
    for seed in seeds {
        if catch_unwind(|| test(seed)).is_err() {
            let (binary, thread) = (env!("CARGO_CRATE_NAME"), std::thread::current());
            let name = thread.name().unwrap_or_default();
            panic!("seed {seed} failed; replay it with: SEEDS={seed} cargo test --test {binary} {name}");
        }
    }
}

/// Sizes at which a few messages fill a segment, the memory and the index.
pub fn tiny_tuning(rng: &mut Rng) -> Tuning {
    Tuning {
        segment_bytes: 512 << rng.usize(0..5),
        headroom_bytes: 2048,
        checkpoint_bytes: 1024 << rng.usize(0..7),
        unsynced_bytes: 2048 << rng.usize(0..5),
        slack_bytes: rng.usize(0..4096),
        idle_slack_bytes: rng.usize(0..512),
        resident_bytes: 256 << rng.usize(0..8),
        joined_bytes: 1024 << rng.usize(0..4),
        runs: 4 << rng.usize(0..6),
    }
}
