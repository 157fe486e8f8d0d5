/* SPDX-License-Identifier: MIT */
/* The sine, cosine and tangent of any angle in radians. This file is C++ only. */

/* Payne and Hanek's reduction, for a finite x of at least 2^30. */
__VNPU_LARGE Circular circular_of_huge(double x)
{
	/* The binary fraction 2 / pi, behind a word of zeros. */
	static constexpr unsigned long digits[] = {
		0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
		0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
		0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
		0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
		0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
	};
	typedef unsigned __int128 Wide;

	/* The digits before this window add only whole turns. */
	unsigned long significand = (as_ulong(x) & ((1ul << 52) - 1)) | 1ul << 52, window[3];
	unsigned skipped = (as_ulong(x) >> 52) - 1013;

	for (int i = 0; i < 3; i++) {
		const unsigned long *at = digits + skipped / 64 + i;

		window[i] = at[0] << skipped % 64 | at[1] >> 1 >> (63 - skipped % 64);
	}
	/* The fraction of a turn, then the signed fraction of a quarter, in 128 bits. */
	Wide turn = ((Wide)(significand * window[0]) << 64) + (Wide)significand * window[1] +
		    ((Wide)significand * window[2] >> 64);
	__int128 rest = turn << 2;
	const long mask = (1l << 43) - 1;
	Pair fraction = sum((long)(rest >> 86) * 0x1p-42, ((long)(rest >> 43) & mask) * 0x1p-85);

	fraction = add(fraction, single(((long)rest & mask) * 0x1p-128));
	return circular((turn + ((Wide)1 << 125)) >> 126, multiply(fraction, scaled(pi(), 0.5)));
}

__VNPU_LARGE Circular circular_radians(double x)
{
	double a = fabs(x);
	Circular both;

	if (a >= 0x1p30 && a < __VNPU_INFINITY) {
		both = circular_of_huge(a);
	} else {
		/* Takes away a multiple of pi / 2, which is in three parts. The first step is exact. */
		double rounded = fma(a, 0.6366197723675814, __VNPU_ROUNDER), n = rounded - __VNPU_ROUNDER;
		Pair second = product(-n, pi().low / 2);

		second.low -= n * -1.4973849048591698e-33;
		both = circular((int)as_ulong(rounded), add(single(fma(-n, pi().high / 2, a)), second));
	}
	both.sine = scaled(both.sine, copysign(1.0, x));
	return both;
}

__VNPU_SMALL double f64_sin(double x) { return circular_radians(x).sine.high; }
__VNPU_SMALL double f64_cos(double x) { return circular_radians(x).cosine.high; }

__VNPU_SMALL double f64_tan(double x)
{
	Circular both = circular_radians(x);

	return x == 0 ? x : divide(both.sine, both.cosine).high;
}
