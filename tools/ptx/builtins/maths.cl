// SPDX-License-Identifier: MIT
//
// The maths functions in which libclc flushes subnormal numbers, misses its limit in ulps, or gets a
// special value wrong. tests/compiler/maths sweeps these and all the others.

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

LIBCLC(double, erfc)
LIBCLC(double, exp)
__attribute__((overloadable)) double libclc_rootn(double x, int n);

#define IS_ODD(whole) (trunc((whole) / 2) != (whole) / 2)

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
	MENDED(T, tanpi, x - trunc(x) == 0 ? 0 * (IS_ODD(x) ? -x : x) : libclc_tanpi(x))

SIGNED_ZEROS(float)
SIGNED_ZEROS(double)

// Subnormal results in single precision. Adding 32 to such an exponent is exact.

#define E_TO_MINUS_32 1.2664165549094176e-14f

MENDED(float, exp, libclc_exp(x < -80 ? x + 32 : x) * (x < -80 ? E_TO_MINUS_32 : 1))
MENDED(float, exp2, libclc_exp2(x < -120 ? x + 32 : x) * (x < -120 ? 0x1p-32f : 1))
UNARY(float, half_exp, exp(x))
UNARY(float, half_exp2, exp2(x))
UNARY(float, erfc, libclc_erfc((double)x))
BINARY(float, int, rootn, libclc_rootn(x, y))

// Functions of a number's representation.

static double power_of_two(int n)
{
	return as_double((long)(n + 1023) << 52);
}

// Only the last product can round.
static double scale(double x, int by)
{
	int exponent;
	double fraction = frexp(x, &exponent);

	exponent = clamp(exponent + clamp(by, -4000, 4000), -1100, 1100);
	return fraction * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
}

BINARY(float, int, ldexp, x * power_of_two(clamp(y, -300, 300)))
BINARY(double, int, ldexp, scale(x, y))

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
	BINARY(T, T, nextafter, \
	       isunordered(x, y) ? x + y : \
	       x == y ? y : \
	       x == 0 ? copysign(as_##T((Bits)1), y) : \
			as_##T(as_##Bits(x) + ((x < y) == (x > 0) ? 1 : -1))) \
	WITH_SECOND(T, T, fract, OF_X, ({ \
		*second = floor(x); \
		isinf(x) ? copysign((T)0, x) : x == 0 || isnan(x) ? x : fmin(x - *second, below_one); \
	}))

REPRESENTATION(float, uint, 0x1.fffffep-1f)
REPRESENTATION(double, ulong, 0x1.fffffffffffffp-1)

// Remainders. They are exact, so those of doubles serve for floats too.

// What is left of |x| once |y| is taken from it as often as it can be. `count` gets the low bits of
// how often that is.
static double reduce(double x, double y, private uint *count)
{
	*count = 0;
	if (!isfinite(x) || y == 0 || isnan(y))
		return NAN;
	if (fabs(x) < fabs(y))
		return fabs(x);

	// Taking all but one from the exponent field leaves the hidden bit in its place.
	ulong left = as_ulong(fabs(x)), divisor = as_ulong(fabs(y));
	int x_scale = max((int)(left >> 52) - 1, 0), y_scale = max((int)(divisor >> 52) - 1, 0);

	left -= (ulong)x_scale << 52;
	divisor -= (ulong)y_scale << 52;

	// Long division, by as many bits at a time as fit above the 53 of a significand.
	do {
		int bits = min(x_scale - y_scale, 11);
		ulong digit = (left << bits) / divisor;

		left = (left << bits) - digit * divisor;
		*count = (*count << bits) + digit;
		x_scale -= bits;
	} while (x_scale > y_scale);
	return scale(left, y_scale - 1074);
}

static double nearest_remainder(double x, double y, private int *quotient)
{
	uint count;
	double left = reduce(x, y, &count), lacking = fabs(y) - left;

	if (lacking < left || (lacking == left && count % 2)) {
		left = -lacking;
		count++;
	}
	*quotient = signbit(x) == signbit(y) ? count % 128 : -(count % 128);
	return signbit(x) ? -left : left;
}

#define REMAINDERS(T) \
	BINARY(T, T, fmod, ({ uint count; copysign(reduce(x, y, &count), (double)x); })) \
	BINARY(T, T, remainder, ({ int quotient; nearest_remainder(x, y, &quotient); })) \
	WITH_SECOND(T, int, remquo, OF_XY, nearest_remainder(x, y, second))

REMAINDERS(float)
REMAINDERS(double)

// The gamma function.

// From here on, Stirling's series is exact to a double's last bit.
#define STIRLING_FROM 10
// From here on, gamma overflows, and underflows at the negative.
#define GAMMA_UNTIL 190
#define SQRT_TWO_PI 2.5066282746310005024

// Two factors of gamma(x) * exp(correction). Neither overflows, even where their product does.
static double2 stirling(double x, double correction)
{
	double z = 1 / (x * x), root = pow(x, x / 2 - 0.25);
	double series = 1. / 1188 + z * (-691. / 360360 + z / 156);

	series = 1. / 12 + z * (-1. / 360 + z * (1. / 1260 + z * (-1. / 1680 + z * series)));
	return (double2)(root * libclc_exp(-x) * (SQRT_TWO_PI * libclc_exp(series / x + correction)), root);
}

static double gamma(double x)
{
	bool is_whole = x == trunc(x);

	if (fabs(x) < 0x1p-60)
		return 1 / x;
	if (isnan(x) || (x < 0 && is_whole))
		return NAN;

	// gamma(x) = gamma(x + n) / (x * (x + 1) * ... * (x + n - 1)). The relative errors of those sums
	// and products are known exactly, and are put right together.
	double moved = x, product = 1, correction = 0;

	for (int n = 1; fabs(x) < STIRLING_FROM && moved < STIRLING_FROM; n++) {
		double next = product * moved;

		correction -= fma(product, moved, -next) / next;
		product = next;
		moved = x + n;
		double lost = fabs(x) < n ? x - (moved - n) : n - (moved - x);

		// The slope of log(gamma) is close to log(x - 1/2).
		correction += moved < STIRLING_FROM ? -lost / moved : lost * log(moved - 0.5);
	}
	double2 factors = stirling(fmin(fabs(moved), GAMMA_UNTIL), correction);

	if (moved < 0)
		return -M_PI / (x * sinpi(x) * factors.x) / factors.y;
	double result = factors.x * factors.y / product;

	return is_whole ? rint(result) : result;
}

LIBCLC(double, lgamma)

#define GAMMAS(T) \
	UNARY(T, tgamma, gamma(x)) \
	UNARY(T, lgamma, libclc_lgamma((double)x)) \
	WITH_SECOND(T, int, lgamma_r, OF_X, ({ \
		*second = x <= 0 && x == floor(x) ? 0 : x < 0 && IS_ODD(floor(x)) ? -1 : 1; \
		lgamma(x); \
	}))

GAMMAS(float)
GAMMAS(double)
