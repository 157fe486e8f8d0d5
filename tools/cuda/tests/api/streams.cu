// SPDX-License-Identifier: MIT
// Launches, streams, events and host callbacks.

#include <unistd.h>

#include <thread>
#include <vector>

#include "support.cuh"

struct Mixed {
	char small;
	double large;
	short array[3];
};

__global__ void __launch_bounds__(64) sum_mixed(char first, Mixed mixed, double *sum)
{
	extern __shared__ double parts[];

	parts[threadIdx.x] = first + mixed.small + mixed.large + mixed.array[threadIdx.x];
	__syncthreads();
	if (threadIdx.x == 0)
		*sum = parts[0] + parts[1] + parts[2];
}

__global__ void count(int *counter)
{
	atomicAdd(counter, 1);
}

__global__ void spin_until_set(volatile int *flag)
{
	while (!*flag) {
	}
}

__global__ void greet(int round)
{
	printf("%d: thread %u says %s %.1f\n", round, threadIdx.x, "hello", 0.5);
}

TEST(arguments_are_laid_out_as_the_kernel_has_them)
{
	double *sum = zeroed<double>();
	cudaLaunchConfig_t how = {};

	sum_mixed<<<1, 3, 24>>>(1, { 2, 0.5, { 10, 20, 30 } }, sum);
	CHECK(fetch(sum) == 70.5);
	how.blockDim = 3;
	how.dynamicSmemBytes = 24;
	OK(cudaLaunchKernelEx(&how, sum_mixed, 0, Mixed{ 0, 1, {} }, sum));
	CHECK(fetch(sum) == 3);
}

TEST(a_launch_that_cannot_be_is_refused_and_spoils_nothing)
{
	int *counter = zeroed(), blocks, threads;
	void *arguments[] = { &counter };

	count<<<0, 1>>>(counter);
	EQUAL(cudaGetLastError(), cudaErrorInvalidConfiguration);
	count<<<1, dim3(32, 33)>>>(counter);
	EQUAL(cudaGetLastError(), cudaErrorInvalidConfiguration);
	count<<<1, 1, 49 << 10>>>(counter);
	EQUAL(cudaGetLastError(), cudaErrorInvalidValue);
	sum_mixed<<<1, 65>>>(0, {}, nullptr);
	EQUAL(cudaGetLastError(), cudaErrorInvalidValue);
	EQUAL(cudaLaunchKernel(puts, 1, 1, arguments), cudaErrorInvalidDeviceFunction);
	EQUAL(cudaLaunchCooperativeKernel(count, 2, 32, arguments), cudaErrorCooperativeLaunchTooLarge);

	OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, count));
	OK(cudaLaunchCooperativeKernel(count, blocks, threads, arguments));
	count<<<dim3(1, 2), dim3(2, 1, 3)>>>(counter);
	EQUAL(fetch(counter), 1024 + 12);
	OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, sum_mixed));
	EQUAL(threads, 64);
}

TEST(launches_go_through_a_user_queue)
{
	int *counter = zeroed();

	// A submit that the driver saw would meet this fault, and leave none for the copy.
	shell("vnpu inject fail-ioctl --call submit --errno 12");
	for (int i = 0; i < 100; i++)
		count<<<1, 1>>>(counter);
	OK(cudaDeviceSynchronize());
	OK(cudaGetLastError());
	EQUAL(cudaMemcpy(&counter, counter, 1, cudaMemcpyDeviceToHost), cudaErrorMemoryAllocation);
	EQUAL(fetch(counter), 100);
}

TEST(the_legacy_stream_meets_the_blocking_ones)
{
	cudaStream_t before = new_stream(), after = new_stream();
	cudaStream_t apart = new_stream(cudaStreamNonBlocking);
	int *number = zeroed();
	Gate gate(before);

	append<<<1, 1, 0, before>>>(number, 2);
	append<<<1, 1>>>(number, 3);
	append<<<1, 1, 0, after>>>(number, 4);
	append<<<1, 1, 0, apart>>>(number, 1);
	EQUAL(fetch(number, apart), 1);
	EQUAL(cudaStreamQuery(after), cudaErrorNotReady);
	EQUAL(cudaStreamQuery(0), cudaErrorNotReady);
	OK(cudaGetLastError());
	gate.open();
	EQUAL(fetch(number, after), 1234);
}

TEST(a_wait_is_for_the_event_as_it_was)
{
	cudaStream_t first = new_stream(), second = new_stream(), third = new_stream();
	cudaEvent_t event = new_event(cudaEventDisableTiming);
	int *number = zeroed();

	OK(cudaEventQuery(event));
	Gate gate(first);
	append<<<1, 1, 0, first>>>(number, 1);
	OK(cudaEventRecord(event, first));
	EQUAL(cudaEventQuery(event), cudaErrorNotReady);
	OK(cudaStreamWaitEvent(second, event));
	EQUAL(cudaStreamQuery(second), cudaErrorNotReady);
	append<<<1, 1, 0, second>>>(number, 2);
	OK(cudaEventRecord(event, third));
	OK(cudaEventSynchronize(event));
	OK(cudaEventDestroy(event));
	OK(cudaStreamDestroy(first));
	EQUAL(cudaStreamQuery(first), cudaErrorInvalidResourceHandle);
	EQUAL(fetch(number, third), 0);
	gate.open();
	EQUAL(fetch(number, second), 12);
}

