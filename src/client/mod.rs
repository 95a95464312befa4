//! A small AMQP 0-9-1 client. Its socket never blocks: an event loop can drive it, or its own calls wait.

mod connection;
mod error;
mod handshake;
mod inbox;
mod outbox;
mod tls;
mod uri;

pub use connection::Connection;
pub use error::Error;
pub use handshake::{Handshake, Terms};
pub use inbox::{Inbox, Incoming};
pub use outbox::Outbox;
pub use tls::TlsOptions;
pub use uri::{InvalidUri, Uri};
