// SPDX-License-Identifier: MIT
//
// The host's side of rounding.rs. Reads triples of 64-bit words from the file that it is given,
// and writes the result of each operation, in the order in which that test lists them.
// It is built without optimisation, so that no operation moves past a change of the rounding mode.

#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define AS(type, value) ({ __auto_type from = (value); type to; memcpy(&to, &from, sizeof(to)); to; })

static void put(uint64_t bits) { fwrite(&bits, 8, 1, stdout); }
static void put_float(float x) { put(x == x ? AS(uint32_t, x) : 0x7fc00000); }
static void put_double(double x) { put(x == x ? AS(uint64_t, x) : 0x7ff8ull << 48); }

#define DIRECTED(type, fma, sqrt) \
	do { \
		type a = AS(type, in[0]), b = AS(type, in[1]), c = AS(type, in[2]); \
		type results[] = { a + b, a - b, a * b, fma(a, b, c), a / b, 1 / a, sqrt(a) }; \
		for (int i = 0; i < 7; i++) \
			put_##type(results[i]); \
	} while (0)

// The value of an f16, or with 8 bits of exponent, of a bf16.
static double widen(uint16_t half, int exponent_bits)
{
	int fraction_bits = 15 - exponent_bits, bias = (1 << (exponent_bits - 1)) - 1;
	int exponent = (half & 0x7fff) >> fraction_bits, fraction = half & ((1 << fraction_bits) - 1);
	double size = exponent == 2 * bias + 1 ? (fraction ? NAN : INFINITY) :
		      exponent ? ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits) :
		      ldexp(fraction, 1 - bias - fraction_bits);

	return half >> 15 ? -size : size;
}

// The half nearest to a * b + c. Rounding the double to odd keeps what the second rounding needs.
static uint16_t narrow(double a, double b, double c, int exponent_bits)
{
	uint16_t infinity = 0x7fff >> (15 - exponent_bits) << (15 - exponent_bits), low = 0;

	fesetround(FE_TOWARDZERO);
	feclearexcept(FE_INEXACT);
	double cut = fma(a, b, c);
	double sum = AS(double, AS(uint64_t, cut) | !!fetestexcept(FE_INEXACT));

	fesetround(FE_TONEAREST);
	if (sum != sum)
		return infinity | 0x4000 >> exponent_bits;
	for (int bit = 0x4000; bit; bit >>= 1)
		if ((low | bit) < infinity && widen(low | bit, exponent_bits) <= fabs(sum))
			low |= bit;
	// Neighbours are equally far apart up to the next power of two, which may be infinity.
	double step = widen(low | 1, exponent_bits) - widen(low & ~1, exponent_bits);
	double middle = widen(low, exponent_bits) + step / 2;

	return (low + (fabs(sum) > middle || (fabs(sum) == middle && low & 1))) | !!signbit(sum) << 15;
}

static void halves(const uint64_t *in, int exponent_bits)
{
	uint64_t results[4] = { 0 };

	for (int shift = 0; shift < 32; shift += 16) {
		double a = widen(in[0] >> shift, exponent_bits), b = widen(in[1] >> shift, exponent_bits);
		double c = widen(in[2] >> shift, exponent_bits);
		double terms[4][3] = { { a, 1, b }, { b, -1, a }, { a, b, -0.0 }, { a, b, c } };

		for (int i = 0; i < 4; i++)
			results[i] |= (uint64_t)narrow(terms[i][0], terms[i][1], terms[i][2], exponent_bits) << shift;
	}
	fwrite(results, 8, 4, stdout);
}

int main(int count, char **arguments)
{
	static const int modes[] = { FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD };
	FILE *file = fopen(arguments[1], "rb");
	uint64_t in[3];

	while (fread(in, 8, 3, file) == 3) {
		for (int mode = 0; mode < 3; mode++) {
			fesetround(modes[mode]);
			DIRECTED(float, fmaf, sqrtf);
			DIRECTED(double, fma, sqrt);
		}
		fesetround(FE_TONEAREST);
		halves(in, 5);
		halves(in, 8);
	}
}
