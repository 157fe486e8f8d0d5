// SPDX-License-Identifier: MIT

//! What a device says of itself.

use opencl_sys::*;
use vnpu_hw::isa::{LANES, MAX_ARGUMENT_WORDS};
use vnpu_hw::launch::{MAX_SHARED_BYTES, MAX_THREADS};
use vnpu_ptx::{opencl::FEATURES, printf};

use super::call::{handles, plain, put, text, truth, version, versions, Answer};
use super::platform::{extension_names, extension_versions, VERSION};
use crate::device::{Device, PLATFORM};
use crate::memory::ALIGNMENT;
use crate::{now, object, queue, require};

const ARGUMENT_BYTES: usize = MAX_ARGUMENT_WORDS as usize * 4;

const FLOATS: cl_device_fp_config =
    CL_FP_DENORM | CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST | CL_FP_FMA;
const ATOMICS: cl_device_atomic_capabilities = CL_DEVICE_ATOMIC_ORDER_RELAXED
    | CL_DEVICE_ATOMIC_ORDER_ACQ_REL
    | CL_DEVICE_ATOMIC_ORDER_SEQ_CST
    | CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP
    | CL_DEVICE_ATOMIC_SCOPE_DEVICE
    | CL_DEVICE_ATOMIC_SCOPE_ALL_DEVICES;
const SVM: cl_device_svm_capabilities = CL_DEVICE_SVM_COARSE_GRAIN_BUFFER
    | CL_DEVICE_SVM_FINE_GRAIN_BUFFER
    | CL_DEVICE_SVM_FINE_GRAIN_SYSTEM
    | CL_DEVICE_SVM_ATOMICS;

/// What depends on the chip.
fn of_chip(device: &Device, name: cl_device_info) -> Option<Answer> {
    Some(match name {
        CL_DEVICE_NAME => text(format!(
            "vnpu accel{} ({})",
            device.node.index, device.node.backend
        )),
        CL_DEVICE_VENDOR_ID => plain(&u32::from(device.node.vendor)),
        CL_DEVICE_AVAILABLE => truth(device.open().is_ok_and(|opened| !opened.is_lost())),
        CL_DEVICE_MAX_COMPUTE_UNITS => plain(&device.properties.compute_engines),
        CL_DEVICE_GLOBAL_MEM_SIZE => plain(&device.memory_bytes),
        CL_DEVICE_MAX_MEM_ALLOC_SIZE | CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE => {
            plain(&device.buffer_bytes)
        }
        CL_DEVICE_HOST_UNIFIED_MEMORY => truth(device.properties.mmu_levels != 0),
        CL_DEVICE_SVM_CAPABILITIES => plain(&if device.has_sva { SVM } else { 0 }),
        _ => return None,
    })
}

/// What every chip has.
fn of_all(name: cl_device_info) -> Option<Answer> {
    Some(match name {
        CL_DEVICE_TYPE => plain(&PLATFORM.device_type),
        CL_DEVICE_PLATFORM => handles([&*PLATFORM]),
        CL_DEVICE_VENDOR => text("vnpu"),
        CL_DEVICE_PROFILE => text("FULL_PROFILE"),
        CL_DEVICE_VERSION => text(VERSION),
        // Programs key their own caches of binaries by this.
        CL_DRIVER_VERSION => text(vnpu_ptx::IDENTITY),
        CL_DEVICE_NUMERIC_VERSION => plain(&version(3, 0)),
        CL_DEVICE_OPENCL_C_VERSION => text("OpenCL C 1.2 vnpu"),
        CL_DEVICE_OPENCL_C_ALL_VERSIONS => {
            let all = [(1, 0), (1, 1), (1, 2), (3, 0)];
            versions(all.map(|(major, minor)| ("OpenCL C", version(major, minor))))
        }
        CL_DEVICE_OPENCL_C_FEATURES => versions(FEATURES.map(|name| (name, version(3, 0)))),
        CL_DEVICE_EXTENSIONS => extension_names(),
        CL_DEVICE_EXTENSIONS_WITH_VERSION => extension_versions(),
        CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED => text("v0000-01-01-00"),
        CL_DEVICE_ENDIAN_LITTLE
        | CL_DEVICE_COMPILER_AVAILABLE
        | CL_DEVICE_LINKER_AVAILABLE
        | CL_DEVICE_PREFERRED_INTEROP_USER_SYNC => truth(true),

        CL_DEVICE_ADDRESS_BITS => plain(&64u32),
        // The model has no cycles. Programs divide by this.
        CL_DEVICE_MAX_CLOCK_FREQUENCY => plain(&1000u32),
        CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS => plain(&3u32),
        CL_DEVICE_MAX_WORK_ITEM_SIZES => plain(&[MAX_THREADS as usize; 3]),
        CL_DEVICE_MAX_WORK_GROUP_SIZE => plain(&(MAX_THREADS as usize)),
        CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => plain(&LANES),
        CL_DEVICE_MAX_PARAMETER_SIZE => plain(&ARGUMENT_BYTES),
        CL_DEVICE_MAX_CONSTANT_ARGS => plain(&(MAX_ARGUMENT_WORDS / 2)),
        CL_DEVICE_MEM_BASE_ADDR_ALIGN => plain(&(ALIGNMENT as u32 * 8)),
        CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE => plain(&(ALIGNMENT as u32)),
        CL_DEVICE_LOCAL_MEM_TYPE => plain(&CL_LOCAL),
        CL_DEVICE_LOCAL_MEM_SIZE => plain(&u64::from(MAX_SHARED_BYTES)),
        CL_DEVICE_GLOBAL_MEM_CACHE_TYPE => plain(&CL_NONE),
        CL_DEVICE_PRINTF_BUFFER_SIZE => plain(&printf::LOG_BYTES),
        CL_DEVICE_PROFILING_TIMER_RESOLUTION => plain(&1usize),
        CL_DEVICE_EXECUTION_CAPABILITIES => plain(&CL_EXEC_KERNEL),
        CL_DEVICE_QUEUE_ON_HOST_PROPERTIES => plain(&queue::PROPERTIES),
        CL_DEVICE_SINGLE_FP_CONFIG => plain(&(FLOATS | CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)),
        CL_DEVICE_DOUBLE_FP_CONFIG | CL_DEVICE_HALF_FP_CONFIG => plain(&FLOATS),
        CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES => plain(&ATOMICS),
        CL_DEVICE_ATOMIC_FENCE_CAPABILITIES => plain(&(ATOMICS | CL_DEVICE_ATOMIC_SCOPE_WORK_ITEM)),
        CL_DEVICE_REFERENCE_COUNT
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR..=CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR..=CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF => plain(&1u32),
        _ => return None,
    })
}

