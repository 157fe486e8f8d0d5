// SPDX-License-Identifier: MIT
#include "marked.h"

KERNEL(as_a_result) { zeros[G] = out[G] * 3; } // uninitialised
KERNEL(as_an_address) { zeros[G] = in[out[G] & 7]; } // uninitialised
KERNEL(as_a_sum) { atomicAdd(out, 1); } // uninitialised
KERNEL(replaced_atomically) { atomicExch(out + G, 1); zeros[G] = out[G]; }
KERNEL(read_but_not_used) { zeros[G] = ((volatile int *)out)[G] & (one - 1); }

KERNEL(as_a_condition)
{
	if (out[G] > 3) // uninitialised
		atomicAdd(zeros, 1);
}

KERNEL(half_a_shared_array)
{
	__shared__ float s[64];

	if (T < 32)
		s[T] = in[G];
	__syncthreads();
	zeros[G] = s[T % 32];
	out[G] = s[63 - T] + 1.0f; // uninitialised
}

KERNEL(left_by_the_block_before)
{
	__shared__ int s[64];

	if (B == 0)
		s[T] = in[G];
	__syncthreads();
	out[G] = s[63 - T]; // uninitialised
}

KERNEL(half_a_private_array)
{
	int a[16];

	for (int i = 0; i < 8 * one; i++)
		a[i] = in[i];
	zeros[G] = a[T % 8];
	out[G] = a[T % 16]; // uninitialised
}

KERNEL(a_sum_that_starts_from_nothing)
{
	int sum;

	for (int i = 0; i < 5 * one; i++)
		sum += in[i];
	out[G] = sum; // uninitialised
}

KERNEL(a_byte_is_widened) { zeros[G] = ((unsigned char *)out)[G]; } // uninitialised

KERNEL(doubled) { zeros[G] = out[G] * 2; } // uninitialised
KERNEL(masked) { zeros[G] = out[G] & 15; } // uninitialised

KERNEL(one_byte_of_a_factor)
{
	volatile char *bytes = (char *)(out + G);

	bytes[0] = bytes[1] = bytes[3] = 1;
	zeros[G] = *(volatile int *)bytes * 3; // uninitialised
}

struct Fields {
	unsigned low : 3, high : 20;
};

KERNEL(one_field_of_fresh_memory) { ((Fields *)out)[G].high = in[G]; }

KERNEL(bits_are_followed_one_by_one)
{
	volatile struct { unsigned set : 3, unset : 29; } fields;

	fields.set = in[G];
	if (fields.set > 2)
		out[G] = fields.set;
}

struct alignas(8) Padded {
	char tag;
	int value;
};

KERNEL(padding_is_copied)
{
	__shared__ Padded s[64];

	s[T].tag = T;
	s[T].value = in[G];
	__syncthreads();
	if (B == 0)
		((Padded *)out)[T] = s[63 - T];
}

KERNEL(through_a_shuffle)
{
	int own = T % 2 ? out[G] : in[G];

	zeros[G] = __shfl_sync(~0u, own, 0);
	zeros[G] += __shfl_sync(~0u, own, 1); // uninitialised
}

KERNEL(from_a_lane_outside_the_mask)
{
	if (T < 20)
		out[G] = __shfl_down_sync(0xfffff, in[G], 1); // uninitialised
}
