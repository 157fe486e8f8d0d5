// SPDX-License-Identifier: MIT

//! The log that kernels print to, and that failed assertions are recorded in.

use std::io::{self, Write};
use std::sync::Mutex;

use vnpu_ptx::printf::{self, Variables, LOG_BYTES, LOG_HEADER};

use crate::{device::lock, Buffer, Module, Result, Vm};

/// Any number of launches may add to a log, if they are given its address as
/// [`Geometry::log`](crate::Geometry::log).
#[derive(Debug)]
pub struct Log {
    buffer: Buffer,
    /// Held while it is printed, so that no record is printed twice.
    printing: Mutex<()>,
}

impl Vm {
    /// Makes an empty log.
    pub fn log(&self) -> Result<Log> {
        let (buffer, printing) = (self.buffer(LOG_BYTES)?, Mutex::default());
        Ok(Log { buffer, printing })
    }
}

impl Log {
    /// Its device address.
    pub fn address(&self) -> u64 {
        self.buffer.address()
    }

    /// Prints its text to the C library's standard output and its failed assertions to standard
    /// error, and empties it. Returns whether an assertion failed.
    ///
    /// No launch may be using it. The records of OpenCL C need the `module` that they came from.
    pub fn print(&self, module: Option<&Module>) -> Result<bool> {
        self.buffer.device().check_process()?;
        let _printing = lock(&self.printing);
        let mut header = [0; LOG_HEADER];
        self.buffer.read(0, &mut header)?;
        let mut used = vec![0u8; printf::used_bytes(header)];
        if used.is_empty() {
            return Ok(false);
        }
        self.buffer.read(0, &mut used)?;
        let (address, bytes) = match module.and_then(Module::variables) {
            Some(variables) => (variables.address(), &variables.to_vec()?),
            None => (0, &Vec::new()),
        };
        let output = printf::read(&used, Variables { address, bytes });
        print(&output.text);
        let lost = "vnpu: the kernels' log is full, and some of what they printed is lost";
        let assertions = output.assertions.iter().map(String::as_str);
        for line in assertions.chain(output.is_cut_short.then_some(lost)) {
            _ = writeln!(io::stderr(), "{line}");
        }
        used.fill(0);
        self.buffer.write(0, &used)?;
        Ok(!output.assertions.is_empty())
    }
}

/// Writes to the standard output, after what the program has. A closed one is no failure of the
/// kernel's.
fn print(text: &[u8]) {
    extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: The C library's own stream, which it locks, and `text` has that many bytes.
    unsafe {
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
        libc::fflush(stdout);
    }
}
