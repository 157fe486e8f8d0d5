// SPDX-License-Identifier: GPL-2.0

//! An interrupt line whose handler may sleep, and can be connected after the line exists.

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
    /// `None` while the handler runs: the running thread has it.
    handler: Option<Arc<dyn Interrupt>>,
    running: bool,
    /// The line was raised since the handler last began.
    pending: bool,
    /// A thread waits in `disconnect`.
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

    /// As [`Line::raise`], for a thread that others must not keep in the handler: it runs that once
    /// at most. If the result is true, the caller must see to it that the line is raised again.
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
