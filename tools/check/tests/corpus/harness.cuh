// SPDX-License-Identifier: MIT
// Launches the kernel that the first argument names. KERNELS lists them all, as X(name).

#include <cuda_runtime.h>
#include <stdio.h>
#include <string.h>

struct Job {
	// Zeros; 0 to n - 1; and never written. Each has n elements.
	int *out, *in, *fresh;
	// Freed before the launch if BUG is 1, and otherwise after it.
	int *temporary;
	int n;
};

#define X(name) __global__ void name(Job job);
KERNELS
#undef X

int main(int, char **arguments)
{
	const int n = 128, size = n * sizeof(int);
	int numbers[n];
	Job job;

	job.n = n;
	for (int i = 0; i < n; i++)
		numbers[i] = i;
	if (cudaMalloc(&job.out, size) || cudaMalloc(&job.in, size) ||
	    cudaMalloc(&job.fresh, size) || cudaMalloc(&job.temporary, size) ||
	    cudaMemset(job.out, 0, size) || cudaMemset(job.temporary, 0, size) ||
	    cudaMemcpy(job.in, numbers, size, cudaMemcpyHostToDevice))
		return 2;
	if (BUG)
		cudaFree(job.temporary);

#define X(name) \
	if (!strcmp(arguments[1], #name)) \
		name<<<2, 64, 64 * sizeof(int)>>>(job);
	KERNELS
#undef X

	cudaError_t error = cudaGetLastError();
	if (error || (error = cudaDeviceSynchronize())) {
		fprintf(stderr, "%s\n", cudaGetErrorString(error));
		return 3;
	}
	if (!BUG)
		cudaFree(job.temporary);
	if (!BUG || strcmp(arguments[1], "buffer_that_is_never_freed"))
		cudaFree(job.fresh);
	cudaFree(job.in);
	cudaFree(job.out);
	return 0;
}

static __device__ int global_id()
{
	return blockIdx.x * blockDim.x + threadIdx.x;
}
