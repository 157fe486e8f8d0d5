/* SPDX-License-Identifier: MIT */
/* The error function, its relatives and their inverses. The polynomials interpolate at Chebyshev nodes. */

#define __VNPU_HALF_SQRT_PI 0.886226925452758

/* erf(x), for |x| up to 0.5. */
__VNPU_SMALL Pair erf_of_small(double x)
{
	double z = x * x;
	double tail = z * __VNPU_POLYNOMIAL(z,
		-0.37612638903183754, 0.112837916709551, -0.02686617064510409, 0.005223977624325344,
		-0.0008548326793233783, 0.0001205530629440674, -1.4923829613452872e-05, 1.6389446360450111e-06,
		-1.4787385599052157e-07);

	return multiply(single(x), add(pair(1.1283791670955126, 1.533545961316588e-17), single(tail)));
}

/* erfcx(x), for x from 0.4 to 2^64. (1 + 2x) erfcx(x) is close to one, and smooth in (x - 4) / (x + 4). */
__VNPU_LARGE Pair erfcx_of_large(double x)
{
	double q = divide(sum(x, -4), sum(x, 4)).high;
	double excess = __VNPU_POLYNOMIAL(q,
		0.2329951186255525, -0.1396211168405624, 0.015379652102621766, 0.06809705425467757,
		-0.10103906603642418, 0.0937328349988965, -0.0663303658094497, 0.03716751552821246,
		-0.016197734090665595, 0.00503197006623957, -0.000757773059937894, -0.00019925721144437776,
		0.00015062067951139763, -2.4397263060396746e-05, -1.1219230787423686e-05, 5.704893122937071e-06,
		2.887406452913176e-07, -8.1759913662568e-07, 8.036069080257109e-08, 1.0213327174351327e-07,
		-2.1600570027300704e-08, -9.570289260623685e-09, 2.870767286723061e-09, 1.5363063769763303e-10);

	return divide(ordered_sum(1, excess), sum(1, 2 * x));
}

/* erfc(x), for |x| up to 40. */
__VNPU_LARGE double erfc_of_pair(Pair x)
{
	if (fabs(x.high) < 0.5)
		return subtract(single(1), erf_of_small(x.high)).high;
	double tail = times_exp(erfcx_of_large(fabs(x.high)), negated(multiply(x, x)));

	return x.high < 0 ? 2 - tail : tail;
}

__VNPU_SMALL double f64_erfc(double x) { return erfc_of_pair(single(clipped(x, 40))); }

__VNPU_LARGE double f64_erf(double x)
{
	return copysign(fabs(x) < 0.5 ? erf_of_small(x).high : 1 - f64_erfc(fabs(x)), x);
}

__VNPU_SMALL double f64_normcdf(double x)
{
	return erfc_of_pair(multiply(single(-clipped(x, 40)), pair(0.7071067811865476, -4.833646656726457e-17))) / 2;
}

__VNPU_LARGE double f64_erfcx(double x)
{
	if (x < 0.5)
		return times_exp(single(f64_erfc(x)), product(clipped(x, 30), clipped(x, 30)));
	return x > 0x1p64 ? 0.5641895835477563 / x : erfcx_of_large(x).high;
}

/* Each inverse starts from three good digits, which each of two steps of Halley's method triples. */

/* erfinv(y), for |y| up to 0.5. */
__VNPU_LARGE double erfinv_of_small(double y)
{
	double first = y * __VNPU_HALF_SQRT_PI, z = first * first;
	double x = first * __VNPU_POLYNOMIAL(z, 1, 1. / 3, 7. / 30);

	_Pragma("nounroll") for (int i = 0; i < 2; i++) {
		double step = subtract(single(y), erf_of_small(x)).high * __VNPU_HALF_SQRT_PI * f64_exp(x * x);

		x += step / (1 - x * step);
	}
	return copysign(x, y);
}

/* erfcinv(y), for y up to 0.5. It solves log(erfc(x)) = log(y), starting from Winitzki's formula. */
__VNPU_LARGE double erfcinv_of_small(double y)
{
	if (!(y > 0))
		return y == 0 ? __VNPU_INFINITY : __VNPU_NAN;
	Pair goal = log_pair(single(y));
	double logarithm = goal.high + f64_log(2 - y), b = 4.33 + logarithm / 2;
	double x = sqrt(sqrt(b * b - logarithm / 0.147) - b);

	_Pragma("nounroll") for (int i = 0; i < 2; i++) {
		Pair erfcx = erfcx_of_large(x);
		double miss = subtract(log_pair(erfcx), add(goal, product(x, x))).high;
		double run = erfcx.high * __VNPU_HALF_SQRT_PI;

		x += miss * run / (1 - miss * (x * run - 0.5));
	}
	return x;
}

__VNPU_SMALL double f64_erfinv(double y)
{
	return fabs(y) <= 0.5 ? erfinv_of_small(y) : copysign(erfcinv_of_small(1 - fabs(y)), y);
}

__VNPU_SMALL double f64_erfcinv(double y)
{
	return fabs(y - 1) < 0.5 ? erfinv_of_small(1 - y) : copysign(erfcinv_of_small(y < 1 ? y : 2 - y), 1 - y);
}

__VNPU_SMALL double f64_normcdfinv(double p) { return fma(f64_erfcinv(2 * p), -1.4142135623730951, 0.0); }
