// SPDX-License-Identifier: MIT
/* What holds of __half and __nv_bfloat16 on both sides. narrow.cu and program.cc expand it. */

{
	__half one = HIDDEN(1.f), nan = CUDART_NAN_FP16, zero = HIDDEN(0), big = HIDDEN(2048u);

	EXPECT(__half_as_ushort(one) == 0x3c00 && __half_as_short(-one) == (short)0xbc00);
	EXPECT(big + one == big && big + __half(3) == __half(2052) && (float)(one / __half(3.)) == 1365.f / 4096);
	EXPECT((float)CUDART_MIN_DENORM_FP16 == 1.f / (1 << 24) && (float)CUDART_MAX_NORMAL_FP16 == 65504);
	EXPECT(__hisinf(__float2half(HIDDEN(65520.f))) == 1 && __hisinf(__double2half(-1e300)) == -1 && !__hisinf(nan));
	EXPECT((float)__float2half_rz(HIDDEN(1e9f)) == 65504 && (float)__ll2half_ru(HIDDEN(-(1ll << 60))) == -65504);
	EXPECT((float)__int2half_ru(HIDDEN(2049)) == 2050 && (float)__short2half_rd(HIDDEN(-2049)) == -2050);
	EXPECT(__half_as_ushort(__float2half_ru(HIDDEN(1e-30f))) == 1 && __half_as_ushort(__float2half_rz(-1e-30f)) == 0x8000);
	/* Rounding to a float first would make this a tie. */
	EXPECT((float)__double2half(HIDDEN(2049.0000001)) == 2050);
	EXPECT(__half2int_rn(2.5f) == 2 && __half2int_ru(2.5f) == 3 && __half2ll_rd(-2.5f) == -3 && __half2uint_rz(-one) == 0);
	EXPECT(__half2short_rz(60000) == 32767 && __half2char_rz(-big) == -128 && __half2int_rn(nan) == 0);
	EXPECT(__half2ull_rn(CUDART_INF_FP16) == ~0ull && __half2ull_rn(nan) == 1ull << 63);
	EXPECT(!__hne(nan, one) && __hneu(nan, one) && nan != nan && !(nan <= one) && __hltu(nan, one) && __hisnan(nan));
	EXPECT(__hmax(nan, one) == one && __hmin(one, nan) == one && __hisnan(__hmax_nan(one, nan)) && __hmin(big, one) == one);
	EXPECT(__half_as_ushort(__hmax(-zero, zero)) == 0 && __half_as_ushort(__hmin(zero, -zero)) == 0x8000);
	EXPECT(__hadd_sat(one, one) == one && __hsub_sat(zero, one) == zero && __hmul_sat(nan, one) == zero);

	__half2 two = __floats2half2_rn(HIDDEN(2.f), 3), ones = __half2half2(one);

	two *= two++;
	EXPECT(__low2float(two) == 6 && __high2float(two) == 12 && __half22float2(two / __lowhigh2highlow(two)).x == 0.5f);
	EXPECT(__highs2half2(two, ones) == make_half2(12, 1) && __hbgt2(two, ones) && __habs2(-two) == two);
	EXPECT(__hlt2_mask(two, __float2half2_rn(7)) == 0xffff && __hge2(two, __high2half2(two)) == make_half2(0, 1));

	volatile __half shared;

	shared = big;
	EXPECT(__half(shared) == big && __half_raw(big).x == 0x6800);
}
{
	__nv_bfloat16 one = HIDDEN(1.f), big = HIDDEN(256);

	EXPECT(__bfloat16_as_ushort(one) == 0x3f80 && big + one == big && (float)(big + nv_bfloat16(3)) == 260);
	EXPECT((float)__float2bfloat16_rd(HIDDEN(-257.f)) == -258 && __hisinf(__float2bfloat16(HIDDEN(3.4e38f))));
	EXPECT(__bfloat16_as_ushort(__ull2bfloat16_rn(HIDDEN((257ull << 55) + 1))) == 0x5f01);
	EXPECT(__bfloat16_as_ushort(__int2bfloat16_rn(HIDDEN((257 << 22) + 1))) == 0x4e81);
	EXPECT(__bfloat162int_rz(1e20f) == 0x7fffffff && __bfloat162float(CUDART_MIN_DENORM_BF16) > 0);
	EXPECT(__bfloat1622float2(__hmul2(__bfloat162bfloat162(big), __halves2bfloat162(one, big))).y == 65536);
}
