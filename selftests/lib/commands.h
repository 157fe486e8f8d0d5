/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The chip's commands that the tests use, as Documentation/chip.rst gives them. The kernel never
 * looks inside a command, so they are no part of its uAPI.
 */
#ifndef VNPU_SELFTESTS_COMMANDS_H
#define VNPU_SELFTESTS_COMMANDS_H

#include <linux/types.h>

/* Commands back to back. Start with an empty one, and each cmd_*() call appends. */
struct commands {
	__u32 size;
	__u32 words[1024];
};

void cmd_nop(struct commands *list);
/* Not a command: the job fails here. */
void cmd_invalid(struct commands *list);
/* Repeats the 8 bytes of @pattern. */
void cmd_fill(struct commands *list, __u64 dst, __u64 size, __u64 pattern);
void cmd_copy(struct commands *list, __u64 dst, __u64 src, __u64 size);
void cmd_write(struct commands *list, __u64 address, __u64 value);
/* Holds the engine until the 64 bits at @address are at least @value. It can be preempted. */
void cmd_wait(struct commands *list, __u64 address, __u64 value);
/* Writes the chip's clock. */
void cmd_timestamp(struct commands *list, __u64 address);
void cmd_barrier(struct commands *list, __u32 flush, __u32 invalidate);
/* Uses up engine time. It can be preempted. */
void cmd_delay(struct commands *list, __u64 nanoseconds);

/* These need a compute engine. */

/* dst[i] = a[i] + b[i], over @count 32-bit integers. @dst may be @a. */
void cmd_add(struct commands *list, __u64 dst, __u64 a, __u64 b, __u32 count);
/* dst = a * b, for row-major floats: a is @m by @k, and b is @k by @n. */
void cmd_matmul(struct commands *list, __u64 dst, __u64 a, __u64 b, __u32 m, __u32 n, __u32 k);

#endif
