//! What the operating system says about this process and its host.

use rustix::process::{Resource, getrlimit};

pub struct Files {
    pub open: u64,
    pub most: u64,
}

pub fn files() -> Files {
    const OPEN: &str = "/proc/self/fd";
    // From Linux 6.2 on, the directory's size is the count, which saves listing it.
    let quick = std::fs::metadata(OPEN).map(|directory| directory.len()).ok().filter(|count| *count > 0);
    let open = quick.unwrap_or_else(|| std::fs::read_dir(OPEN).map_or(0, |entries| entries.count() as u64));
    Files { open, most: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) }
}

pub fn node_name() -> String {
    super::members::name_of(&rustix::system::uname().nodename().to_string_lossy())
}
