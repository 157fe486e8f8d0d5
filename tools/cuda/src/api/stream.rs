// SPDX-License-Identifier: MIT

//! Streams, host functions, and stream capture.

use std::sync::Arc;

use super::call::{check_flags, given, offer, put, put_with, Call, Out};
use crate::action::Action;
use crate::capture::{self, Mode, THREAD_MODE};
use crate::event::EVENTS;
use crate::graph::GRAPHS;
use crate::handle::Handle;
use crate::stream::{Kind, STREAMS};
use crate::{require, Error, Result};

/// `cudaStreamNonBlocking`.
const NON_BLOCKING: u32 = 1;

/// `cudaHostFn_t`. The program answers for what it does with its argument.
pub type HostFunction = extern "C" fn(usize);

/// The action that calls `function`, unless the work before it has failed.
pub fn host_call(function: Option<HostFunction>, argument: usize) -> Result<Action> {
    let function = given(function)?;
    Ok(Action::Call(Arc::new(move |before| {
        _ = before.map(|()| function(argument))
    })))
}

fn create(call: Call, stream: Out<Handle>, flags: u32, priority: i32) -> Result {
    let context = call.context()?;
    check_flags(flags, NON_BLOCKING)?;
    let kind = if flags == 0 {
        Kind::Blocking
    } else {
        Kind::NonBlocking
    };
    put_with(stream, || {
        Ok(STREAMS.add(context.streams.create(&context, kind, priority)))
    })
}

entries! {
    fn cudaStreamCreate(call, stream: Out<Handle>) {
        create(call, stream, 0, 0)
    }

    fn cuStreamCreate | cudaStreamCreateWithFlags(call, stream: Out<Handle>, flags: u32) {
        create(call, stream, flags, 0)
    }

    fn cuStreamCreateWithPriority | cudaStreamCreateWithPriority(call, stream: Out<Handle>, flags: u32, priority: i32) {
        create(call, stream, flags, priority)
    }

    // Its work goes on, and the context lets go of it afterwards.
    fn cuStreamDestroy_v2 | cudaStreamDestroy(_, stream: Handle) {
        let context = STREAMS.remove(stream)?.context.clone();
        context.streams.tidy()
    }

    fn cuStreamGetFlags + _ptsz | cudaStreamGetFlags + _ptsz(call, stream: Handle, flags: Out<u32>) {
        put(flags, (call.stream(stream)?.kind == Kind::NonBlocking).into())
    }

    fn cuStreamGetPriority + _ptsz | cudaStreamGetPriority + _ptsz(call, stream: Handle, priority: Out<i32>) {
        put(priority, call.stream(stream)?.priority)
    }

    fn cuStreamGetCtx + _ptsz(call, stream: Handle, context: Out<Handle>) {
        put(context, call.stream(stream)?.context.handle)
    }

    fn cuStreamSynchronize + _ptsz | cudaStreamSynchronize + _ptsz(call, stream: Handle) {
        call.stream(stream)?.synchronize()
    }

    fn cuStreamQuery + _ptsz | cudaStreamQuery + _ptsz(call, stream: Handle) {
        let stream = call.stream(stream)?;
        stream.capturing.forbid()?;
        require(stream.awaited()?.are_done()?, Error::NotReady)
    }

    fn cuStreamWaitEvent + _ptsz | cudaStreamWaitEvent + _ptsz(call, stream: Handle, event: Handle, flags: u32) {
        require(flags == 0, Error::NotSupported)?;
        EVENTS.get(event)?.hold_up(&call.stream(stream)?)
    }

    fn cuLaunchHostFunc + _ptsz | cudaLaunchHostFunc + _ptsz(call, stream: Handle, function: Option<HostFunction>, argument: usize) {
        // SAFETY: It is no copy.
        unsafe { host_call(function, argument)?.start(&call.stream(stream)?) }
    }

    fn cuStreamAddCallback + _ptsz | cudaStreamAddCallback + _ptsz(call, handle: Handle, function: Option<extern "C" fn(Handle, u32, usize)>, argument: usize, flags: u32) {
        let (stream, function) = (call.stream(handle)?, given(function)?);
        check_flags(flags, 0)?;
        stream.capturing.forbid()?;
        let callback = move |before: Result| function(handle, before.map_or_else(|error| error as u32, |()| 0), argument);
        // SAFETY: It is no copy.
        unsafe { Action::Call(Arc::new(callback)).start(&stream) }
    }

    fn cuStreamBeginCapture_v2 + _ptsz | cudaStreamBeginCapture + _ptsz(call, stream: Handle, mode: u32) {
        capture::begin(&call.stream(stream)?, Mode::decode(mode)?)
    }

    fn cuStreamEndCapture + _ptsz | cudaStreamEndCapture + _ptsz(call, stream: Handle, graph: Out<Handle>) {
        let graph = given(graph)?.write(0);
        *graph = GRAPHS.add(capture::end(&call.stream(stream)?)?);
        Ok(())
    }

    fn cuStreamIsCapturing + _ptsz | cudaStreamIsCapturing + _ptsz(call, stream: Handle, status: Out<u32>) {
        put(status, call.stream(stream)?.capturing.status().0)
    }

    fn cuStreamGetCaptureInfo + _ptsz | cudaStreamGetCaptureInfo + _ptsz(call, stream: Handle, status: Out<u32>, id: Out<u64>) {
        let found = call.stream(stream)?.capturing.status();
        offer(id, found.1);
        put(status, found.0)
    }

    fn cuThreadExchangeStreamCaptureMode | cudaThreadExchangeStreamCaptureMode(_, mode: Option<&mut u32>) {
        let mode = given(mode)?;
        *mode = THREAD_MODE.replace(Mode::decode(*mode)?) as u32;
        Ok(())
    }
}
