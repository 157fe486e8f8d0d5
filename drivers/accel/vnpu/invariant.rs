// SPDX-License-Identifier: GPL-2.0

//! What the driver does when it finds a bug in itself. A panic would take the kernel down, so it
//! warns once, and the caller backs out in the safest way that it has.

use kernel::prelude::*;

/// Reports that the statement `invariant` has turned out to be false.
#[cold]
#[inline(never)]
pub(crate) fn broken(invariant: &str) {
    kernel::do_once_lite! {
        pr_err!("broken invariant: {invariant}\n");
        kernel::warn_on!(true);
    }
}

pub(crate) trait OrWarn {
    /// Passes the value on, and reports `invariant` as [`broken`] if there is none.
    fn or_warn(self, invariant: &str) -> Self;
}

impl<T> OrWarn for Option<T> {
    #[inline]
    fn or_warn(self, invariant: &str) -> Self {
        if self.is_none() {
            broken(invariant);
        }
        self
    }
}
