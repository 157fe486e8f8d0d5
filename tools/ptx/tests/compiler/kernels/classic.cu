// SPDX-License-Identifier: MIT
// The textbook kernels. Each leans on another part of the engine.

constexpr int TILE = 16;

// Shared memory, barriers and a grid in two dimensions, with ragged edges.
__global__ void matmul(const float *a, const float *b, float *c, int n)
{
	__shared__ float left[TILE][TILE], right[TILE][TILE];
	int x = threadIdx.x, y = threadIdx.y;
	int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
	float sum = 0;

	for (int start = 0; start < n; start += TILE) {
		left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
		right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
		__syncthreads();
		for (int k = 0; k < TILE; k++)
			sum = fmaf(left[y][k], right[k][x], sum);
		__syncthreads();
	}
	if (row < n && column < n)
		c[row * n + column] = sum;
}

// Vector loads, dynamic shared memory, 64-bit shuffles and a global atomic.
__global__ void reduce(const int4 *in, unsigned long long *total, int n)
{
	extern __shared__ long long partial[];
	long long sum = 0;

	for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
		int4 four = in[i];

		sum += (long long)four.x + four.y + four.z + four.w;
	}
	partial[threadIdx.x] = sum;
	for (unsigned half = blockDim.x / 2; half >= warpSize; half /= 2) {
		__syncthreads();
		if (threadIdx.x < half)
			partial[threadIdx.x] += partial[threadIdx.x + half];
	}
	if (threadIdx.x >= warpSize)
		return;
	sum = partial[threadIdx.x];
	for (int by = warpSize / 2; by; by /= 2)
		sum += __shfl_down_sync(~0u, sum, by);
	if (threadIdx.x == 0)
		atomicAdd(total, (unsigned long long)sum);
}

__device__ __noinline__ unsigned scan_warp(unsigned value)
{
	for (int by = 1; by < warpSize; by *= 2) {
		unsigned below = __shfl_up_sync(~0u, value, by);

		if (threadIdx.x % warpSize >= by)
			value += below;
	}
	return value;
}

// Calls, and the largest block there is. One block walks the whole array.
__global__ void scan(unsigned *data, int n)
{
	__shared__ unsigned totals[32];
	unsigned warp = threadIdx.x / warpSize, carry = 0;

	for (int i = threadIdx.x; i < n; i += 1024) {
		unsigned value = scan_warp(data[i]);

		if (threadIdx.x % warpSize == warpSize - 1)
			totals[warp] = value;
		__syncthreads();
		if (warp == 0)
			totals[threadIdx.x] = scan_warp(totals[threadIdx.x]);
		__syncthreads();
		data[i] = carry + value + (warp ? totals[warp - 1] : 0);
		carry += totals[31];
		__syncthreads();
	}
}

// Byte loads, shared atomics, and a block that ends in part of a warp.
__global__ void histogram(const unsigned char *in, unsigned *bins, int n)
{
	__shared__ unsigned own[256];

	for (int bin = threadIdx.x; bin < 256; bin += blockDim.x)
		own[bin] = 0;
	__syncthreads();
	for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
		atomicAdd(&own[in[i]], 1u);
	__syncthreads();
	for (int bin = threadIdx.x; bin < 256; bin += blockDim.x)
		atomicAdd(&bins[bin], own[bin]);
}

// Divergence on data, and 16-bit values. Each block sorts its own 256 keys.
__global__ void bitonic(short *keys)
{
	__shared__ short own[256];
	unsigned i = threadIdx.x;

	own[i] = keys[blockIdx.x * 256 + i];
	for (unsigned run = 2; run <= 256; run *= 2) {
		for (unsigned apart = run / 2; apart; apart /= 2) {
			unsigned other = i ^ apart;

			__syncthreads();
			if (other > i && (own[i] > own[other]) == !(i & run)) {
				short key = own[i];

				own[i] = own[other];
				own[other] = key;
			}
		}
	}
	__syncthreads();
	keys[blockIdx.x * 256 + i] = own[i];
}
