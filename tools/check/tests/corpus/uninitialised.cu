// SPDX-License-Identifier: MIT
// Uninitialised values. ../corpus.py says how the kernels are launched, and how bugs are marked.

__global__ void shared_memory_of_the_block_before(Job job)
{
	__shared__ int tile[64];

	if (!BUG || blockIdx.x == 0)
		tile[threadIdx.x] = job.n;
	__syncthreads();
	job.out[global_id()] = tile[63 - threadIdx.x] + 1; // uninitialised
}

__global__ void passed_on_by_a_shuffle(Job job)
{
	int value = (BUG && threadIdx.x == 3 ? job.fresh : job.in)[global_id()];

	value = __shfl_xor_sync(~0u, value, 1);
	if (threadIdx.x == 2)
		job.out[blockIdx.x] = value + 1; // uninitialised
}

__global__ void length_from_new_memory(Job job)
{
	int length = (BUG ? job.fresh : job.in)[global_id()];

	if (length > 100) // uninitialised
		job.out[global_id()] = 1;
}

__global__ void gather_with_unset_indices(Job job)
{
	int index = (BUG ? job.fresh : job.in)[global_id()] & 127;
	int value = job.in[index]; // uninitialised

	job.out[global_id()] = value;
}
