// SPDX-License-Identifier: MIT
// Bad addresses. ../corpus.py says how the kernels are launched, and how their bugs are marked.

__global__ void loop_that_includes_its_end(Job job)
{
	for (int i = global_id(); i < job.n + BUG; i += gridDim.x * blockDim.x)
		job.out[i] = i; // out-of-bounds
}

__global__ void last_byte_and_one_more(Job job)
{
	if (global_id() == 0)
		((char *)job.out)[4 * job.n - 1 + BUG] = 1; // out-of-bounds
}

__global__ void null_pointer(Job job)
{
	int *pointers[2] = { job.out, BUG ? nullptr : job.fresh };

	pointers[job.in[global_id()] % 2][global_id()] = 1; // out-of-bounds
}

static __device__ __noinline__ int right_neighbour(const int *row, int i, int n)
{
	return row[min(i + 1, n - 1 + BUG)]; // out-of-bounds
}

__global__ void in_a_called_function(Job job)
{
	job.out[global_id()] = right_neighbour(job.in, global_id(), job.n);
}

__global__ void in_an_atomic_function(Job job)
{
	atomicAdd(&job.out[job.in[global_id()] - BUG], 1); // out-of-bounds
}

__global__ void halo_into_the_next_shared_array(Job job)
{
	__shared__ int tile[64 + !BUG], weights[64];
	int t = threadIdx.x;

	tile[t + job.n / 128] = t; // out-of-bounds
	__syncthreads();
	weights[t] = job.n;
	__syncthreads();
	job.out[global_id()] = tile[1 + t / 2] * weights[63 - t];
}

__global__ void past_dynamic_shared_memory(Job job)
{
	extern __shared__ int dynamic[];

	dynamic[threadIdx.x << BUG] = job.n; // out-of-bounds
	__syncthreads();
	job.out[global_id()] = dynamic[0];
}

__global__ void stack_that_overflows(Job job)
{
	int stack[4] = {}, depth = 0;

	for (int bits = job.in[global_id()] % (16 << BUG); bits; bits /= 2)
		stack[depth++] = bits; // out-of-bounds
	job.out[global_id()] = stack[job.in[1]];
}

__device__ int counters[16], limits[16];

__global__ void into_the_next_variable(Job job)
{
	int slot = job.in[global_id()] % (16 + BUG);

	atomicAdd(&counters[slot], 1); // out-of-bounds
	atomicAdd(&limits[slot % 16], 1);
}

__global__ void read_after_free(Job job)
{
	int value = job.temporary[global_id()]; // use-after-free
	job.out[global_id()] = value;
}

__global__ void write_after_free(Job job)
{
	job.temporary[global_id()] = 1; // use-after-free
}

__constant__ int coefficients[128];

__global__ void write_to_constant_memory(Job job)
{
	int *volatile target = BUG ? coefficients : job.out;

	target[global_id()] = 1; // read-only
}

__global__ void misaligned_vector(Job job)
{
	int4 four = *(int4 *)(job.in + job.n / 32 + BUG); // misaligned

	job.out[global_id()] = four.x + four.y + four.z + four.w;
}

__global__ void buffer_that_is_never_freed(Job job) // leak
{
	job.fresh[global_id()] = 0;
}
