// SPDX-License-Identifier: GPL-2.0

//! An eventfd, to tell user space of the end of work that must not have a dma-fence.
//!
//! # Examples
//!
//! The submit looks the descriptor up, and the interrupt handler signals it:
//!
//! ```
//! use accel::eventfd::Eventfd;
//!
//! fn in_submit(fd: u32) -> Result<Eventfd> {
//!     Eventfd::find(fd)
//! }
//!
//! fn at_end_of_job(eventfd: &Eventfd) {
//!     eventfd.signal();
//! }
//! ```

use crate::bindings;
use kernel::{error::from_err_ptr, prelude::*};

/// A reference to an eventfd.
///
/// # Invariants
///
/// This owns one reference.
pub struct Eventfd(*mut bindings::eventfd_ctx);

// SAFETY: An eventfd can be signalled and released on any thread.
unsafe impl Send for Eventfd {}

impl Eventfd {
    /// The caller's eventfd `fd`.
    pub fn find(fd: u32) -> Result<Self> {
        let fd = c_int::try_from(fd)?;
        // SAFETY: The callee checks the descriptor. What comes back has a reference for us.
        let raw = from_err_ptr(unsafe { bindings::eventfd_ctx_fdget(fd) });
        raw.map(Self).map_err(|_| EINVAL)
    }

    /// Adds one to the counter. This does not allocate or sleep.
    pub fn signal(&self) {
        // SAFETY: By the type invariant the eventfd is valid.
        unsafe { bindings::eventfd_signal(self.0) }
    }
}

impl Drop for Eventfd {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::eventfd_ctx_put(self.0) }
    }
}
