/* SPDX-License-Identifier: MIT */
/* The maths library. */
#pragma once
/* Exact functions, as name(float), name(double) and namef(float). */
#define __VNPU_UNARY(name)                                                         \
	__VNPU_DEVICE double name(double x) { return __builtin_##name(x); }               \
	__VNPU_DEVICE float name(float x) { return __builtin_##name##f(x); }              \
	__VNPU_DEVICE float name##f(float x) { return __builtin_##name##f(x); }
#define __VNPU_BINARY(name)                                                        \
	__VNPU_DEVICE double name(double x, double y) { return __builtin_##name(x, y); }  \
	__VNPU_DEVICE float name(float x, float y) { return __builtin_##name##f(x, y); }  \
	__VNPU_DEVICE float name##f(float x, float y) { return __builtin_##name##f(x, y); }
__VNPU_UNARY(sqrt)
__VNPU_UNARY(fabs)
__VNPU_UNARY(floor)
__VNPU_UNARY(ceil)
__VNPU_UNARY(trunc)
__VNPU_UNARY(rint)
__VNPU_UNARY(round)
__VNPU_BINARY(fmin)
__VNPU_BINARY(fmax)
__VNPU_BINARY(copysign)
__VNPU_DEVICE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
__VNPU_DEVICE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
__VNPU_DEVICE float rsqrtf(float x) { return 1 / sqrtf(x); }
__VNPU_DEVICE double rsqrt(double x) { return 1 / sqrt(x); }

/* Elementary functions, in single precision only. */
__VNPU_DEVICE float exp2f(float x) { return __nvvm_ex2_approx_f(x); }
__VNPU_DEVICE float log2f(float x) { return __nvvm_lg2_approx_f(x); }
__VNPU_DEVICE float sinf(float x) { return __nvvm_sin_approx_f(x); }
__VNPU_DEVICE float cosf(float x) { return __nvvm_cos_approx_f(x); }
__VNPU_DEVICE float tanf(float x) { return sinf(x) / cosf(x); }
__VNPU_DEVICE float logf(float x) { return log2f(x) * 0.69314718f; }
__VNPU_DEVICE float expf(float x)
{
	/* What rounding the exponent loses is put back as a factor close to one. */
	double exact = x * 1.4426950408889634;
	float rounded = exact;
	float lost = fabsf(x) < 128 ? exact - rounded : 0;

	return exp2f(rounded) * fmaf(lost, 0.69314718f, 1);
}
__VNPU_DEVICE float __fdividef(float a, float b) { return a / b; }
__VNPU_DEVICE float abs(float x) { return fabs(x); }
__VNPU_DEVICE double abs(double x) { return fabs(x); }
__VNPU_DEVICE bool isnan(float x) { return __builtin_isnan(x); }
__VNPU_DEVICE bool isnan(double x) { return __builtin_isnan(x); }
__VNPU_DEVICE bool isinf(float x) { return __builtin_isinf(x); }
__VNPU_DEVICE bool isinf(double x) { return __builtin_isinf(x); }
__VNPU_DEVICE float __expf(float x) { return expf(x); }
__VNPU_DEVICE float __logf(float x) { return logf(x); }
__VNPU_DEVICE float __log2f(float x) { return log2f(x); }
__VNPU_DEVICE float __sinf(float x) { return sinf(x); }
__VNPU_DEVICE float __cosf(float x) { return cosf(x); }
__VNPU_DEFAULT __VNPU_BOTH float min(float a, float b) { return __builtin_fminf(a, b); }
__VNPU_DEFAULT __VNPU_BOTH float max(float a, float b) { return __builtin_fmaxf(a, b); }
__VNPU_DEFAULT __VNPU_BOTH double min(double a, double b) { return __builtin_fmin(a, b); }
__VNPU_DEFAULT __VNPU_BOTH double max(double a, double b) { return __builtin_fmax(a, b); }
namespace std { using ::abs; using ::sqrt; using ::fabs; using ::isnan; using ::isinf; }
