//! Reply codes, and the error that closes a channel or a connection with one.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::method::{Method, MethodId};

macro_rules! codes {
    ($($name:ident = $number:literal $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Code {
            $($name = $number,)*
        }

        impl Code {
            /// The word that a reply text starts with.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

codes! {
    NoRoute = 312 "NO_ROUTE",
    ConnectionForced = 320 "CONNECTION_FORCED",
    AccessRefused = 403 "ACCESS_REFUSED",
    NotFound = 404 "NOT_FOUND",
    ResourceLocked = 405 "RESOURCE_LOCKED",
    PreconditionFailed = 406 "PRECONDITION_FAILED",
    FrameError = 501 "FRAME_ERROR",
    CommandInvalid = 503 "COMMAND_INVALID",
    ChannelError = 504 "CHANNEL_ERROR",
    UnexpectedFrame = 505 "UNEXPECTED_FRAME",
    ResourceError = 506 "RESOURCE_ERROR",
    NotAllowed = 530 "NOT_ALLOWED",
    NotImplemented = 540 "NOT_IMPLEMENTED",
}

impl Code {
    /// Whether the code ends only a channel.
    pub fn is_soft(self) -> bool {
        (400..500).contains(&(self as u16))
    }

    #[cold]
    pub fn because(self, reason: impl fmt::Display) -> Error {
        let mut text = format!("{} - {reason}", self.name());
        if text.len() > usize::from(u8::MAX) {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        Error(Box::new(Details { code: self, text, method: None }))
    }
}

/// A reply code, a text that fits its field, and the method to blame. Boxed, to keep results small.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{}", .0.text)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    code: Code,
    text: String,
    method: Option<MethodId>,
}

impl Error {
    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    pub fn method(&self) -> MethodId {
        self.0.method.unwrap_or_default()
    }

    /// Blames `method`, unless one has been blamed already.
    #[must_use]
    pub fn blame(mut self, method: MethodId) -> Self {
        self.0.method.get_or_insert(method);
        self
    }

    /// The method that reports this error on `channel`, where 0 is the connection.
    pub fn close_method(&self, channel: u16) -> Method<'_> {
        let (code, text) = (self.0.code as u16, self.0.text.as_bytes());
        let MethodId(class, method) = self.method();
        match channel {
            0 => Method::ConnectionClose { code, text, class, method },
            _ => Method::ChannelClose { code, text, class, method },
        }
    }
}
