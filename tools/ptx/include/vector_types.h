/* SPDX-License-Identifier: MIT */
/* CUDA's vector types and dim3, for C and C++. */
#pragma once

#include <stddef.h>

#include <host_defines.h>

/* Applies F to the stem of each vector type's name, and the type of its elements. */
#define __VNPU_EACH_ELEMENT(F)                                                     \
	F(char, signed char) F(uchar, unsigned char)                               \
	F(short, short) F(ushort, unsigned short)                                  \
	F(int, int) F(uint, unsigned int)                                          \
	F(long, long) F(ulong, unsigned long)                                      \
	F(longlong, long long) F(ulonglong, unsigned long long)                    \
	F(float, float) F(double, double)

#define __VNPU_VECTORS(stem, T)                                                    \
	typedef struct stem##1 { T x; } stem##1;                                   \
	typedef struct __align__(2 * sizeof(T)) stem##2 { T x, y; } stem##2;       \
	typedef struct stem##3 { T x, y, z; } stem##3;                             \
	typedef struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) stem##4 { T x, y, z, w; } stem##4;
__VNPU_EACH_ELEMENT(__VNPU_VECTORS)
#undef __VNPU_VECTORS

/* The size of a grid or a block. In C++, a dimension that is left out is 1. */
typedef struct dim3 {
	unsigned int x, y, z;
#if defined(__cplusplus) && __cplusplus >= 201103L
	__host__ __device__ constexpr dim3(unsigned int width = 1, unsigned int height = 1, unsigned int depth = 1)
		: x(width), y(height), z(depth) {}
	__host__ __device__ constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
	__host__ __device__ constexpr operator uint3() const { return uint3{ x, y, z }; }
#endif
} dim3;
