// SPDX-License-Identifier: MIT

//! Has a guest's host do the compiling, at its own speed and with a cache that outlives the guest.
//!
//! A client connects to [`SOCKET`], writes a [`Request`], ends its side of the stream, and reads an
//! [`Outcome`] to the end. `vnpu vm` carries both between the guest and [`answer`].

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::{env, panic};

use super::{Compiler, Outcome, Request};
use crate::bundle::encode;
use crate::clang;

/// Where a guest's init listens.
pub const SOCKET: &str = "/run/vnpu/compiler";

/// The two sides may come from different installations.
const VERSION: &str = crate::IDENTITY;

impl Request {
    fn is_confined(&self) -> bool {
        match self {
            Self::Compile(unit) | Self::Build(unit) => unit.is_confined(),
            Self::Link(_) => true,
        }
    }

    /// Has the host do the work if this is a guest and the host can, and otherwise does it here.
    pub fn fulfil(&self) -> Outcome {
        let may_ask = self.is_confined() && env::var_os(clang::VARIABLE).is_none();
        let answer = may_ask.then(|| ask(&encode(&(VERSION, self))).ok());
        let outcome = answer
            .flatten()
            .and_then(|bytes| postcard::from_bytes(&bytes).ok());
        outcome.unwrap_or_else(|| Compiler::from_environment().serve(self))
    }
}

fn ask(request: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = UnixStream::connect(SOCKET)?;
    stream.write_all(request)?;
    stream.shutdown(Shutdown::Write)?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    Ok(answer)
}

/// The answer to a guest's request. It is empty if the guest is to do the work itself.
pub fn answer(request: &[u8]) -> Vec<u8> {
    match postcard::from_bytes::<(&str, Request)>(request) {
        Ok((VERSION, request)) if request.is_confined() => {
            let serve = || encode(&Compiler::from_environment().serve(&request));
            panic::catch_unwind(serve).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}
