// SPDX-License-Identifier: MIT

//! The C API, which `include/vnpu.h` documents.
//!
//! A handle is a boxed object of the Rust API. It arrives as an `Option<&T>`, or as an
//! `Option<Box<T>>` to be released, so that only arrays, strings and descriptors need `unsafe`.
//! For those, each function relies on its caller to keep to the header.

mod argument;
mod buffer;
mod module;
mod status;
mod work;

use std::ffi::{c_char, c_int, CStr};
use std::os::fd::{AsFd, AsRawFd};

use libvnpu::{Device, Node, Vm};

use argument::{given, invalid, output, output_array, Output};
use status::guard;

#[no_mangle]
unsafe extern "C" fn vnpu_device_list(
    indices: *mut u32,
    capacity: usize,
    count: Output<usize>,
) -> c_int {
    guard(|| {
        let (count, nodes) = (given(count, "count")?, libvnpu::nodes()?);
        // SAFETY: The caller has room for `capacity` indices.
        let indices = unsafe { output_array(indices, capacity, "indices") }?;
        indices
            .iter_mut()
            .zip(&nodes)
            .for_each(|(index, node)| *index = node.index);
        count.write(nodes.len());
        Ok(())
    })
}

#[no_mangle]
unsafe extern "C" fn vnpu_device_open(name: *const c_char, device: Output<Box<Device>>) -> c_int {
    output(device, || {
        // SAFETY: A name that is not NULL is a string.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy());
        Device::open(Node::find(name.as_deref())?.path).map(Box::new)
    })
}

#[no_mangle]
extern "C" fn vnpu_device_fd(device: Option<&Device>) -> c_int {
    device.map_or(-1, |device| device.as_fd().as_raw_fd())
}

#[no_mangle]
unsafe extern "C" fn vnpu_vm_create(
    device: Option<&Device>,
    kind: u32,
    vm: Output<Box<Vm>>,
) -> c_int {
    output(vm, || {
        let device = given(device, "device")?;
        let vm = match kind {
            0 => device.vm(),
            1 => device.faulting_vm(),
            // SAFETY: A C program answers for the pointers that it puts in commands.
            2 => unsafe { device.sva_vm() },
            _ => invalid(format!("{kind} is no kind of VM")),
        };
        vm.map(Box::new)
    })
}

macro_rules! releases {
    ($($name:ident: $object:ident,)*) => {$(
        #[no_mangle]
        extern "C" fn $name(object: Option<Box<libvnpu::$object>>) {
            guard(|| {
                drop(object);
                Ok(())
            });
        }
    )*};
}

releases! {
    vnpu_device_release: Device,
    vnpu_vm_release: Vm,
    vnpu_buffer_release: Buffer,
    vnpu_list_release: CommandList,
    vnpu_module_release: Module,
    vnpu_queue_release: Queue,
    vnpu_event_release: Event,
    vnpu_transfers_release: Transfers,
}
