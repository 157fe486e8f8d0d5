/* SPDX-License-Identifier: MIT */
/*
 * Double-double arithmetic, on which the maths library is built. Carrying about 100 bits through the
 * steps that lose accuracy leaves each function with little more than its last rounding error.
 *
 * The files of this folder are in the subset that C++ and OpenCL C share, but for those that say
 * otherwise. vnpu/libm.h and builtins/common.cl each define __VNPU_SMALL and __VNPU_LARGE, which
 * declare functions that are and are not inlined. Each file uses those before it in vnpu/libm.h.
 */

/* The number high + low, where low is at most half an ulp of high. */
typedef struct { double high, low; } Pair;

/* The sum of `coefficient` * x^k, for k below `terms`. */
#define __VNPU_SERIES(x, terms, coefficient) ({                                    \
	int k = (terms) - 1;                                                       \
	double total = coefficient;                                                \
	_Pragma("unroll") for (k--; k >= 0; k--)                                   \
		total = fma(total, x, coefficient);                                \
	total;                                                                     \
})

/* The polynomial with these coefficients, lowest power first. */
#define __VNPU_POLYNOMIAL(x, ...) ({                                               \
	const double coefficients[] = { __VA_ARGS__ };                             \
	__VNPU_SERIES(x, (int)(sizeof(coefficients) / sizeof(double)), coefficients[k]); \
})

#define __VNPU_INFINITY __builtin_inf()
#define __VNPU_NAN __builtin_nan("")

/*
 * Adding this to a number below 2^51 rounds it to an integer, which the sum's low bits then hold.
 * That is quicker than a conversion.
 */
#define __VNPU_ROUNDER 0x1.8p52

/* x, or the nearer of -bound and bound if it is beyond them. A NaN stays. */
__VNPU_SMALL double clipped(double x, double bound) { return fabs(x) > bound ? copysign(bound, x) : x; }

__VNPU_SMALL Pair pair(double high, double low)
{
	Pair both = { high, low };

	return both;
}

__VNPU_SMALL Pair pi(void) { return pair(3.141592653589793, 1.2246467991473532e-16); }
__VNPU_SMALL Pair ln_2(void) { return pair(0.6931471805599453, 2.3190468138462996e-17); }
__VNPU_SMALL Pair single(double x) { return pair(x, 0); }
__VNPU_SMALL Pair negated(Pair x) { return pair(-x.high, -x.low); }

/* x times a power of two. */
__VNPU_SMALL Pair scaled(Pair x, double factor) { return pair(x.high * factor, x.low * factor); }

/* The exact a + b, where |a| >= |b| or a is zero. */
__VNPU_SMALL Pair ordered_sum(double a, double b)
{
#pragma clang fp contract(off)
	double high = a + b;

	return pair(high, b - (high - a));
}

/* The exact a + b. */
__VNPU_SMALL Pair sum(double a, double b)
{
#pragma clang fp contract(off)
	double high = a + b, of_b = high - a;

	return pair(high, (a - (high - of_b)) + (b - of_b));
}

/* The exact a * b. */
__VNPU_SMALL Pair product(double a, double b)
{
#pragma clang fp contract(off)
	double high = a * b;

	return pair(high, fma(a, b, -high));
}

/* The operations on pairs give NaN if an operand or the result is infinite. */

__VNPU_SMALL Pair add(Pair a, Pair b)
{
	Pair highs = sum(a.high, b.high);

	return ordered_sum(highs.high, highs.low + (a.low + b.low));
}

__VNPU_SMALL Pair subtract(Pair a, Pair b) { return add(a, negated(b)); }

__VNPU_SMALL Pair multiply(Pair a, Pair b)
{
	Pair highs = product(a.high, b.high);

	return ordered_sum(highs.high, fma(a.high, b.low, fma(a.low, b.high, highs.low)));
}

__VNPU_SMALL Pair divide(Pair a, Pair b)
{
	double quotient = a.high / b.high;
	double left = fma(-quotient, b.low, fma(-quotient, b.high, a.high) + a.low);

	return ordered_sum(quotient, left / b.high);
}

__VNPU_SMALL Pair square_root(Pair x)
{
	double root = sqrt(x.high);

	return root == 0 ? x : ordered_sum(root, (fma(-root, root, x.high) + x.low) / (2 * root));
}
