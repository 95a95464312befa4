//! The store by itself, on real files and on a simulated disk.

mod files;
mod messages;
