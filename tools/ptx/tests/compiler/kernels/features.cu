// SPDX-License-Identifier: MIT
// One kernel for each feature that the textbook kernels do not reach.

__constant__ short primes[] = { 2, 3, 5, 7, -11 };
__device__ int counter = 100;
__device__ int *to_counter = &counter;

struct Table {
	char bias;
	double scale;
	int entries[6];
};

__device__ __noinline__ int pick(Table table, int index)
{
	table.entries[index % 3] += table.bias;
	return table.entries[index % 6] * table.scale;
}

__device__ __noinline__ void bump(int *anywhere)
{
	*anywhere += 1000;
}

__global__ void spaces(int *out, Table table)
{
	__shared__ int shared[64];
	int i = threadIdx.x, own = i;

	shared[i] = 2 * i;
	out[i] = 3 * i;
	bump(i % 3 == 0 ? &own : i % 3 == 1 ? &shared[i] : &out[i]);
	out[i] += own + shared[i] + primes[i % 5] + pick(table, i) + table.entries[i % 4];
	atomicAdd(to_counter, 1);
}

__global__ void votes(unsigned *out)
{
	unsigned i = threadIdx.x;

	out += 8 * i;
	if (i >= 50)
		return;
	unsigned odd = __ballot_sync(~0u, i & 1);

	// Lanes leave this loop one by one, and have to meet again after it.
	for (volatile unsigned spin = 0; spin < i; spin++)
		;
	out[0] = __activemask();
	if (i & 1) {
		out[1] = __activemask();
		out[2] = __shfl_xor_sync(odd, i, 2);
		out[3] = __all_sync(odd, i < 32) | __any_sync(odd, i == 33) << 1;
	}
	out[4] = __shfl_sync(~0u, i, 1, 8);
	out[5] = __syncthreads_count(i % 5 == 0);
	out[6] = __syncthreads_and(i < 50) | __syncthreads_and(i < 49) << 1 | __syncthreads_or(i == 49) << 2;
}

// The lane that takes the lock is further on in the code than those that spin on it.
__global__ void locked(int *lock, volatile int *total)
{
	while (atomicCAS(lock, 0, 1))
		;
	*total += threadIdx.x;
	__threadfence();
	atomicExch(lock, 0);
}

// The first warp spins on shared memory, for one that has to wait for global memory.
__global__ void handed(int *data)
{
	__shared__ volatile int flag;

	flag = 0;
	__syncthreads();
	if (threadIdx.x == 63)
		flag = data[0];
	while (threadIdx.x < 32 && !flag)
		;
	if (threadIdx.x == 0)
		data[1] = flag;
}

__global__ void atomics(int *words, float *sum, double *wide_sum)
{
	int i = threadIdx.x;

	atomicMin(&words[0], 20 - i);
	atomicMax((unsigned *)&words[1], (unsigned)(20 - i));
	atomicXor(&words[2], i * i);
	atomicInc((unsigned *)&words[3], 9);
	atomicDec((unsigned *)&words[4], 9);
	atomicSub(&words[5], i);
	atomicAdd(sum, 1.0f / (i + 1));
	atomicAdd(wide_sum, 1.0 / (i + 1));
}

__global__ void elementary(float *x)
{
	float *own = x + 4 * threadIdx.x, value = own[0];

	own[0] = expf(value);
	own[1] = logf(fabsf(value));
	own[2] = sinf(value);
	own[3] = cosf(value);
}
