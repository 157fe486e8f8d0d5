// SPDX-License-Identifier: MIT
/* Kernels that check themselves. mod.rs runs each with one block of 16 x 4 threads. */
#pragma once

struct Verdict {
	/* The line of the last expectation that failed, and how many held. */
	int line, passes;
	int zero;
};

#define TEST(name) extern "C" __global__ void name(Verdict *verdict)
#define EXPECT(...) ((__VA_ARGS__) ? atomicAdd(&verdict->passes, 1) : atomicMax(&verdict->line, __LINE__))

/* x, hidden from the compiler so that the device computes with it. */
#define HIDDEN(x) ((decltype(x))((x) - verdict->zero))

#define RANK (threadIdx.y * 16 + threadIdx.x)
#define LANE (RANK % 32)
