// SPDX-License-Identifier: MIT
// Adds two vectors of 2^20 ones: a whole CUDA program, for `vnpu nvcc`.

#include <cstdio>
#include <vector>

__global__ void vector_add(const float *a, const float *b, float *sum, int n)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < n)
		sum[i] = a[i] + b[i];
}

static void check(cudaError_t status)
{
	if (status != cudaSuccess) {
		fprintf(stderr, "%s\n", cudaGetErrorString(status));
		exit(1);
	}
}

int main()
{
	const int n = 1 << 20, size = n * sizeof(float);
	std::vector<float> host(n, 1.0f);
	float *a, *b, *sum;

	for (float **vector : { &a, &b, &sum })
		check(cudaMalloc(vector, size));
	for (float *vector : { a, b })
		check(cudaMemcpy(vector, host.data(), size, cudaMemcpyHostToDevice));
	vector_add<<<4096, 256>>>(a, b, sum, n);
	check(cudaGetLastError());
	check(cudaMemcpy(host.data(), sum, size, cudaMemcpyDeviceToHost));
	for (float *vector : { a, b, sum })
		check(cudaFree(vector));
	printf("%f\n", host[n - 1]);
}
