// SPDX-License-Identifier: MIT

//! Checks what a C caller passes, as far as it can be checked.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::slice;

use libvnpu::{Error, Result};

use crate::status::guard;

/// Where a result goes.
pub type Output<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn invalid<T>(reason: String) -> Result<T> {
    Err(Error::Invalid(reason))
}

pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.map_or_else(|| invalid(format!("the argument {name} is NULL")), Ok)
}

/// Runs the body of an exported function that makes something.
pub fn output<T>(place: Output<T>, make: impl FnOnce() -> Result<T>) -> c_int {
    guard(|| {
        let place = given(place, "for the result")?;
        place.write(make()?);
        Ok(())
    })
}

pub fn check_flags(flags: u32, known: u32) -> Result<()> {
    match flags & !known {
        0 => Ok(()),
        unknown => invalid(format!("the flags {unknown:#x} mean nothing here")),
    }
}

fn check_array<T>(start: *const T, count: usize, name: &str) -> Result<()> {
    given((!start.is_null()).then_some(()), name)?;
    match std::alloc::Layout::array::<T>(count) {
        Ok(_) => Ok(()),
        Err(_) => invalid(format!("{name} cannot have {count} elements")),
    }
}

/// # Safety
///
/// `start` is NULL, or points to `count` elements that do not change during `'a`.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(start, count, name)?;
    // SAFETY: It is not NULL, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

/// The library only writes to such an array, so C need not have initialised it.
///
/// # Safety
///
/// `start` is NULL, or points to room for `count` integers that nothing else uses during `'a`.
pub unsafe fn output_array<'a, T>(start: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array(start, count, name)?;
    // SAFETY: It is not NULL, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts_mut(start, count) })
}

/// A duplicate of the caller's descriptor.
pub fn descriptor(number: c_int) -> Result<OwnedFd> {
    if number < 0 {
        return invalid(format!("{number} is not a file descriptor"));
    }
    // SAFETY: It is not -1, and the borrow is only for `dup`, which fails on a closed descriptor.
    let duplicate = unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned();
    duplicate.or_else(|error| invalid(format!("cannot use file descriptor {number}: {error}")))
}
