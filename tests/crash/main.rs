//! The real binary under kills, damage and shortage.

mod alarms;
mod check;
#[path = "../support/client.rs"]
mod client;
mod full_disk;
mod kills;
#[path = "../support/mod.rs"]
mod support;
