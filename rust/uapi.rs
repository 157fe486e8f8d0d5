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
