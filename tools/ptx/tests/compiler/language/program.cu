// SPDX-License-Identifier: MIT
// Device code beside the host's C++ library, and the functions that both sides share.

#include <algorithm>
#include <cassert>
#include <chrono>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>
#include <random>
#include <vector>

#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>

#include "expect.cuh"

using namespace std;

// Programs define some of CUDA's functions for themselves.
int max(int a, int b) { return a > b ? a : b; }
__device__ double atomicAdd(double *, double) { return 7; }

__host__ __device__ double on_both_sides(float x, int n)
{
	return sqrt(x) + std::sqrt(n) + std::pow(x, n) + pow(x, 2.) + abs(-x) + std::abs(-n) + min(n, 3) + std::max(n, 3) +
	       max(x, 1.f) + rsqrt(x) + std::isfinite(x) + isnan(x) + erfinv(0.) + std::fmod(n, x) + std::cos(0 * n);
}

TEST(standard_library)
{
	float x = HIDDEN(4.f);
	char text[4];

	assert(x == 4);
	EXPECT(on_both_sides(x, HIDDEN(4)) == 2 + 2 + 256 + 16 + 4 + 4 + 3 + 4 + 4 + 0.5 + 1 + 1);
	EXPECT(std::exp(x) == expf(x) && std::tanh(x) == tanhf(x) && std::atan2(x, 1) == atan2(4., 1.));
	EXPECT(std::lround(x) == 4 && std::ilogb(x) == 2 && std::hypot(x, 3.f) == 5 && std::log(HIDDEN(1)) == 0);
	EXPECT(std::cbrt(2 * x) == 2 && std::tgamma(x) == 6 && std::ldexp(x, 1) == 8 && std::fma(x, x, x) == 20);
	EXPECT(max(HIDDEN(1), 2) == 2 && atomicAdd((double *)nullptr, 1) == 7);
	EXPECT(complex<float>(x, 1) * complex<float>(0, 2) / complex<float>(0, x) == complex<float>(2, 0.5f));
	std::memset(text, 'a', sizeof(text));
	std::memcpy(text, "b", 1);
	EXPECT(text[0] == 'b' && text[3] == 'a' && *new (text) char('c') == 'c');
	if (verdict->zero)
		std::printf("%f\n", x);
}

int main()
{
	vector<half> halves(3, 1.f);

	cout << on_both_sides(4, 4) << min(halves.size(), size_t(2)) << max(1, 2) << normcdf(0.f) << abs(complex<float>(3, 4));
}
