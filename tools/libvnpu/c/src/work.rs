// SPDX-License-Identifier: MIT

//! The functions on lists, queues, events and transfers.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::time::Duration;

use libvnpu::command::decode_all;
use libvnpu::{Buffer, CommandList, Engine, Error, Event, Priority, Queue, QueueOptions};
use libvnpu::{RecordOptions, Result, Transfers, Vm};

use crate::argument::{
    array, check_flags, descriptor, given, invalid, output, output_array, Output,
};
use crate::status::{guard, guard_wait};

const WHOLE: u32 = 1 << 0;
const KERNELS: u32 = 1 << 0;
const USER: u32 = 1 << 1;

/// The start of an array of events.
type Events<'a> = *const Option<&'a Event>;

/// # Safety
///
/// As for [`array`].
unsafe fn events<'a>(after: Events<'a>, count: usize) -> Result<Vec<&'a Event>> {
    // SAFETY: The caller vouches for the array.
    let events = unsafe { array(after, count, "after") }?;
    events
        .iter()
        .map(|&event| given(event, "after[i]"))
        .collect()
}

/// Runs the body of an exported function whose caller may not want the event.
fn start(event: Output<Box<Event>>, body: impl FnOnce() -> Result<Event>) -> c_int {
    match event {
        Some(_) => output(event, || body().map(Box::new)),
        None => guard(|| body().map(drop)),
    }
}

#[no_mangle]
unsafe extern "C" fn vnpu_list_record(
    vm: Option<&Vm>,
    commands: *const u8,
    size: usize,
    flags: u32,
    list: Output<Box<CommandList>>,
) -> c_int {
    output(list, || {
        check_flags(flags, WHOLE)?;
        // SAFETY: The caller has `size` bytes at `commands`.
        let bytes = unsafe { array(commands, size, "commands") }?;
        let commands = decode_all(bytes)
            .enumerate()
            .map(|(index, (_, command))| command.map_err(|reason| Error::Command { index, reason }))
            .collect::<Result<Vec<_>>>()?;
        let options = RecordOptions {
            whole: flags == WHOLE,
            ..RecordOptions::default()
        };
        given(vm, "vm")?
            .record_with(&commands, options)
            .map(Box::new)
    })
}

#[no_mangle]
extern "C" fn vnpu_queue_create(
    vm: Option<&Vm>,
    engine: u32,
    priority: u32,
    flags: u32,
    queue: Output<Box<Queue>>,
) -> c_int {
    output(queue, || {
        check_flags(flags, KERNELS | USER)?;
        let options = QueueOptions {
            engine: match engine {
                0 => Engine::Compute,
                1 => Engine::Copy,
                _ => return invalid(format!("{engine} is no kind of engine")),
            },
            priority: match priority {
                0 => Priority::Normal,
                1 => Priority::Low,
                2 => Priority::High,
                3 => Priority::Realtime,
                _ => return invalid(format!("{priority} is no priority")),
            },
            kernels: flags & KERNELS != 0,
            user: flags & USER != 0,
        };
        given(vm, "vm")?.queue_with(options).map(Box::new)
    })
}

#[no_mangle]
unsafe extern "C" fn vnpu_queue_submit(
    queue: Option<&Queue>,
    list: Option<&CommandList>,
    after: Events,
    count: usize,
    event: Output<Box<Event>>,
) -> c_int {
    start(event, || {
        // SAFETY: The caller has `count` events at `after`.
        let after = unsafe { events(after, count) }?;
        given(queue, "queue")?.submit_all(list.as_slice(), &after)
    })
}

#[no_mangle]
extern "C" fn vnpu_queue_notify(
    queue: Option<&Queue>,
    eventfd: c_int,
    event: Output<Box<Event>>,
) -> c_int {
    start(event, || {
        given(queue, "queue")?.notify(descriptor(eventfd)?)
    })
}

#[no_mangle]
extern "C" fn vnpu_queue_finish(queue: Option<&Queue>) -> c_int {
    guard(|| given(queue, "queue")?.finish())
}

#[no_mangle]
extern "C" fn vnpu_event_wait(event: Option<&Event>, timeout_ns: u64) -> c_int {
    guard_wait(|| given(event, "event")?.wait_for(Duration::from_nanos(timeout_ns)))
}

#[no_mangle]
extern "C" fn vnpu_event_import(sync_file: c_int, event: Output<Box<Event>>) -> c_int {
    output(event, || {
        Event::from_sync_file(descriptor(sync_file)?).map(Box::new)
    })
}

#[no_mangle]
extern "C" fn vnpu_event_export(event: Option<&Event>, sync_file: Output<c_int>) -> c_int {
    output(sync_file, || {
        Ok(given(event, "event")?.sync_file()?.into_raw_fd())
    })
}

#[no_mangle]
extern "C" fn vnpu_transfers_create(vm: Option<&Vm>, transfers: Output<Box<Transfers>>) -> c_int {
    output(transfers, || given(vm, "vm")?.transfers().map(Box::new))
}

#[no_mangle]
unsafe extern "C" fn vnpu_transfers_upload(
    transfers: Option<&Transfers>,
    buffer: Option<&Buffer>,
    offset: usize,
    data: *const u8,
    size: usize,
    after: Events,
    count: usize,
    event: Output<Box<Event>>,
) -> c_int {
    start(event, || {
        // SAFETY: The caller has `size` bytes at `data`, and `count` events at `after`.
        let (data, after) = unsafe { (array(data, size, "data")?, events(after, count)?) };
        given(transfers, "transfers")?.upload(given(buffer, "buffer")?, offset, data, &after)
    })
}

#[no_mangle]
unsafe extern "C" fn vnpu_transfers_download(
    transfers: Option<&Transfers>,
    buffer: Option<&Buffer>,
    offset: usize,
    data: *mut u8,
    size: usize,
    after: Events,
    count: usize,
) -> c_int {
    guard(|| {
        // SAFETY: The caller has room for `size` bytes at `data`, and `count` events at `after`.
        let (data, after) = unsafe { (output_array(data, size, "data")?, events(after, count)?) };
        given(transfers, "transfers")?.download(given(buffer, "buffer")?, offset, data, &after)
    })
}

#[no_mangle]
unsafe extern "C" fn vnpu_transfers_copy(
    transfers: Option<&Transfers>,
    to: Option<&Buffer>,
    to_offset: usize,
    from: Option<&Buffer>,
    from_offset: usize,
    size: usize,
    after: Events,
    count: usize,
    event: Output<Box<Event>>,
) -> c_int {
    start(event, || {
        // SAFETY: The caller has `count` events at `after`.
        let after = unsafe { events(after, count) }?;
        let (to, from) = (
            (given(to, "to")?, to_offset),
            (given(from, "from")?, from_offset),
        );
        given(transfers, "transfers")?.copy(to, from, size, &after)
    })
}
