// SPDX-License-Identifier: MIT
// __half and __nv_bfloat16 on the device.

#include <cuda_bf16.h>

#include "expect.cuh"

static_assert(__is_trivial(half) && __is_trivial(nv_bfloat162) && alignof(half2) == 4 && sizeof(half2) == 4, "");

TEST(as_on_the_host)
{
#include "narrow.cuh"
}

// The host's code for conversions, against the device's instructions: every number, and the ties beside it.
template <class Narrow, int digits> __device__ bool converts_alike(unsigned short bits)
{
	float x = __vnpu::Narrow<digits>::to_float(bits), next = __vnpu::Narrow<digits>::to_float(bits + 1);
	float tie = x + (next - x) / 2, cases[] = { x, tie, nextafterf(tie, x), nextafterf(tie, next) };
	bool alike = isnan(x) || Narrow(x).__bits == bits;

	for (float y : cases)
		alike &= isnan(y) || Narrow(y).__bits == Narrow((double)y).__bits;
	return alike;
}

TEST(every_conversion)
{
	for (unsigned bits = RANK; bits < 65536; bits += 64)
		EXPECT(converts_alike<half, 11>(bits) && converts_alike<nv_bfloat16, 8>(bits));
}

__device__ half sums[2];
__device__ nv_bfloat162 pair_of_sums;

TEST(on_the_device_alone)
{
	half above = HIDDEN(1 + 0x1p-10f), four = HIDDEN(4);
	nv_bfloat16 seventeen = HIDDEN(17);

	EXPECT((float)__hfma(above, above, -(above * above)) == 0x1p-20f);
	// 289 is a tie, which the least addend must break.
	EXPECT((float)__hfma(seventeen, seventeen, CUDART_MIN_DENORM_BF16) == 290);
	EXPECT(__hfma_relu(four, -four, four) == half(0) && __hfma_sat(four, four, four) == half(1));
	EXPECT(__hcmadd(half2(1, 2), half2(3, four), half2(10, 20)) == half2(5, 30));
	EXPECT(hsqrt(four) == half(2) && hrcp(four) == half(0.25f) && hexp(four) == half(54.59815f) && hlog2(four) == half(2));
	EXPECT(h2floor(half2(above, -above)) == half2(1, -2) && hrsqrt(seventeen) == nv_bfloat16(0.24253562f));
	EXPECT(__shfl_xor_sync(~0u, half(LANE), 1) == half(LANE ^ 1));

	atomicAdd(&sums[1], four);
	atomicAdd(&pair_of_sums, nv_bfloat162(1, -2));
	__syncthreads();
	EXPECT(sums[0] == half(0) && sums[1] == half(256) && pair_of_sums == nv_bfloat162(64, -128));
}
