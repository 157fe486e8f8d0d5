// SPDX-License-Identifier: GPL-2.0

//! A driver's table of ioctls, checked against the uAPI's numbers when it is compiled.

use super::{Driver, File};
use crate::bindings;
use core::marker::PhantomData;
use kernel::{
    error::from_result,
    ioctl::{_IOC_NR, _IOC_SIZE},
    prelude::*,
};

/// The number of the first ioctl that belongs to a driver.
const COMMAND_BASE: usize = 0x40;

/// One ioctl's function, as a type. [`ioctls!`](crate::ioctls) implements this.
pub trait Handler<T: Driver> {
    /// The struct that DRM copies in before the call, and out after it.
    type Args: FromBytes + IntoBytes;

    /// Handles the ioctl.
    fn call(file: &File<T>, args: &mut Self::Args) -> Result;
}

/// One row of the table.
///
/// # Invariants
///
/// The function is `callback` for this `T`, with a handler whose struct has the size in `cmd`.
#[repr(transparent)]
pub struct Ioctl<T>(bindings::drm_ioctl_desc, PhantomData<T>);

impl<T: Driver> Ioctl<T> {
    /// The row that sends `command` to `H`.
    pub const fn new<H: Handler<T>>(command: u32, name: &'static CStr) -> Self {
        assert!(_IOC_SIZE(command) == size_of::<H::Args>());
        let row = bindings::drm_ioctl_desc {
            cmd: command,
            flags: 0,
            func: Some(Self::callback::<H>),
            name: kernel::str::as_char_ptr_in_const_context(name),
        };
        Self(row, PhantomData)
    }

    /// # Safety
    ///
    /// `file` is an open file of a `Device<T>`, and `data` is the caller's own initialised copy of
    /// the ioctl's struct.
    unsafe extern "C" fn callback<H: Handler<T>>(
        _dev: *mut bindings::drm_device,
        data: *mut c_void,
        file: *mut bindings::drm_file,
    ) -> c_int {
        // SAFETY: The file stays open during an ioctl.
        let file = unsafe { File::<T>::from_raw(file) };
        // DRM's copy may be a byte array on its stack, with any alignment.
        let data = data.cast::<H::Args>();
        // SAFETY: By the type invariant `data` is large enough, and any bytes are a valid struct.
        let mut args = unsafe { data.read_unaligned() };
        from_result(|| {
            file.device().admit()?;
            H::call(file, &mut args)?;
            // SAFETY: As above. The struct has no padding, so nothing of the stack gets out.
            unsafe { data.write_unaligned(args) };
            Ok(0)
        })
    }
}

/// The table as DRM wants it. DRM indexes it by the ioctl's number, so this checks that each row is
/// in its place.
#[expect(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    reason = "only the compiler runs it"
)]
pub(super) const fn table<T>(rows: &'static [Ioctl<T>]) -> *const bindings::drm_ioctl_desc {
    let mut index = 0;
    while index < rows.len() {
        assert!(_IOC_NR(rows[index].0.cmd) as usize == COMMAND_BASE + index);
        index += 1;
    }
    rows.as_ptr().cast()
}

/// Makes [`Driver::IOCTLS`] from lines of the form `NUMBER(struct) => function`.
///
/// A function takes the file and the struct. What it changes in the struct reaches user space only
/// if it succeeds.
#[macro_export]
macro_rules! ioctls {
    ($driver:ty; $($command:ident($args:ty) => $function:path,)*) => {
        &[$({
            struct Handler;

            impl $crate::drm::ioctl::Handler<$driver> for Handler {
                type Args = $args;

                #[inline]
                fn call(
                    file: &$crate::drm::File<$driver>,
                    args: &mut $args,
                ) -> ::kernel::error::Result {
                    $function(file, args)
                }
            }

            let name = ::kernel::c_str!(::core::stringify!($command));
            $crate::drm::ioctl::Ioctl::new::<Handler>($command, name)
        }),*]
    };
}
