/* SPDX-License-Identifier: MIT */
/* The maths library's algorithms, for the device and the host. vnpu/maths.h gives them CUDA's names. */
#pragma once

#define __VNPU_SMALL __VNPU_BOTH
#define __VNPU_LARGE static __host__ __device__ inline __attribute__((noinline, const, nodebug))

namespace __vnpu {

/* What OpenCL C has built in. */
__VNPU_SMALL double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
__VNPU_SMALL double copysign(double x, double sign) { return __builtin_copysign(x, sign); }
__VNPU_SMALL double fabs(double x) { return __builtin_fabs(x); }
__VNPU_SMALL double floor(double x) { return __builtin_floor(x); }
__VNPU_SMALL double rint(double x) { return __builtin_rint(x); }
__VNPU_SMALL double sqrt(double x) { return __builtin_sqrt(x); }
__VNPU_SMALL double trunc(double x) { return __builtin_trunc(x); }
__VNPU_SMALL double as_double(unsigned long bits) { return __builtin_bit_cast(double, bits); }
__VNPU_SMALL unsigned long as_ulong(double x) { return __builtin_bit_cast(unsigned long, x); }

#include <vnpu/libm/pair.h>
#include <vnpu/libm/exact.h>
#include <vnpu/libm/exponential.h>
#include <vnpu/libm/trigonometric.h>
#include <vnpu/libm/radians.h>
#include <vnpu/libm/gamma.h>
#include <vnpu/libm/error.h>
#include <vnpu/libm/bessel.h>

__VNPU_SMALL double f64_rsqrt(double x) { return 1 / sqrt(x); }

/* The length of a vector, or its reciprocal. An infinite element outweighs a NaN. */
template <class Real> __VNPU_SMALL double length(int count, const Real *elements, bool is_reciprocal)
{
	double greatest = 0;
	Pair squares = single(0);

	for (int i = 0; i < count; i++)
		greatest = __builtin_fmax(greatest, fabs(elements[i]));
	if (greatest == __VNPU_INFINITY)
		return is_reciprocal ? 0 : greatest;

	/* The squares must neither overflow nor underflow. */
	double factor = greatest > 0x1p400 ? 0x1p-600 : greatest < 0x1p-400 ? 0x1p600 : 1;

	for (int i = 0; i < count; i++)
		squares = add(squares, product(elements[i] * factor, elements[i] * factor));
	if (!is_reciprocal)
		return sqrt(squares.high) / factor;
	return squares.high == 0 ? __VNPU_INFINITY : divide(single(1), square_root(squares)).high * factor;
}

/* The two commonest functions of floats are quicker in single precision than through doubles. */

__VNPU_SMALL float f32_exp(float x)
{
	const float rounder = 0x1.8p23f;
	float bounded = x > 89 ? 89 : x < -104 ? -104 : x;
	float rounded = __builtin_fmaf(bounded, 1.442695f, rounder), n = rounded - rounder;
	float r = __builtin_fmaf(n, 1.9046543e-9f, __builtin_fmaf(n, -0.6931472f, bounded));
	float series = 1.f / 5040;
	const float coefficients[] = { 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1, 1 };

	for (float coefficient : coefficients)
		series = __builtin_fmaf(series, r, coefficient);

	/* In two factors, so that subnormal and infinite results come out. */
	int exponent = __builtin_bit_cast(unsigned, rounded) - __builtin_bit_cast(unsigned, rounder);
	unsigned first = (exponent >> 1) + 127, second = exponent - first + 254;

	return series * __builtin_bit_cast(float, first << 23) * __builtin_bit_cast(float, second << 23);
}

__VNPU_SMALL float f32_log(float x)
{
	/* x = 2^n * (1 + f), where 1 + f is between sqrt(1/2) and sqrt(2). */
	bool is_subnormal = x < 0x1p-126f;
	unsigned bits = __builtin_bit_cast(unsigned, is_subnormal ? x * 0x1p23f : x);
	int exponent = (int)(bits - __builtin_bit_cast(unsigned, 0.70710677f)) >> 23;
	float f = __builtin_bit_cast(float, bits - ((unsigned)exponent << 23)) - 1, n = exponent - (is_subnormal ? 23 : 0);

	/* log(1 + f) = 2 atanh(s). The first part of ln 2 is short, so that its product is exact. */
	float s = f / (2 + f), z = s * s, half_square = f * f / 2;
	float series = z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7 + z * (2.f / 9))));
	float value = n * 0.693359375f + (f - (half_square - (s * (half_square + series) - n * 2.1219444e-4f)));

	return x > 0 && x < __builtin_inff() ? value : x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x;
}

} /* namespace __vnpu */
