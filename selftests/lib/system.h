/* SPDX-License-Identifier: GPL-2.0 */
/* Helpers that know nothing of vnpu: failing, time, small files and other programs. */
#ifndef VNPU_SELFTESTS_SYSTEM_H
#define VNPU_SELFTESTS_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <linux/types.h>
#include <kselftest.h>

#define KIB 1024ULL
#define MIB (1024 * KIB)
#define PAGE (4 * KIB)

/* Times are in nanoseconds. */
#define US 1000ULL
#define MS (1000 * US)
#define SECOND (1000 * MS)

/* How long a test waits for something that must happen. A run that passes never uses it up. */
#define PATIENCE (20 * SECOND)

#define to_user_pointer(pointer) ((__u64)(uintptr_t)(pointer))

/* Fails the test, from a helper or a child process, unless @condition holds. */
#define MUST(condition) ((condition) ? (void)0 : die("%s:%d: %s", __FILE__, __LINE__, #condition))

/* Polls until @condition holds, where there is no event to wait on. False if patience ran out. */
#define eventually(condition) ({				\
	__u64 __end = now() + PATIENCE;				\
	bool __holds;						\
								\
	while (!(__holds = (condition)) && now() < __end)	\
		pause_for(MS);					\
	__holds;						\
})

/* Prints a reason and errno, and aborts, which the harness reports as a failure. */
__printf(1, 2) __noreturn void die(const char *format, ...);

/* CLOCK_MONOTONIC. */
__u64 now(void);
void pause_for(__u64 time);

/* Returns 0 or a negative errno, and restarts after a signal. */
int try_ioctl(int fd, unsigned long request, void *argument);

/* A pointer to a page that can be neither read nor written. */
void *bad_pointer(void);

/* The contents of a file, in a buffer that lasts until the next call, or NULL. */
__printf(1, 2) const char *read_text(const char *path_format, ...);
/* Returns 0 or a negative errno. */
__printf(2, 3) int write_text(const char *path, const char *format, ...);
/* The number after the first @key in @text. */
__u64 number_after(const char *text, const char *key);
__u64 read_number(const char *path);
/* The number in an environment variable. */
__u64 setting(const char *name, __u64 otherwise);

/* Runs a shell command, and returns whether it succeeded. */
__printf(1, 2) bool run_command(const char *format, ...);
/* As fork(), but the child dies with the test. */
pid_t spawn(void);
/* Waits for a child, and returns its exit status, or 128 and the signal that ended it. */
int reap(pid_t child);
/* Gives up one capability for good. */
void drop_capability(int capability);

/* Lets /proc/thread-self/fail-nth fail any allocation, in silence. */
void allow_failures(bool allow);
/* Returns -1 if the kernel has no fault injection. */
int open_fail_nth(void);
/* Makes the thread's @nth allocation or user copy from now on fail. */
void fail_nth(int knob, int nth);
/* Returns whether it has. */
bool stop_failing(int knob);

/* Whether the kernel has transparent huge pages. */
bool has_huge_pages(void);

/* Whether the kernel has logged @text. */
bool is_in_log(const char *text);
/* Tells the test runner that kernel warnings which contain @text are wanted from now on. */
void expect_in_log(const char *text);

#endif
