/* SPDX-License-Identifier: MIT */
/*
 * Each maths built-in of OpenCL C, as CHECK(name, limit, expression, reference). The limit is the
 * specification's, in ulps. With 0, the result must be the reference, rounded.
 *
 * The device evaluates the expression, in which x, y and z have the type V, a scalar or a vector of
 * T, and n has as many ints. `other` and `number` take second results.
 *
 * The host evaluates the reference with <tgmath.h>. There x, y and z have the type T (double for half), and X, Y and Z
 * are the same values as long double.
 */

#define UNARY(name, limit) CHECK(name, limit, name(x), name(X))
#define BINARY(name, limit) CHECK(name, limit, name(x, y), name(X, Y))

UNARY(acos, 4)
UNARY(acosh, 4)
UNARY(asin, 4)
UNARY(asinh, 4)
UNARY(atan, 5)
UNARY(atanh, 5)
UNARY(cbrt, 2)
UNARY(ceil, 0)
UNARY(cos, 4)
UNARY(cosh, 4)
UNARY(erf, 16)
UNARY(erfc, 16)
UNARY(exp, 3)
UNARY(exp2, 3)
UNARY(expm1, 3)
UNARY(fabs, 0)
UNARY(floor, 0)
UNARY(log, 3)
UNARY(log10, 3)
UNARY(log1p, 2)
UNARY(log2, 3)
UNARY(logb, 0)
UNARY(rint, 0)
UNARY(round, 0)
UNARY(sin, 4)
UNARY(sinh, 4)
UNARY(tan, 5)
UNARY(tanh, 5)
UNARY(tgamma, 16)
UNARY(trunc, 0)
BINARY(atan2, 6)
BINARY(copysign, 0)
BINARY(fmod, 0)
BINARY(hypot, 4)
BINARY(remainder, 0)

CHECK(acospi, 5, acospi(x), acos(X) / PI)
CHECK(asinpi, 5, asinpi(x), asin(X) / PI)
CHECK(atanpi, 5, atanpi(x), atan(X) / PI)
CHECK(atan2pi, 6, atan2pi(x, y), atan2(X, Y) / PI)
CHECK(cospi, 4, cospi(x), cos_pi(X))
CHECK(sinpi, 4, sinpi(x), sin_pi(X))
CHECK(tanpi, 6, tanpi(x), sin_pi(X) / cos_pi(X))
CHECK(sincos, 4, sincos(x, &other), sin(X))
CHECK(sincos_cosine, 4, (sincos(x, &other), other), cos(X))
CHECK(exp10, 3, exp10(x), pow(10, X))
/* glibc's powl(-INFINITY, -0x1p63) is wrong. */
CHECK(pow, 16, pow(x, y), isinf(x) ? pow(x, y) : pow(X, Y))
CHECK(pown, 16, pown(x, n), pow(X, n))
CHECK(powr, 16, powr(x, y), power_of_positive(X, Y))
CHECK(rootn, 16, rootn(x, n), root(X, n))
CHECK(rsqrt, 2, rsqrt(x), 1 / sqrt(X))

CHECK(divide, 0, x / y, x / y)
CHECK(sqrt, 0, sqrt(x), sqrt(x))
CHECK(fma, 0, fma(x, y, z), fma(x, y, z))
CHECK(fdim, 0, fdim(x, y), fdim(x, y))
CHECK(nextafter, 0, nextafter(x, y), NEXT(T, x, y))
CHECK(nan, 0, nan(as_bits(x)), NAN)
CHECK(ldexp, 0, ldexp(x, n), ldexp(X, n))
CHECK(frexp, 0, frexp(x, &number), frexp(X, &number))
CHECK(frexp_exponent, 0, (frexp(x, &number), to_V(number)), x && isfinite(x) ? ilogb(X) + 1 : 0)
CHECK(ilogb, 0, to_V(ilogb(x)), isnan(x) ? INT_MAX : ilogb(X))
CHECK(modf, 0, modf(x, &other), copysign(isinf(x) ? 0 : X - trunc(X), X))
CHECK(modf_whole, 0, (modf(x, &other), other), trunc(X))
CHECK(fract, 0, fract(x, &other), fraction(x))
CHECK(fract_whole, 0, (fract(x, &other), other), floor(X))
CHECK(remquo, 0, remquo(x, y, &number), remainder(X, Y))
CHECK(remquo_quotient, 0, (remquo(x, y, &number), to_V(number % 128)), quotient_bits(X, Y))

/* Either zero may be the greater of two, and adding 0 makes them the same. */
CHECK(fmax, 0, fmax(x, y) + 0, fmax(X, Y) + 0)
CHECK(fmin, 0, fmin(x, y) + 0, fmin(X, Y) + 0)
CHECK(maxmag, 0, maxmag(x, y) + 0, (fabs(X) > fabs(Y) ? X : fabs(Y) > fabs(X) ? Y : fmax(X, Y)) + 0)
CHECK(minmag, 0, minmag(x, y) + 0, (fabs(X) < fabs(Y) ? X : fabs(Y) < fabs(X) ? Y : fmin(X, Y)) + 0)

