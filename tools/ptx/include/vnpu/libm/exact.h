/* SPDX-License-Identifier: MIT */
/* Functions of a number's representation, and remainders. Those of doubles serve for floats too. */

/* The number fraction * 2^exponent. */
typedef struct { double fraction; int exponent; } Parts;

/* 2^n, which must be a normal number. */
__VNPU_SMALL double power_of_two(int n) { return as_double((unsigned long)(n + 1023) << 52); }

/* x * 2^n, for an x near one and |n| up to 2,044. Only the second product can round. */
__VNPU_SMALL double times_power_of_two(double x, int n) { return x * power_of_two(n >> 1) * power_of_two(n - (n >> 1)); }

__VNPU_SMALL bool is_odd(double whole) { return trunc(whole / 2) != whole / 2; }

__VNPU_SMALL Parts f64_frexp(double x)
{
	bool is_subnormal = fabs(x) < 0x1p-1022;
	unsigned long bits = as_ulong(is_subnormal ? x * 0x1p54 : x);
	int exponent = (int)(bits >> 52 & 0x7ff) - 1022;
	Parts parts = { x, 0 };

	if (x != 0 && fabs(x) < __VNPU_INFINITY) {
		parts.fraction = as_double(bits - ((unsigned long)exponent << 52));
		parts.exponent = is_subnormal ? exponent - 54 : exponent;
	}
	return parts;
}

__VNPU_SMALL double f64_ldexp(double x, int by)
{
	Parts parts = f64_frexp(x);
	long exponent = (long)parts.exponent + by;

	return times_power_of_two(parts.fraction, exponent > 1100 ? 1100 : exponent < -1100 ? -1100 : exponent);
}

/* nextafter(x, y) for the type T. The two casts are to and from the unsigned integer of its bits. */
#define __VNPU_NEXTAFTER(T, x, y, to_bits, from_bits) (                            \
	x != x || y != y ? x + y :                                                 \
	x == y ? y :                                                               \
	x == 0 ? from_bits((to_bits(y) & to_bits((T)-0.0)) + 1) :                  \
		 from_bits(to_bits(x) + ((x < y) == (x > 0) ? 1 : -1)))

/* What a division leaves, and the low bits of its quotient. */
typedef struct { double left; int quotient; } Division;

/* Takes |y| from |x| as often as it can be taken. */
__VNPU_LARGE Division divide_magnitudes(double x, double y)
{
	Division division = { fabs(x), 0 };

	if (!(fabs(x) < __VNPU_INFINITY && fabs(y) > 0))
		division.left = __VNPU_NAN;
	if (!(division.left >= fabs(y)))
		return division;

	/* Taking all but one from the exponent field leaves the hidden bit in its place. */
	unsigned long left = as_ulong(fabs(x)), divisor = as_ulong(fabs(y));
	int x_scale = left >> 52 ? (left >> 52) - 1 : 0, y_scale = divisor >> 52 ? (divisor >> 52) - 1 : 0;

	left -= (unsigned long)x_scale << 52;
	divisor -= (unsigned long)y_scale << 52;

	/* Long division, by as many bits at a time as fit above the 53 of a significand. */
	do {
		int bits = x_scale - y_scale < 11 ? x_scale - y_scale : 11;
		unsigned long digit = (left << bits) / divisor;

		left = (left << bits) - digit * divisor;
		division.quotient = ((division.quotient << bits) + digit) % 128;
		x_scale -= bits;
	} while (x_scale > y_scale);
	division.left = f64_ldexp(left, y_scale - 1074);
	return division;
}

__VNPU_SMALL double f64_fmod(double x, double y) { return copysign(divide_magnitudes(x, y).left, x); }

__VNPU_SMALL Division f64_remquo(double x, double y)
{
	Division division = divide_magnitudes(x, y);
	double lacking = fabs(y) - division.left;

	if (lacking < division.left || (lacking == division.left && division.quotient % 2)) {
		division.left = -lacking;
		division.quotient = (division.quotient + 1) % 128;
	}
	division.left *= copysign(1.0, x);
	division.quotient *= (x < 0) == (y < 0) ? 1 : -1;
	return division;
}
