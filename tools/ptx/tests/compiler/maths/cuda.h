/* SPDX-License-Identifier: MIT */
/*
 * Each function of CUDA's maths library, in the form that opencl.h describes. The limits, for float
 * and for double, are those of the CUDA programming guide: ulps from the correctly rounded result.
 * CHECK_WITHIN also allows an absolute error. F(name) is the function's name for the type T.
 */

#define LIMIT(for_float, for_double) (DIGITS == 24 ? for_float : for_double)
#define AGAINST(name, for_float, for_double, reference) \
	CHECK(name, LIMIT(for_float, for_double), F(name)(x), reference)
#define UNARY(name, for_float, for_double) AGAINST(name, for_float, for_double, name(X))
#define BINARY(name, for_float, for_double) CHECK(name, LIMIT(for_float, for_double), F(name)(x, y), name(X, Y))

UNARY(acos, 2, 2)
UNARY(acosh, 4, 3)
UNARY(asin, 2, 2)
UNARY(asinh, 3, 2)
UNARY(atan, 2, 2)
UNARY(atanh, 3, 2)
UNARY(cbrt, 1, 1)
UNARY(ceil, 0, 0)
UNARY(cos, 2, 2)
UNARY(cosh, 2, 1)
UNARY(erf, 2, 2)
UNARY(erfc, 4, 5)
UNARY(exp, 2, 1)
UNARY(exp2, 2, 1)
UNARY(expm1, 1, 1)
UNARY(fabs, 0, 0)
UNARY(floor, 0, 0)
UNARY(log, 1, 1)
UNARY(log10, 2, 1)
UNARY(log1p, 1, 1)
UNARY(log2, 1, 1)
UNARY(logb, 0, 0)
UNARY(nearbyint, 0, 0)
UNARY(rint, 0, 0)
UNARY(round, 0, 0)
UNARY(sin, 2, 2)
UNARY(sinh, 3, 2)
UNARY(tan, 4, 2)
UNARY(tanh, 2, 1)
UNARY(tgamma, 5, 10)
UNARY(trunc, 0, 0)
BINARY(atan2, 3, 2)
BINARY(copysign, 0, 0)
BINARY(fmod, 0, 0)
BINARY(hypot, 3, 2)
BINARY(remainder, 0, 0)

AGAINST(cospi, 1, 2, cos_pi(X))
AGAINST(sinpi, 1, 2, sin_pi(X))
AGAINST(exp10, 2, 1, pow(10, X))
AGAINST(rcbrt, 1, 1, 1 / cbrt(X))
AGAINST(rsqrt, 2, 1, 1 / sqrt(X))
AGAINST(sqrt, 0, 0, sqrt(x))
CHECK(sincos, 2, (F(sincos)(x, &other, &z), other), sin(X))
CHECK(sincos_cosine, 2, (F(sincos)(x, &z, &other), other), cos(X))
CHECK(sincospi, LIMIT(1, 2), (F(sincospi)(x, &other, &z), other), sin_pi(X))
CHECK(sincospi_cosine, LIMIT(1, 2), (F(sincospi)(x, &z, &other), other), cos_pi(X))
/* glibc's powl(-INFINITY, -0x1p63) is wrong. */
CHECK(pow, LIMIT(4, 2), F(pow)(x, y), isinf(x) ? pow(x, y) : pow(X, Y))
CHECK(square, 0, F(pow)(x, 2), x * x)

CHECK(rhypot, LIMIT(2, 1), F(rhypot)(x, y), 1 / hypot(X, Y))
CHECK(norm3d, LIMIT(3, 2), F(norm3d)(x, y, z), hypot(hypot(X, Y), Z))
CHECK(rnorm3d, LIMIT(2, 1), F(rnorm3d)(x, y, z), 1 / hypot(hypot(X, Y), Z))
CHECK(norm4d, LIMIT(3, 2), F(norm4d)(x, y, z, y / 2), hypot(hypot(X, Y), hypot(Z, y / 2)))
CHECK(rnorm4d, LIMIT(2, 1), F(rnorm4d)(x, y, z, y / 2), 1 / hypot(hypot(X, Y), hypot(Z, y / 2)))
CHECK(norm, LIMIT(3, 2), ({ T all[3] = { x, y, z }; F(norm)(3, all); }), hypot(hypot(X, Y), Z))
CHECK(rnorm, LIMIT(2, 1), ({ T all[3] = { x, y, z }; F(rnorm)(3, all); }), 1 / hypot(hypot(X, Y), Z))