/* The specification sets no limit for lgamma. This one is ours, and holds away from its zeros. */
CHECK(lgamma, 16, at_least_16(lgamma(x)), at_least_16(lgamma(X)))
CHECK(lgamma_r, 16, at_least_16(lgamma_r(x, &number)), at_least_16(lgamma(X)))
CHECK(lgamma_r_sign, 0, (lgamma_r(x, &number), isfinite(x) ? to_V(number) : 0), gamma_sign(X))

CHECK(degrees, 2, degrees(x), X * 180 / PI)
CHECK(radians, 2, radians(x), X * PI / 180)
CHECK(sign, 0, sign(x), x > 0 ? 1 : x < 0 ? -1 : isnan(x) ? 0 : X)
CHECK(step, 0, step(x, y), y < x ? 0 : 1)
CHECK(isnormal, 0, isnormal(x) ? (V)1 : 0, isnormal(x) && ilogb(x) >= LEAST_EXPONENT)

CHECK(to_uchar, 0, to_V(CONVERT(uchar, _sat_rte)(x)), saturate(rint(X), 0, UCHAR_MAX))
CHECK(to_short, 0, to_V(CONVERT(short, _sat_rtp)(x)), saturate(ceil(X), SHRT_MIN, SHRT_MAX))
CHECK(to_int, 0, to_V(CONVERT(int, _sat)(x)), saturate(trunc(X), INT_MIN, INT_MAX))
CHECK(to_uint, 0, to_V(CONVERT(uint, _sat_rtz)(x)), saturate(trunc(X), 0, UINT_MAX))
CHECK(to_signed_long, 0, to_V(CONVERT(long, _sat_rtn)(x)), saturate(floor(X), LONG_MIN, LONG_MAX))
CHECK(to_ulong, 0, to_V(CONVERT(ulong, _sat)(x)), saturate(trunc(X), 0, ULONG_MAX))
CHECK(to_float_up, 0, to_V(CONVERT(float, _rtp)(x)), TOWARD(float, X, INFINITY))
CHECK(to_float_down, 0, to_V(CONVERT(float, _rtn)(x)), TOWARD(float, X, -INFINITY))
CHECK(to_float_in, 0, to_V(CONVERT(float, _rtz)(x)), TOWARD(float, X, 0))
CHECK(int_up, 0, to_V(CONVERT(float, _rtp)(n)), TOWARD(float, n, INFINITY))
CHECK(int_down, 0, to_V(CONVERT(float, _rtn)(n)), TOWARD(float, n, -INFINITY))
CHECK(int_in, 0, to_V(CONVERT(float, _rtz)(n)), TOWARD(float, n, 0))
CHECK(uint_in, 0, to_V(CONVERT(float, _rtz)(AS(uint, n))), TOWARD(float, (unsigned int)n, 0))
CHECK(long_up, 0, ROUNDED(_rtp)(to_long(n) * UINT_MAX), TOWARD(T, n * (long)UINT_MAX, INFINITY))
CHECK(long_in, 0, ROUNDED(_rtz)(to_long(n)), TOWARD(T, n, 0))
CHECK(ulong_down, 0, ROUNDED(_rtn)(AS(ulong, to_long(n))), TOWARD(T, (unsigned long)n, -INFINITY))

#if DIGITS > 11
CHECK(half_nearest, 0, THROUGH_HALF(, x), to_half(X, rintl))
CHECK(half_rte, 0, THROUGH_HALF(_rte, x), to_half(X, rintl))
CHECK(half_rtz, 0, THROUGH_HALF(_rtz, x), to_half(X, truncl))
CHECK(half_rtp, 0, THROUGH_HALF(_rtp, x), to_half(X, ceill))
CHECK(half_rtn, 0, THROUGH_HALF(_rtn, x), to_half(X, floorl))
#endif

#if DIGITS == 24
CHECK(half_cos, 8192, half_cos(x), cos(X))
CHECK(half_divide, 8192, half_divide(x, y), X / Y)
CHECK(half_exp, 8192, half_exp(x), exp(X))
CHECK(half_exp10, 8192, half_exp10(x), pow(10, X))
CHECK(half_exp2, 8192, half_exp2(x), exp2(X))
CHECK(half_log, 8192, half_log(x), log(X))
CHECK(half_log10, 8192, half_log10(x), log10(X))
CHECK(half_log2, 8192, half_log2(x), log2(X))
CHECK(half_powr, 8192, half_powr(x, y), power_of_positive(X, Y))
CHECK(half_recip, 8192, half_recip(x), 1 / X)
CHECK(half_rsqrt, 8192, half_rsqrt(x), 1 / sqrt(X))
CHECK(half_sin, 8192, half_sin(x), sin(X))
CHECK(half_sqrt, 8192, half_sqrt(x), sqrt(X))
CHECK(half_tan, 8192, half_tan(x), tan(X))
#endif

#if WIDTH == 1
CHECK(length, 4, length((T3)(x, y, z)), norm(X, Y, Z))
CHECK(distance, 8, distance((T2)(x, y), (T2)(z, 0)), norm(x - z, Y, 0))
CHECK(normalize, 5, normalize((T3)(x, y, z)).x, normalized(X, Y, Z))
#endif
