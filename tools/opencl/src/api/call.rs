// SPDX-License-Identifier: MIT

//! What entry points have in common: their last parameters, how they return, and reading arrays.

use std::ffi::{c_char, CStr};
use std::panic::{catch_unwind, AssertUnwindSafe};

use opencl_sys::*;
use zerocopy::{Immutable, IntoBytes};

use crate::event::Event;
use crate::memory::Memory;
use crate::object::{self, Handle, Object, Ref};
use crate::queue::Queue;
use crate::transfer::Transfer;
use crate::work::Work;
use crate::{require, Result};

/// Runs an entry point's body, so that no panic reaches the program.
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(CL_OUT_OF_HOST_MEMORY))
}

/// Defines entry points of one of four shapes:
///
/// - `fn`: the body's result is the returned status.
/// - `make`: the body gives a pointer, and its status goes to a last parameter.
/// - `tell`: the body gives an [`Answer`], for which three last parameters give the place.
/// - `enqueue`: the body is given a [`Call`], made of a first parameter and three last ones.
macro_rules! entries {
    ($($shape:ident $name:ident $parameters:tt $body:block)*) => {
        $(entry!($shape $name $parameters $body);)*
    };
}

macro_rules! entry {
    (raw $name:ident($($parameter:ident: $ty:ty),* $(,)?) -> $result:ty $body:block) => {
        #[doc = concat!("OpenCL's `", stringify!($name), "`.")]
        ///
        /// # Safety
        ///
        /// The caller keeps [the contract](crate::api).
        pub unsafe extern "C" fn $name($($parameter: $ty),*) -> $result $body
    };
    (fn $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block) => {
        entry!(raw $name($($parameter: $ty),*) -> cl_int {
            super::call::guard::<()>(|| $body).err().unwrap_or(CL_SUCCESS)
        });
    };
    (make $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block) => {
        entry!(raw $name($($parameter: $ty,)* status: *mut cl_int) -> *mut std::ffi::c_void {
            let made = super::call::guard(|| $body);
            // SAFETY: By the contract.
            unsafe { super::call::put(status, made.err().unwrap_or(CL_SUCCESS)) };
            made.unwrap_or(std::ptr::null_mut())
        });
    };
    (tell $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block) => {
        entry!(fn $name($($parameter: $ty,)* room: usize, value: *mut std::ffi::c_void, size: *mut usize) {
            let answer: crate::Result<super::call::Answer> = $body;
            // SAFETY: By the contract.
            unsafe { answer?.put(room, value, size) }
        });
    };
    (enqueue $name:ident($call:ident $(, $parameter:ident: $ty:ty)* $(,)?) $body:block) => {
        entry!(fn $name(
            queue: cl_command_queue,
            $($parameter: $ty,)*
            count: cl_uint,
            waits: *const cl_event,
            event: *mut cl_event,
        ) {
            // SAFETY: By the contract.
            let $call = unsafe { super::call::Call::new(queue, count, waits, event) }?;
            $body
        });
    };
}

/// Defines the calls that retain and release a kind of object.
macro_rules! counted {
    ($kind:ty, $retain:ident, $release:ident) => {
        entries! {
            fn $retain(handle: crate::object::Handle) {
                crate::object::find::<$kind>(handle).map(|found| _ = crate::object::retain(&found))
            }

            fn $release(handle: crate::object::Handle) {
                crate::object::release::<$kind>(handle)
            }
        }
    };
}

/// Gives the program a new object.
pub fn publish<T: object::Kind>(value: T) -> Handle {
    object::retain(&object::new(value))
}

/// Writes `value`, unless `place` is null.
///
/// # Safety
///
/// `place` is null, or valid for the write.
pub unsafe fn put<T>(place: *mut T, value: T) {
    if !place.is_null() {
        // SAFETY: The caller vouches for it.
        unsafe { place.write_unaligned(value) };
    }
}

