/* SPDX-License-Identifier: MIT */
/*
 * Arithmetic on a 16-bit floating-point type and on its pairs. See all.h.
 *
 * A float has more than twice the digits, so a sum, product, quotient or root that is computed as a
 * float and rounded again is still correctly rounded.
 */

/* A function of single numbers, and the function of pairs that applies it to each element. */
#define __VNPU_UNARY(qualifiers, one, two, value)                                  \
	qualifiers __VNPU_ONE one(__VNPU_ONE a) { return value; }                  \
	qualifiers __VNPU_TWO two(__VNPU_TWO a) { return { one(a.x), one(a.y) }; }
#define __VNPU_BINARY(one, two, value)                                             \
	__VNPU_BOTH __VNPU_ONE one(__VNPU_ONE first, __VNPU_ONE second)            \
	{                                                                          \
		float a = first, b = second;                                       \
		return value;                                                      \
	}                                                                          \
	__VNPU_BOTH __VNPU_TWO two(__VNPU_TWO a, __VNPU_TWO b) { return { one(a.x, b.x), one(a.y, b.y) }; }
#define __VNPU_SATURATED(x) ((x) > 1 ? 1.f : (x) > 0 ? (x) : 0.f)
#define __VNPU_ROUNDED_FORMS(name, value)                                          \
	__VNPU_BINARY(name, name##2, value)                                        \
	__VNPU_BINARY(name##_rn, name##2_rn, value)                                \
	__VNPU_BINARY(name##_sat, name##2_sat, __VNPU_SATURATED(value))

/* -0 is less than +0. Without _nan, a number is preferred to NaN. */
#define __VNPU_EXTREME(name, relation)                                             \
	__VNPU_BINARY(name, name##2, b != b || a relation b || (a == b && second.__bits relation first.__bits) ? a : b) \
	__VNPU_BINARY(name##_nan, name##2_nan, a != a || b != b ? a + b : (float)name(first, second))

__VNPU_UNARY(__VNPU_BOTH, __habs, __habs2, __VNPU_NAME(__ushort_as_, )(a.__bits & 0x7fff))
__VNPU_UNARY(__VNPU_BOTH, __hneg, __hneg2, __VNPU_NAME(__ushort_as_, )(a.__bits ^ 0x8000))
__VNPU_ROUNDED_FORMS(__hadd, a + b)
__VNPU_ROUNDED_FORMS(__hsub, a - b)
__VNPU_ROUNDED_FORMS(__hmul, a * b)
__VNPU_BINARY(__hdiv, __h2div, a / b)
__VNPU_EXTREME(__hmax, >)
__VNPU_EXTREME(__hmin, <)

/* Of pairs, a comparison gives 1.0 or 0.0 for each element, a mask, or whether it holds for both. */
#define __VNPU_COMPARISON(name, holds)                                             \
	__VNPU_BOTH bool __h##name(__VNPU_ONE first, __VNPU_ONE second)            \
	{                                                                          \
		float a = first, b = second;                                       \
		return holds;                                                      \
	}                                                                          \
	__VNPU_BOTH __VNPU_TWO __h##name##2(__VNPU_TWO a, __VNPU_TWO b)            \
	{                                                                          \
		return { (float)__h##name(a.x, b.x), (float)__h##name(a.y, b.y) }; \
	}                                                                          \
	__VNPU_BOTH unsigned __h##name##2_mask(__VNPU_TWO a, __VNPU_TWO b)         \
	{                                                                          \
		return 0xffffu * __h##name(a.x, b.x) | 0xffff0000u * __h##name(a.y, b.y); \
	}                                                                          \
	__VNPU_BOTH bool __hb##name##2(__VNPU_TWO a, __VNPU_TWO b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }

/* With a `u`, it also holds if either operand is NaN. */
#define __VNPU_RELATION(name, holds) __VNPU_COMPARISON(name, holds) __VNPU_COMPARISON(name##u, holds || a != a || b != b)
__VNPU_RELATION(eq, a == b)
__VNPU_RELATION(ne, a < b || a > b)
__VNPU_RELATION(lt, a < b)
__VNPU_RELATION(le, a <= b)
__VNPU_RELATION(gt, a > b)
__VNPU_RELATION(ge, a >= b)

__VNPU_BOTH bool __hisnan(__VNPU_ONE a) { return __hneu(a, a); }
__VNPU_BOTH __VNPU_TWO __hisnan2(__VNPU_TWO a) { return __hneu2(a, a); }
__VNPU_BOTH int __hisinf(__VNPU_ONE a) { return __habs(a).__bits != __VNPU_FORMAT::infinity ? 0 : a.__bits >> 15 ? -1 : 1; }

/* Operators. Programs that must build for old GPUs define their own, which then win. */

#define __VNPU_OPERATOR(T, symbol, function)                                       \
	__VNPU_DEFAULT __VNPU_BOTH T operator symbol(const T &a, const T &b) { return function(a, b); } \
	__VNPU_DEFAULT __VNPU_BOTH T &operator symbol##=(T &a, const T &b) { return a = function(a, b); }
#define __VNPU_STEP(T, symbol, function, one)                                      \
	__VNPU_DEFAULT __VNPU_BOTH T &operator symbol(T &a) { return a = function(a, one); } \
	__VNPU_DEFAULT __VNPU_BOTH T operator symbol(T &a, int) { T before = a; a = function(a, one); return before; }
#define __VNPU_TEST(T, symbol, function) \
	__VNPU_DEFAULT __VNPU_BOTH bool operator symbol(const T &a, const T &b) { return function(a, b); }
#define __VNPU_OPERATORS(T, n, all, divide, one)                                   \
	__VNPU_OPERATOR(T, +, __hadd##n) __VNPU_OPERATOR(T, -, __hsub##n)          \
	__VNPU_OPERATOR(T, *, __hmul##n) __VNPU_OPERATOR(T, /, divide)             \
	__VNPU_STEP(T, ++, __hadd##n, one) __VNPU_STEP(T, --, __hsub##n, one)      \
	__VNPU_TEST(T, ==, all##eq##n) __VNPU_TEST(T, !=, all##neu##n)             \
	__VNPU_TEST(T, <, all##lt##n) __VNPU_TEST(T, <=, all##le##n)               \
	__VNPU_TEST(T, >, all##gt##n) __VNPU_TEST(T, >=, all##ge##n)               \
	__VNPU_DEFAULT __VNPU_BOTH T operator+(const T &a) { return a; }           \
	__VNPU_DEFAULT __VNPU_BOTH T operator-(const T &a) { return __hneg##n(a); }
__VNPU_OPERATORS(__VNPU_ONE, , __h, __hdiv, __VNPU_ONE(1.f))
__VNPU_OPERATORS(__VNPU_TWO, 2, __hb, __h2div, __VNPU_TWO(1.f, 1.f))

/* The rest is for the device alone. */
#ifdef __CUDA__
#define __VNPU_FMA(suffix, value)                                                  \
	__VNPU_DEVICE __VNPU_ONE __hfma##suffix(__VNPU_ONE a, __VNPU_ONE b, __VNPU_ONE c) \
	{                                                                          \
		__asm__("fma.rn." __VNPU_PTX " %0, %1, %2, %0;" : "+h"(c.__bits) : "h"(a.__bits), "h"(b.__bits)); \
		return value;                                                      \
	}                                                                          \
	__VNPU_DEVICE __VNPU_TWO __hfma2##suffix(__VNPU_TWO a, __VNPU_TWO b, __VNPU_TWO c) \
	{                                                                          \
		return { __hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y) }; \
	}
__VNPU_FMA(, c)
__VNPU_FMA(_sat, __VNPU_SATURATED((float)c))
__VNPU_FMA(_relu, __hmax_nan(c, __VNPU_ONE(0.f)))

/* a * b + c, as complex numbers. */
__VNPU_DEVICE __VNPU_TWO __hcmadd(__VNPU_TWO a, __VNPU_TWO b, __VNPU_TWO c)
{
	return { __hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y)) };
}

#define __VNPU_MATHS(name) __VNPU_UNARY(__VNPU_DEFAULT __VNPU_DEVICE, h##name, h2##name, name##f(a))
__VNPU_MATHS(ceil)
__VNPU_MATHS(cos)
__VNPU_MATHS(exp)
__VNPU_MATHS(exp10)
__VNPU_MATHS(exp2)
__VNPU_MATHS(floor)
__VNPU_MATHS(log)
__VNPU_MATHS(log10)
__VNPU_MATHS(log2)
__VNPU_MATHS(rint)
__VNPU_MATHS(rsqrt)
__VNPU_MATHS(sin)
__VNPU_MATHS(sqrt)
__VNPU_MATHS(tanh)
__VNPU_MATHS(trunc)
__VNPU_UNARY(__VNPU_DEVICE, hrcp, h2rcp, 1 / (float)a)

#define __VNPU_ATOMIC_ADD(T, count, Bits, constraint)                              \
	__VNPU_SCOPES(T, atomicAdd, (T *at, T value),                              \
		Bits bits = __builtin_bit_cast(Bits, value);                       \
		__asm__ volatile("atom.add.noftz." __VNPU_PTX count " %0, [%1], %0;" : "+" constraint(bits) : "l"(at) : "memory"); \
		return __builtin_bit_cast(T, bits))
__VNPU_ATOMIC_ADD(__VNPU_ONE, "", unsigned short, "h")
__VNPU_ATOMIC_ADD(__VNPU_TWO, "x2", unsigned, "r")
#endif

#undef __VNPU_BINARY
#undef __VNPU_UNARY
