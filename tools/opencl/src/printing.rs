// SPDX-License-Identifier: MIT

//! The logs that kernels print to.
//!
//! A log is large, so a launch has one only from when it goes to the device until it has ended. A
//! queue has a few, and launches beyond those wait their turn.

use std::sync::Mutex;

use libvnpu::{CommandList, Log, Module, Result, Vm};

use crate::lock;
use crate::quota::Quota;

/// Enough that the engine has a launch to run while the last one's log is printed.
const LOGS: usize = 4;

/// A queue's logs.
pub struct Logs {
    /// A launch has a place here while it has a log.
    pub quota: Quota,
    /// Those that have been made, are not in use, and are empty.
    spare: Mutex<Vec<Log>>,
}

/// Records a launch, given the address of its log.
pub type Recorder = Box<dyn Fn(u64) -> Result<CommandList> + Send>;

/// What a launch that may print needs for it.
pub struct Printer {
    module: Module,
    record: Recorder,
    log: Option<Log>,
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
        let log = spare.map_or_else(|| vm.log(), Ok)?;
        (self.record)(self.log.insert(log).address())
    }

    /// Prints what the launch has left in its log, and gives that back.
    pub fn finish(&mut self, logs: &Logs) -> Result<()> {
        let Some(log) = self.log.take() else {
            return Ok(());
        };
        log.print(Some(&self.module))?;
        lock(&logs.spare).push(log);
        Ok(())
    }

    /// Frees the log of a launch that did not succeed.
    pub fn abandon(&mut self) {
        self.log = None;
    }
}
