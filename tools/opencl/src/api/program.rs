// SPDX-License-Identifier: MIT

//! Calls that make programs, and ask about them.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};

use opencl_sys::*;
use vnpu_ptx::opencl::Binary;

use super::call::{filled, handles, plain, publish, put, string, text, truth, Answer};
use crate::context::Context;
use crate::program::{Build, Program};
use crate::{object, require, Result};

/// The binary for each device, which is empty if there is none.
fn binaries(program: &Program) -> Vec<Vec<u8>> {
    let bytes = |build: &Build| build.binary.as_ref().map(|binary| binary.to_bytes());
    program
        .builds()
        .values()
        .map(|build| bytes(build).unwrap_or_default())
        .collect()
}

fn describe(program: &object::Object<Program>, name: cl_program_info) -> Result<Answer> {
    let kernels = || -> Result<Vec<_>> {
        let executables = program.executables()?;
        let signatures = executables
            .values()
            .take(1)
            .flat_map(|loaded| &loaded.signatures);
        Ok(signatures.map(|signature| signature.name.clone()).collect())
    };
    Ok(match name {
        CL_PROGRAM_REFERENCE_COUNT => plain(&program.references()),
        CL_PROGRAM_CONTEXT => handles([&program.context]),
        CL_PROGRAM_NUM_DEVICES => plain(&(program.builds().len() as u32)),
        CL_PROGRAM_DEVICES => handles(
            program
                .builds()
                .keys()
                .map(|&place| &program.context.members[place].device),
        ),
        CL_PROGRAM_SOURCE => text(program.source.as_deref().unwrap_or_default()),
        CL_PROGRAM_IL => plain(&[0u8; 0]),
        CL_PROGRAM_BINARY_SIZES => {
            plain(&binaries(program).iter().map(Vec::len).collect::<Vec<_>>()[..])
        }
        CL_PROGRAM_NUM_KERNELS => plain(&kernels()?.len()),
        CL_PROGRAM_KERNEL_NAMES => text(kernels()?.join(";")),
        CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT => {
            truth(false)
        }
        _ => return Err(CL_INVALID_VALUE),
    })
}

counted!(Program, clRetainProgram, clReleaseProgram);

entries! {
    make clCreateProgramWithSource(context: cl_context, count: cl_uint, parts: *mut *const c_char, lengths: *const usize) {
        let context = object::find::<Context>(context)?;
        let mut source = Vec::new();
        // SAFETY: By the contract.
        unsafe {
            let lengths = filled(lengths, count as usize).unwrap_or_default();
            for (index, &part) in filled(parts, count as usize)?.iter().enumerate() {
                source.extend(match lengths.get(index) {
                    None | Some(0) => string(part).ok_or(CL_INVALID_VALUE)?,
                    Some(&length) => filled(part.cast(), length)?,
                });
            }
        }
        // Programs often count a string's terminator in its length.
        source.retain(|&byte| byte != 0);
        let builds = (0..context.members.len()).map(|place| (place, Build::new(None))).collect();
        Ok(publish(Program::new(context, Some(source), builds)))
    }

    make clCreateProgramWithBinary(
        context: cl_context,
        count: cl_uint,
        devices: *const cl_device_id,
        lengths: *const usize,
        files: *mut *const u8,
        statuses: *mut cl_int,
    ) {
        let (context, count) = (object::find::<Context>(context)?, count as usize);
        let (mut builds, mut outcome) = (BTreeMap::new(), Ok(()));
        // SAFETY: By the contract.
        unsafe {
            let places = filled(devices, count)?.iter().map(|&device| context.place_of(device));
            let places: Vec<_> = places.collect::<Result<_>>()?;
            let (lengths, files) = (filled(lengths, count)?, filled(files, count)?);
            for (index, place) in places.into_iter().enumerate() {
                let file = filled(files[index], lengths[index]);
                let binary = file.and_then(|file| Binary::from_bytes(file).ok_or(CL_INVALID_BINARY));
                let read = binary.map(|binary| _ = builds.insert(place, Build::new(Some(binary))));
                if !statuses.is_null() {
                    put(statuses.add(index), read.err().unwrap_or(CL_SUCCESS));
                }
                outcome = outcome.and(read);
            }
        }
        outcome.map(|()| publish(Program::new(context, None, builds)))
    }

    fn clGetProgramInfo(program: cl_program, name: cl_program_info, room: usize, value: *mut c_void, size: *mut usize) {
        let program = object::find::<Program>(program)?;
        if name != CL_PROGRAM_BINARIES {
            // SAFETY: By the contract.
            return unsafe { describe(&program, name)?.put(room, value, size) };
        }
        // Here the value is an array of places, which the program has filled in.
        let binaries = binaries(&program);
        let needed = binaries.len() * size_of::<*mut u8>();
        require(value.is_null() || room >= needed, CL_INVALID_VALUE)?;
        // SAFETY: By the contract.
        unsafe {
            let places = filled(value.cast::<*mut u8>(), binaries.len()).unwrap_or_default();
            for (place, binary) in places.iter().zip(binaries).filter(|(place, _)| !place.is_null()) {
                place.copy_from_nonoverlapping(binary.as_ptr(), binary.len());
            }
            put(size, needed);
        }
        Ok(())
    }

    tell clGetProgramBuildInfo(program: cl_program, device: cl_device_id, name: cl_program_build_info) {
        let program = object::find::<Program>(program)?;
        let (place, builds) = (program.context.place_of(device)?, program.builds());
        let build = builds.get(&place).ok_or(CL_INVALID_DEVICE)?;
        Ok(match name {
            CL_PROGRAM_BUILD_STATUS => plain(&build.status),
            CL_PROGRAM_BUILD_OPTIONS => text(&build.options),
            CL_PROGRAM_BUILD_LOG => text(&build.log),
            CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => plain(&0usize),
            CL_PROGRAM_BINARY_TYPE => plain(&match build.binary.as_deref() {
                None => CL_PROGRAM_BINARY_TYPE_NONE,
                Some(Binary::Object(_)) => CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT,
                Some(Binary::Library(_)) => CL_PROGRAM_BINARY_TYPE_LIBRARY,
                Some(Binary::Executable(_)) => CL_PROGRAM_BINARY_TYPE_EXECUTABLE,
            }),
            _ => return Err(CL_INVALID_VALUE),
        })
    }
}
