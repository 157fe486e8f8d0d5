// SPDX-License-Identifier: MIT

//! The logs that kernels print to.
//!
//! A log is large, so a launch has one only from when it goes to the device until it has ended. A
//! queue has a few, and launches beyond those wait their turn.

use std::sync::Mutex;

use libvnpu::{Buffer, CommandList, Module, Result, Vm};
use vnpu_ptx::printf::{self, LOG_BYTES, LOG_HEADER};

use crate::lock;
use crate::quota::Quota;

/// Enough that the engine has a launch to run while the last one's log is printed.
const LOGS: usize = 4;

/// A queue's logs.
pub struct Logs {
    /// A launch has a place here while it has a log.
    pub quota: Quota,
    /// Those that have been made, are not in use, and hold zeros.
    spare: Mutex<Vec<Buffer>>,
}

/// Records a launch, given the address of its log.
pub type Recorder = Box<dyn Fn(u64) -> Result<CommandList> + Send>;

/// What a launch that may print needs for it.
pub struct Printer {
    module: Module,
    record: Recorder,
    log: Option<Buffer>,
}

impl Default for Logs {
    fn default() -> Self {
        Self {
            quota: Quota::new(LOGS),
            spare: Mutex::default(),
        }
    }
}

impl Printer {
    pub fn new(module: Module, record: Recorder) -> Self {
        Self {
            module,
            record,
            log: None,
        }
    }

    /// Takes a log, and records the launch with it.
    pub fn begin(&mut self, vm: &Vm, logs: &Logs) -> Result<CommandList> {
        let spare = lock(&logs.spare).pop();
        let log = spare.map_or_else(|| vm.buffer(LOG_BYTES), Ok)?;
        (self.record)(self.log.insert(log).address())
    }

    /// Prints what the launch has left in its log, and gives that back.
    pub fn finish(&mut self, logs: &Logs) -> Result<()> {
        let Some(log) = self.log.take() else {
            return Ok(());
        };
        let mut header = [0; LOG_HEADER];
        log.read(0, &mut header)?;
        let mut used = vec![0u8; printf::used_bytes(header)];
        if let Some(variables) = self.module.variables().filter(|_| !used.is_empty()) {
            log.read(0, &mut used)?;
            let (address, bytes) = (variables.address(), &variables.to_vec()?);
            let variables = printf::Variables { address, bytes };
            print(&printf::read(&used, variables).text);
            used.fill(0);
            log.write(0, &used)?;
        }
        lock(&logs.spare).push(log);
        Ok(())
    }

    /// Frees the log of a launch that did not succeed.
    pub fn abandon(&mut self) {
        self.log = None;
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
