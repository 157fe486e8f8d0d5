// SPDX-License-Identifier: GPL-2.0

//! A timer that queues a worker. Unlike `kernel::time::hrtimer`, it can be moved while it is set.
//!
//! # Examples
//!
//! A watchdog that is pushed back whenever the device makes progress:
//!
//! ```
//! use accel::{
//!     alarm::{self, Alarm},
//!     work::{Class, Worker},
//! };
//!
//! fn new_watchdog() -> Result<Alarm> {
//!     Alarm::new(Worker::new(Class::Signalling, || {
//!         pr_err!("the device has hung\n")
//!     })?)
//! }
//!
//! fn on_progress(watchdog: &mut Alarm) {
//!     watchdog.set(alarm::now().saturating_add(5_000_000_000));
//! }
//! ```

use crate::{bindings, work::Worker};
use kernel::{container_of, prelude::*, sync::Arc, types::Opaque};

/// The monotonic clock, in nanoseconds.
#[inline]
pub fn now() -> u64 {
    // SAFETY: This only reads the clock.
    unsafe { bindings::ktime_get() as u64 }
}

struct Timer {
    raw: Opaque<bindings::hrtimer>,
    worker: Arc<Worker>,
}

/// Queues a worker at a given time.
///
/// # Invariants
///
/// The timer is set up, with `callback` as its function.
pub struct Alarm(Pin<KBox<Timer>>);

// SAFETY: An hrtimer can be started and cancelled on any thread.
unsafe impl Send for Alarm {}

impl Alarm {
    /// An alarm that is not set.
    pub fn new(worker: Arc<Worker>) -> Result<Self> {
        let raw = Opaque::uninit();
        let this = Self(KBox::pin(Timer { raw, worker }, GFP_KERNEL)?);
        // SAFETY: The timer is pinned, and nobody else has it.
        unsafe {
            bindings::hrtimer_setup(
                this.raw(),
                Some(Self::callback),
                bindings::CLOCK_MONOTONIC as bindings::clockid_t,
                bindings::hrtimer_mode_HRTIMER_MODE_ABS,
            );
        }
        Ok(this)
    }

    /// Sets it to `time` on the clock of [`now`], in place of any other time.
    pub fn set(&mut self, time: u64) {
        let time = i64::try_from(time).unwrap_or(i64::MAX);
        let mode = bindings::hrtimer_mode_HRTIMER_MODE_ABS;
        // SAFETY: By the type invariant, and `drop` cancels the timer before it is freed.
        unsafe { bindings::hrtimer_start_range_ns(self.raw(), time, 0, mode) }
    }

    /// A pointer to the C timer from which the whole [`Timer`] can be reached.
    fn raw(&self) -> *mut bindings::hrtimer {
        let whole = core::ptr::from_ref::<Timer>(&self.0).cast_mut();
        (whole.wrapping_byte_add(core::mem::offset_of!(Timer, raw))).cast()
    }

    /// # Safety
    ///
    /// `raw` is the C part of an [`Alarm`].
    unsafe extern "C" fn callback(raw: *mut bindings::hrtimer) -> bindings::hrtimer_restart {
        // SAFETY: `drop` waits for this function before the box is freed.
        let timer = unsafe { &*container_of!(Opaque::cast_from(raw), Timer, raw) };
        Worker::queue(&timer.worker);
        bindings::hrtimer_restart::HRTIMER_NORESTART
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::hrtimer_cancel(self.raw()) };
    }
}
