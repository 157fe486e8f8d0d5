// SPDX-License-Identifier: MIT

//! Calls on kernels, and the commands that launch them.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use opencl_sys::*;
use vnpu_hw::isa::LANES;
use vnpu_hw::launch::MAX_THREADS;
use vnpu_ptx::opencl::{AddressSpace, Declaration};

use super::call::{filled, handles, plain, publish, put, string, text, Call};
use crate::kernel::{Argument, Kernel, Range};
use crate::memory::Memory;
use crate::object::{self, Ref};
use crate::program::Program;
use crate::{lock, require, Result};

fn parameter(kernel: &Kernel, index: cl_uint) -> Result<&Declaration> {
    kernel
        .signature
        .parameters
        .get(index as usize)
        .ok_or(CL_INVALID_ARG_INDEX)
}

fn pointer(address: usize) -> Argument {
    Argument::Bytes(address.to_le_bytes().into())
}

fn check_svm(kernel: &Kernel) -> Result {
    let mut members = kernel.program.context.members.iter();
    require(
        members.any(|member| member.device.has_sva),
        CL_INVALID_OPERATION,
    )
}

fn launch(call: Call, kind: cl_command_type, kernel: Ref<Kernel>, range: &Range) -> Result {
    let work = kernel.launch(&call.queue, range)?;
    call.start(kind, work, CL_FALSE)
}

counted!(Kernel, clRetainKernel, clReleaseKernel);

