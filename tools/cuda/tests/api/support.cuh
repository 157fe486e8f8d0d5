/* SPDX-License-Identifier: MIT */
/* Kernels and helpers that most tests use. */
#pragma once

#include <semaphore.h>

#include "harness.h"

/* Appends a decimal digit, so that a number tells the order in which launches ran. */
template <class T> static __global__ void append(T *number, int digit)
{
	*number = *number * 10 + digit;
}

template <class T = int> static T *zeroed(size_t count = 1)
{
	T *memory;

	OK(cudaMalloc(&memory, count * sizeof(T)));
	OK(cudaMemset(memory, 0, count * sizeof(T)));
	OK(cudaDeviceSynchronize());
	return memory;
}

template <class T> static T fetch(const T *on_device, cudaStream_t stream = 0)
{
	T value;

	OK(cudaMemcpyAsync(&value, on_device, sizeof(T), cudaMemcpyDeviceToHost, stream));
	OK(cudaStreamSynchronize(stream));
	return value;
}

static inline cudaStream_t new_stream(unsigned flags = 0)
{
	cudaStream_t stream;

	OK(cudaStreamCreateWithFlags(&stream, flags));
	return stream;
}

static inline cudaEvent_t new_event(unsigned flags = 0)
{
	cudaEvent_t event;

	OK(cudaEventCreate(&event, flags));
	return event;
}

/* Holds a stream up until it is opened, so that a test of ordering depends on no timing. */
struct Gate {
	sem_t *semaphore = new sem_t;

	explicit Gate(cudaStream_t stream)
	{
		sem_init(semaphore, 0, 0);
		OK(cudaLaunchHostFunc(stream, [](void *it) { sem_wait((sem_t *)it); }, semaphore));
	}

	void open() { sem_post(semaphore); }
};
