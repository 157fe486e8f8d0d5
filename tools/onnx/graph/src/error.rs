// SPDX-License-Identifier: MIT

//! The crate's error: mostly a message for the user, as ONNX Runtime can carry little else.

use std::fmt;

/// What failed, on what, and why.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    /// What else is known of it.
    pub kind: Kind,
}

/// What a caller may want to know of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing more.
    Other,
    /// A compiled model is of no use here.
    BadModel,
    /// A job failed at this one of the commands that were recorded.
    Command(usize),
    /// A job failed at a command for this one of the session's nodes.
    Node(usize),
}

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error with this message.
    pub fn new(message: impl fmt::Display) -> Self {
        Self {
            message: message.to_string(),
            kind: Kind::Other,
        }
    }

    /// The same message, as an error of `kind`.
    pub fn of(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an error with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)))
    };
}

/// Returns an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            $crate::error::fail!($($message)*);
        }
    };
}

pub(crate) use {ensure, fail};
