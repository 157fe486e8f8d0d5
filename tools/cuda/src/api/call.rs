// SPDX-License-Identifier: MIT

//! What entry points have in common: how they are exported, which context and stream they use, and
//! how they return.

use std::cell::Cell;
use std::ffi::{c_char, CStr};
use std::mem::MaybeUninit;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

use crate::context::{Context, Slot, CURRENT, SLOTS};
use crate::handle::Handle;
use crate::stream::{Stream, IS_WORKER, STREAMS};
use crate::{capture, device, program, require, Error, Result};

pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;

thread_local! {
    /// What `cudaGetLastError` returns.
    pub static LAST_ERROR: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Defines entry points, as `fn NAME | NAME... (call, PARAMETERS) BODY`. The body's result is the
/// returned status.
///
/// A name that is followed by a suffix, as in `cuStreamQuery + _ptsz`, is also exported with that.
/// In that twin a null stream is the thread's own default stream.
macro_rules! entries {
    ($(fn $($name:ident $(+ $suffix:ident)?)|+ ($call:tt $($parameters:tt)*) $body:block)*) => {
        $(entries!(@one [$($name $(+ $suffix)?),+] $call ($($parameters)*) $body);)*
    };
    (@one [$($name:ident $(+ $suffix:ident)?),+] $call:tt $parameters:tt $body:block) => {
        const _: () = {
            entries!(@body $call $parameters $body);
            $(
                entries!(@export $name false "", $parameters);
                $(entries!(@export $name true stringify!($suffix), $parameters);)?
            )+
        };
    };
    (@body $call:tt ($(, $parameter:ident: $ty:ty)* $(,)?) $body:block) => {
        #[allow(clippy::too_many_arguments)]
        unsafe fn body($call: super::call::Call $(, $parameter: $ty)*) -> crate::Result $body
    };
    (@export $name:ident $is_per_thread:literal $suffix:expr, ($(, $parameter:ident: $ty:ty)* $(,)?)) => {
        const _: () = {
            #[export_name = concat!(stringify!($name), $suffix)]
            unsafe extern "C" fn entry($($parameter: $ty),*) -> u32 {
                let call = const { super::call::Call::new(stringify!($name), $is_per_thread) };
                // SAFETY: By the contract.
                call.run(&mut Some(|| unsafe { body(call $(, $parameter)*) }))
            }
        };
    };
}

/// By which name a function was called.
#[derive(Clone, Copy)]
pub struct Call {
    pub is_runtime: bool,
    is_per_thread: bool,
}

/// A body that can be run through a reference, so that [`Call::run`] is compiled only once.
pub trait Body {
    fn run(&mut self) -> Result;
}

impl<F: FnOnce() -> Result> Body for Option<F> {
    fn run(&mut self) -> Result {
        self.take().map_or(Err(Error::Unknown), |body| body())
    }
}

impl Call {
    pub const fn new(name: &str, is_per_thread: bool) -> Self {
        let is_runtime = !matches!(name.as_bytes(), [b'c', b'u', b'A'..=b'Z', ..]);
        Self {
            is_runtime,
            is_per_thread,
        }
    }

    /// Runs an entry point's body, so that no panic reaches the program, and returns its status.
    pub fn run(self, body: &mut dyn Body) -> u32 {
        let result = if device::is_inherited() {
            Err(Error::InitializationError)
        } else if IS_WORKER.get() {
            Err(Error::NotPermitted)
        } else {
            catch_unwind(AssertUnwindSafe(|| body.run())).unwrap_or(Err(Error::Unknown))
        };
        match result {
            Ok(()) => 0,
            Err(error) if !self.is_runtime => error.for_driver() as u32,
            Err(error) => {
                if error != Error::NotReady {
                    LAST_ERROR.set(Some(error));
                }
                error as u32
            }
        }
    }

    /// The runtime initialises itself, and the driver API needs `cuInit`.
    pub fn check_initialised(self) -> Result {
        require(
            self.is_runtime || device::is_initialised(),
            Error::InitializationError,
        )
    }

    pub fn device(self, ordinal: i32) -> Result<&'static device::Device> {
        self.check_initialised().and_then(|()| device::get(ordinal))
    }

    /// The thread's current slot. If there is none, the runtime takes the first device's primary one.
    pub fn slot(self) -> Result<Arc<Slot>> {
        self.check_initialised()?;
        if CURRENT.get() == 0 {
            require(self.is_runtime, Error::DeviceUninitialized)?;
            CURRENT.set(device::get(0)?.primary.handle);
        }
        SLOTS
            .get(CURRENT.get())
            .map_err(|_| Error::ContextIsDestroyed)
    }

    pub fn context(self) -> Result<Arc<Context>> {
        let slot = self.slot()?;
        let context = slot.activate()?;
        if self.is_runtime {
            slot.serves_runtime.store(true, Relaxed);
            program::load_managed(&context)?;
        }
        Ok(context)
    }

    /// The context, for a call that a stream capture may forbid.
    pub fn context_outside_capture(self) -> Result<Arc<Context>> {
        let context = self.context()?;
        capture::check_unsafe_call(&context).map(|()| context)
    }

    /// Names the default stream that a null handle stands for.
    pub fn resolve(self, handle: Handle) -> Handle {
        match handle {
            0 if self.is_per_thread => PER_THREAD_STREAM,
            0 => LEGACY_STREAM,
            other => other,
        }
    }

    pub fn stream(self, handle: Handle) -> Result<Arc<Stream>> {
        match self.resolve(handle) {
            LEGACY_STREAM => self.context().map(|it| it.streams.legacy(&it)),
            PER_THREAD_STREAM => self.context().map(|it| it.streams.per_thread(&it)),
            other => STREAMS
                .get(other)
                .and_then(|it| it.context.check().map(|()| it)),
        }
    }
}

