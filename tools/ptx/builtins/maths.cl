// SPDX-License-Identifier: MIT
//
// The maths functions in which libclc flushes subnormal numbers, misses its limit in ulps, or gets a
// special value wrong. Those named f64_ are shared with CUDA, in include/vnpu/libm.
// tests/compiler/maths sweeps these and all the others.

// Defines every width of a function of `x`, or of `x` and `y`.
#define UNARY(T, name, value) \
	BUILTIN T name(T x) \
	{ \
		return value; \
	} \
	EACH_VECTOR(UNARY_VECTOR, name, T, T)
#define BINARY(T, Second, name, value) \
	BUILTIN T name(T x, Second y) \
	{ \
		return value; \
	} \
	EACH_VECTOR(BINARY_VECTOR, name, T, Second)

// The same, for a function that has a second result, in each space that its pointer may be in.
// `value` stores that in `*second`. With OF_XY, the function has two operands.
#define WITH_SECOND(T, Second, name, OF, value) \
	BUILTIN T name(OF(T x, T y), private Second *second) \
	{ \
		return value; \
	} \
	EACH_VECTOR(SECOND_VECTOR, T, Second, name, OF) \
	EACH_WIDTH(SECOND_IN, T, Second, name, OF, global) \
	EACH_WIDTH(SECOND_IN, T, Second, name, OF, local)
#define SECOND_VECTOR(n, T, Second, name, OF) \
	BUILTIN T##n name(OF(T##n x, T##n y), private Second##n *second) \
	{ \
		Second one; \
		Second##n seconds; \
		T##n firsts = VECTOR(T, n, ({ \
			T first = name(OF(x[i], y[i]), &one); \
			seconds[i] = one; \
			first; \
		})); \
		*second = seconds; \
		return firsts; \
	}
#define SECOND_IN(n, T, Second, name, OF, space) \
	BUILTIN T##n name(OF(T##n x, T##n y), space Second##n *second) \
	{ \
		Second##n own; \
		T##n first = name(OF(x, y), &own); \
		*second = own; \
		return first; \
	}
#define OF_X(x, y) x
#define OF_XY(x, y) x, y

// libclc's own function of that name, which libclc.cl defines.
#define LIBCLC(T, name) __attribute__((overloadable)) T libclc_##name(T x);
#define MENDED(T, name, value) LIBCLC(T, name) UNARY(T, name, value)

__attribute__((overloadable)) double libclc_rootn(double x, int n);

// Signs of zero.

#define KEEPS_ZERO(T, name) MENDED(T, name, x == 0 ? x : libclc_##name(x))
#define SIGNED_ZEROS(T) \
	KEEPS_ZERO(T, atan) \
	KEEPS_ZERO(T, atanpi) \
	KEEPS_ZERO(T, erf) \
	KEEPS_ZERO(T, expm1) \
	KEEPS_ZERO(T, sin) \
	KEEPS_ZERO(T, tan) \
	__attribute__((overloadable)) T libclc_sincos(T x, private T *cosine); \
	WITH_SECOND(T, T, sincos, OF_X, ({ T sine = libclc_sincos(x, second); x == 0 ? x : sine; })) \
	MENDED(T, cospi, libclc_cospi(x) + 0) \
	MENDED(T, sinpi, x - trunc(x) == 0 ? 0 * x : libclc_sinpi(x)) \
	MENDED(T, tanpi, x - trunc(x) == 0 ? 0 * (is_odd(x) ? -x : x) : libclc_tanpi(x))

SIGNED_ZEROS(float)
SIGNED_ZEROS(double)

// Subnormal results in single precision. Adding 32 to such an exponent is exact.

#define E_TO_MINUS_32 1.2664165549094176e-14f

MENDED(float, exp, libclc_exp(x < -80 ? x + 32 : x) * (x < -80 ? E_TO_MINUS_32 : 1))
MENDED(float, exp2, libclc_exp2(x < -120 ? x + 32 : x) * (x < -120 ? 0x1p-32f : 1))
UNARY(float, half_exp, exp(x))
UNARY(float, half_exp2, exp2(x))
UNARY(float, erfc, f64_erfc(x))
BINARY(float, int, rootn, libclc_rootn(x, y))

// Functions of a number's representation.

BINARY(float, int, ldexp, x * power_of_two(clamp(y, -300, 300)))
BINARY(double, int, ldexp, f64_ldexp(x, y))

#define ONE_EXPONENT(n, T) \
	BUILTIN T##n ldexp(T##n x, int y) \
	{ \
		return ldexp(x, (int##n)y); \
	}
#define QUIET_NAN(n, T, Bits) \
	BUILTIN T##n nan(Bits##n code) \
	{ \
		return as_##T##n(code | as_##Bits((T)NAN)); \
	}
#define REPRESENTATION(T, Bits, below_one) \
	EACH_VECTOR(ONE_EXPONENT, T) \
	EACH_WIDTH(QUIET_NAN, T, Bits) \
	BINARY(T, T, nextafter, __VNPU_NEXTAFTER(T, x, y, as_##Bits, as_##T)) \
	WITH_SECOND(T, T, fract, OF_X, ({ \
		*second = floor(x); \
		isinf(x) ? copysign((T)0, x) : x == 0 || isnan(x) ? x : fmin(x - *second, below_one); \
	}))

REPRESENTATION(float, uint, 0x1.fffffep-1f)
REPRESENTATION(double, ulong, 0x1.fffffffffffffp-1)

// Remainders and the gamma function. Those of doubles serve for floats too.

#define THROUGH_DOUBLE(T) \
	BINARY(T, T, fmod, f64_fmod(x, y)) \
	BINARY(T, T, remainder, f64_remquo(x, y).left) \
	WITH_SECOND(T, int, remquo, OF_XY, (*second = f64_remquo(x, y).quotient, f64_remquo(x, y).left)) \
	UNARY(T, tgamma, f64_tgamma(x)) \
	UNARY(T, lgamma, f64_lgamma(x)) \
	WITH_SECOND(T, int, lgamma_r, OF_X, (*second = gamma_sign(x), f64_lgamma(x)))

THROUGH_DOUBLE(float)
THROUGH_DOUBLE(double)
