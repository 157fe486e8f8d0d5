// SPDX-License-Identifier: MIT
// Barriers and waits. ../corpus.py says how the kernels are launched, and how bugs are marked.

__global__ void syncthreads_in_a_reduction_s_branch(Job job)
{
	if (!BUG || threadIdx.x < job.n / 8)
		__syncthreads(); // divergent-barrier
	job.out[global_id()] = 1;
}

__global__ void full_mask_in_a_branch(Job job)
{
	int value = job.in[global_id()];

	if (threadIdx.x % 32 < job.n / 8)
		value = __shfl_xor_sync(BUG ? ~0u : 0xffff, value, 1); // divergent-warp
	job.out[global_id()] = value;
}

__global__ void vote_in_a_ragged_loop(Job job)
{
	int count = 0, n = job.n - 5;

	for (int i = threadIdx.x; i < (BUG ? n : job.n); i += blockDim.x)
		count += __popc(__ballot_sync(~0u, i < n && job.in[i] % 3)); // divergent-warp
	job.out[global_id()] = count;
}

__global__ void lane_that_its_mask_leaves_out(Job job)
{
	__syncwarp(~0u << (job.n / 128 - !BUG)); // divergent-warp
	job.out[global_id()] = 1;
}

__global__ void barrier_for_the_whole_grid(Job job)
{
	if (threadIdx.x == 0) {
		atomicAdd(job.out, 1);
		while (atomicAdd(job.out, 0) < (BUG ? gridDim.x : blockIdx.x + 1)) // deadlock
			;
	}
	__syncthreads();
}