/// The array at `first`, or `None` if it is null and not empty, or empty and not null.
///
/// # Safety
///
/// `first` is null, or points to `count` values that stay as they are for `'a`.
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> Option<&'a [T]> {
    match (first.is_null(), count) {
        (true, 0) => Some(&[]),
        (true, _) | (false, 0) => None,
        _ if !first.is_aligned() || count.checked_mul(size_of::<T>())? > isize::MAX as usize => {
            None
        }
        // SAFETY: The caller vouches for it.
        _ => Some(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

/// As [`array`], for one that may not be empty.
///
/// # Safety
///
/// As for [`array`].
pub unsafe fn filled<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    // SAFETY: The caller vouches for it.
    let found = unsafe { array(first, count) };
    found
        .filter(|items| !items.is_empty())
        .ok_or(CL_INVALID_VALUE)
}

/// The bytes of a C string, unless it is null.
///
/// # Safety
///
/// `text` is null, or a string that stays as it is for `'a`.
pub unsafe fn string<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: The caller vouches for it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// A list of names and values, with the zero that ends it. It is empty if `first` is null.
///
/// # Safety
///
/// `first` is null, or points to such a list.
pub unsafe fn properties<T: Copy + Default + PartialEq>(first: *const T) -> Vec<T> {
    let mut list = Vec::new();
    while !first.is_null() && (list.len() % 2 == 0 || list.last() != Some(&T::default())) {
        // SAFETY: The list's end has not been read yet.
        list.push(unsafe { first.add(list.len()).read_unaligned() });
    }
    list
}

/// The pairs of a list from [`properties`], unless a name comes twice.
pub fn pairs<T: Copy + PartialEq>(list: &[T]) -> Option<Vec<[T; 2]>> {
    let pairs = list.as_chunks::<2>().0;
    let is_repeated = |index: usize| pairs[..index].iter().any(|pair| pair[0] == pairs[index][0]);
    (!(0..pairs.len()).any(is_repeated)).then(|| pairs.into())
}

/// The pointer that the program wants passed to its callback.
#[derive(Clone, Copy)]
pub struct Token(usize);

impl Token {
    pub fn new(pointer: Handle) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn get(self) -> Handle {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// The value of an info query.
pub struct Answer(Vec<u8>);

/// An answer that is a number or an array of them. Its type must be the one that OpenCL names.
pub fn plain<T: IntoBytes + Immutable + ?Sized>(value: &T) -> Answer {
    Answer(value.as_bytes().into())
}

pub fn text(value: impl AsRef<[u8]>) -> Answer {
    Answer([value.as_ref(), &[0]].concat())
}

pub fn truth(value: bool) -> Answer {
    plain(&cl_bool::from(value))
}

/// An answer that is some handles.
pub fn handles<'a, T: 'a>(objects: impl IntoIterator<Item = &'a Ref<T>>) -> Answer {
    let addresses = objects
        .into_iter()
        .map(|object| Object::handle(object).expose_provenance());
    plain(&addresses.collect::<Vec<_>>()[..])
}

/// An answer that is a handle or null.
pub fn optional<T>(object: Option<&Ref<T>>) -> Answer {
    object.map_or(plain(&0usize), |object| handles([object]))
}

pub fn version(major: u32, minor: u32) -> cl_version {
    make_version(major, minor, 0)
}

/// An answer that is an array of `cl_name_version`.
pub fn versions<'a>(items: impl IntoIterator<Item = (&'a str, cl_version)>) -> Answer {
    let mut bytes = Vec::new();
    for (name, version) in items {
        let end = bytes.len() + size_of::<cl_name_version>();
        bytes.extend([version.as_bytes(), name.as_bytes()].concat());
        bytes.resize(end, 0);
    }
    Answer(bytes)
}

impl Answer {
    /// # Safety
    ///
    /// `value` is null or has `room` writable bytes, and `size` is null or writable.
    pub unsafe fn put(self, room: usize, value: Handle, size: *mut usize) -> Result {
        require(value.is_null() || room >= self.0.len(), CL_INVALID_VALUE)?;
        // SAFETY: The caller vouches for both, and the answer fits.
        unsafe {
            if !value.is_null() {
                value
                    .cast::<u8>()
                    .copy_from_nonoverlapping(self.0.as_ptr(), self.0.len());
            }
            put(size, self.0.len());
        }
        Ok(())
    }
}

/// A call that enqueues a command.
pub struct Call {
    pub queue: Ref<Queue>,
    waits: Vec<Ref<Event>>,
    /// Null, or where the event goes.
    event: *mut cl_event,
}

impl Call {
    /// # Safety
    ///
    /// `waits` is as for [`array`], and `event` is null or writable while the result lives.
    pub unsafe fn new(
        queue: cl_command_queue,
        count: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) -> Result<Self> {
        let queue = object::find::<Queue>(queue)?;
        // SAFETY: The caller vouches for it.
        let waits = unsafe { array(waits, count as usize) }.ok_or(CL_INVALID_EVENT_WAIT_LIST)?;
        let find = |&handle| {
            let event = object::find::<Event>(handle).or(Err(CL_INVALID_EVENT_WAIT_LIST))?;
            require(event.context == queue.context, CL_INVALID_CONTEXT).map(|()| event)
        };
        let waits = waits.iter().map(find).collect::<Result<_>>()?;
        Ok(Self {
            queue,
            waits,
            event,
        })
    }

    /// A buffer of the queue's context.
    pub fn memory(&self, handle: cl_mem) -> Result<Ref<Memory>> {
        let memory = object::find::<Memory>(handle)?;
        require(memory.context == self.queue.context, CL_INVALID_CONTEXT).map(|()| memory)
    }

    /// Enqueues `work`, and waits for it if `blocking` is not zero.
    pub fn start(self, kind: cl_command_type, work: Work, blocking: cl_bool) -> Result {
        let event = Queue::enqueue(&self.queue, kind, self.waits, work);
        if blocking != CL_FALSE {
            let status = event.wait();
            require(status == CL_COMPLETE, status)?;
        }
        if !self.event.is_null() {
            // SAFETY: The caller of `new` vouches for it.
            unsafe { put(self.event, object::retain(&event)) };
        }
        Ok(())
    }

    /// Enqueues a copy, as [`Call::start`] does.
    ///
    /// # Safety
    ///
    /// As for [`Work::copy`].
    pub unsafe fn copy(
        self,
        kind: cl_command_type,
        transfer: Transfer,
        blocking: cl_bool,
    ) -> Result {
        let is_free = || {
            !self.queue.is_barred() && self.waits.iter().all(|wait| wait.status() == CL_COMPLETE)
        };
        // SAFETY: The caller vouches for it.
        let work = unsafe { Work::copy(&self.queue, transfer, blocking != CL_FALSE || is_free()) }?;
        self.start(kind, work, blocking)
    }
}
