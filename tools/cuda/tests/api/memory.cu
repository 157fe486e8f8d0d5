// SPDX-License-Identifier: MIT
// Devices, the kinds of memory, copies and fills.

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>
#include <vector>

#include "support.cuh"

__constant__ int table[4] = { 1, 2, 3, 4 };
__device__ int total = 100;

__global__ void add_table()
{
	atomicAdd(&total, table[threadIdx.x]);
}

__global__ void twice(int *values)
{
	values[blockIdx.x * blockDim.x + threadIdx.x] *= 2;
}

static std::vector<int> counting(size_t count)
{
	std::vector<int> values(count);

	std::iota(values.begin(), values.end(), 1);
	return values;
}

TEST(properties_describe_the_chip)
{
	cudaDeviceProp properties;
	int count;

	OK(cudaGetDeviceCount(&count));
	EQUAL(count, 2);
	OK(cudaGetDeviceProperties(&properties, 1));
	CHECK(strstr(properties.name, getenv("VNPU_BACKEND")));
	EQUAL(properties.major, 8);
	EQUAL(properties.warpSize, 32);
	EQUAL(properties.maxThreadsDim[2], 64);
	EQUAL(properties.sharedMemPerBlock, 48 << 10);
	EQUAL(cudaGetDeviceProperties(&properties, 2), cudaErrorInvalidDevice);
	EQUAL(cudaGetLastError(), cudaErrorInvalidDevice);
	OK(cudaGetLastError());
}

TEST(devices_can_be_hidden)
{
	int count = 1;

	setenv("CUDA_VISIBLE_DEVICES", "", 1);
	EQUAL(cudaGetDeviceCount(&count), cudaErrorNoDevice);
	EQUAL(count, 0);
}

TEST(pageable_memory_goes_there_and_back)
{
	// More than the staging buffers hold.
	auto values = counting(3 << 20);
	size_t size = values.size() * sizeof(int);
	int *first = zeroed(values.size()), *second = zeroed(values.size());

	OK(cudaMemcpy(first, values.data(), size, cudaMemcpyHostToDevice));
	twice<<<4, 256>>>(first);
	OK(cudaMemcpy(second, first, size, cudaMemcpyDeviceToDevice));
	twice<<<1, 2>>>(second);
	OK(cudaMemcpy(values.data(), second, size, cudaMemcpyDefault));
	for (size_t i = 0; i < values.size(); i++)
		EQUAL(values[i], (i + 1) * (i < 2 ? 4 : i < 1024 ? 2 : 1));
}

TEST(the_cpu_cannot_touch_device_memory)
{
	volatile int *memory = zeroed();

	signal(SIGSEGV, [](int) { _exit(0); });
	*memory = 1;
	CHECK(!"the store crashed");
}

