/* SPDX-License-Identifier: MIT */
/* Sines and cosines of reduced angles and of multiples of pi, and the inverse functions. */

typedef struct { Pair sine, cosine; } Circular;

/* The sine and cosine of quarters * pi / 2 + angle, where |angle| is at most about pi / 4. */
__VNPU_LARGE Circular circular(int quarters, Pair angle)
{
	double r = angle.high, z = -r * r;
	Pair half_square = product(r, r / 2), head = ordered_sum(1, -half_square.high);
	double odd = r * z * __VNPU_POLYNOMIAL(z, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800,
		1. / 6227020800, 1. / 1307674368000, 1. / 355687428096000);
	double even = z * z * __VNPU_POLYNOMIAL(z, 1. / 24, 1. / 720, 1. / 40320, 1. / 3628800, 1. / 479001600,
		1. / 87178291200, 1. / 20922789888000, 1. / 6402373705728000);
	Pair sine = ordered_sum(r, fma(angle.low, head.high, odd));
	Pair cosine = ordered_sum(head.high, even + (head.low - fma(r, angle.low, half_square.low)));
	Circular both = {
		scaled(quarters & 1 ? cosine : sine, quarters & 2 ? -1 : 1),
		scaled(quarters & 1 ? sine : cosine, (quarters + 1) & 2 ? -1 : 1),
	};

	return both;
}

/* The sine and cosine of pi * x. */
__VNPU_SMALL Circular circular_pi(double x)
{
	double within = x - 2 * rint(x / 2);
	double rounded = fma(within, 2.0, __VNPU_ROUNDER);
	Circular both = circular((int)as_ulong(rounded), multiply(single(within - (rounded - __VNPU_ROUNDER) / 2), pi()));

	/* IEEE 754 prescribes the signs of these zeros. */
	both.sine.high = both.sine.high == 0 ? 0 * x : both.sine.high;
	both.cosine.high += 0;
	return both;
}

__VNPU_SMALL double f64_sinpi(double x) { return circular_pi(x).sine.high; }
__VNPU_SMALL double f64_cospi(double x) { return circular_pi(x).cosine.high; }

/* The angle of the finite point (x, y), from 0 to pi. y must not be negative. */
__VNPU_LARGE double angle_of(Pair y, Pair x)
{
	bool is_left = as_ulong(x.high) >> 63, is_steep = y.high > fabs(x.high);
	Pair across = is_left ? negated(x) : x;
	Pair t = y.high == 0 ? single(0 * x.high) : divide(is_steep ? across : y, is_steep ? y : across);
	bool is_turned = t.high > 0.41421356237309503;

	/* atan(t) = pi / 4 + atan((t - 1) / (t + 1)), which brings t into the reach of Taylor's series. */
	if (is_turned)
		t = divide(add(t, single(-1)), add(t, single(1)));
	double z = -t.high * t.high;
	Pair angle = ordered_sum(t.high, t.high * z * __VNPU_SERIES(z, 21, 1. / (2 * k + 3)) + t.low / (1 - z));

	/* Reflections in the diagonal and in the y axis give the other octants. */
	double eighths = is_turned ? 1 : 0;

	eighths = is_steep ? 2 - eighths : eighths;
	eighths = is_left ? 4 - eighths : eighths;
	return add(multiply(single(eighths / 4), pi()), is_steep == is_left ? angle : negated(angle)).high;
}

__VNPU_SMALL double f64_atan2(double y, double x)
{
	if (fabs(x) == __VNPU_INFINITY || fabs(y) == __VNPU_INFINITY) {
		x = fabs(x) == __VNPU_INFINITY ? copysign(1.0, x) : 0 * x;
		y = fabs(y) == __VNPU_INFINITY ? copysign(1.0, y) : 0 * y;
	}
	return copysign(angle_of(single(fabs(y)), single(x)), y);
}

__VNPU_SMALL double f64_atan(double x) { return copysign(angle_of(single(fabs(clipped(x, 0x1p64))), single(1)), x); }

/* sqrt(1 - x^2) */
__VNPU_SMALL Pair other_leg(double x) { return square_root(subtract(single(1), product(x, x))); }

__VNPU_SMALL double f64_asin(double x) { return copysign(angle_of(single(fabs(x)), other_leg(x)), x); }
__VNPU_SMALL double f64_acos(double x) { return angle_of(other_leg(x), single(x)); }
