/* SPDX-License-Identifier: MIT */
/* __half and __half2: IEEE 754's 16-bit numbers, and pairs of them. C gets only their bits. */
#pragma once

#include <cuda_runtime.h>

typedef struct { unsigned short x; } __half_raw;
typedef struct __align__(4) { unsigned short x, y; } __half2_raw;

#ifdef __cplusplus
#include <vnpu/narrow/format.h>

#define __VNPU_ONE __half
#define __VNPU_STEM half
#define __VNPU_PTX "f16"
#define __VNPU_FORMAT __vnpu::Narrow<11>
#include <vnpu/narrow/all.h>

typedef __half half, __nv_half;
typedef __half2 half2, __nv_half2;
typedef __half_raw __nv_half_raw;
typedef __half2_raw __nv_half2_raw;

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
#endif
