// SPDX-License-Identifier: GPL-2.0

//! An interrupt line whose handler may sleep.
//!
//! The bus makes the line and raises it, from an interrupt thread or, for a software device, from
//! any thread. The driver connects its handler later, once it has the state that the handler needs.
//!
//! # Examples
//!
//! The line comes from the bus, such as from `accel::pci::request_msi`.
//!
//! ```
//! use accel::irq::{Interrupt, Line};
//! use kernel::sync::Arc;
//!
//! struct Engine;
//!
//! impl Interrupt for Engine {
//!     fn handle(&self) {
//!         // Read the device's status, and signal the fences of the jobs that have ended.
//!     }
//! }
//!
//! fn probe(line: &Line) -> Result {
//!     line.connect(Arc::new(Engine, GFP_KERNEL)?);
//!     Ok(())
//! }
//!
//! fn unbind(line: &Line) {
//!     line.disconnect();
//! }
//! ```

use kernel::{
    new_condvar, new_spinlock,
    prelude::*,
    sync::{Arc, CondVar, SpinLock},
};

/// What a driver does when its device interrupts.
pub trait Interrupt: Send + Sync {
    /// Handles all that the device has to report. It may sleep, and never runs twice at once.
    ///
    /// A software device calls this from its own threads, so it must not wait for the device, nor
    /// take a lock under which others do.
    fn handle(&self);
}

#[derive(Default)]
struct State {
    /// The thread that runs the handler takes it out of here, and puts it back afterwards.
    handler: Option<Arc<dyn Interrupt>>,
    running: bool,
    /// The line was raised since the handler last began.
    pending: bool,
    /// A thread is waiting to replace the handler, so no new run may start.
    closing: bool,
}

/// An edge-triggered line from a device to a handler.
#[pin_data]
pub struct Line {
    #[pin]
    state: SpinLock<State>,
    #[pin]
    finished: CondVar,
}

impl Line {
    /// A line with no handler, whose interrupts are lost.
    pub fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                state <- new_spinlock!(State::default(), "irq::Line::state"),
                finished <- new_condvar!(),
            }),
            GFP_KERNEL,
        )
    }

    /// Sends interrupts to `handler` from now on.
    pub fn connect(&self, handler: Arc<dyn Interrupt>) {
        self.replace(Some(handler));
    }

    /// Waits until the handler is not running, and drops it.
    pub fn disconnect(&self) {
        self.replace(None);
    }

    fn replace(&self, handler: Option<Arc<dyn Interrupt>>) {
        let mut state = self.state.lock();
        while state.running {
            state.closing = true;
            self.finished.wait(&mut state);
        }
        state.closing = false;
        let old = core::mem::replace(&mut state.handler, handler);
        drop(state);
        drop(old);
    }

    /// Runs the handler in this thread, or has the thread that is running it do so once more.
    pub fn raise(&self) {
        while self.raise_once() {}
    }

    /// As [`Line::raise`], but runs the handler at most once, so that other threads' interrupts
    /// cannot keep this one from its own work. Returns true if the line was raised again during the
    /// run. The caller must then have some thread raise it once more.
    #[must_use]
    pub fn raise_once(&self) -> bool {
        let mut state = self.state.lock();
        state.pending = true;
        if state.closing {
            return false;
        }
        let Some(handler) = state.handler.take() else {
            return false;
        };
        (state.running, state.pending) = (true, false);
        drop(state);
        handler.handle();

        let mut state = self.state.lock();
        (state.running, state.handler) = (false, Some(handler));
        if state.closing {
            self.finished.notify_all();
        }
        state.pending
    }
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(accel_irq)]
mod tests {
    use super::*;
    use kernel::sync::atomic::{Atomic, Relaxed};

    /// Raises its own line twice in its first run, and notes how many runs had begun by then.
    struct Echo {
        line: Arc<Line>,
        runs: Atomic<u32>,
        runs_after_raising: Atomic<u32>,
    }

    impl Interrupt for Echo {
        fn handle(&self) {
            if self.runs.fetch_add(1u32, Relaxed) == 0 {
                self.line.raise();
                self.line.raise();
                self.runs_after_raising
                    .store(self.runs.load(Relaxed), Relaxed);
            }
        }
    }

    #[test]
    fn raises_during_the_handler_run_it_once_more() -> Result {
        let line = Line::new()?;
        let echo = Echo {
            line: line.clone(),
            runs: Atomic::new(0),
            runs_after_raising: Atomic::new(0),
        };
        let echo = Arc::new(echo, GFP_KERNEL)?;
        line.connect(echo.clone());
        line.raise();
        line.disconnect();
        line.raise();
        assert_eq!(echo.runs_after_raising.load(Relaxed), 1);
        assert_eq!(echo.runs.load(Relaxed), 2);
        Ok(())
    }
}
