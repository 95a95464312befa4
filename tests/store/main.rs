//! The store by itself, on real files and on a simulated disk.

mod crashes;
mod damage;
#[path = "../simulation/disk.rs"]
mod disk;
mod files;
mod messages;
mod model;
mod rig;
#[path = "../simulation/seeds.rs"]
mod seeds;
mod space;