entries! {
    make clCreateKernel(program: cl_program, name: *const c_char) {
        let program = object::find::<Program>(program)?;
        program.executables()?;
        // SAFETY: By the contract.
        let name = unsafe { string(name) }.ok_or(CL_INVALID_VALUE)?;
        Kernel::new(program, &String::from_utf8_lossy(name)).map(publish)
    }

    fn clCreateKernelsInProgram(program: cl_program, room: cl_uint, kernels: *mut cl_kernel, count: *mut cl_uint) {
        let program = object::find::<Program>(program)?;
        let mut made = Vec::new();
        for signature in program.executables()?.values().take(1).flat_map(|loaded| &loaded.signatures) {
            match Kernel::new(program.clone(), &signature.name) {
                Err(CL_INVALID_KERNEL_DEFINITION) => {}
                kernel => made.push(kernel?),
            }
        }
        require(kernels.is_null() || room as usize >= made.len(), CL_INVALID_VALUE)?;
        // SAFETY: By the contract.
        unsafe {
            put(count, made.len() as cl_uint);
            for (index, kernel) in made.into_iter().enumerate().filter(|_| !kernels.is_null()) {
                put(kernels.add(index), publish(kernel));
            }
        }
        Ok(())
    }

    make clCloneKernel(kernel: cl_kernel) {
        let kernel = object::find::<Kernel>(kernel)?;
        let clone = Kernel::new(kernel.program.clone(), &kernel.signature.name)?;
        lock(&clone.arguments).clone_from(&lock(&kernel.arguments));
        Ok(publish(clone))
    }

    fn clSetKernelArg(kernel: cl_kernel, index: cl_uint, size: usize, value: *const c_void) {
        let kernel = object::find::<Kernel>(kernel)?;
        let argument = match parameter(&kernel, index)?.space {
            AddressSpace::Local if !value.is_null() => return Err(CL_INVALID_ARG_VALUE),
            AddressSpace::Local if size != 0 => Argument::Local(size),
            AddressSpace::Private if value.is_null() => return Err(CL_INVALID_ARG_VALUE),
            _ if size != kernel.sizes[index as usize] => return Err(CL_INVALID_ARG_SIZE),
            // SAFETY: By the contract.
            AddressSpace::Private => Argument::Bytes(unsafe { filled(value.cast(), size) }?.into()),
            _ if value.is_null() => pointer(0),
            // SAFETY: By the contract.
            _ => match unsafe { value.cast::<cl_mem>().read_unaligned() } {
                handle if handle.is_null() => pointer(0),
                handle => {
                    let memory = object::find::<Memory>(handle)?;
                    require(memory.context == kernel.program.context, CL_INVALID_MEM_OBJECT)?;
                    Argument::Buffer(Arc::downgrade(&memory))
                }
            },
        };
        lock(&kernel.arguments)[index as usize] = Some(argument);
        Ok(())
    }

    fn clSetKernelArgSVMPointer(kernel: cl_kernel, index: cl_uint, value: *const c_void) {
        let kernel = object::find::<Kernel>(kernel)?;
        check_svm(&kernel)?;
        let space = parameter(&kernel, index)?.space;
        require(matches!(space, AddressSpace::Global | AddressSpace::Constant), CL_INVALID_ARG_VALUE)?;
        lock(&kernel.arguments)[index as usize] = Some(pointer(value.expose_provenance()));
        Ok(())
    }

    // A kernel reaches all of the process, whatever it is told.
    fn clSetKernelExecInfo(kernel: cl_kernel, name: cl_kernel_exec_info, size: usize, value: *const c_void) {
        check_svm(&*object::find::<Kernel>(kernel)?)?;
        let is_valid = match name {
            CL_KERNEL_EXEC_INFO_SVM_PTRS => size.is_multiple_of(size_of::<usize>()) && (size == 0 || !value.is_null()),
            CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM => size == size_of::<cl_bool>() && !value.is_null(),
            _ => false,
        };
        require(is_valid, CL_INVALID_VALUE)
    }

    tell clGetKernelInfo(kernel: cl_kernel, name: cl_kernel_info) {
        let kernel = object::find::<Kernel>(kernel)?;
        Ok(match name {
            CL_KERNEL_FUNCTION_NAME => text(&kernel.signature.name),
            CL_KERNEL_NUM_ARGS => plain(&(kernel.sizes.len() as u32)),
            CL_KERNEL_REFERENCE_COUNT => plain(&kernel.references()),
            CL_KERNEL_CONTEXT => handles([&kernel.program.context]),
            CL_KERNEL_PROGRAM => handles([&kernel.program]),
            CL_KERNEL_ATTRIBUTES => text(&kernel.signature.attributes),
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    tell clGetKernelArgInfo(kernel: cl_kernel, index: cl_uint, name: cl_kernel_arg_info) {
        let kernel = object::find::<Kernel>(kernel)?;
        let parameter = parameter(&kernel, index)?;
        require(kernel.program.tells_arguments(), CL_KERNEL_ARG_INFO_NOT_AVAILABLE)?;
        let qualifier = |word| match word {
            "const" => CL_KERNEL_ARG_TYPE_CONST,
            "restrict" => CL_KERNEL_ARG_TYPE_RESTRICT,
            "volatile" => CL_KERNEL_ARG_TYPE_VOLATILE,
            _ => CL_KERNEL_ARG_TYPE_NONE,
        };
        Ok(match name {
            CL_KERNEL_ARG_NAME => text(&parameter.name),
            CL_KERNEL_ARG_TYPE_NAME => text(&parameter.type_name),
            CL_KERNEL_ARG_TYPE_QUALIFIER => plain(&parameter.qualifiers.split(' ').map(qualifier).map(u64::from).sum::<u64>()),
            CL_KERNEL_ARG_ACCESS_QUALIFIER => plain(&CL_KERNEL_ARG_ACCESS_NONE),
            CL_KERNEL_ARG_ADDRESS_QUALIFIER => plain(&match parameter.space {
                AddressSpace::Private => CL_KERNEL_ARG_ADDRESS_PRIVATE,
                AddressSpace::Global => CL_KERNEL_ARG_ADDRESS_GLOBAL,
                AddressSpace::Constant => CL_KERNEL_ARG_ADDRESS_CONSTANT,
                AddressSpace::Local => CL_KERNEL_ARG_ADDRESS_LOCAL,
            }),
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    tell clGetKernelWorkGroupInfo(kernel: cl_kernel, device: cl_device_id, name: cl_kernel_work_group_info) {
        let kernel = object::find::<Kernel>(kernel)?;
        if !device.is_null() || kernel.program.builds().len() > 1 {
            kernel.program.context.place_of(device)?;
        }
        let required = kernel.signature.required_block.map(|block| block.map(|size| size as usize));
        let most = MAX_THREADS as usize;
        Ok(match name {
            CL_KERNEL_WORK_GROUP_SIZE => plain(&required.map_or(most, |block| block.into_iter().fold(1, usize::saturating_mul).min(most))),
            CL_KERNEL_COMPILE_WORK_GROUP_SIZE => plain(&required.unwrap_or_default()),
            CL_KERNEL_LOCAL_MEM_SIZE => plain(&kernel.local_bytes()),
            CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => plain(&LANES),
            CL_KERNEL_PRIVATE_MEM_SIZE => plain(&u64::from(kernel.private_bytes)),
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    enqueue clEnqueueNDRangeKernel(
        call,
        kernel: cl_kernel,
        dimensions: cl_uint,
        offset: *const usize,
        size: *const usize,
        group: *const usize,
    ) {
        let kernel = object::find::<Kernel>(kernel)?;
        require((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
        let read = |first, unused| {
            // SAFETY: By the contract.
            let given = unsafe { filled(first, dimensions as usize) }.ok()?;
            Some(std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(unused)))
        };
        // With no size, the range is empty.
        let (offset, size) = (read(offset, 0).unwrap_or_default(), read(size, 1).unwrap_or_default());
        let range = Range { dimensions, offset, size, group: read(group, 1) };
        launch(call, CL_COMMAND_NDRANGE_KERNEL, kernel, &range)
    }

    enqueue clEnqueueTask(call, kernel: cl_kernel) {
        let range = Range { dimensions: 1, offset: [0; 3], size: [1; 3], group: Some([1; 3]) };
        launch(call, CL_COMMAND_TASK, object::find(kernel)?, &range)
    }
}
