// SPDX-License-Identifier: MIT
// A kernel for each line of opencl.h, on vectors of WIDTH numbers of the type T.

#define PASTE(a, b, c) a##b##c
#define JOIN(a, b, c) PASTE(a, b, c)

#if WIDTH == 1
#define N
#define LOAD(from) from[i]
#define STORE(value, to) to[i] = value
#else
#define N WIDTH
#define LOAD(from) JOIN(vload, N, )(i, from)
#define STORE(value, to) JOIN(vstore, N, )(value, i, to)
#endif

#define V JOIN(T, N, )
#define T2 JOIN(T, 2, )
#define T3 JOIN(T, 3, )
#define CONVERT(type, how) JOIN(convert_##type, N, how)
#define AS(type, value) JOIN(as_##type, N, )(value)
#define to_V JOIN(convert_, T, N)
#define to_long CONVERT(long, )
#define ROUNDED(how) JOIN(to_V, how, )
#define at_least_16(value) (value < 16 ? 16 : value)
#if DIGITS == 11
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define as_bits JOIN(as_ushort, N, )
#elif DIGITS == 24
#define as_bits JOIN(as_uint, N, )
#else
#define as_bits JOIN(as_ulong, N, )
#endif

#define THROUGH_HALF(rounding, value) ({ \
	ushort halves[WIDTH]; \
	JOIN(vstore_half, N, rounding)(value, 0, (half *)halves); \
	to_V(JOIN(vload_half, N, )(0, (half *)halves)); \
})

#define CHECK(name, limit, expression, reference) \
	kernel void check_##name(global T *out, global T *xs, global T *ys, global T *zs, \
				 global int *ns) \
	{ \
		size_t i = get_global_id(0); \
		V x = LOAD(xs), y = LOAD(ys), z = LOAD(zs), other; \
		JOIN(int, N, ) n = LOAD(ns), number; \
		V result = expression; \
		STORE(result, out); \
	}

#include "opencl.h"
