/* SPDX-License-Identifier: MIT */
/* Exponentials, logarithms and powers, and the hyperbolic functions and their inverses. */

/* The number (1 + excess) * 2^exponent. */
typedef struct { Pair excess; int exponent; } Power;

/* e^x, good to 58 bits. Any x that overflows or underflows gives a power that does the same. */
__VNPU_LARGE Power exp_power(Pair x)
{
	if (fabs(x.high) > 1400)
		x = single(copysign(1400.0, x.high));
	double rounded = fma(x.high, 1.4426950408889634, __VNPU_ROUNDER), n = rounded - __VNPU_ROUNDER;
	Pair reduced = sum(fma(-n, ln_2().high, x.high), fma(-n, ln_2().low, x.low));
	double r = reduced.high;

	/* Taylor's series, with its first two terms summed exactly. */
	Pair half_square = product(r, r / 2), head = ordered_sum(r, half_square.high);
	double tail = r * r * r * __VNPU_POLYNOMIAL(r, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
		1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800, 1. / 87178291200);

	tail += head.low + half_square.low + fma(reduced.low, head.high, reduced.low);
	Power power = { ordered_sum(head.high, tail), (int)as_ulong(rounded) };

	return power;
}

__VNPU_SMALL double exp_of_pair(Pair x)
{
	Power power = exp_power(x);
	Pair head = ordered_sum(1, power.excess.high);

	return times_power_of_two(head.high + (head.low + power.excess.low), power.exponent);
}

/* factor * e^x, even where e^x alone overflows or is subnormal. */
__VNPU_SMALL double times_exp(Pair factor, Pair x)
{
	Power power = exp_power(x);

	return times_power_of_two(multiply(factor, add(single(1), power.excess)).high, power.exponent);
}

/* e^x - 1, for |x| up to 700. */
__VNPU_SMALL Pair expm1_pair(double x)
{
	Power power = exp_power(single(x));
	double factor = power_of_two(power.exponent);

	return add(sum(factor, -1), scaled(power.excess, factor));
}

__VNPU_SMALL double f64_exp(double x) { return exp_of_pair(single(x)); }
__VNPU_SMALL double f64_exp2(double x) { return exp_of_pair(multiply(single(clipped(x, 2000)), ln_2())); }

__VNPU_SMALL double f64_exp10(double x)
{
	return exp_of_pair(multiply(single(clipped(x, 2000)), pair(2.302585092994046, -2.1707562233822494e-16)));
}

__VNPU_LARGE double f64_expm1(double x) { return x > 700 ? f64_exp(x) : copysign(expm1_pair(clipped(x, 700)).high, x); }

/* The number 2^exponent * (1 + ratio) / (1 - ratio), where |ratio| is below 0.172. */
typedef struct { Pair ratio; double exponent; } Reduced;

__VNPU_SMALL Reduced reduce_for_log(Pair x)
{
	bool is_subnormal = x.high < 0x1p-1022;
	double normal = is_subnormal ? x.high * 0x1p54 : x.high;
	long exponent = (long)(as_ulong(normal) - as_ulong(0.7071067811865476)) >> 52;
	double high = as_double(as_ulong(normal) - ((unsigned long)exponent << 52)), low = x.low * (high / normal);
	Pair above = sum(high, 1);
	Reduced reduced = {
		divide(ordered_sum(high - 1, low), pair(above.high, above.low + low)),
		as_double(as_ulong(__VNPU_ROUNDER) + exponent) - (__VNPU_ROUNDER + (is_subnormal ? 54 : 0)),
	};

	return reduced;
}

/* The logarithm of a finite x above zero, good to 64 bits. It sums the series of 2 atanh(ratio). */
__VNPU_LARGE Pair log_pair(Pair x)
{
	Reduced reduced = reduce_for_log(x);
	Pair s = reduced.ratio, square = multiply(s, s);
	double z = square.high;
	Pair factor = ordered_sum(2. / 3, z * __VNPU_SERIES(z, 11, 2. / (2 * k + 5)));

	factor.low += 3.700743415417188e-17;
	Pair rest = add(scaled(s, 2), multiply(multiply(square, s), factor));

	return add(multiply(single(reduced.exponent), ln_2()), rest);
}

