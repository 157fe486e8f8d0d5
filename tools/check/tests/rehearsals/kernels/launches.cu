// SPDX-License-Identifier: MIT
#include "marked.h"

extern "C" __global__ void copy(int *to, const int *from)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	to[i] = from[i] + 1;
}

extern "C" __global__ void follow(int *to, int *const *table) { to[T] = table[0][T]; }

extern "C" __global__ void collide(int *to)
{
	if (threadIdx.x == 1 && threadIdx.y == 2 && blockIdx.x == 1)
		to[3] = blockIdx.y;
}

extern "C" __global__ void await(volatile int *flag, int *to)
{
	while (!*flag)
		;
	to[T] = 1;
}

// Which words of `out` are written depends on the order of lanes and warps.
extern "C" __global__ void jostle(int *out, int *count)
{
	__shared__ int tickets;

	if (T == 0)
		tickets = 0;
	__syncthreads();
	for (int i = 0; i < 1 + T % 3; i++) {
		int ticket = atomicAdd(T % 5 ? count : &tickets, 1) + 7 * atomicAdd(&tickets, 1);

		if (ticket % 3 == 0)
			atomicExch(out + (ticket + T) % 512, 1);
	}
}

extern "C" __global__ void read_where(int *to, const int *from, const int *is_set, int wanted)
{
	if (is_set[T] == wanted)
		to[T] = from[T] + 1;
}

// Each block looks through its own numbers, until any has found the one whose square is `wanted`.
extern "C" __global__ void search(volatile int *found, unsigned count, unsigned wanted)
{
	for (unsigned i = blockIdx.x * count; i < (blockIdx.x + 1) * count && !*found; i++)
		if (i * i == wanted)
			*found = 1;
}
