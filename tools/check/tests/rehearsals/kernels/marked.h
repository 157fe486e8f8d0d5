/* SPDX-License-Identifier: MIT */
/* What the kernels of marked.rs have in common. */

#define KERNEL(name) extern "C" __global__ void name(int *out, const int *in, int *zeros, int one)
#define T ((int)threadIdx.x)
#define B ((int)blockIdx.x)
#define G (B * 64 + T)
