/* SPDX-License-Identifier: MIT */
/*
 * CUDA C++: the runtime API for any C or C++ compiler, and the device's library for clang's CUDA
 * mode. `vnpu cc` and `vnpu nvcc` include this file in every .cu file.
 */
#pragma once

#include <host_defines.h>
#include <vector_functions.h>

/* The device's overloads of the C library must be declared before the host's headers are read. */
#ifdef __CUDA__
#include <vnpu/device.h>
#endif

#include <cuda_runtime_api.h>
#ifdef __cplusplus
#include <vnpu/runtime_templates.h>
#endif

/* Tells the runtime where the managed variables are, before clang's code registers them. */
#if defined(__CUDA__) && !defined(__CUDA_ARCH__)
extern "C" char __start_vnpu_managed[] __attribute__((weak, visibility("hidden")));
extern "C" char __stop_vnpu_managed[] __attribute__((weak, visibility("hidden")));

__attribute__((constructor(101))) static void __vnpu_announce_managed()
{
	__vnpuManagedSection(__start_vnpu_managed, __stop_vnpu_managed);
}
#endif
