// SPDX-License-Identifier: MIT
// A kernel for each line of cuda.h, on numbers of the type T.

#if DIGITS == 24
#define F(name) name##f
#else
#define F(name) name
#endif

#define CHECK(name, limit, expression, reference) \
	extern "C" __global__ void check_##name(T *out, T *xs, T *ys, T *zs, int *ns) \
	{ \
		size_t i = blockIdx.x * blockDim.x + threadIdx.x; \
		T x = xs[i], y = ys[i], z = zs[i], other; \
		int n = ns[i], number; \
		out[i] = expression; \
	}
#define CHECK_WITHIN(name, limit, absolute, expression, reference) CHECK(name, limit, expression, reference)

#include "cuda.h"