TEST(bad_copies_and_frees_are_refused)
{
	int *memory = zeroed(4), host[8];

	capture(STDERR_FILENO);
	EQUAL(cudaMemcpy(memory + 1, host, 16, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
	CHECK(strstr(captured(), "is 16 bytes at offset 4 of an allocation of 16"));
	EQUAL(cudaMemcpy(memory, host, 4, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
	EQUAL(cudaMemcpy(memory, host, 4, (cudaMemcpyKind)7), cudaErrorInvalidMemcpyDirection);
	EQUAL(cudaMemcpy(memory, nullptr, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
	EQUAL(cudaMemset(host, 0, 4), cudaErrorInvalidValue);
	EQUAL(cudaFree(memory + 1), cudaErrorInvalidValue);
	EQUAL(cudaFreeHost(memory), cudaErrorInvalidValue);
	OK(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
	OK(cudaFree(nullptr));
	OK(cudaFree(memory));
	EQUAL(cudaFree(memory), cudaErrorInvalidValue);
	EQUAL(cudaMemcpy(host, memory, 4, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
}

TEST(device_memory_runs_out_and_comes_back)
{
	size_t available, all;
	void *memory, *more;

	OK(cudaMemGetInfo(&available, &all));
	EQUAL(available, all);
	OK(cudaMalloc(&memory, 1 << 20));
	OK(cudaMemGetInfo(&available, &all));
	EQUAL(available, all - (1 << 20));
	EQUAL(cudaMalloc(&more, available + 1), cudaErrorMemoryAllocation);
	CHECK(!more);
	EQUAL(cudaMallocManaged(&more, -1), cudaErrorMemoryAllocation);
	OK(cudaFree(memory));
	OK(cudaMemGetInfo(&available, &all));
	EQUAL(available, all);
}

static void check_shared_with_the_cpu(int *on_host, int *on_device)
{
	for (int round = 1; round < 3; round++) {
		on_host[0] = round;
		append<<<1, 1>>>(on_device, 7);
		OK(cudaDeviceSynchronize());
		EQUAL(on_host[0], round * 10 + 7);
	}
}

TEST(pinned_managed_and_registered_memory_need_no_copy)
{
	cudaPointerAttributes attributes;
	int *pinned, *managed, *alias, own[3];

	OK(cudaMallocHost(&pinned, sizeof(int)));
	check_shared_with_the_cpu(pinned, pinned);
	OK(cudaMallocManaged(&managed, sizeof(int)));
	OK(cudaMemPrefetchAsync(managed, sizeof(int), 0));
	check_shared_with_the_cpu(managed, managed);
	OK(cudaHostRegister(own + 1, sizeof(int), cudaHostRegisterMapped));
	EQUAL(cudaHostRegister(own, sizeof(own), 0), cudaErrorHostMemoryAlreadyRegistered);
	OK(cudaHostGetDevicePointer(&alias, own + 1, 0));
	check_shared_with_the_cpu(own + 1, alias);
	OK(cudaHostUnregister(own + 1));
	EQUAL(cudaHostUnregister(own + 1), cudaErrorHostMemoryNotRegistered);

	const void *pointers[] = { own, pinned, zeroed(), managed };
	for (int type = 0; type < 4; type++) {
		OK(cudaPointerGetAttributes(&attributes, pointers[type]));
		EQUAL(attributes.type, type);
	}
	OK(cudaFreeHost(pinned));
	OK(cudaFree(managed));
}

TEST(pinned_memory_is_not_bound_by_the_lock_limit)
{
	const rlimit none = { 0, 0 };
	int *pinned;

	OK(cudaFree(nullptr));
	OK(setrlimit(RLIMIT_MEMLOCK, &none));
	OK(setuid(65534));
	OK(cudaMallocHost(&pinned, 1 << 20));
	check_shared_with_the_cpu(pinned, pinned);
}

TEST(symbols_are_read_and_written)
{
	const int replacement[2] = { 30, 40 };
	int result, *address;
	size_t size;

	OK(cudaMemcpyToSymbol(table, replacement, sizeof(replacement), 2 * sizeof(int)));
	add_table<<<1, 4>>>();
	OK(cudaMemcpyFromSymbol(&result, total, sizeof(result)));
	EQUAL(result, 173);
	OK(cudaGetSymbolAddress((void **)&address, table));
	EQUAL(fetch(address + 3), 40);
	OK(cudaGetSymbolSize(&size, table));
	EQUAL(size, sizeof(table));
	EQUAL(cudaMemcpyToSymbol(table, replacement, 8, 12), cudaErrorInvalidValue);
	EQUAL(cudaMemcpyToSymbol(result, replacement, 4), cudaErrorInvalidSymbol);

	OK(cudaDeviceReset());
	OK(cudaMemcpyFromSymbol(&result, total, sizeof(result)));
	EQUAL(result, 100);
}

__managed__ int shared_pair[2] = { 4, 5 };
__device__ int after_the_pair = 9;
__managed__ int *pointers[2] = { &after_the_pair, &after_the_pair };

__global__ void extend_the_pair()
{
	shared_pair[0] = shared_pair[0] * 10 + after_the_pair;
}

TEST(a_managed_variable_is_one_for_the_cpu_and_all_devices)
{
	EQUAL(shared_pair[1]++, 5);
	OK(cudaMemPrefetchAsync(shared_pair, sizeof(shared_pair), 0));
	for (int device = 0; device < 2; device++) {
		OK(cudaSetDevice(device));
		extend_the_pair<<<1, 1>>>();
		append<<<1, 1>>>(shared_pair + 1, device);
		OK(cudaDeviceSynchronize());
	}
	EQUAL(shared_pair[0], 499);
	EQUAL(shared_pair[1], 601);
	OK(cudaMemset(shared_pair, 0, sizeof(int)));
	EQUAL(shared_pair[0], 0);
}

TEST(a_managed_pointer_is_completed_unless_it_was_replaced)
{
	pointers[1] = shared_pair;
	OK(cudaFree(nullptr));
	EQUAL(fetch(pointers[0]), 9);
	CHECK(pointers[1] == shared_pair);
}

TEST(pitched_copies_touch_only_their_box)
{
	auto values = counting(5 * 4);
	int *array, *pinned, back[4][5] = {};
	size_t pitch;

	OK(cudaMallocPitch(&array, &pitch, 4 * sizeof(int), 4));
	EQUAL(pitch, 512);
	OK(cudaMemset2D(array, pitch, 0xff, 4 * sizeof(int), 4));
	// Three columns of two rows go to row 1, column 1.
	OK(cudaMemcpy2D(array + 129, pitch, values.data(), 20, 12, 2, cudaMemcpyHostToDevice));
	OK(cudaMemcpy2D(back, 20, array, pitch, 16, 4, cudaMemcpyDeviceToHost));
	const int expected[4][5] = {
		{ -1, -1, -1, -1 }, { -1, 1, 2, 3 }, { -1, 6, 7, 8 }, { -1, -1, -1, -1 },
	};
	OK(memcmp(back, expected, sizeof(back)));

	OK(cudaMallocHost(&pinned, sizeof(back)));
	OK(cudaMemset(pinned, 0, sizeof(back)));
	OK(cudaMemcpy2D(pinned, 20, array, pitch, 16, 4, cudaMemcpyDeviceToHost));
	OK(memcmp(pinned, expected, sizeof(back)));
	EQUAL(cudaMemcpy2D(back, 8, array, pitch, 16, 4, cudaMemcpyDefault),
	      cudaErrorInvalidPitchValue);
}

TEST(a_box_is_copied_out_of_a_volume)
{
	auto values = counting(4 * 3 * 2);
	cudaMemcpy3DParms copy = {};
	cudaPitchedPtr volume;
	int back[2][2];

	OK(cudaMalloc3D(&volume, make_cudaExtent(16, 3, 3)));
	OK(cudaMemset3D(volume, 0, make_cudaExtent(16, 3, 3)));
	copy.srcPtr = make_cudaPitchedPtr(values.data(), 16, 4, 3);
	copy.dstPtr = volume;
	copy.extent = make_cudaExtent(16, 3, 2);
	copy.kind = cudaMemcpyDefault;
	OK(cudaMemcpy3D(&copy));
	copy.srcPtr = volume;
	copy.srcPos = make_cudaPos(8, 1, 1);
	copy.dstPtr = make_cudaPitchedPtr(back, 4, 1, 2);
	copy.extent = make_cudaExtent(4, 2, 2);
	OK(cudaMemcpy3D(&copy));
	const int expected[2][2] = { { 19, 23 }, { 0, 0 } };
	OK(memcmp(back, expected, sizeof(back)));
}

TEST(work_is_ordered_between_devices)
{
	int *first = zeroed();
	cudaStream_t there = new_stream();
	cudaEvent_t done = new_event();
	Gate gate(there);

	append<<<1, 1, 0, there>>>(first, 1);
	OK(cudaEventRecord(done, there));
	OK(cudaSetDevice(1));
	int *second = zeroed();
	cudaStream_t here = new_stream();
	OK(cudaStreamWaitEvent(here, done));
	OK(cudaMemcpyPeerAsync(second, 1, first, 0, sizeof(int), here));
	append<<<1, 1, 0, here>>>(second, 2);
	EQUAL(cudaStreamQuery(here), cudaErrorNotReady);
	gate.open();
	EQUAL(fetch(second, here), 12);
	append<<<1, 1, 0, there>>>(second, 3);
	EQUAL(cudaGetLastError(), cudaErrorInvalidResourceHandle);
	EQUAL(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessUnsupported);
}

TEST(a_synchronous_peer_copy_is_in_order_with_both_devices)
{
	int *first = zeroed();
	cudaStream_t there = new_stream(cudaStreamNonBlocking);
	cudaEvent_t done = new_event();

	OK(cudaLaunchHostFunc(there, [](void *) { usleep(50000); }, nullptr));
	append<<<1, 1, 0, there>>>(first, 1);
	OK(cudaEventRecord(done, there));
	OK(cudaSetDevice(1));
	int *second = zeroed();
	cudaStream_t here = new_stream(cudaStreamNonBlocking);
	OK(cudaMemcpyPeer(second, 1, first, 0, sizeof(int)));

	// The first device's work stays a success when that device is reset.
	OK(cudaStreamWaitEvent(here, done));
	OK(cudaSetDevice(0));
	OK(cudaDeviceReset());
	OK(cudaSetDevice(1));
	EQUAL(fetch(second, here), 1);
}

TEST(a_forked_child_gets_an_error)
{
	int *memory = zeroed(), status;

	if (!fork())
		exit(cudaMemset(memory, 1, sizeof(int)));
	wait(&status);
	EQUAL(WEXITSTATUS(status), cudaErrorInitializationError);
	EQUAL(fetch(memory), 0);
}
