// SPDX-License-Identifier: MIT

//! Calls on queues, and the commands that only order others.

use std::ptr;

use opencl_sys::*;

use super::call::{filled, handles, pairs, plain, properties, publish, Call};
use crate::context::Context;
use crate::queue::{Queue, PROPERTIES};
use crate::work::Work;
use crate::{object, require, Result};

fn create(
    context: cl_context,
    device: cl_device_id,
    wanted: Result<cl_command_queue_properties>,
    listed: Vec<cl_queue_properties>,
) -> Result<cl_command_queue> {
    let context = object::find::<Context>(context)?;
    let (place, wanted) = (context.place_of(device)?, wanted?);
    require(wanted & !PROPERTIES == 0, CL_INVALID_VALUE)?;
    Queue::new(context, place, wanted, listed).map(publish)
}

counted!(Queue, clRetainCommandQueue, clReleaseCommandQueue);

entries! {
    make clCreateCommandQueue(context: cl_context, device: cl_device_id, wanted: cl_command_queue_properties) {
        create(context, device, Ok(wanted), Vec::new())
    }

    make clCreateCommandQueueWithProperties(context: cl_context, device: cl_device_id, listed: *const cl_queue_properties) {
        const FLAGS: cl_queue_properties = CL_QUEUE_PROPERTIES as _;
        const ON_DEVICE: cl_queue_properties = CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        // SAFETY: By the contract.
        let listed = unsafe { properties(listed) };
        let wanted = match pairs(&listed).as_deref() {
            Some([]) => Ok(0),
            Some([[FLAGS, flags], ..] | [_, [FLAGS, flags]]) if flags & ON_DEVICE == ON_DEVICE => {
                Err(CL_INVALID_QUEUE_PROPERTIES)
            }
            Some([[FLAGS, flags]]) => Ok(*flags),
            _ => Err(CL_INVALID_VALUE),
        };
        create(context, device, wanted, listed)
    }

    tell clGetCommandQueueInfo(queue: cl_command_queue, name: cl_command_queue_info) {
        let queue = object::find::<Queue>(queue)?;
        Ok(match name {
            CL_QUEUE_CONTEXT => handles([&queue.context]),
            CL_QUEUE_DEVICE => handles([&queue.member().device]),
            CL_QUEUE_REFERENCE_COUNT => plain(&queue.references()),
            CL_QUEUE_PROPERTIES => plain(&queue.properties),
            CL_QUEUE_PROPERTIES_ARRAY => plain(&queue.listed[..]),
            CL_QUEUE_DEVICE_DEFAULT => plain(&0usize),
            CL_QUEUE_SIZE => return Err(CL_INVALID_COMMAND_QUEUE),
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    // A command goes as far as it can when it is enqueued.
    fn clFlush(queue: cl_command_queue) {
        object::find::<Queue>(queue).map(drop)
    }

    fn clFinish(queue: cl_command_queue) {
        object::find::<Queue>(queue)?.finish()
    }

    enqueue clEnqueueMarkerWithWaitList(call) {
        call.start(CL_COMMAND_MARKER, Work::default(), CL_FALSE)
    }

    enqueue clEnqueueBarrierWithWaitList(call) {
        call.start(CL_COMMAND_BARRIER, Work::default(), CL_FALSE)
    }

    fn clEnqueueMarker(queue: cl_command_queue, event: *mut cl_event) {
        // SAFETY: By the contract.
        let call = unsafe { Call::new(queue, 0, ptr::null(), event) }?;
        require(!event.is_null(), CL_INVALID_VALUE)?;
        call.start(CL_COMMAND_MARKER, Work::default(), CL_FALSE)
    }

    fn clEnqueueBarrier(queue: cl_command_queue) {
        // SAFETY: Both pointers are null.
        let call = unsafe { Call::new(queue, 0, ptr::null(), ptr::null_mut()) }?;
        call.start(CL_COMMAND_BARRIER, Work::default(), CL_FALSE)
    }

    fn clEnqueueWaitForEvents(queue: cl_command_queue, count: cl_uint, events: *const cl_event) {
        object::find::<Queue>(queue)?;
        // SAFETY: By the contract.
        let call = unsafe {
            filled(events, count as usize)?;
            Call::new(queue, count, events, ptr::null_mut())
        };
        let call = call.map_err(|code| if code == CL_INVALID_EVENT_WAIT_LIST { CL_INVALID_EVENT } else { code })?;
        call.start(CL_COMMAND_BARRIER, Work::default(), CL_FALSE)
    }
}
