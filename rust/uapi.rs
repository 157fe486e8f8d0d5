// SPDX-License-Identifier: GPL-2.0

//! The ioctl interface, generated from `uapi/vnpu_accel.h`, where it is documented.

#![allow(
    clippy::all,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals
)]

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

type __u8 = u8;
type __u16 = u16;
type __u32 = u32;
type __u64 = u64;
type __s32 = i32;
type __s64 = i64;

include!(concat!(env!("MODULE_OBJ"), "/rust/uapi_generated.rs"));

/// Lets the kernel's user-memory accessors copy the elements of arrays whole.
macro_rules! elements {
    ($($name:ty),*) => {$(
        impl Plain for $name {}
        // SAFETY: It is `Plain`, so any bytes are a valid value.
        unsafe impl kernel::transmute::FromBytes for $name {}
        // SAFETY: It is `Plain`, so it has no padding and no interior mutability.
        unsafe impl kernel::transmute::AsBytes for $name {}
    )*};
}

pub trait Plain: FromBytes + IntoBytes + Immutable {}

elements!(
    drm_vnpu_bind_op,
    drm_vnpu_dependency,
    drm_vnpu_job,
    drm_vnpu_sync
);