/// Where a result goes.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Gives the program `value`.
pub fn put<T>(place: Out<T>, value: T) -> Result {
    put_with(place, || Ok(value))
}

/// Gives the program what `make` makes. Nothing is made if there is no place for it.
pub fn put_with<T>(place: Out<T>, make: impl FnOnce() -> Result<T>) -> Result {
    place.ok_or(Error::InvalidValue)?.write(make()?);
    Ok(())
}

/// Gives the program `value`, if it has asked for it.
pub fn offer<T>(place: Out<T>, value: T) {
    _ = put(place, value);
}

/// Fails with [`Error::InvalidValue`] for a null pointer.
pub fn given<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or(Error::InvalidValue)
}

pub fn check_flags(flags: u32, known: u32) -> Result {
    require(flags & !known == 0, Error::InvalidValue)
}

/// # Safety
///
/// `first` is null, or points to `count` values that stay as they are for `'a`.
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    require(!first.is_null(), Error::InvalidValue)?;
    // SAFETY: It is not null, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// # Safety
///
/// `text` is null, or a string that stays as it is for `'a`.
pub unsafe fn string<'a>(text: *const c_char) -> Result<&'a CStr> {
    require(!text.is_null(), Error::InvalidValue)?;
    // SAFETY: It is not null, and the caller vouches for the rest.
    Ok(unsafe { CStr::from_ptr(text) })
}

/// Writes as much of `text` as fits, and a NUL.
///
/// # Safety
///
/// `place` is null, or has room for `room` bytes.
pub unsafe fn put_string(place: *mut u8, room: i32, text: &str) -> Result {
    require(!place.is_null() && room > 0, Error::InvalidValue)?;
    let length = text.len().min(room as usize - 1);
    // SAFETY: That is at most `room` bytes, for which the caller vouches.
    unsafe {
        place.copy_from_nonoverlapping(text.as_ptr(), length);
        place.add(length).write(0);
    }
    Ok(())
}
