//! What touches the operating system, and with it all of the crate's `unsafe`.

pub mod disk;
