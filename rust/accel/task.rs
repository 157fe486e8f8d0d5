// SPDX-License-Identifier: GPL-2.0

//! What a driver needs to know of the calling task.
//!
//! # Examples
//!
//! Guarding a high priority:
//!
//! ```
//! fn check_priority(high: bool) -> Result {
//!     if high && !accel::task::may_raise_priority() {
//!         return Err(EACCES);
//!     }
//!     Ok(())
//! }
//! ```

use crate::bindings;
use kernel::{error::to_result, prelude::*};

/// The size of a task's name.
pub const NAME_SIZE: usize = 16;

/// Whether the caller has `CAP_SYS_NICE`. Graphics drivers also let the DRM master raise a
/// priority, but an accel node has no master.
pub fn may_raise_priority() -> bool {
    // SAFETY: This only reads the caller's credentials.
    unsafe { bindings::capable(bindings::CAP_SYS_NICE as i32) }
}

/// The user to whom the caller's resources count. In a user namespace that an ordinary user has
/// made, that is this user, whatever subordinate id the caller runs as.
pub fn responsible_user() -> u32 {
    // SAFETY: This only reads the caller's credentials.
    unsafe { bindings::current_outermost_uid() }
}

/// Whether the caller has a fatal signal pending.
pub fn is_killed() -> bool {
    // SAFETY: This only reads the caller's signals.
    unsafe { bindings::current_is_killed() }
}

/// The caller's name, padded with zeros. It may hold any bytes.
pub fn name() -> [u8; NAME_SIZE] {
    let mut name = [0; NAME_SIZE];
    // SAFETY: The callee writes no more than the size that it is given.
    unsafe { bindings::current_name(name.as_mut_ptr(), NAME_SIZE) };
    name
}

/// Loads the aligned word at `address` in the caller's memory, in one access. `copy_from_user()`
/// may read byte by byte, and could see a torn value of a counter that a device is writing.
pub fn load(address: u64) -> Result<u64> {
    let mut value = 0;
    // SAFETY: The callee checks the address, and `value` is valid for writes.
    to_result(unsafe { bindings::get_user_u64(&mut value, address) })?;
    Ok(value)
}

/// Sleeps for at least `millis`, or fails with `EINTR` if the caller is killed meanwhile.
pub fn sleep_unless_killed(millis: u32) -> Result {
    let jiffies = kernel::time::msecs_to_jiffies(millis).saturating_add(1);
    let mut left = c_long::try_from(jiffies)?;
    while left > 0 {
        if is_killed() {
            return Err(EINTR);
        }
        // SAFETY: Any task that may sleep can call this, with any time that is not negative.
        left = unsafe { bindings::schedule_timeout_killable(left) };
    }
    Ok(())
}
