// SPDX-License-Identifier: MIT
#include "marked.h"

KERNEL(missing_barrier)
{
	__shared__ int s[64];

	s[T] = in[G]; // race
	out[G] = s[T % 32]; // race
}

KERNEL(missing_barrier_before_reuse)
{
	__shared__ int s[64];

	s[T] = in[G];
	__syncthreads();
	out[G] = s[0]; // race
	if (T == 63)
		s[one - 1] = in[G]; // race
	__syncthreads();
	out[G] += s[T];
}

KERNEL(barriers_order_global_memory)
{
	out[G] = in[G];
	__syncthreads();
	zeros[G] = out[G ^ 63];
}

KERNEL(barriers_do_not_order_blocks)
{
	out[G] = in[G]; // race
	__syncthreads();
	zeros[G] = out[T]; // race
}

KERNEL(equal_values_still_race) { out[0] = zeros[G]; } // race
KERNEL(all_raise_one_flag) { out[0] = 1; }
KERNEL(neighbouring_bytes) { ((char *)out)[G] = in[G]; }

KERNEL(a_byte_within_a_word)
{
	if (G == 0)
		out[0] = in[1]; // race
	if (G == 70)
		((char *)out)[3] = in[1]; // race
}

KERNEL(lanes_are_not_in_step)
{
	__shared__ volatile int s[64];

	s[T] = in[G]; // race
	out[G] = s[T ^ 1]; // race
}

KERNEL(syncwarp_orders_its_lanes)
{
	__shared__ int s[64];

	s[T] = in[G];
	__syncwarp(T & 16 ? 0xffff0000 : 0xffff);
	out[G] = s[T ^ 15];
}

KERNEL(syncwarp_orders_no_others)
{
	__shared__ int s[64];

	s[T] = in[G]; // race
	__syncwarp(T & 16 ? 0xffff0000 : 0xffff);
	out[G] = s[T & ~16]; // race
}

KERNEL(syncwarps_chain)
{
	__shared__ int s;

	if (T == 0)
		s = in[G];
	if (T < 2)
		__syncwarp(3);
	if (T == 1 || T == 2)
		__syncwarp(6);
	if (T == 2)
		out[G] = s;
}

KERNEL(atomics_do_not_race) { atomicAdd(zeros + T % 3, in[G]); }

KERNEL(cleared_without_a_barrier)
{
	__shared__ int count;

	if (T == 0)
		count = in[G]; // race
	atomicAdd(&count, 1); // race
	__syncthreads();
	out[G] = count;
}

KERNEL(a_loop_of_compare_and_swap)
{
	int old = *zeros, guess;

	do {
		guess = old;
		old = atomicCAS(zeros, guess, guess * 3 + 1);
	} while (old != guess);
}

#define LOCK(at) while (atomicCAS(at, 0, 1))

KERNEL(a_lock_with_fences)
{
	LOCK(zeros);
	__threadfence();
	zeros[1] += in[G];
	__threadfence();
	atomicExch(zeros, 0);
}

KERNEL(a_lock_without_fences)
{
	if (T == 0) {
		LOCK(zeros);
		zeros[1] += in[G]; // race
		atomicExch(zeros, 0);
	}
}

KERNEL(a_lock_whose_fences_reach_only_the_block)
{
	if (T == 0) {
		LOCK(zeros);
		__threadfence_block();
		zeros[1] += in[G]; // race
		__threadfence_block();
		atomicExch(zeros, 0);
	}
}

KERNEL(a_lock_in_shared_memory)
{
	__shared__ int lock, sum;

	if (T == 0)
		lock = sum = 0;
	__syncthreads();
	LOCK(&lock);
	__threadfence_block();
	sum += in[G];
	__threadfence_block();
	atomicExch(&lock, 0);
	__syncthreads();
	out[G] = sum;
}

KERNEL(the_last_block_sums_up)
{
	__shared__ bool is_last;

	out[G] = in[G];
	__threadfence();
	__syncthreads();
	if (T == 0)
		is_last = atomicAdd(zeros, 1) == 2;
	__syncthreads();
	if (is_last)
		zeros[1 + T] = out[T] + out[64 + T] + out[128 + T];
	if (is_last && T == 0)
		*zeros = 0;
}

KERNEL(the_fence_comes_too_early)
{
	__shared__ bool is_last;

	__threadfence();
	out[G] = in[G]; // race
	__syncthreads();
	if (T == 0)
		is_last = atomicAdd(zeros, 1) == 2;
	__syncthreads();
	if (is_last)
		zeros[1 + T] = out[T]; // race
}

KERNEL(each_block_hands_on_to_the_next)
{
	volatile int *ready = zeros;

	out[G] = in[G];
	__syncthreads();
	if (T == 0) {
		while (B > 0 && !ready[B - 1])
			;
		__threadfence();
		ready[B] = one;
	}
	__syncthreads();
	if (B == 2)
		zeros[64 + T] = out[T];
}

KERNEL(a_flag_without_a_fence)
{
	volatile int *ready = zeros;

	if (G == 0) {
		out[0] = in[5]; // race
		*ready = 1;
	} else if (G == 64) {
		while (!*ready)
			;
		out[1] = out[0]; // race
	}
}
