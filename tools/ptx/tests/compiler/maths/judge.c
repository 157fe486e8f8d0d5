// SPDX-License-Identifier: MIT
/*
 * Compares the results of kernels.cl with the host's C library, in long double. The working
 * directory has a file for each operand, and one for each kernel. Prints the worst case of each
 * function that is beyond its limit.
 */
#include <float.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

_Static_assert(LDBL_MANT_DIG >= 64, "the reference needs more digits than a double");

#define PI 3.14159265358979323846264338327950288L
#define LEAST_EXPONENT (DIGITS == 24 ? FLT_MIN_EXP - 1 : DBL_MIN_EXP - 1)
#define BEYOND_RANGE ldexpl(1, DIGITS == 24 ? FLT_MAX_EXP : DBL_MAX_EXP)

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

static long double fraction(T x)
{
	if (!x || !isfinite(x))
		return isinf(x) ? copysign(0, x) : x;
	return fmin(x - floor(x), nextafter((T)1, (T)0));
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
		nextafter(nearest, (type)(goal)) : nearest;		\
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

/* The error in ulps. A NaN, and the sign of a zero, must be right. */
static long double error(T found, long double exact)
{
	if (isnan(found) || isnan(exact))
		return isnan(found) && isnan(exact) ? 0 : INFINITY;
	if (found == (T)exact)
		return !signbit(found) != !signbit(exact) ? INFINITY : 0;
	if (!exact || isinf(exact))
		return INFINITY;
	long double value = isinf(found) ? copysign(BEYOND_RANGE, found) : found;

	return fabs(value - exact) / ldexpl(1, fmax(ilogb(exact), LEAST_EXPONENT) - DIGITS + 1);
}

static size_t count;

static void *load(const char *name, size_t size)
{
	FILE *file = fopen(name, "rb");
	void *values = calloc(count, size);

	if (!file || !values || fread(values, size, count, file) != count) {
		fprintf(stderr, "cannot read %zu values from %s\n", count, name);
		exit(1);
	}
	fclose(file);
	return values;
}

static __typeof__(T) *xs, *ys, *zs, *results;
static int *ns;
static long double *exacts;

static void judge(const char *name, long double limit, bool takes_y)
{
	long double most = 0;
	size_t worst = 0, wrong = 0;

	results = load(name, sizeof(T));
	for (size_t i = 0; i < count; i++) {
		long double exact = exacts[i], ulps = error(results[i], exact);
		/* The results that are prescribed for special values have no allowance. */
		bool special = !xs[i] || isinf(xs[i]) || (takes_y && (!ys[i] || isinf(ys[i])));

		if (ulps <= (special && (T)exact == exact ? 0 : limit))
			continue;
		wrong++;
		if (ulps > most) {
			most = ulps;
			worst = i;
		}
	}
	if (wrong)
		printf("%s: %zu wrong; %.3Lg ulps at x = %.17g, y = %.17g, z = %.17g, n = %d: %.17g for %.19Lg\n",
		       name, wrong, most, xs[worst], ys[worst], zs[worst], ns[worst], results[worst],
		       exacts[worst]);
	free(results);
}

#define CHECK(name, limit, expression, reference)				\
	{									\
		for (size_t i = 0; i < count; i++) {				\
			T x = xs[i], y = ys[i], z = zs[i];			\
			long double X = x, Y = y, Z = z;			\
			int n = ns[i], number;					\
										\
			exacts[i] = reference;					\
		}								\
		judge("check_" #name, limit, strstr(#expression, "(x, y)"));	\
	}

int main(int argc, char **argv)
{
	count = argc == 2 ? atol(argv[1]) : 0;
	xs = load("x", sizeof(T));
	ys = load("y", sizeof(T));
	zs = load("z", sizeof(T));
	ns = load("n", sizeof(int));
	exacts = calloc(count, sizeof(*exacts));
	if (!count || !exacts)
		return 1;
#include "functions.h"
	return 0;
}
