/* SPDX-License-Identifier: MIT */
/*
 * Bessel functions. Orders 0 and 1 come from their power series below 20, summed in pairs because the
 * terms cancel, and from Hankel's expansions above. This file is C++ only.
 */

/* The sum of the terms t(k) of J or I, and that of t(k) * (H(k) + H(k + order)) / 2, with H the harmonic numbers. */
struct Series { Pair plain, weighted; };

/* `sign` is -1 for J, and 1 for I. */
__VNPU_LARGE Series bessel_series(int order, double x, double sign)
{
	Pair step = product(sign * x / 2, x / 2), term = single(order ? x / 2 : 1), weight = single(order / 2.0);
	Series sums = { term, scaled(term, weight.high) };

	for (double k = 1; fabs(term.high) > 0x1p-110; k++) {
		Pair divisor = single(k * (k + order));

		term = divide(multiply(term, step), divisor);
		weight = add(weight, divide(single(k + order / 2.0), divisor));
		sums.plain = add(sums.plain, term);
		sums.weighted = add(sums.weighted, multiply(term, weight));
	}
	return sums;
}

/* The even terms of Hankel's expansion but for the first, which is 1, and the odd terms. */
struct Expansion { double even, odd; };

/* `sign` is as for the series. */
__VNPU_LARGE Expansion bessel_expansion(int order, double x, double sign)
{
	Expansion sums = {};
	double term = 1;

	for (double k = 1; k < 40 && fabs(term) > 0x1p-60; k += 2) {
		term *= (4 * order - (2 * k - 1) * (2 * k - 1)) / (8 * k) / x;
		sums.odd += term;
		term *= sign * (4 * order - (2 * k + 1) * (2 * k + 1)) / (8 * k + 8) / x;
		sums.even += term;
	}
	return sums;
}

/* J, or with `is_second` Y, for x from 20 on. */
__VNPU_LARGE double bessel_wave(int order, double x, bool is_second)
{
	if (x == __VNPU_INFINITY)
		return 0;
	Expansion sums = bessel_expansion(order, x, -1);
	Circular both = circular_radians(x);
	double cosine = add(both.sine, both.cosine).high, sine = subtract(both.sine, both.cosine).high;

	/* Those are of the phase x - pi / 4, times sqrt(2). Order 1 and Y each lag by a quarter turn more. */
	for (int i = 0; i < order + is_second; i++) {
		double lagging = -cosine;

		cosine = sine;
		sine = lagging;
	}
	return (cosine + (sums.even * cosine - sums.odd * sine)) * 0.5641895835477563 / sqrt(x);
}

__VNPU_SMALL double bessel_j(int order, double x)
{
	double value = fabs(x) < 20 ? bessel_series(order, fabs(x), -1).plain.high : bessel_wave(order, fabs(x), false);

	return order ? value * copysign(1.0, x) : value;
}

/* The logarithm to a pair's full precision, which Y needs next to its zeros. */
__VNPU_SMALL Pair precise_log(double x)
{
	Reduced reduced = reduce_for_log(single(x));
	Pair square = multiply(reduced.ratio, reduced.ratio), series = single(0);

	_Pragma("nounroll") for (double k = 41; k > 0; k -= 2)
		series = add(multiply(series, square), divide(single(2), single(k)));
	return add(multiply(single(reduced.exponent), ln_2()), multiply(series, reduced.ratio));
}

__VNPU_LARGE double bessel_y(int order, double x)
{
	const Pair two_over_pi = pair(0.6366197723675814, -3.935735335036497e-17);
	const Pair euler_less_ln_2 = pair(-0.11593151565841245, -3.7780767526472776e-19);

	if (!(x > 0))
		return x == 0 ? -__VNPU_INFINITY : __VNPU_NAN;
	if (x >= 20)
		return bessel_wave(order, x, true);
	if (order && x < 0x1p-60)
		return -two_over_pi.high / x;
	Series sums = bessel_series(order, x, -1);
	Pair total = subtract(multiply(add(precise_log(x), euler_less_ln_2), sums.plain), sums.weighted);

	return multiply(order ? subtract(total, divide(single(1), single(x))) : total, two_over_pi).high;
}

__VNPU_LARGE double bessel_i(int order, double x)
{
	double a = fabs(clipped(x, 1000)), value;

	if (a < 20) {
		value = bessel_series(order, a, 1).plain.high;
	} else {
		Expansion sums = bessel_expansion(order, a, 1);

		value = times_exp(divide(sum(1, sums.even - sums.odd), square_root(multiply(single(2 * a), pi()))), single(a));
	}
	return order ? copysign(value, x) : value;
}

__VNPU_SMALL double f64_j0(double x) { return bessel_j(0, x); }
__VNPU_SMALL double f64_j1(double x) { return bessel_j(1, x); }
__VNPU_SMALL double f64_y0(double x) { return bessel_y(0, x); }
__VNPU_SMALL double f64_y1(double x) { return bessel_y(1, x); }
__VNPU_SMALL double f64_cyl_bessel_i0(double x) { return bessel_i(0, x); }
__VNPU_SMALL double f64_cyl_bessel_i1(double x) { return bessel_i(1, x); }

/* Order n from orders 0 and 1. That is stable for Y, and for J while n is at most x. */
__VNPU_SMALL double recur_upwards(int n, double x, double before, double value)
{
	for (int k = 1; k < n && fabs(value) < __VNPU_INFINITY; k++) {
		double next = 2.0 * k / x * value - before;

		before = value;
		value = next;
	}
	return n ? value : before;
}

/* A negative order gives NaN, as CUDA defines it. */

__VNPU_LARGE double f64_yn(int n, double x) { return n < 0 ? __VNPU_NAN : recur_upwards(n, x, f64_y0(x), f64_y1(x)); }

__VNPU_LARGE double f64_jn(int n, double x)
{
	if (n < 0 || x != x)
		return __VNPU_NAN;
	double a = fabs(x);
	int stable = a < n ? (int)a : n;
	double value = recur_upwards(stable, a, f64_j0(a), f64_j1(a));

	/* Further up, each order's ratio to the one below is a continued fraction. */
	double ratio = 0;

	for (double k = stable < n ? n + 20 + floor(sqrt(40.0 * n)) : 0; k > stable && value != 0; k--) {
		ratio = a / (2 * k - a * ratio);
		value *= k <= n ? ratio : 1;
	}
	return n % 2 ? value * copysign(1.0, x) : value;
}
