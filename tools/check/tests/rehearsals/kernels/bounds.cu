// SPDX-License-Identifier: MIT
#include "marked.h"

__device__ int first[64], second[64];
__constant__ int table[4] = { 1, 2, 3, 4 };

KERNEL(to_the_last_byte) { ((char *)out)[767 - G] = 1; }
KERNEL(one_byte_more) { ((char *)out)[768 - G] = 1; } // out-of-bounds
KERNEL(before_the_start) { out[G] = in[G - one]; } // out-of-bounds
KERNEL(into_the_next_buffer) { zeros[G] = out[G + (one << 22)]; } // out-of-bounds
KERNEL(null_pointer) { ((int *)(long)zeros[0])[G] = 1; } // out-of-bounds
KERNEL(into_the_next_variable) { out[G] = first[T + one] + second[T]; } // out-of-bounds
KERNEL(past_a_constant) { out[G] = table[T % 4 + one]; } // out-of-bounds
KERNEL(misaligned) { out[G] = *(int *)((char *)in + 2 * one); } // misaligned

KERNEL(writes_a_constant)
{
	int *volatile target = one ? (int *)table : zeros;

	if (G == 0)
		*target = 5; // read-only
}

KERNEL(into_the_next_shared_array)
{
	__shared__ int a[64], b[64];

	a[T] = b[T] = in[G];
	__syncthreads();
	out[G] = b[63 - T];
	zeros[G] = a[T + one]; // out-of-bounds
}

KERNEL(past_dynamic_shared_memory)
{
	extern __shared__ int words[];

	words[T] = T;
	__syncthreads();
	out[G] = words[T + one]; // out-of-bounds
}

KERNEL(into_the_next_private_array)
{
	int a[8], b[8];

	for (int i = 0; i < 8; i++)
		a[i] = b[i] = in[i];
	a[T % 8] = b[T % 7] = 0;
	zeros[G] = b[one];
	out[G] = a[7 + one]; // out-of-bounds
}

KERNEL(one_pointer_for_three_spaces)
{
	__shared__ int shared[64];
	int own[64];
	int *volatile places[] = { zeros + B * 64, shared, own };

	for (int i = 0; i < 3 * one; i++) {
		places[i][T] = i;
		out[G] = places[i][T];
	}
}

KERNEL(a_difference_of_pointers_leads_to_another_buffer)
{
	volatile long distance = (long)zeros - (long)in;

	out[G] = *(int *)((long)(in + G) + distance);
}

KERNEL(a_pointer_may_leave_its_buffer_and_come_back)
{
	const int *volatile far = in - 100000 * one;

	out[G] = far[100000 + G];
}

KERNEL(into_the_padding_of_a_private_array)
{
	char a[5];
	int b[4];

	for (int i = 0; i < 5; i++)
		a[i] = b[i % 4] = in[i];
	b[T % 4] = 0;
	zeros[G] = a[3 + one] + b[one];
	out[G] = a[4 + one]; // out-of-bounds
}

static __device__ __noinline__ int descend(const int *above, int depth, int reach)
{
	int own[3];

	for (int i = 0; i < 3; i++)
		own[i] = above[i] + depth;
	if (depth == 0)
		return above[reach]; // out-of-bounds
	return descend(own, depth - 1, reach) * own[depth % 3];
}

KERNEL(a_pointer_through_recursive_calls) { out[G] = descend(in, 2 * one + T % 2, 2 + (G == 9)); }
