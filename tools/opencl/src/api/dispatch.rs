// SPDX-License-Identifier: MIT

//! The table through which the loader calls the driver.

use opencl_sys::*;

use super::absent::Absent;
use crate::context::Context;
use crate::device::Device;
use crate::kernel::Kernel;
use crate::memory::Memory;
use crate::object::Kind;
use crate::program::Program;
use crate::queue::Queue;

pub type Dispatch = cl_icd::cl_icd_dispatch;

/// No handle names one.
enum Sampler {}

impl Kind for Sampler {
    const INVALID: cl_int = CL_INVALID_SAMPLER;
}

macro_rules! table {
    ({ $($present:ident)* } $($kind:ty, $code:ident => { $($absent:ident)* })*) => {
        /// Every entry point. Those of extensions that Linux's loaders never call are null.
        pub static DISPATCH: Dispatch = Dispatch {
            $($present: Some(super::$present),)*
            $($($absent: Absent::<$kind, $code>::ENTRY,)*)*
            clRetainDeviceEXT: Some(super::clRetainDevice),
            clReleaseDeviceEXT: Some(super::clReleaseDevice),
            // SAFETY: Every field is an integer or an optional function.
            ..unsafe { std::mem::zeroed() }
        };
    };
}

table! {
    {
        clBuildProgram clCloneKernel clCompileProgram clCreateBuffer clCreateBufferWithProperties
        clCreateCommandQueue clCreateCommandQueueWithProperties clCreateContext
        clCreateContextFromType clCreateKernel clCreateKernelsInProgram clCreateProgramWithBinary
        clCreateProgramWithSource clCreateSubBuffer clCreateUserEvent clEnqueueBarrier
        clEnqueueBarrierWithWaitList clEnqueueCopyBuffer clEnqueueCopyBufferRect
        clEnqueueFillBuffer clEnqueueMapBuffer clEnqueueMarker clEnqueueMarkerWithWaitList
        clEnqueueMigrateMemObjects clEnqueueNDRangeKernel clEnqueueReadBuffer
        clEnqueueReadBufferRect clEnqueueSVMFree clEnqueueSVMMap clEnqueueSVMMemFill
        clEnqueueSVMMemcpy clEnqueueSVMMigrateMem clEnqueueSVMUnmap clEnqueueTask
        clEnqueueUnmapMemObject clEnqueueWaitForEvents clEnqueueWriteBuffer
        clEnqueueWriteBufferRect clFinish clFlush clGetCommandQueueInfo clGetContextInfo
        clGetDeviceAndHostTimer clGetDeviceIDs clGetDeviceInfo clGetEventInfo
        clGetEventProfilingInfo clGetExtensionFunctionAddress
        clGetExtensionFunctionAddressForPlatform clGetHostTimer clGetKernelArgInfo clGetKernelInfo
        clGetKernelWorkGroupInfo clGetMemObjectInfo clGetPlatformIDs clGetPlatformInfo
        clGetProgramBuildInfo clGetProgramInfo clGetSupportedImageFormats clLinkProgram
        clReleaseCommandQueue clReleaseContext clReleaseDevice clReleaseEvent clReleaseKernel
        clReleaseMemObject clReleaseProgram clRetainCommandQueue clRetainContext clRetainDevice
        clRetainEvent clRetainKernel clRetainMemObject clRetainProgram clSVMAlloc clSVMFree
        clSetContextDestructorCallback clSetEventCallback clSetKernelArg clSetKernelArgSVMPointer
        clSetKernelExecInfo clSetMemObjectDestructorCallback clSetUserEventStatus clUnloadCompiler
        clUnloadPlatformCompiler clWaitForEvents
    }
    Context, CL_INVALID_OPERATION => {
        clCreateImage clCreateImage2D clCreateImage3D clCreateImageWithProperties clCreatePipe
        clCreateProgramWithIL clCreateSampler clCreateSamplerWithProperties
        clSetDefaultDeviceCommandQueue
    }
    Context, CL_INVALID_VALUE => {
        clCreateProgramWithBuiltInKernels
    }
    Context, CL_INVALID_CONTEXT => {
        clCreateEventFromEGLSyncKHR clCreateEventFromGLsyncKHR clCreateFromEGLImageKHR
        clCreateFromGLBuffer clCreateFromGLRenderbuffer clCreateFromGLTexture
        clCreateFromGLTexture2D clCreateFromGLTexture3D
    }
    Device, CL_INVALID_VALUE => {
        clCreateSubDevices clCreateSubDevicesEXT
    }
    Queue, CL_INVALID_OPERATION => {
        clEnqueueCopyBufferToImage clEnqueueCopyImage clEnqueueCopyImageToBuffer
        clEnqueueFillImage clEnqueueMapImage clEnqueueNativeKernel clEnqueueReadImage
        clEnqueueWriteImage clSetCommandQueueProperty
    }
    Queue, CL_INVALID_CONTEXT => {
        clEnqueueAcquireEGLObjectsKHR clEnqueueAcquireGLObjects clEnqueueReleaseEGLObjectsKHR
        clEnqueueReleaseGLObjects
    }
    Memory, CL_INVALID_MEM_OBJECT => {
        clGetImageInfo clGetPipeInfo
    }
    Memory, CL_INVALID_GL_OBJECT => {
        clGetGLObjectInfo clGetGLTextureInfo
    }
    Sampler, CL_INVALID_SAMPLER => {
        clGetSamplerInfo clReleaseSampler clRetainSampler
    }
    Program, CL_INVALID_OPERATION => {
        clSetProgramReleaseCallback clSetProgramSpecializationConstant
    }
    Kernel, CL_INVALID_OPERATION => {
        clGetKernelSubGroupInfo clGetKernelSubGroupInfoKHR
    }
}
