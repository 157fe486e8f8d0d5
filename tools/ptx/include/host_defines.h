/* SPDX-License-Identifier: MIT */
/*
 * CUDA's qualifiers of functions and variables. Outside clang's CUDA mode most of them mean nothing,
 * so that C and C++ files can share headers with .cu files. `__noinline__` is clang's own keyword.
 */
#pragma once

#ifdef __CUDA__
#define __VNPU_QUALIFIER(...) __attribute__((__VA_ARGS__))
#else
#define __VNPU_QUALIFIER(...)
#endif

#define __global__ __VNPU_QUALIFIER(global)
#define __device__ __VNPU_QUALIFIER(device)
#define __host__ __VNPU_QUALIFIER(host)
#define __shared__ __VNPU_QUALIFIER(shared)
#define __constant__ __VNPU_QUALIFIER(constant)
#define __launch_bounds__(...) __VNPU_QUALIFIER(launch_bounds(__VA_ARGS__))
#define __grid_constant__

/*
 * clang has no managed variables for CUDA. The runtime knows one by the section of its host side,
 * and maps those pages over the device's side. So both sides start a page.
 */
#ifdef __CUDA_ARCH__
#define __managed__ __VNPU_QUALIFIER(device, aligned(4096))
#else
#define __managed__ __VNPU_QUALIFIER(device, aligned(4096), section("vnpu_managed"))
#endif

#define __forceinline__ __inline__ __attribute__((always_inline))
#define __inline_hint__ __inline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)

/*
 * How these headers define a small function: for the device, or for both sides. Having no line
 * numbers of its own, its instructions are reported at the line of the program that calls it.
 */
#define __VNPU_INLINE __forceinline__ __VNPU_QUALIFIER(nodebug)
#define __VNPU_DEVICE static __device__ __VNPU_INLINE
#define __VNPU_MEMBER __host__ __device__ __VNPU_INLINE
#define __VNPU_BOTH static __VNPU_MEMBER

/*
 * Goes before a function that programs or C libraries often define for themselves. As a template it
 * does not clash with theirs, and theirs is preferred.
 */
#define __VNPU_DEFAULT template <class = void>
