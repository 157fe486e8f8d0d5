// SPDX-License-Identifier: MIT
// Data races. ../corpus.py says how the kernels are launched, and how their bugs are marked.

__global__ void lanes_without_syncwarp(Job job)
{
	volatile __shared__ int tile[64];
	int t = threadIdx.x;

	tile[t] = job.in[global_id()]; // race
	if (!BUG)
		__syncwarp();
	job.out[global_id()] = tile[t ^ 1]; // race
}

__global__ void syncwarp_between_warps(Job job)
{
	__shared__ int tile[64];
	int t = threadIdx.x;

	tile[t] = job.in[global_id()]; // race
	BUG ? __syncwarp() : __syncthreads();
	job.out[global_id()] = tile[t % 32]; // race
}

__global__ void syncwarp_of_too_few_lanes(Job job)
{
	__shared__ int tile[64];
	int t = threadIdx.x;

	tile[t] = job.in[global_id()]; // race
	__syncwarp(BUG ? 0xffffu << (t & 16) : ~0u);
	job.out[global_id()] = tile[t ^ 16]; // race
}

__global__ void broadcast_slot_that_is_used_again(Job job)
{
	__shared__ int pivot;
	int sum = 0;

	for (int round = 0; round < job.n / 32; round++) {
		if (threadIdx.x == round)
			pivot = job.in[round]; // race
		__syncthreads();
		sum += pivot; // race
		if (!BUG)
			__syncthreads();
	}
	job.out[global_id()] = sum;
}

__global__ void index_that_forgets_the_block(Job job)
{
	job.out[BUG ? threadIdx.x : global_id()] = global_id(); // race
}

__global__ void clearing_beside_atomics(Job job)
{
	if (BUG && global_id() == 0)
		*job.out = 0; // race
	atomicAdd(job.out, job.in[global_id()]); // race
}

__global__ void volatile_flag_without_a_fence(Job job)
{
	volatile int *flag = job.out;

	if (global_id() == 0) {
		job.fresh[0] = job.n; // race
		if (!BUG)
			__threadfence();
		atomicExch(job.out, 1);
	} else if (global_id() == 64 && *flag) {
		__threadfence();
		job.out[1] = job.fresh[0]; // race
	}
}

__global__ void last_block_sums_with_too_narrow_a_fence(Job job)
{
	if (threadIdx.x != 0)
		return;
	job.fresh[blockIdx.x] = job.in[global_id()]; // race
	BUG ? __threadfence_block() : __threadfence();
	if (atomicAdd(job.out, 1) == gridDim.x - 1) {
		__threadfence();
		job.out[1] = job.fresh[0] + job.fresh[1]; // race
	}
}

__global__ void lock_without_fences(Job job)
{
	if (threadIdx.x != 0)
		return;
	while (atomicCAS(job.out, 0, 1))
		;
	if (!BUG)
		__threadfence();
	job.out[1] += job.n; // race
	if (!BUG)
		__threadfence();
	atomicExch(job.out, 0);
}
