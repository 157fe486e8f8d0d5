// SPDX-License-Identifier: MIT

//! Making, choosing and resetting contexts.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use super::call::{check_flags, put, put_with, Call, Out, LAST_ERROR};
use crate::context::{Slot, CURRENT, PUSHED, SLOTS};
use crate::handle::Handle;
use crate::{require, Error, Result, VERSION};

/// The flags of a context. They only tune how a GPU's driver waits, and change nothing here.
const FLAGS: u32 = 0xff;

fn push(handle: Handle) -> Result {
    let pushed = PUSHED.try_with(|stack| stack.borrow_mut().push(CURRENT.replace(handle)));
    pushed.map_err(|_| Error::CudartUnloading)
}

fn pop() -> Handle {
    let below = PUSHED.try_with(|stack| stack.borrow_mut().pop());
    CURRENT.replace(below.ok().flatten().unwrap_or(0))
}

fn create(call: Call, context: Out<Handle>, flags: u32, ordinal: i32) -> Result {
    call.device(ordinal)?;
    check_flags(flags, FLAGS)?;
    put_with(context, || {
        let slot = Slot::new(ordinal, false, flags);
        let made = slot.activate().and_then(|_| push(slot.handle));
        made.map(|()| slot.handle)
            .inspect_err(|_| _ = SLOTS.remove(slot.handle))
    })
}

entries! {
    fn cuCtxCreate_v2(call, context: Out<Handle>, flags: u32, ordinal: i32) {
        create(call, context, flags, ordinal)
    }

    fn cuCtxCreate_v3(call, context: Out<Handle>, _affinities: *const c_void, count: i32, flags: u32, ordinal: i32) {
        require(count == 0, Error::NotSupported)?;
        create(call, context, flags, ordinal)
    }

    fn cuCtxCreate_v4(call, context: Out<Handle>, parameters: Option<&Parameters>, flags: u32, ordinal: i32) {
        require(parameters.is_none_or(|it| it.count == 0 && it.graphics == 0), Error::NotSupported)?;
        create(call, context, flags, ordinal)
    }

    fn cuCtxDestroy_v2(_, handle: Handle) {
        require(!SLOTS.get(handle)?.is_primary, Error::DeviceUninitialized)?;
        SLOTS.remove(handle)?.reset();
        if CURRENT.get() == handle {
            pop();
        }
        Ok(())
    }

    fn cuCtxSetCurrent(call, handle: Handle) {
        call.check_initialised()?;
        match handle {
            0 => _ = pop(),
            _ => CURRENT.set(SLOTS.get(handle)?.handle),
        }
        Ok(())
    }

    fn cuCtxGetCurrent(call, handle: Out<Handle>) {
        call.check_initialised()?;
        put(handle, CURRENT.get())
    }

    fn cuCtxPushCurrent_v2(_, handle: Handle) {
        push(SLOTS.get(handle)?.handle)
    }

    fn cuCtxPopCurrent_v2(_, handle: Out<Handle>) {
        require(CURRENT.get() != 0, Error::DeviceUninitialized)?;
        super::call::offer(handle, pop());
        Ok(())
    }

    fn cuCtxGetApiVersion(call, handle: Handle, version: Out<u32>) {
        if handle == 0 { call.slot() } else { SLOTS.get(handle) }?;
        put(version, VERSION as u32)
    }

    fn cuDevicePrimaryCtxRetain(call, handle: Out<Handle>, ordinal: i32) {
        let primary = &call.device(ordinal)?.primary;
        put_with(handle, || {
            primary.activate()?;
            primary.users.fetch_add(1, Relaxed);
            Ok(primary.handle)
        })
    }

    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(call, ordinal: i32) {
        let primary = &call.device(ordinal)?.primary;
        let users = primary.users.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
        if users.map_err(|_| Error::DeviceUninitialized)? == 1 && !primary.serves_runtime.load(Relaxed) {
            primary.reset();
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(call, ordinal: i32) {
        call.device(ordinal).map(|device| device.primary.reset())
    }

    fn cuDevicePrimaryCtxGetState(call, ordinal: i32, flags: Out<u32>, is_active: Out<i32>) {
        let primary = &call.device(ordinal)?.primary;
        put(flags, primary.flags.load(Relaxed)).and(put(is_active, primary.active().is_some().into()))
    }

    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(call, ordinal: i32, flags: u32) {
        check_flags(flags, FLAGS)?;
        call.device(ordinal).map(|device| device.primary.flags.store(flags, Relaxed))
    }

    fn cuCtxSetFlags | cudaSetDeviceFlags(call, flags: u32) {
        check_flags(flags, FLAGS)?;
        call.slot().map(|slot| slot.flags.store(flags, Relaxed))
    }

    fn cuCtxGetFlags | cudaGetDeviceFlags(call, flags: Out<u32>) {
        put(flags, call.slot()?.flags.load(Relaxed))
    }

    fn cudaDeviceReset | cudaThreadExit(call) {
        call.device(call.slot()?.ordinal)?.primary.reset();
        LAST_ERROR.set(None);
        Ok(())
    }

    fn cuCtxSynchronize | cudaDeviceSynchronize | cudaThreadSynchronize(call) {
        let context = call.context()?;
        context.streams.all().iter().try_for_each(|stream| stream.capturing.forbid())?;
        context.synchronize()
    }

    fn cuCtxSetLimit | cudaDeviceSetLimit(call, limit: u32, value: usize) {
        let context = call.context()?;
        context.limits.get(limit as usize).ok_or(Error::UnsupportedLimit)?.store(value, Relaxed);
        Ok(())
    }

    fn cuCtxGetLimit | cudaDeviceGetLimit(call, value: Out<usize>, limit: u32) {
        let context = call.context()?;
        put(value, context.limits.get(limit as usize).ok_or(Error::UnsupportedLimit)?.load(Relaxed))
    }

    // These are preferences, and the chip's cache and shared memory have one layout.
    fn cuCtxSetCacheConfig | cuCtxSetSharedMemConfig | cudaDeviceSetCacheConfig | cudaDeviceSetSharedMemConfig(call, _preference: u32) {
        call.context().map(drop)
    }

    fn cuCtxGetCacheConfig | cuCtxGetSharedMemConfig | cudaDeviceGetCacheConfig | cudaDeviceGetSharedMemConfig(call, preference: Out<u32>) {
        call.context()?;
        put(preference, 0)
    }
}

/// `CUctxCreateParams`.
#[repr(C)]
struct Parameters {
    affinities: usize,
    count: i32,
    graphics: usize,
}
