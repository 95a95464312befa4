//! The ways in which a connection fails.

use std::io;
use std::time::Duration;

use crate::wire::{Malformed, MethodId};

/// After any of these, the connection is good only for closing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0:#}")]
    Certificates(anyhow::Error),
    #[error("the broker hung up")]
    HungUp,
    #[error("the broker did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the broker closed the {}: {code} {text}", if *.channel == 0 { "connection" } else { "channel" })]
    Closed { channel: u16, code: u16, text: String },
    #[error("the other end does not speak AMQP 0-9-1")]
    Framing,
    #[error("the broker sent a malformed frame")]
    Malformed(#[from] Malformed),
    #[error("the broker sent {0} out of turn")]
    Unexpected(MethodId),
    #[error("the broker sent content out of turn")]
    UnexpectedContent,
}