/// What no chip has, as a zero of the query's type.
fn of_none(name: cl_device_info) -> Option<Answer> {
    Some(match name {
        CL_DEVICE_IMAGE_SUPPORT
        | CL_DEVICE_MAX_READ_IMAGE_ARGS
        | CL_DEVICE_MAX_WRITE_IMAGE_ARGS
        | CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS
        | CL_DEVICE_IMAGE_PITCH_ALIGNMENT
        | CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT
        | CL_DEVICE_MAX_SAMPLERS
        | CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE
        | CL_DEVICE_ERROR_CORRECTION_SUPPORT
        | CL_DEVICE_PARTITION_MAX_SUB_DEVICES
        | CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE
        | CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE
        | CL_DEVICE_MAX_ON_DEVICE_QUEUES
        | CL_DEVICE_MAX_ON_DEVICE_EVENTS
        | CL_DEVICE_PIPE_SUPPORT
        | CL_DEVICE_MAX_PIPE_ARGS
        | CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS
        | CL_DEVICE_PIPE_MAX_PACKET_SIZE
        | CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT
        | CL_DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT
        | CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT
        | CL_DEVICE_MAX_NUM_SUB_GROUPS
        | CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS
        | CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT
        | CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT
        | CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT => plain(&0u32),
        CL_DEVICE_IMAGE2D_MAX_WIDTH..=CL_DEVICE_IMAGE3D_MAX_DEPTH
        | CL_DEVICE_IMAGE_MAX_BUFFER_SIZE
        | CL_DEVICE_IMAGE_MAX_ARRAY_SIZE
        | CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE
        | CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE
        | CL_DEVICE_PARENT_DEVICE
        | CL_DEVICE_PARTITION_PROPERTIES
        | CL_DEVICE_PARTITION_TYPE => plain(&0usize),
        CL_DEVICE_GLOBAL_MEM_CACHE_SIZE
        | CL_DEVICE_PARTITION_AFFINITY_DOMAIN
        | CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES
        | CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES => plain(&0u64),
        CL_DEVICE_BUILT_IN_KERNELS | CL_DEVICE_IL_VERSION => text(""),
        CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION | CL_DEVICE_ILS_WITH_VERSION => versions([]),
        _ => return None,
    })
}

entries! {
    tell clGetDeviceInfo(device: cl_device_id, name: cl_device_info) {
        let device = object::find::<Device>(device)?;
        of_chip(&device, name).or_else(|| of_all(name)).or_else(|| of_none(name)).ok_or(CL_INVALID_VALUE)
    }

    fn clRetainDevice(device: cl_device_id) {
        object::find::<Device>(device).map(drop)
    }

    fn clReleaseDevice(device: cl_device_id) {
        object::find::<Device>(device).map(drop)
    }

    fn clGetHostTimer(device: cl_device_id, host: *mut cl_ulong) {
        object::find::<Device>(device)?;
        require(!host.is_null(), CL_INVALID_VALUE)?;
        // SAFETY: By the contract.
        unsafe { put(host, now()) };
        Ok(())
    }

    // Profiling times are given on the host's clock, so the two timers are one.
    fn clGetDeviceAndHostTimer(device: cl_device_id, on_device: *mut cl_ulong, host: *mut cl_ulong) {
        object::find::<Device>(device)?;
        require(!on_device.is_null() && !host.is_null(), CL_INVALID_VALUE)?;
        let time = now();
        // SAFETY: By the contract.
        [on_device, host].into_iter().for_each(|place| unsafe { put(place, time) });
        Ok(())
    }
}
