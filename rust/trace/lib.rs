// SPDX-License-Identifier: GPL-2.0

//! The driver's tracepoints, which `events.h` defines, behind safe functions.
//!
//! Each event is a module. Its `is_on()` is a static branch, so a caller that gathers the arguments
//! under it pays one no-op instruction while nobody traces.

// A kernel with no tracepoints uses none of the arguments.
#![cfg_attr(not(CONFIG_TRACEPOINTS), allow(dead_code, unused_variables))]

use kernel::{device::Device, prelude::*, task::Pid};

#[allow(non_camel_case_types, non_upper_case_globals, unreachable_pub)]
#[allow(improper_ctypes, clippy::all)]
mod bindings {
    pub(crate) use kernel::bindings::*;

    include!(concat!(env!("MODULE_OBJ"), "/rust/trace/generated.rs"));
}

/// Names a job.
pub struct Job<'a> {
    /// The device on its bus.
    pub dev: &'a Device,
    /// The `drm-client-id` of its file.
    pub client: u64,
    /// The handle of its context.
    pub context: u32,
    /// Its place in that context.
    pub seqno: u64,
    /// The process that opened the file.
    pub pid: Pid,
    /// The name of that process.
    pub name: [u8; accel::task::NAME_SIZE],
}

impl<'a> Job<'a> {
    /// Work that belongs to no client. All its numbers are zero.
    pub fn of_driver(dev: &'a Device) -> Self {
        Self {
            dev,
            client: 0,
            context: 0,
            seqno: 0,
            pid: 0,
            name: Default::default(),
        }
    }
}

/// An argument of an event, in the form that C takes.
trait Argument {
    type Raw;

    /// Calls `fire` with the raw form, whose pointers are valid until it returns.
    fn with(self, fire: impl FnOnce(Self::Raw));
}

macro_rules! plain_arguments {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Raw = Self;

            fn with(self, fire: impl FnOnce(Self)) {
                fire(self);
            }
        }
    )*};
}

plain_arguments!(bool, i32, u32, u64);

impl Argument for &CStr {
    type Raw = *const c_char;

    fn with(self, fire: impl FnOnce(Self::Raw)) {
        fire(self.as_char_ptr());
    }
}

impl Argument for &Device {
    type Raw = *const bindings::device;

    fn with(self, fire: impl FnOnce(Self::Raw)) {
        fire(accel::raw_device(self));
    }
}

impl Argument for &Job<'_> {
    type Raw = *const bindings::vnpu_trace_job;

    fn with(self, fire: impl FnOnce(Self::Raw)) {
        fire(&bindings::vnpu_trace_job {
            dev: accel::raw_device(self.dev),
            client: self.client,
            seqno: self.seqno,
            context: self.context,
            pid: self.pid,
            name: self.name,
        });
    }
}

/// Runs `$call` with each of the named variables replaced by its raw form.
#[allow(unused_macros)]
macro_rules! with_raw {
    (; $call:expr) => { $call };
    ($first:ident $($rest:ident)*; $call:expr) => {
        $first.with(|$first| with_raw!($($rest)*; $call))
    };
}

macro_rules! events {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        $(#[$doc])*
        pub mod $name {
            use super::*;

            /// Whether anyone listens.
            #[inline(always)]
            pub fn is_on() -> bool {
                #[cfg(not(CONFIG_TRACEPOINTS))]
                return false;
                #[cfg(CONFIG_TRACEPOINTS)]
                // SAFETY: `events.c` defines this tracepoint, and so its static key.
                unsafe {
                    kernel::macros::paste! {
                        kernel::jump_label::static_branch_unlikely!(
                            bindings::[<__tracepoint_vnpu_ $name>],
                            bindings::tracepoint,
                            key
                        )
                    }
                }
            }

            /// Fires the event, if anyone listens.
            pub fn fire($($argument: $type),*) {
                #[cfg(CONFIG_TRACEPOINTS)]
                if is_on() {
                    with_raw!($($argument)*; {
                        // SAFETY: An event only reads through its pointers, and only during the
                        // call, for which `Argument::with` keeps them valid.
                        unsafe {
                            kernel::macros::paste! {
                                bindings::[<rust_do_trace_vnpu_ $name>]($($argument),*)
                            }
                        }
                    });
                }
            }
        }
    )*};
}

events! {
    /// A job enters its context's queue. `fence` is the context of its own fence, or zero.
    submit(job: &Job<'_>, priority: &CStr, fence: u64);
    /// A new job depends on another of its file.
    wait_job(job: &Job<'_>, context: u64, seqno: u64);
    /// A new job waits for a fence.
    wait_fence(job: &Job<'_>, context: u64, seqno: u64);
    /// A job waits for nothing but an engine, and the jobs before it.
    ready(job: &Job<'_>);
    /// A job goes into a slot, to run from its start.
    run(job: &Job<'_>, engine: u32, kind: &CStr);
    /// A job goes into a slot, to go on from its save area.
    resume(job: &Job<'_>, engine: u32, kind: &CStr);
    /// A job is asked to leave its slot.
    preempt(job: &Job<'_>, engine: u32, kind: &CStr);
    /// A job has left its slot, after running for `used` nanoseconds.
    retire(job: &Job<'_>, engine: u32, outcome: &CStr, used: u64);
    /// A job has touched an address that it cannot reach.
    fault(job: &Job<'_>, address: u64, write: bool);
    /// A job has ended, with zero or a negative errno.
    signal(job: &Job<'_>, error: i32);
    /// A buffer has lost its memory.
    evict(dev: &Device, size: u64, to: &CStr);
    /// A reset begins, of one engine, or with -1 of the chip.
    reset(dev: &Device, engine: i32);
}
