// SPDX-License-Identifier: MIT

#define APART __device__ __attribute__((noinline))

APART unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

// The shuffle is right only if the lanes have come together again after their calls.
__global__ void recursive(unsigned *out)
{
	unsigned value = threadIdx.x % 3 ? fibonacci(threadIdx.x % 7) : 100;

	out[threadIdx.x] = value + __builtin_popcount(__activemask()) * 1000;
}

// More words than are passed in registers, in both directions, and an array in each frame.
struct Wide {
	unsigned words[9];
};

APART Wide odd(Wide wide, unsigned depth);

APART Wide even(Wide wide, unsigned depth)
{
	if (!depth)
		return wide;
	wide.words[depth % 9] += depth;
	Wide inner = odd(wide, depth - 1);
	inner.words[8] += wide.words[depth % 9];
	return inner;
}

APART Wide odd(Wide wide, unsigned depth)
{
	wide.words[8] += 2;
	return even(wide, depth);
}

__global__ void mutual(unsigned *out)
{
	out[threadIdx.x] = even(Wide{ { 0, 1, 2, 3, 4, 5, 6, 7, 8 } }, threadIdx.x % 8).words[8];
}

APART unsigned descend(unsigned depth)
{
	volatile unsigned own = depth;

	return depth ? descend(depth - 1) + (own == depth) : 0;
}

__global__ void deep(unsigned *depths) { depths[threadIdx.x] = descend(depths[threadIdx.x]); }

struct Shape {
	unsigned size;
	__device__ virtual ~Shape() {}
	__device__ virtual unsigned area() const = 0;
};

struct Square : Shape {
	__device__ unsigned area() const override { return size * size; }
};

struct Pair : Shape {
	const Shape *half;
	__device__ unsigned area() const override { return 2 * half->area(); }
};

__device__ void *operator new(size_t, Shape *place) { return place; }
__device__ void operator delete(void *memory) { free(memory); }
__device__ void operator delete(void *memory, size_t) { free(memory); }

// One kernel makes the objects, and another calls them.
__global__ void make(Square *square, Pair *pair)
{
	(new (square) Square)->size = 3;
	(new (pair) Pair)->half = square;
}

__global__ void measure(unsigned *out, Shape *square, Shape *pair)
{
	Shape *shape = threadIdx.x % 2 ? pair : square;

	out[threadIdx.x] = shape->area();
	shape->~Shape();
}

APART unsigned twice(unsigned x) { return 2 * x; }
APART unsigned next(unsigned x) { return x + 1; }
__device__ unsigned (*table[4])(unsigned) = { twice, next, fibonacci, nullptr };

__global__ void pointers(unsigned *out, unsigned count)
{
	out[threadIdx.x] = table[threadIdx.x % count](threadIdx.x % 7);
}