/* `value` if the logarithm of x is finite, and otherwise that logarithm. */
__VNPU_SMALL double if_log_is_finite(double x, double value)
{
	return x > 0 && x < __VNPU_INFINITY ? value : x == 0 ? -__VNPU_INFINITY : x < 0 ? __VNPU_NAN : x;
}

__VNPU_SMALL double f64_log(double x) { return if_log_is_finite(x, log_pair(single(x)).high); }

__VNPU_SMALL double f64_log2(double x)
{
	return if_log_is_finite(x, multiply(log_pair(single(x)), pair(1.4426950408889634, 2.0355273740931033e-17)).high);
}

__VNPU_SMALL double f64_log10(double x)
{
	return if_log_is_finite(x, multiply(log_pair(single(x)), pair(0.4342944819032518, 1.098319650216765e-17)).high);
}

__VNPU_SMALL double f64_log1p(double x)
{
	return fabs(x) < 0x1p-54 ? x : if_log_is_finite(1 + x, log_pair(sum(1, x)).high);
}

__VNPU_LARGE double f64_pow(double x, double y)
{
	bool is_whole = y == trunc(y);
	double magnitude;

	if (x == 1 || y == 0)
		return 1;
	if (x != x || y != y)
		return x + y;
	if (x == 0 || fabs(x) == __VNPU_INFINITY)
		magnitude = (x == 0) == (y < 0) ? __VNPU_INFINITY : 0;
	else if (x < 0 && !is_whole)
		magnitude = __VNPU_NAN;
	else
		magnitude = exp_of_pair(multiply(log_pair(single(fabs(x))), single(clipped(y, 0x1p64))));
	return is_whole && is_odd(y) ? copysign(magnitude, x) : magnitude;
}

/* x^(1 / degree), for a degree of 3 or -3. */
__VNPU_LARGE double odd_root(double x, double degree)
{
	if (x == 0 || !(fabs(x) < __VNPU_INFINITY))
		return degree > 0 ? x : 1 / x;
	return copysign(exp_of_pair(divide(log_pair(single(fabs(x))), single(degree))), x);
}

__VNPU_SMALL double f64_cbrt(double x) { return odd_root(x, 3); }
__VNPU_SMALL double f64_rcbrt(double x) { return odd_root(x, -3); }

/* Beyond 40, e^-x is lost in the rounding of e^x. */

__VNPU_LARGE double f64_sinh(double x)
{
	if (fabs(x) > 40)
		return times_exp(single(copysign(0.5, x)), single(fabs(x)));
	Pair excess = expm1_pair(fabs(x));

	return copysign(add(excess, divide(excess, add(excess, single(1)))).high / 2, x);
}

__VNPU_LARGE double f64_cosh(double x)
{
	if (fabs(x) > 40)
		return times_exp(single(0.5), single(fabs(x)));
	Pair power = add(expm1_pair(fabs(x)), single(1));

	return add(power, divide(single(1), power)).high / 2;
}

__VNPU_LARGE double f64_tanh(double x)
{
	Pair excess = expm1_pair(2 * fabs(clipped(x, 40)));

	return copysign(divide(excess, add(excess, single(2))).high, x);
}

/* log(x + sqrt(x^2 + offset)), for an x above zero and an offset of 1 or -1. */
__VNPU_LARGE double hyperbolic_angle(double x, double offset)
{
	if (x > 0x1p32)
		return if_log_is_finite(x, add(log_pair(single(x)), ln_2()).high);
	return if_log_is_finite(x, log_pair(add(single(x), square_root(add(product(x, x), single(offset))))).high);
}

__VNPU_SMALL double f64_asinh(double x) { return fabs(x) < 0x1p-28 ? x : copysign(hyperbolic_angle(fabs(x), 1), x); }
__VNPU_SMALL double f64_acosh(double x) { return x < 1 ? __VNPU_NAN : hyperbolic_angle(x, -1); }

__VNPU_LARGE double f64_atanh(double x)
{
	if (fabs(x) < 0x1p-28)
		return x;
	return if_log_is_finite((1 + x) / (1 - x), log_pair(divide(sum(1, x), sum(1, -x))).high / 2);
}
