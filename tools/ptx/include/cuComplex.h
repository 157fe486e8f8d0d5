/* SPDX-License-Identifier: MIT */
/* Complex numbers, for C and C++ on the host and the device. */
#pragma once

#include <vector_functions.h>

typedef float2 cuFloatComplex;
typedef double2 cuDoubleComplex;
typedef cuFloatComplex cuComplex;

/* The greater of |x| and |y|, by which both are divided so that their squares stay in range. */
#define __VNPU_SCALE(f, z) __builtin_fmax##f(__builtin_fabs##f(z.x), __builtin_fabs##f(z.y))

#define __VNPU_COMPLEX(Complex, Real, f)                                           \
	__VNPU_BOTH Complex make_##Complex(Real real, Real imaginary) { return make_##Real##2(real, imaginary); } \
	__VNPU_BOTH Real cuCreal##f(Complex z) { return z.x; }                     \
	__VNPU_BOTH Real cuCimag##f(Complex z) { return z.y; }                     \
	__VNPU_BOTH Complex cuConj##f(Complex z) { return make_##Complex(z.x, -z.y); } \
	__VNPU_BOTH Complex cuCadd##f(Complex a, Complex b) { return make_##Complex(a.x + b.x, a.y + b.y); } \
	__VNPU_BOTH Complex cuCsub##f(Complex a, Complex b) { return make_##Complex(a.x - b.x, a.y - b.y); } \
	__VNPU_BOTH Complex cuCmul##f(Complex a, Complex b)                        \
	{                                                                          \
		return make_##Complex(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); \
	}                                                                          \
	__VNPU_BOTH Complex cuCfma##f(Complex a, Complex b, Complex c) { return cuCadd##f(cuCmul##f(a, b), c); } \
	__VNPU_BOTH Complex cuCdiv##f(Complex a, Complex b)                        \
	{                                                                          \
		Real scale = __VNPU_SCALE(f, b), x = b.x / scale, y = b.y / scale, square = x * x + y * y; \
		Complex z = cuCmul##f(make_##Complex(a.x / scale, a.y / scale), make_##Complex(x, -y)); \
		return make_##Complex(z.x / square, z.y / square);                 \
	}                                                                          \
	__VNPU_BOTH Real cuCabs##f(Complex z)                                      \
	{                                                                          \
		Real scale = __VNPU_SCALE(f, z), x = z.x / scale, y = z.y / scale; \
		if (scale == 0 || __builtin_isinf(scale))                          \
			return __builtin_fabs##f(z.x) + __builtin_fabs##f(z.y);    \
		return scale * __builtin_sqrt##f(x * x + y * y);                   \
	}
__VNPU_COMPLEX(cuFloatComplex, float, f)
__VNPU_COMPLEX(cuDoubleComplex, double, )
#undef __VNPU_COMPLEX
#undef __VNPU_SCALE

__VNPU_BOTH cuComplex make_cuComplex(float real, float imaginary) { return make_float2(real, imaginary); }
__VNPU_BOTH cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex z) { return make_double2(z.x, z.y); }
__VNPU_BOTH cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex z) { return make_float2((float)z.x, (float)z.y); }
