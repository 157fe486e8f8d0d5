// SPDX-License-Identifier: MIT
// Lanes of one warp that come to a shuffle, a vote or __syncwarp() by different ways.

__device__ __noinline__ int warp_sum(int value)
{
	for (int by = 16; by; by /= 2)
		value += __shfl_xor_sync(~0u, value, by);
	return value;
}

// The stores before and after keep the compiler from making one path of the two.
#define BOTH_WAYS(even, odd)                     \
	volatile int *own = out + threadIdx.x;   \
	int lane = threadIdx.x % 32;             \
	if (lane % 2 == 0) {                     \
		*own = lane;                     \
		*own = even;                     \
		asm volatile("// even");         \
	} else {                                 \
		asm volatile("// odd");          \
		*own = odd;                      \
		asm volatile("// odd again");    \
	}

__global__ void two_callers(int *out)
{
	BOTH_WAYS(warp_sum(1), warp_sum(2))
}

__global__ void shuffles(int *out)
{
	BOTH_WAYS(__shfl_sync(~0u, 100 + lane, 31 - lane), __shfl_sync(~0u, 200 + lane, lane - 1))
}

__global__ void ballots(int *out)
{
	BOTH_WAYS(__ballot_sync(~0u, lane < 8), __ballot_sync(~0u, lane >= 24))
}

__global__ void verdicts(int *out)
{
	BOTH_WAYS(__any_sync(~0u, 0) | __all_sync(~0u, 1) << 1 | __uni_sync(~0u, 1) << 2,
		  __any_sync(~0u, 1) | __all_sync(~0u, 0) << 1 | __uni_sync(~0u, 0) << 2)
}

// Lanes that end are not waited for, even if they end last.
__global__ void some_end(int *out)
{
	volatile int *own = out + threadIdx.x;
	int lane = threadIdx.x % 32;

	if (lane % 4 == 0) {
		*own = __ballot_sync(~0u, 1);
		asm volatile("// first");
	} else if (lane % 4 == 1) {
		asm volatile("// second");
		*own = __ballot_sync(~0u, 1);
	} else {
		for (int i = 0; i < 300; i++)
			*own = 0;
	}
}

// Each lane meets its upper neighbour and then its lower, all at one instruction. So a count walks
// down from the last lane, and a lane that went early would miss it.
__global__ void chain(int *out)
{
	__shared__ volatile int values[64];
	int i = threadIdx.x, lane = i % 32;

	values[i] = lane == 31;
	__syncthreads();
#pragma nounroll
	for (int lower = min(lane, 30); lower >= max(lane - 1, 0); lower--) {
		__syncwarp(3u << lower);
		if (lower == lane)
			values[i] = values[i + 1] + 1;
	}
	out[i] = values[i];
}
