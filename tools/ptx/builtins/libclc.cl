// SPDX-License-Identifier: MIT
//
// Second names for those of libclc's functions that maths.cl replaces but still calls.
//
// This file is linked on its own, between the library and libclc. The library's functions are
// private by then, so the calls here go to libclc.

#define ORIGINAL(T, name, parameters, arguments) \
	__attribute__((overloadable, always_inline)) T libclc_##name parameters \
	{ \
		return name arguments; \
	}
#define UNARY(name) ORIGINAL(float, name, (float x), (x)) ORIGINAL(double, name, (double x), (x))

UNARY(atan)
UNARY(atanpi)
UNARY(cospi)
UNARY(erf)
UNARY(exp)
UNARY(exp2)
UNARY(expm1)
UNARY(sin)
UNARY(sinpi)
UNARY(tan)
UNARY(tanpi)
ORIGINAL(float, sincos, (float x, private float *cosine), (x, cosine))
ORIGINAL(double, sincos, (double x, private double *cosine), (x, cosine))
ORIGINAL(double, rootn, (double x, int n), (x, n))
