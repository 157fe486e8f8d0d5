// SPDX-License-Identifier: MIT

//! Calls on events.

use std::ffi::c_void;

use opencl_sys::*;

use super::call::{filled, handles, optional, plain, Token};
use crate::event::Event;
use crate::object::{self, Ref};
use crate::{require, Result};

counted!(Event, clRetainEvent, clReleaseEvent);

entries! {
    make clCreateUserEvent(context: cl_context) {
        Ok(object::retain(&Event::new(object::find(context)?, None, CL_COMMAND_USER)))
    }

    fn clSetUserEventStatus(event: cl_event, status: cl_int) {
        let event = object::find::<Event>(event)?;
        require(event.queue.is_none(), CL_INVALID_EVENT)?;
        require(status <= CL_COMPLETE, CL_INVALID_VALUE)?;
        event.settle(status)
    }

    fn clWaitForEvents(count: cl_uint, events: *const cl_event) {
        // SAFETY: By the contract.
        let events = unsafe { filled(events, count as usize) }?.iter();
        let events: Vec<Ref<Event>> = events.map(|&event| object::find(event)).collect::<Result<_>>()?;
        require(events.iter().all(|event| event.context == events[0].context), CL_INVALID_CONTEXT)?;
        let worst = events.iter().rev().map(|event| event.wait()).min();
        require(worst == Some(CL_COMPLETE), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
    }

    fn clSetEventCallback(
        event: cl_event,
        due: cl_int,
        callback: Option<unsafe extern "C" fn(cl_event, cl_int, *mut c_void)>,
        data: *mut c_void,
    ) {
        let event = object::find::<Event>(event)?;
        let callback = callback.filter(|_| (CL_COMPLETE..=CL_SUBMITTED).contains(&due));
        let (callback, data, kept) = (callback.ok_or(CL_INVALID_VALUE)?, Token::new(data), event.clone());
        // SAFETY: By the contract.
        event.on_status(due, Box::new(move |status| unsafe { callback(kept.handle(), status, data.get()) }));
        Ok(())
    }

    tell clGetEventInfo(event: cl_event, name: cl_event_info) {
        let event = object::find::<Event>(event)?;
        Ok(match name {
            CL_EVENT_COMMAND_QUEUE => optional(event.queue.as_ref()),
            CL_EVENT_CONTEXT => handles([&event.context]),
            CL_EVENT_COMMAND_TYPE => plain(&event.kind),
            CL_EVENT_COMMAND_EXECUTION_STATUS => plain(&event.status()),
            CL_EVENT_REFERENCE_COUNT => plain(&event.references()),
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    tell clGetEventProfilingInfo(event: cl_event, name: cl_profiling_info) {
        let event = object::find::<Event>(event)?;
        let profiles = event.queue.as_ref().is_some_and(|queue| queue.properties & CL_QUEUE_PROFILING_ENABLE != 0);
        require(profiles && event.status() == CL_COMPLETE, CL_PROFILING_INFO_NOT_AVAILABLE)?;
        let times = event.state().times;
        Ok(plain(&match name {
            CL_PROFILING_COMMAND_QUEUED => times.queued,
            CL_PROFILING_COMMAND_SUBMIT => times.submitted,
            CL_PROFILING_COMMAND_START => times.started,
            CL_PROFILING_COMMAND_END | CL_PROFILING_COMMAND_COMPLETE => times.ended,
            _ => return Err(CL_INVALID_VALUE),
        }))
    }
}
