// SPDX-License-Identifier: MIT

//! The functions on modules of kernels.

use std::ffi::{c_char, c_int, CStr};

use libvnpu::{Argument, Buffer, Bundle, CommandList, Error, Geometry, Module, Result, Vm};

use crate::argument::{array, given, output, Output};

/// `struct vnpu_argument`.
#[repr(C)]
struct RawArgument {
    value: *const u8,
    size: usize,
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
            Ok(ptx) if !Bundle::is_bundle(image) => {
                Bundle::compile(ptx, None).map_err(|refusal| Error::Invalid(refusal.to_string()))?
            }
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