AGAINST(erfcx, 4, 4, scaled_erfc(X))
AGAINST(erfinv, 2, 5, inverse_erf(X))
AGAINST(erfcinv, 4, 6, inverse_erfc(X))
AGAINST(normcdf, 5, 5, erfc(-X / sqrtl(2)) / 2)
AGAINST(normcdfinv, 5, 8, 0 - sqrtl(2) * inverse_erfc(2 * X))
AGAINST(cyl_bessel_i0, 6, 6, modified_bessel(0, X))
AGAINST(cyl_bessel_i1, 6, 6, modified_bessel(1, X))

/* The guide sets no limit among the zeros of lgamma. The absolute one is ours. */
CHECK_WITHIN(lgamma, LIMIT(6, 4), X > -23.0001 && X < -2.2637 ? 1e-16 : 0, F(lgamma)(x), lgamma(X))

/* Past 8 the guide's limit is absolute. The C library's long double is too coarse next to zeros. */
#define BESSEL(name, reference) \
	CHECK_WITHIN(name, LIMIT(9, 7), fabs(X) < 8 ? 0 : LIMIT(2.2e-6, 5e-12), F(name)(x), reference)
BESSEL(j0, j0f128(X))
BESSEL(j1, isinf(x) ? 1 / x : j1f128(X))
BESSEL(y0, y0f128(X))
BESSEL(y1, y1f128(X))
CHECK_WITHIN(jn, 0, LIMIT(2.2e-6, 5e-12), F(jn)(n % 200, x), n % 200 < 0 ? NAN : jnl(n % 200, X))
/* Where Y grows without bound, the guide limits only floats, to 2 + 2.5 n ulps. */
CHECK_WITHIN(yn, 2 + 2.5 * (n % 200), LIMIT(2.2e-6, 5e-12), F(yn)(n % 200, x), n % 200 < 0 ? NAN : ynl(n % 200, X))

CHECK(fma, 0, F(fma)(x, y, z), fma(x, y, z))
CHECK(fdim, 0, F(fdim)(x, y), fdim(x, y))
CHECK(nextafter, 0, F(nextafter)(x, y), nextafter(x, y))
CHECK(ldexp, 0, F(ldexp)(x, n), ldexp(X, n))
CHECK(scalbn, 0, F(scalbn)(x, n), ldexp(X, n))
CHECK(scalbln, 0, F(scalbln)(x, 4l * n), scalbln(X, 4l * n))
CHECK(frexp, 0, F(frexp)(x, &number), frexp(X, &number))
CHECK(frexp_exponent, 0, (F(frexp)(x, &number), number), x && isfinite(x) ? ilogb(X) + 1 : 0)
CHECK(ilogb, 0, F(ilogb)(x), !x || isnan(x) ? INT_MIN : ilogb(X))
CHECK(modf, 0, F(modf)(x, &other), copysign(isinf(x) ? 0 : X - trunc(X), X))
CHECK(modf_whole, 0, (F(modf)(x, &other), other), trunc(X))
CHECK(remquo, 0, F(remquo)(x, y, &number), remainder(X, Y))
CHECK(remquo_quotient, 0, (F(remquo)(x, y, &number), number), quotient_bits(X, Y))
CHECK(llrint, 0, F(llrint)(x), isnan(x) ? LONG_MIN : saturate(rint(X), LONG_MIN, LONG_MAX) + 0)
CHECK(llround, 0, F(llround)(x), isnan(x) ? LONG_MIN : saturate(round(X), LONG_MIN, LONG_MAX) + 0)
CHECK(classes, 0, isnan(x) + 2 * isinf(x) + 4 * isfinite(x) + 8 * signbit(x),
	!!isnan(x) + 2 * !!isinf(x) + 4 * !!isfinite(x) + 8 * !!signbit(x))

/* Either zero may be the greater of two, and adding 0 makes them the same. */
CHECK(fmax, 0, F(fmax)(x, y) + 0, fmax(X, Y) + 0)
CHECK(fmin, 0, F(fmin)(x, y) + 0, fmin(X, Y) + 0)

#if DIGITS == 24
CHECK(__exp10f, 2 + floor(fabs(2.97 * X)), __exp10f(x), pow(10, X))
CHECK(__log10f, 3, __log10f(x), log10(X))
CHECK(__frsqrt_rn, 0, __frsqrt_rn(x), 1 / sqrt(X))
CHECK(__saturatef, 0, __saturatef(x), x > 1 ? 1 : x > 0 ? x : 0)
#endif
