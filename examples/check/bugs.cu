// SPDX-License-Identifier: MIT
//
// A kernel for each kind of finding of `vnpu check`. The argument names the one to run.
// Documentation/check.rst shows the reports.

#include <stdio.h>
#include <string.h>

const int N = 64;

__global__ void stretch(int *data)
{
	__shared__ int tile[N];
	int t = threadIdx.x;

	tile[t] = data[t];
	data[t] = tile[t / 2];
}

__global__ void fill(int *data, int n)
{
	for (int i = threadIdx.x; i <= n; i += blockDim.x)
		data[i] = i;
}

__constant__ int table[N];

__global__ void fill_table()
{
	int *volatile entries = table;

	entries[threadIdx.x] = 1;
}

__global__ void clear_pairs(int *data)
{
	((int2 *)data)[threadIdx.x] = make_int2(0, 0);
}

__global__ void clip(int *data)
{
	if (data[threadIdx.x] > 255)
		data[threadIdx.x] = 255;
}

__global__ void stop_early(int *data, int n)
{
	if (threadIdx.x >= n)
		return;
	__syncthreads();
	data[threadIdx.x] = 1;
}

__global__ void swap_pairs(int *data, int n)
{
	if (threadIdx.x < n)
		data[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 1);
	__syncthreads();
}

__global__ void meet(int *arrived)
{
	atomicAdd(arrived, 1);
	while (atomicAdd(arrived, 0) < gridDim.x)
		;
}

int main(int count, char **arguments)
{
	auto is = [&](const char *kind) { return count == 2 && !strcmp(arguments[1], kind); };
	int *data;

	cudaMalloc(&data, N * sizeof(int));
	if (!is("uninitialised"))
		cudaMemset(data, 0, N * sizeof(int));

	if (is("race")) {
		stretch<<<1, N>>>(data);
	} else if (is("out-of-bounds")) {
		fill<<<1, 32>>>(data, N);
	} else if (is("use-after-free")) {
		cudaFree(data);
		fill<<<1, 32>>>(data, 0);
	} else if (is("read-only")) {
		fill_table<<<1, N>>>();
	} else if (is("misaligned")) {
		clear_pairs<<<1, 1>>>(data + 1);
	} else if (is("uninitialised")) {
		clip<<<1, N>>>(data);
	} else if (is("divergent-barrier")) {
		stop_early<<<1, N>>>(data, 50);
	} else if (is("divergent-warp")) {
		swap_pairs<<<1, 32>>>(data, 20);
	} else if (is("deadlock")) {
		meet<<<2, 1>>>(data);
	} else if (is("leak")) {
		return 0;
	} else {
		fprintf(stderr, "usage: %s KIND\n", arguments[0]);
		return 2;
	}
	cudaDeviceSynchronize();
	cudaFree(data);
	return 0;
}
