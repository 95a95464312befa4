//! The whole broker but its runtime, driven by one seed: shards, clients, slow mail, a faulty disk and restarts.

mod actions;
mod checks;
mod client;
// The store's tests share this file, and use other parts of it.
#[allow(dead_code)]
mod disk;
mod host;
mod ledger;
mod plan;
mod seeds;
mod silence;
mod world;

use world::World;

#[test]
fn every_promise_holds_under_faults() {
    seeds::run(0..300, |seed| _ = World::run(seed));
}

#[test]
fn a_seed_replays_exactly() {
    (0..10).for_each(|seed| assert!(World::run(seed) == World::run(seed), "seed {seed}"));
}
