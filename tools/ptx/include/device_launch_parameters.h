/* SPDX-License-Identifier: MIT */
/* The variables that tell a thread its place in the launch. */
#pragma once

#include <vector_types.h>

#ifdef __CUDA__
/* The fields are properties: reading one calls its getter, which reads a special register. */
#define __VNPU_AXIS(special, axis)                                                 \
	__declspec(property(get = __##axis)) unsigned int axis;                    \
	__VNPU_DEVICE unsigned int __##axis() { return __nvvm_read_ptx_sreg_##special##_##axis(); }
#define __VNPU_PLACE(name, special)                                                \
	struct __vnpu_##name {                                                     \
		__VNPU_AXIS(special, x)                                            \
		__VNPU_AXIS(special, y)                                            \
		__VNPU_AXIS(special, z)                                            \
		__device__ __VNPU_INLINE operator uint3() const { return uint3{ x, y, z }; } \
		__device__ __VNPU_INLINE operator dim3() const { return dim3(x, y, z); } \
	};                                                                         \
	constexpr __vnpu_##name name{};
__VNPU_PLACE(threadIdx, tid)
__VNPU_PLACE(blockIdx, ctaid)
__VNPU_PLACE(blockDim, ntid)
__VNPU_PLACE(gridDim, nctaid)
#undef __VNPU_PLACE
#undef __VNPU_AXIS

constexpr int warpSize = 32;
#endif
