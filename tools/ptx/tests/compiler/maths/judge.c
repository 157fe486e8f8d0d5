// SPDX-License-Identifier: MIT
/*
 * Compares the results of kernels.cl, or with CUDA defined those of kernels.cu, with the host's C
 * library. The working directory has a file for each operand, and one for each kernel. Prints the
 * worst case of each function that is beyond its limit, and every greatest error to standard error.
 */
#define __STDC_WANT_IEC_60559_TYPES_EXT__
#include <float.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

/* Operands have the type Real. The C library has no functions of half, and doubles hold it exactly. */
#if DIGITS == 11
#define half _Float16
#define Real double
#else
#define Real T
#endif

#include "references.h"

_Static_assert(LDBL_MANT_DIG >= 64, "the reference needs more digits than a double");

#define MAX_EXPONENT (DIGITS == 11 ? 16 : DIGITS == 24 ? FLT_MAX_EXP : DBL_MAX_EXP)
#define LEAST_EXPONENT (2 - MAX_EXPONENT)
#define BEYOND_RANGE ldexpl(1, MAX_EXPONENT)

/* CUDA measures errors from the correctly rounded result, and OpenCL from the exact one. */
#ifdef CUDA
#define FUNCTIONS "cuda.h"
#define MEASURED_FROM(exact) (isinf((T)exact) ? exact : (T)exact)
#else
#define FUNCTIONS "opencl.h"
#define MEASURED_FROM(exact) exact
#endif

/* The limits in the list are for float and double. Half is held to one ulp, which meets its own. */
#define MOST_ULPS (DIGITS == 11 ? 1 : INFINITY)

/* The error in ulps. A NaN, and the sign of a zero, must be right. */
static long double error(Real found, long double exact)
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
/* For each case: the exact result, the limit in ulps, and the absolute error that is allowed anyway. */
static struct { long double exact, limit, absolute; } *expected;

static void judge(const char *name, bool takes_y)
{
	long double most = 0, greatest = 0, greatest_absolute = 0;
	size_t worst = 0, wrong = 0;

	results = load(name, sizeof(T));
	for (size_t i = 0; i < count; i++) {
		long double exact = expected[i].exact, ulps = error(results[i], MEASURED_FROM(exact));
		/* The results that are prescribed for special values have no allowance. */
		bool special = !xs[i] || isinf((Real)xs[i]) || (takes_y && (!ys[i] || isinf((Real)ys[i])));

		if (!special && fabs(results[i] - exact) < expected[i].absolute) {
			greatest_absolute = fmax(greatest_absolute, fabs(results[i] - exact));
			continue;
		}
		greatest = fmax(greatest, ulps);
		if (!ulps || ulps <= (special && (T)exact == exact ? 0 : expected[i].limit))
			continue;
		wrong++;
		if (ulps > most) {
			most = ulps;
			worst = i;
		}
	}
	fprintf(stderr, "%s: %.3Lg ulps, or %.2Lg\n", name, greatest, greatest_absolute);
	if (wrong)
		printf("%s: %zu wrong; %.3Lg ulps at x = %.17g, y = %.17g, z = %.17g, n = %d: %.17g for %.19Lg\n",
		       name, wrong, most, (double)xs[worst], (double)ys[worst], (double)zs[worst], ns[worst],
		       (double)results[worst], expected[worst].exact);
	free(results);
}

#define CHECK_WITHIN(name, ulps, allowed, expression, reference)		\
	{									\
		for (size_t i = 0; i < count; i++) {				\
			Real x = xs[i], y = ys[i], z = zs[i];			\
			long double X = x, Y = y, Z = z;			\
			int n = ns[i], number;					\
										\
			expected[i].exact = reference;				\
			expected[i].limit = fmin(ulps, MOST_ULPS);		\
			expected[i].absolute = allowed;				\
		}								\
		judge("check_" #name, strstr(#expression, "(x, y)"));		\
	}
#define CHECK(name, ulps, expression, reference) CHECK_WITHIN(name, ulps, 0, expression, reference)

int main(int argc, char **argv)
{
	count = argc == 2 ? atol(argv[1]) : 0;
	xs = load("x", sizeof(T));
	ys = load("y", sizeof(T));
	zs = load("z", sizeof(T));
	ns = load("n", sizeof(int));
	expected = calloc(count, sizeof(*expected));
	if (!count || !expected)
		return 1;
#include FUNCTIONS
	return 0;
}
