// SPDX-License-Identifier: MIT

//! Events and their times.

use super::call::{check_flags, put_with, Call, Out};
use crate::event::{Event, EVENTS};
use crate::handle::Handle;
use crate::{require, Error, Result};

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

fn create(call: Call, event: Out<Handle>, flags: u32) -> Result {
    let context = call.context()?;
    require(flags & INTERPROCESS == 0, Error::NotSupported)?;
    check_flags(flags, BLOCKING_SYNC | DISABLE_TIMING)?;
    put_with(event, || {
        Ok(EVENTS.add(Event::new(context, flags & DISABLE_TIMING == 0)))
    })
}

entries! {
    fn cudaEventCreate(call, event: Out<Handle>) {
        create(call, event, 0)
    }

    fn cuEventCreate | cudaEventCreateWithFlags(call, event: Out<Handle>, flags: u32) {
        create(call, event, flags)
    }

    fn cuEventDestroy_v2 | cudaEventDestroy(_, event: Handle) {
        EVENTS.remove(event).map(drop)
    }

    fn cuEventRecord + _ptsz | cudaEventRecord + _ptsz(call, event: Handle, stream: Handle) {
        EVENTS.get(event)?.record(&call.stream(stream)?)
    }

    fn cuEventRecordWithFlags + _ptsz | cudaEventRecordWithFlags + _ptsz(call, event: Handle, stream: Handle, flags: u32) {
        require(flags == 0, Error::NotSupported)?;
        EVENTS.get(event)?.record(&call.stream(stream)?)
    }

    fn cuEventQuery | cudaEventQuery(_, event: Handle) {
        require(EVENTS.get(event)?.is_done()?, Error::NotReady)
    }

    fn cuEventSynchronize | cudaEventSynchronize(_, event: Handle) {
        EVENTS.get(event)?.wait()
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2 | cudaEventElapsedTime(_, milliseconds: Out<f32>, start: Handle, end: Handle) {
        put_with(milliseconds, || {
            let (start, end) = (EVENTS.get(start)?.time()?, EVENTS.get(end)?.time()?);
            Ok((end.wrapping_sub(start) as i64 as f64 / 1e6) as f32)
        })
    }
}
