// SPDX-License-Identifier: MIT

//! Runs part of a test in a forked child.

use std::panic::{catch_unwind, AssertUnwindSafe};

/// Runs `body` in a forked child, and returns whether it ended within a minute with no panic.
#[must_use]
pub fn succeeds_in_child(body: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: The child never returns from here, and the C library makes allocation safe in it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            // The test harness would keep the message of a panic in the child's memory.
            std::panic::set_hook(Box::new(|panic| {
                _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{panic}\n"));
            }));
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}
