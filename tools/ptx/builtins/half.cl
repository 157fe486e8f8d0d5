// SPDX-License-Identifier: MIT
//
// The built-in functions of cl_khr_fp16, of which libclc has none. Most round the function of floats.
//
// This is a library of its own, after common.cl, that is linked first and only if a program needs it.
// clang's full header keeps the other overloads of each name declared. That header needs images in
// OpenCL C 3.0, so this file is compiled as 1.2.

#include <opencl-c.h>
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define WIDE(n, x) convert_float##n(x)
#define NARROW(n, x) convert_half##n(x)
#define BITS(n, x) as_ushort##n(x)

// Conversions.

#define SCALAR_TO_HALF(suffix, mode, From, Operand) \
	BUILTIN half convert_half##suffix(From x) \
	{ \
		return as_half(CVT("." #mode, ushort, Operand, (Operand)x)); \
	} \
	EACH_VECTOR(CONVERT_VECTOR, half, suffix, From)
#define FROM_HALF(n, To, how) \
	BUILTIN To##n convert_##To##n##how(half##n x) \
	{ \
		return convert_##To##n##how(WIDE(n, x)); \
	}
#define TO_INTEGER(suffix, mode, To) EACH_WIDTH(FROM_HALF, To, suffix) EACH_WIDTH(FROM_HALF, To, _sat##suffix)
#define TO_REAL(suffix, mode, To) \
	BUILTIN To convert_##To##suffix(half x) \
	{ \
		return x; \
	} \
	EACH_VECTOR(CONVERT_VECTOR, To, suffix, half)
#define INTEGER(T, Operand) EACH_ROUNDING(SCALAR_TO_HALF, T, Operand) EACH_ROUNDING(TO_INTEGER, T)
#define REAL(T) EACH_ROUNDING(SCALAR_TO_HALF, T, T) EACH_ROUNDING(TO_REAL, T)

REAL(float)
REAL(double)
EACH_ROUNDING(TO_REAL, half)
INTEGER(char, int)
INTEGER(uchar, int)
INTEGER(short, int)
INTEGER(ushort, int)
INTEGER(int, int)
INTEGER(uint, uint)
INTEGER(long, long)
INTEGER(ulong, ulong)

// Functions of floats, rounded.

#define FUNCTION(Result, name, parameters, value) \
	BUILTIN Result name parameters \
	{ \
		return value; \
	}
#define OF_X(n, name) FUNCTION(half##n, name, (half##n x), NARROW(n, name(WIDE(n, x))))
#define OF_XY(n, name) FUNCTION(half##n, name, (half##n x, half##n y), NARROW(n, name(WIDE(n, x), WIDE(n, y))))
#define OF_XYZ(n, name) \
	FUNCTION(half##n, name, (half##n x, half##n y, half##n z), NARROW(n, name(WIDE(n, x), WIDE(n, y), WIDE(n, z))))
#define OF_XN(n, name) FUNCTION(half##n, name, (half##n x, int##n y), NARROW(n, name(WIDE(n, x), y)))

#define ROUNDED(n, unused) \
	OF_X(n, acos) OF_X(n, acosh) OF_X(n, acospi) OF_X(n, asin) OF_X(n, asinh) OF_X(n, asinpi) \
	OF_X(n, atan) OF_X(n, atanh) OF_X(n, atanpi) OF_X(n, cbrt) OF_X(n, ceil) OF_X(n, cos) \
	OF_X(n, cosh) OF_X(n, cospi) OF_X(n, degrees) OF_X(n, erf) OF_X(n, erfc) OF_X(n, exp) \
	OF_X(n, exp10) OF_X(n, exp2) OF_X(n, expm1) OF_X(n, floor) OF_X(n, lgamma) OF_X(n, log) \
	OF_X(n, log10) OF_X(n, log1p) OF_X(n, log2) OF_X(n, logb) OF_X(n, radians) OF_X(n, rint) \
	OF_X(n, round) OF_X(n, rsqrt) OF_X(n, sign) OF_X(n, sin) OF_X(n, sinh) OF_X(n, sinpi) \
	OF_X(n, sqrt) OF_X(n, tan) OF_X(n, tanh) OF_X(n, tanpi) OF_X(n, tgamma) OF_X(n, trunc) \
	OF_XY(n, atan2) OF_XY(n, atan2pi) OF_XY(n, fdim) OF_XY(n, fmax) OF_XY(n, fmin) OF_XY(n, fmod) \
	OF_XY(n, hypot) OF_XY(n, max) OF_XY(n, maxmag) OF_XY(n, min) OF_XY(n, minmag) OF_XY(n, pow) \
	OF_XY(n, powr) OF_XY(n, remainder) OF_XY(n, step) \
	OF_XYZ(n, clamp) OF_XYZ(n, mix) OF_XYZ(n, smoothstep) \
	OF_XN(n, ldexp) OF_XN(n, pown) OF_XN(n, rootn) \
	FUNCTION(int##n, ilogb, (half##n x), ilogb(WIDE(n, x)))

EACH_WIDTH(ROUNDED, )

// The forms in which a scalar stands for a vector of copies.
#define WITH_SCALARS(n, unused) \
	FUNCTION(half##n, fmax, (half##n x, half y), fmax(x, (half##n)y)) \
	FUNCTION(half##n, fmin, (half##n x, half y), fmin(x, (half##n)y)) \
	FUNCTION(half##n, max, (half##n x, half y), max(x, (half##n)y)) \
	FUNCTION(half##n, min, (half##n x, half y), min(x, (half##n)y)) \
	FUNCTION(half##n, ldexp, (half##n x, int y), ldexp(x, (int##n)y)) \
	FUNCTION(half##n, step, (half x, half##n y), step((half##n)x, y)) \
	FUNCTION(half##n, clamp, (half##n x, half y, half z), clamp(x, (half##n)y, (half##n)z)) \
	FUNCTION(half##n, mix, (half##n x, half##n y, half z), mix(x, y, (half##n)z)) \
	FUNCTION(half##n, smoothstep, (half x, half y, half##n z), smoothstep((half##n)x, (half##n)y, z))

EACH_VECTOR(WITH_SCALARS, )

// Functions with a second result, which the function of floats leaves in `own`.
#define WITH_SECOND(n, space, name, Second, Own, value, ...) \
	BUILTIN half##n name(__VA_ARGS__, space Second##n *second) \
	{ \
		Own##n own; \
		half##n first = NARROW(n, value); \
		*second = convert_##Second##n(own); \
		return first; \
	}
#define BELOW_ONE 0x1.ffcp-1f
#define SECONDS(n, space) \
	WITH_SECOND(n, space, fract, half, float, \
		    ({ float##n part = fract(WIDE(n, x), &own); part > BELOW_ONE ? BELOW_ONE : part; }), half##n x) \
	WITH_SECOND(n, space, modf, half, float, modf(WIDE(n, x), &own), half##n x) \
	WITH_SECOND(n, space, sincos, half, float, sincos(WIDE(n, x), &own), half##n x) \
	WITH_SECOND(n, space, frexp, int, int, frexp(WIDE(n, x), &own), half##n x) \
	WITH_SECOND(n, space, lgamma_r, int, int, lgamma_r(WIDE(n, x), &own), half##n x) \
	WITH_SECOND(n, space, remquo, int, int, remquo(WIDE(n, x), WIDE(n, y), &own), half##n x, half##n y)

EACH_WIDTH(SECONDS, private)
EACH_WIDTH(SECONDS, global)
EACH_WIDTH(SECONDS, local)

#define GEOMETRY(n) \
	FUNCTION(half, dot, (half##n x, half##n y), dot(WIDE(n, x), WIDE(n, y))) \
	FUNCTION(half, distance, (half##n x, half##n y), distance(WIDE(n, x), WIDE(n, y))) \
	FUNCTION(half, length, (half##n x), length(WIDE(n, x))) \
	OF_X(n, normalize)

GEOMETRY()
GEOMETRY(2)
GEOMETRY(3)
GEOMETRY(4)
OF_XY(3, cross)
OF_XY(4, cross)

// Relations. A scalar gives an int, and a vector gives shorts.

#define TEST_X(n, Truth, name) FUNCTION(Truth##n, name, (half##n x), convert_##Truth##n(name(WIDE(n, x))))
#define TEST_XY(n, Truth, name) \
	FUNCTION(Truth##n, name, (half##n x, half##n y), convert_##Truth##n(name(WIDE(n, x), WIDE(n, y))))
#define RELATIONS(n, Truth) \
	TEST_X(n, Truth, isfinite) TEST_X(n, Truth, isinf) TEST_X(n, Truth, isnan) \
	TEST_XY(n, Truth, isequal) TEST_XY(n, Truth, isnotequal) TEST_XY(n, Truth, islessgreater) \
	TEST_XY(n, Truth, isgreater) TEST_XY(n, Truth, isgreaterequal) TEST_XY(n, Truth, isordered) \
	TEST_XY(n, Truth, isless) TEST_XY(n, Truth, islessequal) TEST_XY(n, Truth, isunordered) \
	FUNCTION(Truth##n, isnormal, (half##n x), isfinite(x) && isgreaterequal(fabs(x), (half##n)HALF_MIN)) \
	FUNCTION(Truth##n, signbit, (half##n x), as_short##n(x) < (short)0)

RELATIONS(, int)
EACH_VECTOR(RELATIONS, short)

// Functions that a float would get wrong, and those that only move bits.

#define SIGN ((ushort)0x8000)
#define OF_BITS(n, name, parameters, bits) FUNCTION(half##n, name, parameters, as_half##n((ushort##n)(bits)))
#define EXACT(n, unused) \
	FUNCTION(half##n, fma, (half##n x, half##n y, half##n z), __builtin_elementwise_fma(x, y, z)) \
	FUNCTION(half##n, mad, (half##n x, half##n y, half##n z), fma(x, y, z)) \
	OF_BITS(n, fabs, (half##n x), BITS(n, x) & (ushort)~SIGN) \
	OF_BITS(n, copysign, (half##n x, half##n y), BITS(n, fabs(x)) | (BITS(n, y) & SIGN)) \
	OF_BITS(n, nan, (ushort##n code), code | (ushort)0x7e00) \
	OF_BITS(n, bitselect, (half##n x, half##n y, half##n z), bitselect(BITS(n, x), BITS(n, y), BITS(n, z))) \
	OF_BITS(n, select, (half##n x, half##n y, short##n z), select(BITS(n, x), BITS(n, y), z)) \
	OF_BITS(n, select, (half##n x, half##n y, ushort##n z), select(BITS(n, x), BITS(n, y), z))

EACH_WIDTH(EXACT, )

#define HALF_OF(bits) as_half((ushort)(bits))
FUNCTION(half, nextafter, (half x, half y), __VNPU_NEXTAFTER(half, x, y, as_ushort, HALF_OF))
EACH_VECTOR(BINARY_VECTOR, nextafter, half, half)

#define SHUFFLE(m, n) \
	OF_BITS(n, shuffle, (half##m x, ushort##n mask), shuffle(BITS(m, x), mask)) \
	OF_BITS(n, shuffle2, (half##m x, half##m y, ushort##n mask), shuffle2(BITS(m, x), BITS(m, y), mask))
#define SHUFFLES(n) SHUFFLE(2, n) SHUFFLE(4, n) SHUFFLE(8, n) SHUFFLE(16, n)

SHUFFLES(2)
SHUFFLES(4)
SHUFFLES(8)
SHUFFLES(16)

// Loads, stores and copies.

#define LOAD(n, space) \
	OF_BITS(n, vload##n, (size_t offset, const space half *p), VECTOR(ushort, n, ((const space Half *)p)[offset * n + i]))
#define STORE(n, space) \
	BUILTIN void vstore##n(half##n x, size_t offset, space half *p) \
	{ \
		_Pragma("unroll") for (int i = 0; i < n; i++) \
			((space Half *)p)[offset * n + i] = BITS(n, x)[i]; \
	}
#define COPIES(n, to, from) \
	FUNCTION(event_t, async_work_group_strided_copy, \
		 (to half##n *dst, const from half##n *src, size_t count, size_t stride, event_t event), \
		 async_work_group_strided_copy((to ushort##n *)dst, (const from ushort##n *)src, count, stride, event)) \
	FUNCTION(event_t, async_work_group_copy, (to half##n *dst, const from half##n *src, size_t count, event_t event), \
		 async_work_group_strided_copy(dst, src, count, 1, event))
#define PREFETCH(n, unused) BUILTIN void prefetch(const global half##n *src, size_t count) {}

EACH_VECTOR(LOAD, constant)
EACH_VECTOR(LOAD, global)
EACH_VECTOR(LOAD, local)
EACH_VECTOR(LOAD, private)
EACH_VECTOR(STORE, global)
EACH_VECTOR(STORE, local)
EACH_VECTOR(STORE, private)
EACH_WIDTH(COPIES, local, global)
EACH_WIDTH(COPIES, global, local)
EACH_WIDTH(PREFETCH, )
