/* SPDX-License-Identifier: MIT */
/* Conversions between the bits of a 16-bit floating-point format and other numbers, on either side. */
#pragma once

namespace __vnpu {

/* Named as CUDA's suffixes are: to the nearest, towards zero, up and down. */
enum Rounding { _rn, _rz, _ru, _rd };

template <class To, class From> __VNPU_BOTH To bit_cast(From from)
{
	To to;

	__builtin_memcpy(&to, &from, sizeof(to));
	return to;
}

/* x rounded to an integer, and held within that type's range. NaN gives what PTX gives. */
template <class Integer> __VNPU_BOTH Integer to_integer(float x, Rounding rounding)
{
	const bool is_signed = (Integer)-1 < (Integer)1;
	const unsigned long long greatest = ~0ull >> (64 - 8 * sizeof(Integer) + is_signed);
	const Integer least = is_signed ? (Integer)~greatest : 0;
	float whole = rounding == _rn ? __builtin_rintf(x) : rounding == _rz ? __builtin_truncf(x) :
		      rounding == _ru ? __builtin_ceilf(x) : __builtin_floorf(x);

	if (x != x)
		return (Integer)(1ull << 63);
	return whole >= (float)greatest ? (Integer)greatest : whole <= (float)least ? least : (Integer)whole;
}

/* The format whose significand has `digits` bits: 11 for __half, and 8 for __nv_bfloat16. */
template <int digits> struct Narrow {
	enum : unsigned { bias = (1 << (15 - digits)) - 1, sign = 0x8000, nan = 0x7fff, infinity = sign - (1 << (digits - 1)) };

	static __VNPU_MEMBER float to_float(unsigned short bits)
	{
		if (digits == 8)
			return bit_cast<float>((unsigned)bits << 16);
#ifdef __CUDA_ARCH__
		return bit_cast<_Float16>(bits);
#else
		/* With its fields moved into a float's, the number lacks only the difference of the biases. */
		unsigned moved = (bits & sign) << 16 | (bits & nan) << 13;

		if ((bits & nan) >= infinity)
			return bit_cast<float>(moved | 0x7f800000);
		return bit_cast<float>(moved) * bit_cast<float>((127 + 127 - bias) << 23);
#endif
	}

	/* Rounds magnitude * 2^exponent. The host's floating-point mode plays no part. */
	static __VNPU_MEMBER unsigned short from_parts(bool is_negative, unsigned long long magnitude, int exponent,
						       Rounding rounding)
	{
		if (!magnitude)
			return is_negative ? sign : 0u;
		int zeros = __builtin_clzll(magnitude), field = exponent + 63 - zeros + (int)bias;
		int dropped = 64 - digits + (field < 1 ? 1 - field : 0);

		/* `rest` is the fraction of an ulp that is dropped, in 64 bits. */
		magnitude <<= zeros;
		unsigned long long kept = dropped < 64 ? magnitude >> dropped : 0;
		unsigned long long rest = dropped <= 64 ? magnitude << (64 - dropped) : 1;
		bool is_outwards = rounding == (is_negative ? _rd : _ru);
		bool is_raised = rounding == _rn ? (rest | (kept & 1)) > 1ull << 63 : is_outwards && rest;
		unsigned long long bits = ((field < 1 ? 0 : field - 1) << (digits - 1)) + kept + is_raised;

		if (bits >= infinity)
			bits = rounding == _rn || is_outwards ? infinity : infinity - 1;
		return (unsigned short)(bits | (is_negative ? sign : 0u));
	}

	static __VNPU_MEMBER unsigned short from(double x, Rounding rounding)
	{
		unsigned long long bits = bit_cast<unsigned long long>(x), fraction = bits << 12 >> 12;
		int field = bits >> 52 & 0x7ff;

		if (field == 0x7ff)
			return (unsigned short)(fraction ? +nan : infinity | (bits >> 48 & sign));
		return from_parts(bits >> 63, field ? fraction | 1ull << 52 : fraction << 1, field - 1075, rounding);
	}

	static __VNPU_MEMBER unsigned short from(long long x, Rounding rounding)
	{
		return from_parts(x < 0, x < 0 ? 0ull - x : x, 0, rounding);
	}

	static __VNPU_MEMBER unsigned short from(unsigned long long x, Rounding rounding)
	{
		return from_parts(false, x, 0, rounding);
	}

	/* All arithmetic ends in this conversion, so the device uses its own instruction. */
	static __VNPU_MEMBER unsigned short from(float x, Rounding rounding)
	{
#ifdef __CUDA_ARCH__
		if (rounding == _rn)
			return digits == 8 ? bit_cast<unsigned short>((__bf16)x) : bit_cast<unsigned short>((_Float16)x);
#endif
		return from((double)x, rounding);
	}

	static __VNPU_MEMBER unsigned short from(long x, Rounding rounding) { return from((long long)x, rounding); }
	static __VNPU_MEMBER unsigned short from(unsigned long x, Rounding rounding) { return from((unsigned long long)x, rounding); }
	static __VNPU_MEMBER unsigned short from(unsigned x, Rounding rounding) { return from((long long)x, rounding); }

	/* An int that a float cannot hold exactly is beyond the range of __half anyway. */
	static __VNPU_MEMBER unsigned short from(int x, Rounding rounding)
	{
		return digits == 11 ? from((float)x, rounding) : from((long long)x, rounding);
	}
};

} /* namespace __vnpu */
