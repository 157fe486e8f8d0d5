// SPDX-License-Identifier: MIT
// The intrinsics and small headers, each on values that tell it from its neighbours.

#include <cuComplex.h>
#include <cuda_pipeline.h>
#include <math_constants.h>

#include "expect.cuh"

static_assert(alignof(char4) == 4 && alignof(short2) == 4 && alignof(float2) == 8, "");
static_assert(alignof(float3) == 4 && alignof(double4) == 16 && sizeof(long3) == 24, "");
static_assert(dim3(5, 6).y == 6 && dim3(5, 6).z == 1 && uint3(dim3(7)).x == 7, "");

TEST(places)
{
	dim3 block = blockDim;
	uint3 thread = threadIdx;
	auto grid = gridDim;

	EXPECT(block.x == 16 && block.y == 4 && block.z == 1 && grid.x == 1 && blockIdx.x == 0);
	EXPECT(thread.y * 16 + thread.x == RANK && warpSize == 32);
}

TEST(integers)
{
	int minus = HIDDEN(-3);
	unsigned high = HIDDEN(0x80000001u);

	EXPECT(min(minus, 1) == -3 && min(minus, 1u) == 1 && max(1ul, (long)minus) == -3ul);
	EXPECT(llmin(minus, 1) == -3 && ullmax(minus, 1) == -3ull && umin(minus, 1) == 1);
	EXPECT(abs(minus) == 3 && llabs(minus * (1ll << 40)) == 3ll << 40 && abs(-0.5f) == 0.5f);
	EXPECT(__brevll(high) == 0x8000000100000000 && __clzll(high) == 32 && __ffsll(2ll * high) == 2);
	EXPECT(__mul64hi(minus, 1ll << 62) == -1 && __umul64hi(minus, 1ull << 62) == (1ull << 62) - 1);
	EXPECT(__hadd(minus, 0) == -2 && __rhadd(minus, 0) == -1 && __hadd(0x7fffffff, 0x7fffffff) == 0x7fffffff);
	EXPECT(__uhadd(high, high + 1) == high && __urhadd(high, high + 1) == high + 1);
	EXPECT(__sad(minus, 4, 10) == 17 && __usad(1, high, 1) == high);
	EXPECT(__funnelshift_l(high, 4, 33) == 9 && __funnelshift_lc(high, 4, 33) == high);
	EXPECT(__funnelshift_r(4, high, 33) == 0x80000002 && __funnelshift_rc(4, high, 33) == high);
	EXPECT(__fns(high | 8, 0, 2) == 3 && __fns(high | 8, 4, 1) == 31 && __fns(high | 8, 30, -2) == 0);
	EXPECT(__fns(high, 1, 2) == ~0u && __fns(high, 31, 0) == 31 && __fns(high, 30, 0) == ~0u);
	EXPECT(__dp4a(minus, 0x01010102, 100) == 91 && __dp4a(high, 0x02000003u, 1u) == 260);
	EXPECT(__dp2a_lo(make_short2(minus, 2), make_char4(1, 10, 100, -1), 0) == 17);
	EXPECT(__dp2a_hi(make_short2(minus, 2), make_char4(1, 10, 100, -1), 0) == -302);
}

TEST(simd_in_a_word)
{
	unsigned a = HIDDEN(0x807f01ffu), b = HIDDEN(0xff0202feu);

	EXPECT(__vadd4(a, b) == 0x7f8103fd && __vadd2(a, b) == 0x7f8104fd && __vsub4(a, b) == 0x817dff01);
	EXPECT(__vaddss4(a, b) == 0x807f03fd && __vaddus4(a, b) == 0xff8103ff && __vaddss2(a, b) == 0x800004fd);
	EXPECT(__vsubss4(b, a) == 0x7f8301ff && __vsubus4(a, b) == 0x007d0001 && __vsubus2(b, a) == 0x7e8300ff);
	EXPECT(__vabs4(a) == 0x807f0101 && __vabsss4(a) == 0x7f7f0101 && __vabs2(a) == 0x7f8101ff);
	EXPECT(__vneg4(a) == 0x8081ff01 && __vnegss4(a) == 0x7f81ff01);
	EXPECT(__vavgs4(a, b) == 0xbf4102fe && __vavgu4(a, b) == 0xc04102ff && __vhaddu4(a, b) == 0xbf4001fe);
	EXPECT(__vabsdiffs4(a, b) == 0x7f7d0101 && __vabsdiffu2(a, 0) == a);
	EXPECT(__vsads4(a, 0) == 257 && __vsadu4(a, 0) == 511);
	EXPECT(__vmaxs4(a, 0) == 0x007f0100 && __vminu4(a, b) == 0x800201fe && __vmins2(a, 0) == 0x807f0000);
	EXPECT(__vcmpeq4(a, 0x7f00ff) == 0x00ff00ff && __vsetne2(a, 0x1ff) == 0x10000);
	EXPECT(__vcmplts4(a, 0) == 0xff0000ff && __vcmpgeu4(a, 0x80808080) == 0xff0000ff);
	EXPECT(__vsetgts4(a, 0x01010101) == 0x00010000 && __vsetleu4(a, 0x7f7f7f7f) == 0x00010100);
}

