// SPDX-License-Identifier: MIT
// Each way in which work fails gives its own code, which sticks until the device is reset.

#include <unistd.h>

#include "support.cuh"

__global__ void store(int *address)
{
	*address = 1;
}

__global__ void expect_small(int limit)
{
	assert((int)threadIdx.x < limit);
}

__global__ void give_up()
{
	__trap();
}

__global__ void never_end(volatile int *zero)
{
	while (!*zero) {
	}
}

__global__ void break_in()
{
	asm volatile("brkpt;");
}

static void check_sticks(cudaError_t error)
{
	void *memory;

	EQUAL(cudaDeviceSynchronize(), error);
	EQUAL(cudaGetLastError(), error);
	EQUAL(cudaGetLastError(), error);
	EQUAL(cudaMalloc(&memory, 4), error);
	OK(cudaDeviceReset());
	OK(cudaGetLastError());
}

static void check_works()
{
	int *number = zeroed();

	store<<<1, 1>>>(number);
	EQUAL(fetch(number), 1);
}

TEST(a_bad_address_fails_what_follows_in_other_streams)
{
	static cudaError_t told;
	cudaStream_t first = new_stream(), second = new_stream();
	cudaEvent_t event = new_event();
	int on_host = 0;

	capture(STDERR_FILENO);
	Gate gate(first);
	store<<<1, 1, 0, first>>>(&on_host);
	OK(cudaEventRecord(event, first));
	OK(cudaStreamWaitEvent(second, event));
	OK(cudaLaunchHostFunc(second, [](void *) { abort(); }, nullptr));
	OK(cudaStreamAddCallback(second, [](cudaStream_t, cudaError_t it, void *) { told = it; }, 0, 0));
	gate.open();
	EQUAL(cudaStreamSynchronize(second), cudaErrorIllegalAddress);
	EQUAL(told, cudaErrorIllegalAddress);
	CHECK(strstr(captured(), "wrote to an unmapped address"));
	check_sticks(cudaErrorIllegalAddress);
	EQUAL(on_host, 0);
	check_works();
}

TEST(a_failure_ends_the_wait_for_an_endless_kernel)
{
	int *zero = zeroed();

	never_end<<<1, 1, 0, new_stream()>>>(zero);
	store<<<1, 1, 0, new_stream()>>>(nullptr);
	check_sticks(cudaErrorIllegalAddress);
	check_works();
}

TEST(a_misaligned_address_and_a_trap_have_their_codes)
{
	store<<<1, 1>>>((int *)(zeroed<char>(8) + 1));
	check_sticks(cudaErrorMisalignedAddress);
	give_up<<<1, 1>>>();
	check_sticks(cudaErrorLaunchFailure);
}

TEST(a_failed_assertion_names_its_thread)
{
	capture(STDERR_FILENO);
	expect_small<<<1, 4>>>(4);
	OK(cudaDeviceSynchronize());
	expect_small<<<1, 4>>>(3);
	check_sticks(cudaErrorAssert);
	CHECK(strstr(captured(), "errors.cu:15: "));
	CHECK(strstr(captured(), "thread: [3,0,0] Assertion `(int)threadIdx.x < limit` failed."));
}

TEST(a_refused_kernel_spoils_only_itself)
{
	capture(STDERR_FILENO);
	break_in<<<1, 1>>>();
	EQUAL(cudaGetLastError(), cudaErrorInvalidPtx);
	CHECK(strstr(captured(), "brkpt"));
	check_works();
}

TEST(an_endless_kernel_times_out_in_a_resident_vm)
{
	setenv("VNPU_CUDA_VM", "resident", 1);
	int *zero = zeroed();

	shell("vnpu inject --timeout-ms 100");
	never_end<<<1, 1>>>(zero);
	shell("vnpu inject --timeout-ms 10000");
	check_sticks(cudaErrorLaunchTimeout);
	check_works();
}

TEST(no_memory_is_an_error_that_does_not_stick)
{
	void *memory;

	check_works();
	shell("vnpu inject no-memory");
	EQUAL(cudaMalloc(&memory, 4), cudaErrorMemoryAllocation);
	check_works();
}

TEST(a_refused_submit_does_not_stick)
{
	setenv("VNPU_CUDA_VM", "resident", 1);
	int *number = zeroed();

	shell("vnpu inject fail-ioctl --call submit --errno ENOMEM");
	append<<<1, 1>>>(number, 1);
	EQUAL(cudaGetLastError(), cudaErrorMemoryAllocation);
	append<<<1, 1>>>(number, 2);
	EQUAL(fetch(number), 2);
}

TEST(an_uncorrectable_error_has_its_code)
{
	int *number = zeroed();

	shell("vnpu inject ecc --uncorrectable");
	store<<<1, 1, 0, new_stream()>>>(number);
	check_sticks(cudaErrorECCUncorrectable);
	check_works();
}

TEST(a_lost_device_can_be_used_once_it_is_back)
{
	int *number = zeroed(), *pinned;

	OK(cudaMallocHost(&pinned, sizeof(int)));
	*pinned = 7;
	never_end<<<1, 1>>>(number);
	shell("vnpu vm-control unplug");
	EQUAL(cudaDeviceSynchronize(), cudaErrorDevicesUnavailable);
	EQUAL(*pinned, 7);
	OK(cudaDeviceReset());
	EQUAL(cudaMalloc(&number, 4), cudaErrorDevicesUnavailable);
	shell("vnpu vm-control plug");
	check_works();
}

TEST(what_is_absent_says_so)
{
	cudaIpcMemHandle_t handle;

	EQUAL(cudaIpcGetMemHandle(&handle, zeroed()), cudaErrorNotSupported);
	OK(strcmp(cudaGetErrorName(cudaGetLastError()), "cudaErrorNotSupported"));
}
