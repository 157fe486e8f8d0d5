/* SPDX-License-Identifier: MIT */
/*
 * CUDA's maths library. Each function has three forms, such as sin(double), sin(float) and
 * sinf(float), and takes integers as doubles. Most functions of floats round that of doubles.
 */
#pragma once

#include <vnpu/conversions.h>
#include <vnpu/libm.h>

/* A template's parameter that removes it from overloading unless the condition holds. */
template <bool> struct __vnpu_only_if {};
template <> struct __vnpu_only_if<true> { typedef int type; };
#define __VNPU_ONLY_IF(...) typename __vnpu_only_if<(__VA_ARGS__)>::type = 0

/*
 * The C library's functions get overloads for the device. CUDA's own serve the host too, unless its C
 * library has them.
 */
#define __VNPU_C __VNPU_DEVICE
#define __VNPU_C_TEMPLATE __VNPU_DEVICE
#define __VNPU_OWN __VNPU_DEFAULT __VNPU_BOTH
#define __VNPU_OWN_TEMPLATE __VNPU_BOTH

/* The three forms. `parameters(T)` lists the parameters for a type. */
#define __VNPU_FORMS(kind, name, parameters, of_doubles, of_floats)                \
	kind double name parameters(double) { return of_doubles; }                 \
	kind float name parameters(float) { return of_floats; }                    \
	kind float name##f parameters(float) { return of_floats; }
#define __VNPU_X(T) (T x)
#define __VNPU_XY(T) (T x, T y)
#define __VNPU_XYZ(T) (T x, T y, T z)
#define __VNPU_XYZW(T) (T x, T y, T z, T w)
#define __VNPU_XN(T) (T x, int n)
#define __VNPU_X_LONG(T) (T x, long n)
#define __VNPU_NX(T) (int n, T x)
#define __VNPU_X_OUT(T) (T x, T *second)
#define __VNPU_X_INT(T) (T x, int *second)
#define __VNPU_XY_INT(T) (T x, T y, int *second)
#define __VNPU_ARRAY(T) (int count, const T *elements)

#define __VNPU_OF_INTEGER(qualifiers, Result, name)                                \
	template <class Integer, __VNPU_ONLY_IF(__is_integral(Integer))>           \
	qualifiers Result name(Integer x) { return name((double)x); }
