// SPDX-License-Identifier: MIT

//! Entry points for the features that the device reports absent.
//!
//! They look at their first argument alone. So there is one for each number of parameters, and the
//! table's own types supply the rest.

use opencl_sys::*;

use super::call::put;
use crate::context::Context;
use crate::object::{self, Handle, Kind};
use crate::require;

/// A type of entry point whose first argument is a `K`, and one that always fails with `CODE`.
pub(super) trait Absent<K: Kind, const CODE: cl_int> {
    const ENTRY: Self;
}

fn refusal<K: Kind>(handle: Handle, code: cl_int) -> cl_int {
    object::find::<K>(handle).err().unwrap_or(code)
}

macro_rules! arities {
    (@one $($T:ident)*) => {
        impl<K: Kind, const CODE: cl_int, $($T),*> Absent<K, CODE>
            for Option<unsafe extern "C" fn(Handle, $($T),*) -> cl_int>
        {
            const ENTRY: Self = {
                extern "C" fn entry<K: Kind, const CODE: cl_int, $($T),*>(handle: Handle, $(_: $T),*) -> cl_int {
                    refusal::<K>(handle, CODE)
                }
                Some(entry::<K, CODE, $($T),*>)
            };
        }

        impl<K: Kind, const CODE: cl_int, $($T),*> Absent<K, CODE>
            for Option<unsafe extern "C" fn(Handle, $($T,)* *mut cl_int) -> Handle>
        {
            const ENTRY: Self = {
                unsafe extern "C" fn entry<K: Kind, const CODE: cl_int, $($T),*>(
                    handle: Handle,
                    $(_: $T,)*
                    status: *mut cl_int,
                ) -> Handle {
                    // SAFETY: By the contract.
                    unsafe { put(status, refusal::<K>(handle, CODE)) };
                    std::ptr::null_mut()
                }
                Some(entry::<K, CODE, $($T),*>)
            };
        }
    };
    () => { arities!(@one); };
    ($first:ident $($rest:ident)*) => {
        arities!(@one $first $($rest)*);
        arities!($($rest)*);
    };
}

arities!(A B C D E F G H I J);

entries! {
    fn clGetSupportedImageFormats(
        context: cl_context,
        _flags: cl_mem_flags,
        _kind: cl_mem_object_type,
        room: cl_uint,
        formats: *mut cl_image_format,
        count: *mut cl_uint,
    ) {
        object::find::<Context>(context)?;
        require(room != 0 || formats.is_null(), CL_INVALID_VALUE)?;
        // SAFETY: By the contract.
        unsafe { put(count, 0) };
        Ok(())
    }
}
