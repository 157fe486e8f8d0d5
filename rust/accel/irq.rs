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
        let mut state = self.state.lock();
        state.pending = true;
        if state.closing {
            return;
        }
        let Some(handler) = state.handler.take() else {
            return;
        };
        state.running = true;
        while state.pending && !state.closing {
            state.pending = false;
            drop(state);
            handler.handle();
            state = self.state.lock();
        }
        state.running = false;
        state.handler = Some(handler);
        if state.closing {
            self.finished.notify_all();
        }
    }
}
