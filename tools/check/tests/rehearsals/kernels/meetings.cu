// SPDX-License-Identifier: MIT
#include "marked.h"

KERNEL(half_a_block)
{
	if (T < 32 * one)
		__syncthreads(); // divergent-barrier
	out[G] = 1;
}

KERNEL(one_turn_more)
{
	for (int i = 0; i < 2 * one + (T == 5); i++)
		__syncthreads(); // divergent-barrier
}

KERNEL(whole_blocks_may_differ)
{
	if (B == one)
		out[G] = __syncthreads_count(in[G] & 1);
}

KERNEL(half_a_warp_shuffles)
{
	if (T < 16 * one)
		out[G] = __shfl_sync(~0u, in[G], 0); // divergent-warp
	zeros[G] = 1;
}

KERNEL(half_a_warp_votes)
{
	if (T & one)
		out[G] = __ballot_sync(~0u, in[G] > 4); // divergent-warp
	__syncthreads();
}

KERNEL(lanes_that_have_returned_need_not_come)
{
	if (T >= 21 * one)
		return;
	zeros[G] = __ballot_sync(~0u, in[G] > 4);
	out[G] = __shfl_xor_sync(~0u, in[G], 1); // uninitialised
}

KERNEL(outside_its_own_mask) { __syncwarp(0xfffffffe * one); } // divergent-warp

KERNEL(the_mask_is_right)
{
	unsigned lanes = __ballot_sync(~0u, T % 3);

	if (T % 3)
		out[G] = __any_sync(lanes, in[G] & 1);
}

KERNEL(lanes_meet_from_two_branches)
{
	if (T & one) {
		atomicAdd(zeros, 1);
		out[G] = __shfl_xor_sync(~0u, in[G], 1);
	} else {
		out[G] = __shfl_xor_sync(~0u, 7, 1);
		atomicMax(zeros + 1, 1);
	}
}

KERNEL(a_barrier_for_the_grid)
{
	if (T == 0) {
		atomicAdd(zeros, 1);
		while (atomicAdd(zeros, 0) < 3) // deadlock
			;
	}
	__syncthreads();
}

KERNEL(a_long_loop_is_no_wait)
{
	unsigned sum = 0;

	for (int i = 0; G == 0 && i < 100000 * one; i++)
		sum = sum * 3 + *(volatile int *)zeros;
	out[G] = sum;
	if (G == 128)
		atomicExch(zeros, 1);
}

#define BARRIER(how, number, threads) asm volatile("bar." how " " #number ", " #threads ";" ::: "memory")

KERNEL(one_warp_feeds_the_other)
{
	__shared__ int s[32];

	for (int i = 0; i < 3 * one; i++) {
		if (T < 32) {
			s[T] = in[G + i];
			BARRIER("arrive", 1, 64);
			BARRIER("sync", 2, 64);
		} else {
			BARRIER("sync", 1, 64);
			out[G] = s[63 - T];
			BARRIER("arrive", 2, 64);
		}
	}
}

KERNEL(arriving_orders_nothing_for_itself)
{
	__shared__ int s[64];

	s[T] = in[G]; // race
	if (T < 32)
		BARRIER("arrive", 1, 64);
	else
		BARRIER("sync", 1, 64);
	zeros[G] = s[63 - T] & (one - 1); // race
}

KERNEL(each_warp_has_its_barrier)
{
	__shared__ int s[64];

	s[T] = in[G];
	if (T < 32)
		BARRIER("sync", 1, 32);
	else
		BARRIER("sync", 2, 32);
	out[G] = s[T ^ 31];
}

KERNEL(a_count_that_is_never_reached)
{
	if (T < 32)
		BARRIER("sync", 1, 64); // divergent-barrier
	else
		BARRIER("sync", 2, 64);
}

KERNEL(a_flag_that_is_raised_after_the_barrier)
{
	__shared__ int flag;

	if (T == 0)
		flag = 0;
	__syncthreads();
	while (T == 40 && !atomicAdd(&flag, 0)) {} // deadlock
	__syncthreads();
	atomicExch(&flag, 1);
}
