// SPDX-License-Identifier: MIT

//! What OpenCL calls a program's binary.
//!
//! A file is [`MAGIC`], the format's version as two bytes, and a [`Binary`] in postcard's encoding.

use serde::{Deserialize, Serialize};

use super::{signature, Signature};
use crate::bundle::encode;

const MAGIC: &[u8] = b"\x7fVNPUC";
const FORMAT: u16 = 1;

/// A compiled source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    pub(super) code: String,
}

impl Object {
    /// The kernels that it defines.
    pub fn signatures(&self) -> Vec<Signature> {
        signature::read(&self.code)
    }
}

/// A linked program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Executable {
    /// A [`Bundle`](crate::Bundle), as a file.
    pub bundle: Vec<u8>,
    /// Its kernels, as the source declares them.
    pub signatures: Vec<Signature>,
}

/// A program at any stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Binary {
    /// Compiled.
    Object(Object),
    /// Collected, to be linked later.
    Library(Vec<Object>),
    /// Linked.
    Executable(Executable),
}

impl Binary {
    /// Reads a file, unless it is of another kind or format, or damaged.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let body = bytes
            .strip_prefix(MAGIC)?
            .strip_prefix(&FORMAT.to_le_bytes())?;
        postcard::from_bytes(body).ok()
    }

    /// The binary as a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        [MAGIC, &FORMAT.to_le_bytes(), &encode(self)].concat()
    }

    /// What the linker can take of it.
    pub fn objects(&self) -> Option<&[Object]> {
        match self {
            Self::Object(object) => Some(std::slice::from_ref(object)),
            Self::Library(objects) => Some(objects),
            Self::Executable(_) => None,
        }
    }
}
