/* SPDX-License-Identifier: MIT */
/* The gamma function and its logarithm. */

/* log |gamma(x)|, with an absolute error of about 2^-58. |x| is from 2^-60 to 2^64, and is no pole. */
__VNPU_LARGE Pair log_gamma(double x)
{
	/* gamma(x) = gamma(x + n) / (x * (x + 1) * ... * (x + n - 1)). From 16 on, Stirling's series will do. */
	Pair moved = single(fabs(x)), divisor = single(1);

	_Pragma("nounroll") for (double n = 1; moved.high < 16; n++) {
		divisor = multiply(divisor, moved);
		moved = sum(fabs(x), n);
	}
	/* gamma(x) = -pi / (x * sin(pi * x) * gamma(-x)) */
	if (x < 0) {
		Pair sine = circular_pi(x).sine;

		divisor = divide(multiply(divisor, pi()), multiply(single(x), sine.high < 0 ? sine : negated(sine)));
	}
	double z = 1 / (moved.high * moved.high);
	double series = __VNPU_POLYNOMIAL(z, 1. / 12, -1. / 360, 1. / 1260, -1. / 1680, 1. / 1188, -691. / 360360, 1. / 156);
	Pair half_log_two_pi = pair(0.9189385332046728, -3.8782941580672414e-17);
	Pair result = subtract(multiply(add(moved, single(-0.5)), log_pair(moved)), moved);

	result = subtract(add(result, add(half_log_two_pi, single(series / moved.high))), log_pair(divisor));
	return x < 0 ? negated(result) : result;
}

/* The sign of gamma(x), or zero at a pole. */
__VNPU_SMALL int gamma_sign(double x) { return x <= 0 && x == floor(x) ? 0 : x < 0 && is_odd(floor(x)) ? -1 : 1; }

__VNPU_LARGE double f64_tgamma(double x)
{
	if (fabs(x) < 0x1p-60)
		return 1 / x;
	if (x != x || !gamma_sign(x))
		return __VNPU_NAN;
	return gamma_sign(x) * exp_of_pair(log_gamma(x > 200 ? 200 : x));
}

__VNPU_LARGE double f64_lgamma(double x)
{
	if (!gamma_sign(x) || !(x < __VNPU_INFINITY))
		return x != x ? x : __VNPU_INFINITY;
	if (fabs(x) < 0x1p-60)
		return -f64_log(fabs(x));
	if (x > 0x1p64) {
		Pair logarithm = log_pair(single(x));

		return fma(x, logarithm.high - 1, x * logarithm.low);
	}
	if (fabs(fabs(x - 1.5) - 0.5) > 0.125)
		return log_gamma(x).high;

	/* Next to the zeros at 1 and 2. The polynomial interpolates lgamma(2 + t) / t at Chebyshev nodes. */
	double t = x - rint(x);
	double near_two = t * __VNPU_POLYNOMIAL(t,
		0.42278433509846713, 0.3224670334241132, -0.06735230105319841, 0.020580808427784692,
		-0.007385551028440932, 0.0028905103306335, -0.001192753975310548, 0.0005096695542256825,
		-0.0002231469150252336, 9.945387730802947e-05, -4.537152782278281e-05, 2.071360325213438e-05);

	return x < 1.5 ? near_two - f64_log(x) : near_two;
}
