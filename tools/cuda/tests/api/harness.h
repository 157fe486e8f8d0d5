/* SPDX-License-Identifier: MIT */
/* Each test runs in a process of its own, since errors are sticky and contexts are global. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif
void add_test(const char *name, void (*test)(void));
void check_equal(long long actual, long long expected, const char *text, const char *file, int line);
/* Runs a shell command, which must succeed. */
void shell(const char *command);
/* Sends what is written to a descriptor to a file. captured() gives all that is there by now. */
void capture(int descriptor);
const char *captured(void);
#ifdef __cplusplus
}
#endif

#define TEST(name) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_test(#name, name); } \
	static void name(void)

#define EQUAL(actual, expected) \
	check_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, 0)