TEST(rounding)
{
	float x = HIDDEN(-2.5f), one = HIDDEN(1.f), tiny = 0x1p-30f, above = 1 + 0x1p-23f, below = 1 - 0x1p-24f;
	double two = HIDDEN(2.);

	EXPECT(__float2int_rn(x) == -2 && __float2int_rd(x) == -3 && __float2ll_ru(-x) == 3 && __float2uint_rz(x) == 0);
	EXPECT(__double2int_rz(x) == -2 && __double2ull_ru(-x) == 3 && __double2uint_rn(1e30 * two) == ~0u);
	EXPECT(__int2float_ru(HIDDEN(0x1000001)) == 0x1000002 && __ull2float_rz(HIDDEN(~0ull)) == 0x1p64f * below);
	EXPECT(__ll2double_rd(HIDDEN(-(1ll << 53) - 1)) == -0x1p53 - 2 && __double2float_ru(two / 2 + tiny) == above);
	EXPECT(__fadd_ru(one, tiny) == above && __fadd_rd(one, tiny) == 1 && __fsub_rz(one, tiny) == below);
	EXPECT(__fsub_rn(one, tiny) == 1 && __fmul_ru(above * one, above) == 1 + 0x3p-23f);
	EXPECT(__fmaf_ru(one, tiny, 1) == above && __fmaf_ieee_rd(one, -tiny, 1) == below);
	EXPECT(__fdiv_rd(one, 3) < __frcp_ru(3 * one) && __fsqrt_rz(two) < __fsqrt_ru(two));
	EXPECT(__ddiv_rd(two, 3) < __ddiv_ru(two, 3) && __dsqrt_rd(two) < __dsqrt_ru(two) && __drcp_rn(two) == 0.5);
	EXPECT(__dadd_ru(two, 1e-30) > 2 && __dsub_rd(two, 1e-30) < 2 && __fma_rz(two, -1e-30, 1) < 1);
	EXPECT(__fmul_rn(above * one, above) - (1 + 0x1p-22f) == 0 && __dmul_rn(two, 3) == 6);
	EXPECT(__double2hiint(two) == 0x40000000 && __double2loint(__hiloint2double(HIDDEN(1), -7)) == -7);
}

TEST(overloads)
{
	float x = HIDDEN(4.f);

	static_assert(sizeof(sqrt(x)) == 4 && sizeof(sqrt(4)) == 8 && sizeof(pow(x, 2)) == 8, "");
	static_assert(sizeof(min(x, x)) == 4 && sizeof(max(x, 1.)) == 8 && sizeof(fma(x, x, 1)) == 8, "");
	EXPECT(sqrt(HIDDEN(4)) == 2 && rsqrt(HIDDEN(4)) == 0.5 && pow(HIDDEN(10), 15) == 1e15 && !isnan(1));
	EXPECT(max(x + 0.5f, 0) == 4.5f && min(sizeof(x), HIDDEN(9)) == 4 && max((char)-1, HIDDEN(-2l)) == -1);
	EXPECT(cbrt(x * 16.) == 4 && log10(x * 250.) == 3 && exp10(x + 18.) == 1e22 && tgamma(x + 16.) == 121645100408832000.);
	EXPECT(__powf(x, 1.5f) == 8 && isnan(__powf(-x, 3)) && __fdividef(x, 8) == 0.5f && fdividef(x, 2) == 2);
	EXPECT(CUDART_PI_F == acosf(3 - x) && CUDART_LN2 == log(x / 2.) && isnan(CUDART_NAN_F) && isinf(CUDART_INF));
}

