// SPDX-License-Identifier: MIT
// Compiled with --default-stream per-thread.

#include <thread>

#include "support.cuh"

TEST(each_thread_has_a_default_stream_of_its_own)
{
	int *number = zeroed();
	Gate gate(0);

	append<<<1, 1>>>(number, 2);
	std::thread([=] {
		append<<<1, 1>>>(number, 1);
		EQUAL(fetch(number), 1);
	}).join();
	EQUAL(cudaStreamQuery(cudaStreamPerThread), cudaErrorNotReady);
	append<<<1, 1, 0, cudaStreamLegacy>>>(number, 3);
	gate.open();
	EQUAL(fetch(number, cudaStreamLegacy), 123);
}
