/* SPDX-License-Identifier: MIT */
/* Asynchronous copies to shared memory. The chip copies at once, so there is nothing to wait for. */
#pragma once

#include <cuda_runtime.h>

#ifdef __CUDA__
/* Copies 4, 8 or 16 bytes, of which the last `zeros` are not read but cleared. */
__VNPU_DEVICE void __pipeline_memcpy_async(void *to, const void *from, size_t bytes, size_t zeros = 0)
{
	memcpy(__builtin_assume_aligned(to, 4), __builtin_assume_aligned(from, 4), bytes - zeros);
	memset((char *)to + (bytes - zeros), 0, zeros);
}

__VNPU_DEVICE void __pipeline_commit() {}
__VNPU_DEVICE void __pipeline_wait_prior(size_t) {}
#endif
