/* SPDX-License-Identifier: MIT */
/* make_float4() and its kin, for C and C++. */
#pragma once

#include <vector_types.h>

#define __VNPU_MAKE(V, parameters, ...)                                            \
	__VNPU_BOTH V make_##V parameters                                          \
	{                                                                          \
		V vector = { __VA_ARGS__ };                                        \
		return vector;                                                     \
	}
#define __VNPU_MAKERS(stem, T)                                                     \
	__VNPU_MAKE(stem##1, (T x), x)                                             \
	__VNPU_MAKE(stem##2, (T x, T y), x, y)                                     \
	__VNPU_MAKE(stem##3, (T x, T y, T z), x, y, z)                             \
	__VNPU_MAKE(stem##4, (T x, T y, T z, T w), x, y, z, w)
__VNPU_EACH_ELEMENT(__VNPU_MAKERS)
#undef __VNPU_MAKERS
#undef __VNPU_MAKE
