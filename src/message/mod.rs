//! Messages as the broker holds them. One encoding serves in mail, in queues and in the log.

mod batch;
pub mod death;
mod editor;
mod envelope;
mod keys;
mod traits;

pub use batch::{Batch, BatchBuilder};
pub use editor::Editor;
pub use envelope::{Envelope, Message};
pub use keys::{BCC, CC, DEDUPLICATION, Keys, routing_keys};
pub use traits::{Moved, Traits, expiration_ms};
