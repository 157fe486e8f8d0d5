/* SPDX-License-Identifier: MIT */
/* __nv_bfloat16 and __nv_bfloat162: the high 16 bits of floats, and pairs of them. C gets only their bits. */
#pragma once

#include <cuda_fp16.h>

typedef struct { unsigned short x; } __nv_bfloat16_raw;
typedef struct __align__(4) { unsigned short x, y; } __nv_bfloat162_raw;

#ifdef __cplusplus
#define __VNPU_ONE __nv_bfloat16
#define __VNPU_STEM bfloat16
#define __VNPU_PTX "bf16"
#define __VNPU_FORMAT __vnpu::Narrow<8>
#include <vnpu/narrow/all.h>

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
#endif
