// SPDX-License-Identifier: MIT
// What -use_fast_math changes.

#include "expect.cuh"

TEST(fast)
{
	float least = HIDDEN(0x1p-126f);

	EXPECT(__float_as_int(least / 2) == 0 && __float_as_int(__fmul_rn(least, 0.5f)) == 0);
	EXPECT(__float_as_int(__fmaf_ieee_rn(least, 0.5f, 0)) == 0x400000 && HIDDEN(0x1p-1022) / 2 > 0);
	EXPECT(isnan(powf(HIDDEN(-2.f), 3)) && powf(HIDDEN(-2.f), 2) == 4 && pow(HIDDEN(-2.), 3) == -8);
	EXPECT(expf(HIDDEN(1.f)) == 2.7182817f && logf(HIDDEN(0.f)) == -INFINITY);
}