#define __VNPU_UNARY(kind, name, of_doubles, of_floats)                            \
	__VNPU_FORMS(__VNPU_##kind, name, __VNPU_X, of_doubles, of_floats)         \
	__VNPU_OF_INTEGER(__VNPU_##kind##_TEMPLATE, double, name)
#define __VNPU_BINARY(name, of_doubles, of_floats)                                 \
	__VNPU_FORMS(__VNPU_C, name, __VNPU_XY, of_doubles, of_floats)             \
	template <class First, class Second, __VNPU_ONLY_IF(__is_arithmetic(First) && __is_arithmetic(Second))> \
	__VNPU_DEVICE double name(First x, Second y) { return name((double)x, (double)y); }
#define __VNPU_SAME(kind, name, parameters, value) __VNPU_FORMS(kind, name, parameters, value, value)
#define __VNPU_ROUNDED(kind, name) __VNPU_UNARY(kind, name, __vnpu::f64_##name(x), __vnpu::f64_##name(x))
#define __VNPU_BUILTIN(name) __VNPU_UNARY(C, name, __builtin_##name(x), __builtin_##name##f(x))
#define __VNPU_BUILTIN_BINARY(name) __VNPU_BINARY(name, __builtin_##name(x, y), __builtin_##name##f(x, y))

/* Exact functions. */

__VNPU_BUILTIN(ceil)
__VNPU_BUILTIN(fabs)
__VNPU_BUILTIN(floor)
__VNPU_BUILTIN(rint)
__VNPU_BUILTIN(round)
__VNPU_BUILTIN(sqrt)
__VNPU_BUILTIN(trunc)
__VNPU_BUILTIN_BINARY(copysign)
__VNPU_BUILTIN_BINARY(fmax)
__VNPU_BUILTIN_BINARY(fmin)
__VNPU_UNARY(C, nearbyint, rint(x), rint(x))
__VNPU_BINARY(fdim, x <= y ? 0 : x - y, x <= y ? 0 : x - y)
__VNPU_BINARY(fmod, __vnpu::f64_fmod(x, y), __vnpu::f64_fmod(x, y))
__VNPU_BINARY(remainder, __vnpu::f64_remquo(x, y).left, __vnpu::f64_remquo(x, y).left)
__VNPU_BINARY(nextafter, __VNPU_NEXTAFTER(double, x, y, __vnpu::as_ulong, __vnpu::as_double),
	      __VNPU_NEXTAFTER(float, x, y, __float_as_uint, __uint_as_float))
__VNPU_FORMS(__VNPU_C, fma, __VNPU_XYZ, __builtin_fma(x, y, z), __builtin_fmaf(x, y, z))
template <class First, class Second, class Third,
	  __VNPU_ONLY_IF(__is_arithmetic(First) && __is_arithmetic(Second) && __is_arithmetic(Third))>
__VNPU_DEVICE double fma(First x, Second y, Third z) { return __builtin_fma(x, y, z); }
__VNPU_SAME(__VNPU_C, ldexp, __VNPU_XN, __vnpu::f64_ldexp(x, n))
__VNPU_SAME(__VNPU_C, scalbn, __VNPU_XN, ldexp(x, n))
__VNPU_SAME(__VNPU_C, scalbln, __VNPU_X_LONG, ldexp(x, (int)min(max(n, -4000l), 4000l)))
__VNPU_SAME(__VNPU_C, frexp, __VNPU_X_INT, (*second = __vnpu::f64_frexp(x).exponent, __vnpu::f64_frexp(x).fraction))
__VNPU_SAME(__VNPU_C, modf, __VNPU_X_OUT, (*second = trunc(x), copysign(__builtin_isinf(x) ? 0 : x - *second, x)))
__VNPU_SAME(__VNPU_C, remquo, __VNPU_XY_INT,
	    (*second = __vnpu::f64_remquo(x, y).quotient, __vnpu::f64_remquo(x, y).left))
__VNPU_UNARY(C, logb, __vnpu::if_log_is_finite(fabs(x), __vnpu::f64_frexp(x).exponent - 1), logb((double)x))
__VNPU_DEVICE float abs(float x) { return fabs(x); }
__VNPU_DEVICE double abs(double x) { return fabs(x); }
__VNPU_DEVICE double nan(const char *) { return __builtin_nan(""); }
__VNPU_DEVICE float nanf(const char *) { return __builtin_nanf(""); }

#define __VNPU_EXTREMES(Result, First, Second, suffix)                             \
	__VNPU_OWN Result min(First x, Second y) { return __builtin_fmin##suffix(x, y); } \
	__VNPU_OWN Result max(First x, Second y) { return __builtin_fmax##suffix(x, y); }
__VNPU_EXTREMES(float, float, float, f)
__VNPU_EXTREMES(double, double, double, )
__VNPU_EXTREMES(double, float, double, )
__VNPU_EXTREMES(double, double, float, )

/* Any other mix of two types is compared as their sum's type. As a pack, this yields to every other overload. */
template <class... Types> struct __vnpu_mixed {};
template <class Type> struct __vnpu_mixed<Type, Type> {};
template <bool are_numbers, class First, class Second> struct __vnpu_sum {};
template <class First, class Second> struct __vnpu_sum<true, First, Second> { typedef decltype(First() + Second()) type; };
template <class First, class Second>
struct __vnpu_mixed<First, Second> : __vnpu_sum<__is_arithmetic(First) && __is_arithmetic(Second), First, Second> {};

#define __VNPU_MIXED(name)                                                         \
	template <class... Types, class Sum = typename __vnpu_mixed<Types...>::type> \
	__VNPU_BOTH Sum name(Types... both) { return name((Sum)both...); }
__VNPU_MIXED(min)
__VNPU_MIXED(max)

/* Functions with a result of another type. */

#define __VNPU_TO(Result, name, value)                                             \
	__VNPU_DEVICE Result name(double x) { return value; }                      \
	__VNPU_DEVICE Result name(float x) { return value; }                       \
	__VNPU_OF_INTEGER(__VNPU_DEVICE, Result, name)
#define __VNPU_TO_INTEGER(Result, name, value) \
	__VNPU_TO(Result, name, value) __VNPU_DEVICE Result name##f(float x) { return value; }
__VNPU_TO(bool, isfinite, __builtin_isfinite(x))
__VNPU_TO(bool, isinf, __builtin_isinf(x))
__VNPU_TO(bool, isnan, __builtin_isnan(x))
__VNPU_TO(bool, signbit, __builtin_signbit(x))
__VNPU_TO_INTEGER(int, ilogb, isnan(x) ? -__INT_MAX__ - 1 : __double2int_rn(logb((double)x)))
__VNPU_TO_INTEGER(long, lrint, __double2ll_rn(x))
__VNPU_TO_INTEGER(long, lround, __double2ll_rn(round(x)))
__VNPU_TO_INTEGER(long long, llrint, lrint(x))
__VNPU_TO_INTEGER(long long, llround, lround(x))

/* Elementary functions. The chip's exp2, log2, sin and cos of floats are accurate over their whole range. */

__VNPU_UNARY(C, exp, __vnpu::f64_exp(x), __vnpu::f32_exp(x))
__VNPU_UNARY(C, log, __vnpu::f64_log(x), __vnpu::f32_log(x))
__VNPU_UNARY(C, exp2, __vnpu::f64_exp2(x), __nvvm_ex2_approx_f(x))
__VNPU_UNARY(C, log2, __vnpu::f64_log2(x), __nvvm_lg2_approx_f(x))
__VNPU_UNARY(C, sin, __vnpu::f64_sin(x), __nvvm_sin_approx_f(x))
__VNPU_UNARY(C, cos, __vnpu::f64_cos(x), __nvvm_cos_approx_f(x))
__VNPU_UNARY(C, tan, __vnpu::f64_tan(x), sin(x) / cos(x))
__VNPU_UNARY(OWN, rsqrt, __vnpu::f64_rsqrt(x), 1 / __builtin_sqrtf(x))
__VNPU_ROUNDED(C, acos)
__VNPU_ROUNDED(C, acosh)
__VNPU_ROUNDED(C, asin)
__VNPU_ROUNDED(C, asinh)
__VNPU_ROUNDED(C, atan)
__VNPU_ROUNDED(C, atanh)
__VNPU_ROUNDED(C, cbrt)
__VNPU_ROUNDED(C, cosh)
__VNPU_ROUNDED(C, exp10)
__VNPU_ROUNDED(C, expm1)
__VNPU_ROUNDED(C, log10)
__VNPU_ROUNDED(C, log1p)
__VNPU_ROUNDED(C, sinh)
__VNPU_ROUNDED(C, tanh)
__VNPU_ROUNDED(OWN, cospi)
__VNPU_ROUNDED(OWN, rcbrt)
__VNPU_ROUNDED(OWN, sinpi)
__VNPU_BINARY(atan2, __vnpu::f64_atan2(x, y), __vnpu::f64_atan2(x, y))

/* The compiler shares the work of the two calls. */
#define __VNPU_SINCOS(kind, name, T, sin, cos) \
	kind void name(T x, T *sine, T *cosine) { *sine = sin(x), *cosine = cos(x); }
__VNPU_SINCOS(__VNPU_C, sincos, double, sin, cos)
__VNPU_SINCOS(__VNPU_C, sincos, float, sin, cos)
__VNPU_SINCOS(__VNPU_C, sincosf, float, sin, cos)
__VNPU_SINCOS(__VNPU_OWN, sincospi, double, __vnpu::f64_sinpi, __vnpu::f64_cospi)
__VNPU_SINCOS(__VNPU_OWN, sincospi, float, __vnpu::f64_sinpi, __vnpu::f64_cospi)
__VNPU_SINCOS(__VNPU_OWN, sincospif, float, __vnpu::f64_sinpi, __vnpu::f64_cospi)

/* The fast intrinsics. On this chip the accurate functions are as quick, so most are the same. */

__VNPU_DEVICE float __cosf(float x) { return cosf(x); }
__VNPU_DEVICE float __exp10f(float x) { return exp2f(x * 3.321928f); }
__VNPU_DEVICE float __expf(float x) { return expf(x); }
__VNPU_DEVICE float __fdividef(float x, float y) { return x / y; }
__VNPU_DEVICE float __frsqrt_rn(float x) { return rsqrt((double)x); }
__VNPU_DEVICE float __log10f(float x) { return logf(x) * 0.4342945f; }
__VNPU_DEVICE float __log2f(float x) { return log2f(x); }
__VNPU_DEVICE float __logf(float x) { return logf(x); }
__VNPU_DEVICE float __powf(float x, float y) { return exp2f(y * log2f(x)); }
__VNPU_DEVICE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
__VNPU_DEVICE float __sinf(float x) { return sinf(x); }
__VNPU_DEVICE float __tanf(float x) { return tanf(x); }
__VNPU_DEVICE float __tanhf(float x) { return tanhf(x); }
__VNPU_SINCOS(__VNPU_C, __sincosf, float, sin, cos)
__VNPU_SAME(__VNPU_OWN, fdivide, __VNPU_XY, x / y)

/* Programs often write a square as a power. */
#define __VNPU_POWER(general) (__builtin_constant_p(y) && y == 2 ? x * x : general(x, y))
#ifdef __VNPU_FAST_MATH
__VNPU_BINARY(pow, __VNPU_POWER(__vnpu::f64_pow), __VNPU_POWER(__powf))
#else
__VNPU_BINARY(pow, __VNPU_POWER(__vnpu::f64_pow), __VNPU_POWER((float)__vnpu::f64_pow))
#endif

/* Lengths, and their reciprocals. */

#define __VNPU_LENGTH(is_reciprocal, ...) ({                                       \
	const double elements[] = { __VA_ARGS__ };                                 \
	__vnpu::length(sizeof(elements) / sizeof(double), elements, is_reciprocal); \
})
__VNPU_BINARY(hypot, __VNPU_LENGTH(false, x, y), __VNPU_LENGTH(false, x, y))
__VNPU_SAME(__VNPU_OWN, rhypot, __VNPU_XY, __VNPU_LENGTH(true, x, y))
__VNPU_SAME(__VNPU_OWN, norm3d, __VNPU_XYZ, __VNPU_LENGTH(false, x, y, z))
__VNPU_SAME(__VNPU_OWN, rnorm3d, __VNPU_XYZ, __VNPU_LENGTH(true, x, y, z))
__VNPU_SAME(__VNPU_OWN, norm4d, __VNPU_XYZW, __VNPU_LENGTH(false, x, y, z, w))
__VNPU_SAME(__VNPU_OWN, rnorm4d, __VNPU_XYZW, __VNPU_LENGTH(true, x, y, z, w))
__VNPU_SAME(__VNPU_OWN, norm, __VNPU_ARRAY, __vnpu::length(count, elements, false))
__VNPU_SAME(__VNPU_OWN, rnorm, __VNPU_ARRAY, __vnpu::length(count, elements, true))

/* Special functions. */

__VNPU_ROUNDED(C, erf)
__VNPU_ROUNDED(C, erfc)
__VNPU_ROUNDED(C, j0)
__VNPU_ROUNDED(C, j1)
__VNPU_ROUNDED(C, lgamma)
__VNPU_ROUNDED(C, tgamma)
__VNPU_ROUNDED(C, y0)
__VNPU_ROUNDED(C, y1)
__VNPU_ROUNDED(OWN, cyl_bessel_i0)
__VNPU_ROUNDED(OWN, cyl_bessel_i1)
__VNPU_ROUNDED(OWN, erfcinv)
__VNPU_ROUNDED(OWN, erfcx)
__VNPU_ROUNDED(OWN, erfinv)
__VNPU_ROUNDED(OWN, normcdf)
__VNPU_ROUNDED(OWN, normcdfinv)
__VNPU_SAME(__VNPU_C, jn, __VNPU_NX, __vnpu::f64_jn(n, x))
__VNPU_SAME(__VNPU_C, yn, __VNPU_NX, __vnpu::f64_yn(n, x))

/*
 * <cmath> has constexpr functions of floats, which clang would make device functions that call into
 * the host's library. It does not do so where it finds a device overload already.
 */
namespace std {
using ::abs; using ::acos; using ::acosh; using ::asin; using ::asinh; using ::atan; using ::atan2;
using ::atanh; using ::cbrt; using ::ceil; using ::copysign; using ::cos; using ::cosh; using ::erf;
using ::erfc; using ::exp; using ::exp2; using ::expm1; using ::fabs; using ::fdim; using ::floor;
using ::fma; using ::fmax; using ::fmin; using ::fmod; using ::frexp; using ::hypot; using ::ilogb;
using ::isfinite; using ::isinf; using ::isnan; using ::ldexp; using ::lgamma; using ::llrint;
using ::llround; using ::log; using ::log10; using ::log1p; using ::log2; using ::logb; using ::lrint;
using ::lround; using ::modf; using ::nearbyint; using ::nextafter; using ::pow; using ::remainder;
using ::remquo; using ::rint; using ::round; using ::scalbln; using ::scalbn; using ::signbit;
using ::sin; using ::sinh; using ::sqrt; using ::tan; using ::tanh; using ::tgamma; using ::trunc;
}

#undef __VNPU_BINARY
#undef __VNPU_UNARY
