//! What hosts the shards: threads, reactors, sockets, mailboxes, files and the clock. All `unsafe` is here.

mod certificates;
mod clock;
mod cores;
pub mod disk;
mod jobs;
mod listener;
pub mod machine;
pub mod mailbox;
mod monitor;
mod reactor;
mod recent;
pub mod scratch;
mod socket;
mod sockets;
mod tls;

pub use certificates::{LoginFrom, Tls, TlsFiles, provider, read_authorities, read_certificates, read_key};
pub use clock::Clock;
pub use cores::{Cores, Observer, Plan};
pub use listener::{bind, listen};
pub use monitor::{Monitor, Vitals};

/// Ends the process at once. It is for a core that can no longer keep its promises.
pub fn fail(failure: impl std::fmt::Display) -> ! {
    tracing::error!("stopping: {failure}");
    std::process::exit(1)
}

/// A named thread that runs until the process ends.
fn spawn(name: impl Into<String>, run: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop)
}
