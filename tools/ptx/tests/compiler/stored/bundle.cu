// SPDX-License-Identifier: MIT
// The source of bundle-1.vnpu: variables, local and shared memory, a barrier, a shuffle and a vote.

__constant__ int weights[4] = { 2, 3, 5, 7 };
__device__ int calls = 100;
__device__ int *to_calls = &calls;

__global__ void mix(int *data, int bias)
{
	__shared__ int mirror[64];
	volatile int own[4];
	int i = threadIdx.x % 64;

	own[i % 4] = data[i] * weights[i % 4] + bias;
	mirror[63 - i] = own[i % 4];
	__syncthreads();
	data[i] = __shfl_xor_sync(~0u, mirror[i], 1) + __popc(__ballot_sync(~0u, i % 4 == 0));
	atomicAdd(to_calls, 1);
}
