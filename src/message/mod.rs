//! Messages as the broker holds them. One encoding serves in mail, in queues and in the log.

mod batch;
mod envelope;

pub use batch::{Batch, BatchBuilder};
pub use envelope::{Envelope, Message};
