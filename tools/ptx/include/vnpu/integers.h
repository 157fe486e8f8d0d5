/* SPDX-License-Identifier: MIT */
/* Integer functions and intrinsics. */
#pragma once

/* With operands of both signs, the comparison is unsigned. */
#define __VNPU_EXTREMES(Result, A, B)                                              \
	__VNPU_DEFAULT __VNPU_BOTH Result min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
	__VNPU_DEFAULT __VNPU_BOTH Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define __VNPU_SIGNS(T)                                                            \
	__VNPU_EXTREMES(T, T, T)                                                   \
	__VNPU_EXTREMES(unsigned T, unsigned T, unsigned T)                        \
	__VNPU_EXTREMES(unsigned T, unsigned T, T)                                 \
	__VNPU_EXTREMES(unsigned T, T, unsigned T)
__VNPU_SIGNS(int)
__VNPU_SIGNS(long)
__VNPU_SIGNS(long long)
#undef __VNPU_SIGNS
#undef __VNPU_EXTREMES

#define __VNPU_EXTREMES(prefix, T)                                                 \
	__VNPU_DEFAULT __VNPU_BOTH T prefix##min(T a, T b) { return min(a, b); }   \
	__VNPU_DEFAULT __VNPU_BOTH T prefix##max(T a, T b) { return max(a, b); }
__VNPU_EXTREMES(u, unsigned)
__VNPU_EXTREMES(ll, long long)
__VNPU_EXTREMES(ull, unsigned long long)
#undef __VNPU_EXTREMES

/* The least number is its own absolute value. */
__VNPU_DEVICE int abs(int x) { return x < 0 ? -(unsigned)x : x; }
__VNPU_DEVICE long abs(long x) { return x < 0 ? -(unsigned long)x : x; }
__VNPU_DEVICE long long abs(long long x) { return abs((long)x); }
__VNPU_DEVICE long labs(long x) { return abs(x); }
__VNPU_DEVICE long long llabs(long long x) { return abs(x); }

/* Bits. */

__VNPU_DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }
__VNPU_DEVICE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__VNPU_DEVICE int __clz(int x) { return __builtin_clzg((unsigned)x, 32); }
__VNPU_DEVICE int __clzll(long long x) { return __builtin_clzg((unsigned long long)x, 64); }
__VNPU_DEVICE int __ffs(int x) { return __builtin_ffs(x); }
__VNPU_DEVICE int __ffsll(long long x) { return __builtin_ffsll(x); }
__VNPU_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__VNPU_DEVICE unsigned long long __brevll(unsigned long long x) { return __builtin_bitreverse64(x); }
__VNPU_DEVICE unsigned __byte_perm(unsigned a, unsigned b, unsigned pick) { return __nvvm_prmt(a, b, pick & 0x7777); }

/* The place of the nth set bit from `base` on: upwards, or downwards if n is negative. */
__VNPU_DEVICE unsigned __fns(unsigned bits, unsigned base, int n)
{
	if (n == 0)
		return bits >> base & 1 ? base : ~0u;
	unsigned ahead = n > 0 ? bits >> base : __brev(bits) >> (31 - base);

	for (unsigned left = abs(n); left > 1 && ahead; left--)
		ahead &= ahead - 1;
	return !ahead ? ~0u : n > 0 ? base + (__ffs(ahead) - 1) : base - (__ffs(ahead) - 1);
}

/* Shifts of high:low. The count wraps at 32, or with `c` is clamped to 32. */
#define __VNPU_FUNNEL(suffix, count)                                               \
	__VNPU_DEVICE unsigned __funnelshift_l##suffix(unsigned low, unsigned high, unsigned by) \
	{                                                                          \
		return ((unsigned long)high << 32 | low) << (count) >> 32;         \
	}                                                                          \
	__VNPU_DEVICE unsigned __funnelshift_r##suffix(unsigned low, unsigned high, unsigned by) \
	{                                                                          \
		return ((unsigned long)high << 32 | low) >> (count);               \
	}
__VNPU_FUNNEL(, by & 31)
__VNPU_FUNNEL(c, min(by, 32u))
#undef __VNPU_FUNNEL

/* Arithmetic. */

__VNPU_DEVICE int __mul24(int a, int b) { return __nvvm_mul24_i(a, b); }
__VNPU_DEVICE unsigned __umul24(unsigned a, unsigned b) { return __nvvm_mul24_ui(a, b); }
__VNPU_DEVICE int __mulhi(int a, int b) { return __nvvm_mulhi_i(a, b); }
__VNPU_DEVICE unsigned __umulhi(unsigned a, unsigned b) { return __nvvm_mulhi_ui(a, b); }
__VNPU_DEVICE long long __mul64hi(long long a, long long b) { return __nvvm_mulhi_ll(a, b); }
__VNPU_DEVICE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __nvvm_mulhi_ull(a, b); }
__VNPU_DEVICE int __hadd(int a, int b) { return (a & b) + ((a ^ b) >> 1); }
__VNPU_DEVICE int __rhadd(int a, int b) { return (a | b) - ((a ^ b) >> 1); }
__VNPU_DEVICE unsigned __uhadd(unsigned a, unsigned b) { return (a & b) + ((a ^ b) >> 1); }
__VNPU_DEVICE unsigned __urhadd(unsigned a, unsigned b) { return (a | b) - ((a ^ b) >> 1); }
__VNPU_DEVICE unsigned __sad(int a, int b, unsigned sum) { return sum + max(a, b) - min(a, b); }
__VNPU_DEVICE unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + max(a, b) - min(a, b); }

/* Dot products of the bytes of `b` with the bytes or the halves of `a`, as words or as vectors. */
#define __VNPU_DOT(name, instruction, T, A, B)                                     \
	__VNPU_DEVICE T name(T a, T b, T sum)                                      \
	{                                                                          \
		__asm__(instruction " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b)); \
		return sum;                                                        \
	}                                                                          \
	__VNPU_DEVICE T name(A a, B b, T sum) { return name(__builtin_bit_cast(T, a), __builtin_bit_cast(T, b), sum); }
__VNPU_DOT(__dp4a, "dp4a.s32.s32", int, char4, char4)
__VNPU_DOT(__dp4a, "dp4a.u32.u32", unsigned, uchar4, uchar4)
__VNPU_DOT(__dp2a_lo, "dp2a.lo.s32.s32", int, short2, char4)
__VNPU_DOT(__dp2a_lo, "dp2a.lo.u32.u32", unsigned, ushort2, uchar4)
__VNPU_DOT(__dp2a_hi, "dp2a.hi.s32.s32", int, short2, char4)
__VNPU_DOT(__dp2a_hi, "dp2a.hi.u32.u32", unsigned, ushort2, uchar4)
#undef __VNPU_DOT
