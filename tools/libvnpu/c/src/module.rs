// SPDX-License-Identifier: MIT

//! The functions on modules of kernels.

use std::ffi::{c_char, c_int, CStr};

use libvnpu::ParameterKind;
use libvnpu::{Argument, Buffer, Bundle, CommandList, Error, Geometry, Module, Result, Vm};

use crate::argument::{array, given, invalid, output, output_array, Output};
use crate::status::guard;

/// `struct vnpu_argument`.
#[repr(C)]
struct RawArgument {
    value: *const u8,
    size: usize,
}

/// `struct vnpu_parameter`.
#[repr(C)]
struct RawParameter {
    offset: u32,
    size: u32,
    is_shared: u32,
}

/// `struct vnpu_launch_info`. Any bytes are a valid value, and zero is each field's default.
#[derive(Clone, Copy)]
#[repr(C)]
struct LaunchInfo {
    name: *const c_char,
    arguments: *const RawArgument,
    count: usize,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    dimensions: u32,
    offset: [u64; 3],
    log: u64,
}

/// # Safety
///
/// `name` is NULL, or a string that does not change during `'a`.
unsafe fn string<'a>(name: *const c_char) -> Result<std::borrow::Cow<'a, str>> {
    given((!name.is_null()).then_some(()), "name")?;
    // SAFETY: It is not NULL, and the caller vouches for the rest.
    Ok(unsafe { CStr::from_ptr(name) }.to_string_lossy())
}

#[no_mangle]
unsafe extern "C" fn vnpu_module_load(
    vm: Option<&Vm>,
    image: *const u8,
    size: usize,
    module: Output<Box<Module>>,
) -> c_int {
    output(module, || {
        // SAFETY: The caller has `size` bytes at `image`.
        let image = unsafe { array(image, size, "image") }?;
        let bundle = match std::str::from_utf8(image) {
            Ok(ptx) if !Bundle::is_bundle(image) => Bundle::compile(ptx, None)
                .and_then(Bundle::complete)
                .map_err(|refusal| Error::Invalid(refusal.to_string()))?,
            _ => Bundle::from_bytes(image)?,
        };
        given(vm, "vm")?.load(bundle).map(Box::new)
    })
}

#[no_mangle]
unsafe extern "C" fn vnpu_module_record(
    module: Option<&Module>,
    name: *const c_char,
    geometry: Option<&Geometry>,
    arguments: *const RawArgument,
    count: usize,
    list: Output<Box<CommandList>>,
) -> c_int {
    output(list, || {
        // SAFETY: The caller has a string at `name`, and `count` arguments.
        let (name, arguments) = unsafe { (string(name)?, array(arguments, count, "arguments")?) };
        let arguments =
            arguments
                .iter()
                .map(|&RawArgument { value, size }| match value.is_null() {
                    true => Ok(Argument::Shared(size.try_into().unwrap_or(u32::MAX))),
                    // SAFETY: The caller has `size` bytes at `value`.
                    false => unsafe { array(value, size, "value") }.map(Argument::Bytes),
                });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        given(module, "module")?
            .record(&name, given(geometry, "geometry")?, &arguments)
            .map(Box::new)
    })
}

#[no_mangle]
unsafe extern "C" fn vnpu_module_launch(
    module: Option<&Module>,
    info: *const u8,
    size: usize,
    list: Output<Box<CommandList>>,
) -> c_int {
    let mut known = [0; size_of::<LaunchInfo>()];
    let status = guard(|| {
        // SAFETY: The caller has `size` bytes at `info`.
        let given = unsafe { array(info, size, "info") }?;
        let (head, tail) = given.split_at(size.min(known.len()));
        known[..head.len()].copy_from_slice(head);
        match tail.iter().all(|&byte| byte == 0) {
            true => Ok(()),
            false => invalid("the launch sets a field that is newer than this libvnpu".into()),
        }
    });
    if status != 0 {
        return status;
    }
    // SAFETY: The sizes are equal, and any bytes are a valid value.
    let info: LaunchInfo = unsafe { std::mem::transmute(known) };
    let geometry = Geometry {
        grid: info.grid,
        block: info.block,
        shared_bytes: info.shared_bytes,
        dimensions: info.dimensions,
        offset: info.offset,
        log: info.log,
    };
    let LaunchInfo {
        name,
        arguments,
        count,
        ..
    } = info;
    // SAFETY: The caller vouches for the pointers in `info` as it would for the same parameters.
    unsafe { vnpu_module_record(module, name, Some(&geometry), arguments, count, list) }
}

#[no_mangle]
unsafe extern "C" fn vnpu_module_parameters(
    module: Option<&Module>,
    name: *const c_char,
    parameters: *mut RawParameter,
    room: usize,
    count: Output<usize>,
) -> c_int {
    output(count, || {
        // SAFETY: The caller has a string at `name`, and room for that many parameters.
        let (name, places) =
            unsafe { (string(name)?, output_array(parameters, room, "parameters")?) };
        let kernel = given(module, "module")?.kernel(&name)?;
        for (place, parameter) in places.iter_mut().zip(&kernel.parameters) {
            *place = RawParameter {
                offset: parameter.offset,
                size: parameter.bytes,
                is_shared: (parameter.kind == ParameterKind::Shared).into(),
            };
        }
        Ok(kernel.parameters.len())
    })
}

#[no_mangle]
unsafe extern "C" fn vnpu_module_variable(
    module: Option<&Module>,
    name: *const c_char,
    buffer: Output<Box<Buffer>>,
    offset: Output<usize>,
) -> c_int {
    output(buffer, || {
        // SAFETY: The caller has a string at `name`.
        let name = unsafe { string(name) }?;
        let (buffer, at) = given(module, "module")?.variable(&name)?;
        given(offset, "offset")?.write(at);
        Ok(Box::new(buffer.clone()))
    })
}