TEST(complex_numbers)
{
	cuComplex a = make_cuComplex(HIDDEN(3e30f), 4e30f), i = make_cuFloatComplex(0, 1);
	cuDoubleComplex b = make_cuDoubleComplex(HIDDEN(1.), 2), product = cuCmul(b, cuCadd(b, cuConj(b)));

	EXPECT(fabsf(cuCabsf(a) / 5e30f - 1) < 1e-6f && cuCabs(cuCsub(b, b)) == 0);
	EXPECT(fabsf(cuCimagf(cuCdivf(cuCmulf(a, i), a)) - 1) < 1e-6f);
	EXPECT(cuCreal(product) == 2 && cuCimag(product) == 4 && cuCfma(b, b, b).x == -2 && cuCdiv(product, b).x == 2);
}

TEST(warps)
{
	int are_alike;

	EXPECT(__match_any_sync(~0u, LANE % 2) == 0x55555555u << LANE % 2);
	EXPECT(__match_any_sync(~0u, LANE / 16 * 1e300) == 0xffffu << LANE / 16 * 16);
	EXPECT(__match_all_sync(~0u, 1.f, &are_alike) == ~0u && are_alike);
	EXPECT(__match_all_sync(~0u, (long)LANE << 32, &are_alike) == 0 && !are_alike);
	EXPECT(__reduce_add_sync(~0u, LANE) == 496 && __reduce_min_sync(~0u, 3 - (int)LANE) == -28);
	EXPECT(__reduce_max_sync(~0u, 3 - LANE) == ~0u && __reduce_xor_sync(~0u, 1u << LANE) == ~0u);
	EXPECT(__reduce_or_sync(~0u, LANE) == 31 && __reduce_and_sync(~0u, LANE | 64) == 64);
	EXPECT(__shfl_xor(LANE * 0.5, 1) == (LANE ^ 1) * 0.5);
	EXPECT(__shfl(LANE, 3, 8) == LANE / 8 * 8 + 3);
	EXPECT(__ballot(LANE < 3) == 7);
	EXPECT(__any(LANE == 3) > __all(LANE == 3));

	long long before = clock64();

	__nanosleep(100);
	EXPECT(clock64() > before && clock() > 0);
}

__device__ unsigned short shorts[2];
__device__ float real;
__device__ long long least;
__constant__ int4 table[2] = { { 1, 2, 3, 4 }, { 5, 6, 7, 8 } };

TEST(atomics)
{
	__shared__ unsigned count;

	if (!RANK)
		count = 0;
	__syncthreads();
	atomicInc_block(&count, 9);
	atomicMin_system(&least, -(long long)RANK << 32);
	EXPECT(__syncthreads_count(atomicCAS(&shorts[1], 0, RANK + 1) == 0) == 1);
	EXPECT(__syncthreads_count(atomicExch(&real, 1.5f) == 1.5f) == 63);
	EXPECT(count == 4 && least == -(63ll << 32) && shorts[0] == 0 && shorts[1]);
}

TEST(memory)
{
	__shared__ int4 tile[64];
	int4 *own = &tile[RANK];

	__pipeline_memcpy_async(own, &table[1], 16, 6);
	__pipeline_commit();
	__pipeline_wait_prior(0);
	EXPECT(own->y == 6 && own->z == 7 && own->w == 0);
	EXPECT(__isShared(own + verdict->zero) && !__isGlobal(own + verdict->zero) && __isGlobal(verdict));
	EXPECT(__cvta_shared_to_generic((unsigned)__cvta_generic_to_shared(own)) == own);
	__stcg(&own->x, 2u);
	__stwt(&own->y, 3);
	EXPECT(__ldcg(own).x == 2 && __ldcv(&own->y) == 3 && __ldg(&verdict->zero) == 0);
	memset(own, 1, HIDDEN(5));
	memcpy(&own->z, own, HIDDEN(8));
	EXPECT(own->z == 0x01010101 && own->w == 1);
}
