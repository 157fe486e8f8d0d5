// SPDX-License-Identifier: MIT

__global__ void formats(int *status)
{
	__shared__ char shared[3];
	char own[4] = { 'a', 'b', (char)('0' + threadIdx.x), 'x' };
	const char *volatile nothing = nullptr;

	shared[0] = 's';
	shared[1] = 0;
	status[0] = printf("%d %5.2f|%-4x|%lld %c %zu %hhd 100%%\n", -3, 2.5f, 255u, -(1ll << 40), 'q',
			   sizeof(long), 257);
	status[1] = printf("[%.3s] [%*d] [%.*s] %s %s %e\n", own, -4, 7, 2, own, shared, nothing, 1e100);
	status[2] = printf(nothing);
	status[3] = printf("plain\n");
}

// Enough calls that they share one copy of vprintf.
__global__ void many(int *rounds)
{
	for (int round = 0; round < *rounds; round++) {
#pragma unroll
		for (int i = 0; i < 20; i++)
			if (threadIdx.x % 20 == i)
				printf("%d.%d:%s ", blockIdx.x, threadIdx.x, i % 2 ? "odd" : "even");
	}
}

__global__ void fails(int *limit)
{
	printf("before\n");
	if (threadIdx.x + blockIdx.x > *limit)
		__assert_fail("x < 2", "file.cu", 12, "void fails(int *)");
}

__global__ void quiet(int *out) { *out = 1; }
