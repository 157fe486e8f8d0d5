/* SPDX-License-Identifier: MIT */
/* The device's overloads of the C library, apart from maths, and what the C++ library needs of it. */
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

/* From libstdc++ 14 on, constexpr functions such as std::array's name these, which are the host's. */
namespace std {
__VNPU_DEVICE void __glibcxx_assert_fail() {}
__VNPU_DEVICE void __glibcxx_assert_fail(const char *file, int line, const char *function, const char *condition)
{
	__assert_fail(condition, file, line, function);
}
}