TEST(events_time_the_work_between_them)
{
	cudaEvent_t start = new_event(), end = new_event();
	float milliseconds;

	EQUAL(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorInvalidResourceHandle);
	OK(cudaEventRecord(start));
	OK(cudaEventSynchronize(start));
	Gate gate(0);
	OK(cudaEventRecord(end));
	EQUAL(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorNotReady);
	usleep(20000);
	gate.open();
	OK(cudaEventSynchronize(end));
	OK(cudaEventElapsedTime(&milliseconds, start, end));
	CHECK(milliseconds >= 19 && milliseconds < 600000);
}

TEST(callbacks_run_in_order_and_may_not_call_back)
{
	int *number;

	OK(cudaMallocHost(&number, sizeof(int)));
	*number = 0;
	append<<<1, 1>>>(number, 1);
	OK(cudaStreamAddCallback(0, [](cudaStream_t, cudaError_t status, void *number) {
		OK(status);
		EQUAL(cudaDeviceSynchronize(), cudaErrorNotPermitted);
		*(int *)number = *(int *)number * 10 + 2;
	}, number, 0));
	append<<<1, 1>>>(number, 3);
	OK(cudaDeviceSynchronize());
	EQUAL(*number, 123);
}

TEST(one_stream_goes_on_while_another_spins)
{
	cudaStream_t spinner = new_stream(), urgent;
	int *flag = zeroed(), least, greatest, priority;

	OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
	OK(cudaStreamCreateWithPriority(&urgent, 0, -100));
	OK(cudaStreamGetPriority(urgent, &priority));
	EQUAL(priority, greatest);
	CHECK(greatest < least);
	spin_until_set<<<1, 1, 0, spinner>>>(flag);
	count<<<1, 1, 0, urgent>>>(flag);
	OK(cudaStreamSynchronize(spinner));
}

TEST(there_can_be_more_streams_than_user_queues)
{
	std::vector<std::thread> threads;
	int *counter = zeroed();

	for (int thread = 0; thread < 4; thread++)
		threads.emplace_back([=] {
			for (int i = 0; i < 10; i++)
				count<<<1, 1, 0, new_stream()>>>(counter);
			OK(cudaGetLastError());
		});
	for (auto &thread : threads)
		thread.join();
	EQUAL(fetch(counter), 40);
}

TEST(destroyed_streams_give_their_queues_back)
{
	int *counter = zeroed();

	for (int i = 0; i < 40; i++) {
		cudaStream_t stream = new_stream();

		count<<<1, 1, 0, stream>>>(counter);
		OK(cudaStreamDestroy(stream));
		OK(cudaDeviceSynchronize());
	}
	// Were the user queues used up, this would be a submit, and fail.
	shell("vnpu inject fail-ioctl --call submit --errno 12");
	count<<<1, 1, 0, new_stream()>>>(counter);
	OK(cudaGetLastError());
	shell("vnpu inject --clear");
	EQUAL(fetch(counter), 41);
}

TEST(memory_that_is_freed_in_order_outlives_its_users)
{
	cudaStream_t stream = new_stream();
	int *result = zeroed(), *scratch;
	size_t before, after, all;

	OK(cudaMemGetInfo(&before, &all));
	Gate gate(stream);
	OK(cudaMallocAsync(&scratch, 4096, stream));
	OK(cudaMemsetAsync(scratch, 1, 4096, stream));
	OK(cudaMemcpyAsync(result, scratch, sizeof(int), cudaMemcpyDefault, stream));
	OK(cudaFreeAsync(scratch, stream));
	OK(cudaMemGetInfo(&after, &all));
	EQUAL(after, before - 4096);
	gate.open();
	EQUAL(fetch(result, stream), 0x01010101);
	OK(cudaMemGetInfo(&after, &all));
	EQUAL(after, before);
}

TEST(kernels_print_when_the_program_waits)
{
	capture(STDOUT_FILENO);
	printf("before\n");
	greet<<<1, 2>>>(1);
	greet<<<1, 1>>>(2);
	OK(cudaDeviceSynchronize());
	greet<<<1, 1>>>(3);
	OK(cudaDeviceReset());
	OK(strcmp(captured(), "before\n1: thread 0 says hello 0.5\n1: thread 1 says hello 0.5\n"
			      "2: thread 0 says hello 0.5\n3: thread 0 says hello 0.5\n"));
}
