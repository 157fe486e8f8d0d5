/* SPDX-License-Identifier: MIT */
/* The functions that the host's C library lacks, in long double. */

#define PI 3.14159265358979323846264338327950288L

/* nextafter() for any type, half too. */
#define NEXT(type, x, goal)						\
	(sizeof(type) == 2 ? next_half(x, goal) :			\
	 sizeof(type) == 4 ? nextafterf(x, goal) : nextafter((double)(x), (double)(goal)))

static _Float16 next_half(_Float16 x, _Float16 goal)
{
	union { _Float16 value; unsigned short bits; } next = { x };

	if (x != x || goal != goal || x == goal)
		return x != x ? x : goal;
	if (x == 0)
		return copysign(0x1p-24, (double)goal);
	next.bits += (x < goal) == (x > 0) ? 1 : -1;
	return next.value;
}

static long double sin_pi(long double x)
{
	long double whole = rint(x), sine = sin(PI * (x - whole));

	return x == whole && isfinite(x) ? copysign(0, x) : fmod(whole, 2) ? -sine : sine;
}

static long double cos_pi(long double x)
{
	return sin_pi(0.5 - fabs(remainder(x, 2)));
}

static long double power_of_positive(long double x, long double y)
{
	if (x < 0 || isnan(x) || isnan(y) || (x == 1 && isinf(y)) || (!y && (!x || isinf(x))))
		return NAN;
	return pow(fabs(x), y);
}

static long double root(long double x, int n)
{
	if (!n || (x < 0 && n % 2 == 0))
		return NAN;
	return copysign(pow(fabs(x), 1.0L / n), n % 2 ? x : 1);
}

static long double fraction(Real x)
{
	if (!x || !isfinite(x))
		return isinf(x) ? copysign(0, x) : x;
	return fmin(x - floor(x), (Real)NEXT(T, 1, 0));
}

/* The sign and the last seven bits of the quotient that goes with remainder(x, y). */
static int quotient_bits(long double x, long double y)
{
	long double left = fmod(x, 128 * y), quotient = rint((left - remainder(left, y)) / y);

	return isnan(quotient) ? 0 : (int)quotient % 128;
}

static long double at_least_16(long double x)
{
	return x < 16 ? 16 : x;
}

static int gamma_sign(long double x)
{
	if (!isfinite(x) || (x <= 0 && x == floor(x)))
		return 0;
	return x < 0 && fmod(floor(x), 2) ? -1 : 1;
}

static long double saturate(long double x, long double least, long double greatest)
{
	return isnan(x) || !x ? 0 : fmin(fmax(x, least), greatest);
}

/* x as a number of a type, rounded toward a goal. */
#define TOWARD(type, x, goal) ({					\
	type nearest = (x);						\
	long double exact = (x);					\
									\
	(nearest > exact && (goal) < exact) || (nearest < exact && (goal) > exact) ? \
		NEXT(type, nearest, goal) : nearest;		\
})

static long double to_half(long double x, long double (*to_whole)(long double))
{
	if (!x || !isfinite(x))
		return x;
	long double unit = ldexpl(1, fmax(ilogb(x), -14) - 10);
	long double rounded = to_whole(x / unit) * unit;

	if (fabs(rounded) <= 65504)
		return rounded;
	return copysign(to_whole(copysign(0.75L, x)) ? INFINITY : 65504, x);
}

static long double norm(long double x, long double y, long double z)
{
	return sqrt(x * x + y * y + z * z);
}

static long double normalized(long double x, long double y, long double z)
{
	if (isnan(norm(x, y, z)))
		return NAN;
	if (isinf(norm(x, y, z)))
		return copysign(isinf(x) ? 1 : 0, x) / norm(!!isinf(x), !!isinf(y), !!isinf(z));
	return x ? x / norm(x, y, z) : x;
}

static long double scaled_erfc(long double x)
{
	long double z = 1 / (2 * x * x), square = x * x;

	if (x > 100)
		return (1 - z * (1 - 3 * z * (1 - 5 * z * (1 - 7 * z)))) / (x * sqrt(PI));
	return x < -100 ? INFINITY : exp(square) * erfc(x) * (1 + fma(x, x, -square));
}

/* The x at which the increasing function f is y, by bisection of the exponent and then the rest. */
static long double solve(long double (*f)(long double), long double y)
{
	long double low = 0x1p-1100L, high = 30;

	for (int i = 0; i < 78; i++) {
		long double middle = high > 2 * low ? sqrt(low * high) : (low + high) / 2;

		*(f(middle) < y ? &low : &high) = middle;
	}
	return high;
}

static long double minus_erfc(long double x)
{
	return -erfc(x);
}

static long double inverse_erfc(long double y);

static long double inverse_erf(long double y)
{
	return !y ? y : copysign(fabs(y) <= 0.5 ? solve(erfl, fabs(y)) : inverse_erfc(1 - fabs(y)), y);
}

static long double inverse_erfc(long double y)
{
	if (!(y > 0))
		return y == 0 ? INFINITY : NAN;
	return y < 0.5 ? solve(minus_erfc, -y) : y > 1.5 ? -inverse_erfc(2 - y) : inverse_erf(1 - y);
}

static long double modified_bessel(int order, long double x)
{
	long double term = order ? x / 2 : 1, sum = term;

	if (!(fabs(x) < 800))
		return (order ? x : fabs(x)) * INFINITY;
	for (int k = 1; fabs(term) > 0x1p-70 * fabs(sum); k++) {
		term = term * (x / 2) * (x / 2) / (k * (k + order));
		sum += term;
	}
	return sum;
}
