// SPDX-License-Identifier: GPL-2.0

//! The C API: all of `kernel::bindings`, the items in `bindgen_parameters`, and the shims.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    clashing_extern_declarations,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

// An item generated here hides the one of the same name in this glob.
pub use kernel::bindings::*;

include!(concat!(
    env!("MODULE_OBJ"),
    "/rust/accel/bindings_generated.rs"
));
