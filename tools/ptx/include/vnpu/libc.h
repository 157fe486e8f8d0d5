/* SPDX-License-Identifier: MIT */
/* The device's overloads of the C library, apart from maths. */
#pragma once

extern "C" {
/* clang turns a call of printf into one of vprintf, which the PTX compiler provides. */
__device__ int printf(const char *format, ...);
__device__ void __assertfail(const char *condition, const char *file, unsigned line, const char *function,
			     size_t character_size) __attribute__((noreturn));
__device__ void *malloc(size_t bytes) __attribute__((nothrow, malloc));
__device__ void free(void *memory) __attribute__((nothrow));
}

/* What the C library's assert() calls. */
__VNPU_DEVICE __attribute__((noreturn)) void __assert_fail(const char *condition, const char *file,
							   unsigned line, const char *function)
{
	__assertfail(condition, file, line, function, sizeof(char));
}

__VNPU_DEVICE void *memcpy(void *to, const void *from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
__VNPU_DEVICE void *memset(void *to, int byte, size_t bytes) { return __builtin_memset(to, byte, bytes); }
