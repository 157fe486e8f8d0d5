// SPDX-License-Identifier: MIT
// The headers in a program for the host's own C++ compiler. It prints the lines that fail.

#include <cooperative_groups/reduce.h>
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <math_constants.h>

#include <cstdio>
#include <memory>
#include <string>

#define EXPECT(...) (void)((__VA_ARGS__) || (failed = std::printf("%s:%d\n", __FILE__, __LINE__)))
#define HIDDEN(x) (x)

__host__ __device__ __forceinline__ float4 twice(float x) { return make_float4(x, x, 2 * x, 2 * x); }

int main()
{
	bool failed = false;

#include "narrow.cuh"
	for (unsigned bits = 0; bits < 65536; bits++) {
		half x = __ushort_as_half(bits);

		EXPECT(__hisnan(x) == ((bits & 0x7fff) > 0x7c00));
		EXPECT(__hisnan(x) || __half_as_ushort((float)x) == bits);
	}
	EXPECT(twice(2).w == 4 && dim3(3).z == 1 && cuCabs(make_cuDoubleComplex(3, 4)) == 5);
	return failed;
}
