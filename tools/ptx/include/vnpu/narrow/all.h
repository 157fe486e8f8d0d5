/* SPDX-License-Identifier: MIT */
/*
 * A 16-bit floating-point type and its functions. cuda_fp16.h and cuda_bf16.h each include this file,
 * having defined:
 *
 *   __VNPU_ONE     the type's name
 *   __VNPU_STEM    what stands for the type in the names of functions
 *   __VNPU_PTX     its name in PTX
 *   __VNPU_FORMAT  its instance of __vnpu::Narrow
 */

#define __VNPU_PASTE(a, b, c) a##b##c
#define __VNPU_JOIN(a, b, c) __VNPU_PASTE(a, b, c)
#define __VNPU_TWO __VNPU_JOIN(__VNPU_ONE, 2, )
#define __VNPU_ONE_RAW __VNPU_JOIN(__VNPU_ONE, _raw, )
#define __VNPU_TWO_RAW __VNPU_JOIN(__VNPU_ONE, 2_raw, )

/* __VNPU_NAME(__float2, _rn) is __float2half_rn or __float2bfloat16_rn. */
#define __VNPU_NAME(before, after) __VNPU_JOIN(before, __VNPU_STEM, after)

#include <vnpu/narrow/types.h>
#include <vnpu/narrow/arithmetic.h>

#undef __VNPU_FORMAT
#undef __VNPU_PTX
#undef __VNPU_STEM
#undef __VNPU_ONE
