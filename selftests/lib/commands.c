// SPDX-License-Identifier: GPL-2.0
/* Encodes the chip's commands: an opcode, a size, and little-endian fields, padded to 8 bytes. */

#include "commands.h"
#include "system.h"

enum opcode {
	OP_INVALID, OP_NOP, OP_FILL, OP_COPY, OP_WRITE, OP_WAIT, OP_TIMESTAMP, OP_BARRIER, OP_DELAY,
	OP_BINARY = 0x12,
	OP_MATMUL = 0x20,
};

enum { TYPE_F32 = 0, TYPE_U32 = 7 };
enum { PLACE_ABSENT, PLACE_MEMORY };
enum { BINARY_ADD };

/* Tensors have six dimensions. The tests use the last two. */
#define UNUSED_DIMENSIONS 4
#define TENSOR_WORDS 10
#define ACTIVATION_WORDS 3

static void put(struct commands *list, __u32 word, int times)
{
	while (times--) {
		MUST(list->size < sizeof(list->words));
		list->words[list->size / 4] = word;
		list->size += 4;
	}
}

static void put64(struct commands *list, __u64 value)
{
	put(list, value, 1);
	put(list, value >> 32, 1);
}

/* Returns where the command starts, for end(). */
static __u32 begin(struct commands *list, enum opcode opcode)
{
	put64(list, opcode);
	return list->size - 8;
}

static void end(struct commands *list, __u32 start)
{
	put(list, 0, list->size / 4 % 2);
	list->words[start / 4 + 1] = list->size - start;
}

static void simple(struct commands *list, enum opcode opcode, int count, const __u64 *fields)
{
	__u32 start = begin(list, opcode);

	while (count--)
		put64(list, *fields++);
	end(list, start);
}

void cmd_nop(struct commands *list)
{
	simple(list, OP_NOP, 0, NULL);
}

void cmd_invalid(struct commands *list)
{
	simple(list, OP_INVALID, 0, NULL);
}

void cmd_fill(struct commands *list, __u64 dst, __u64 size, __u64 pattern)
{
	simple(list, OP_FILL, 3, (__u64[]){ dst, size, pattern });
}

void cmd_copy(struct commands *list, __u64 dst, __u64 src, __u64 size)
{
	simple(list, OP_COPY, 3, (__u64[]){ dst, src, size });
}

void cmd_write(struct commands *list, __u64 address, __u64 value)
{
	simple(list, OP_WRITE, 2, (__u64[]){ address, value });
}

void cmd_wait(struct commands *list, __u64 address, __u64 value)
{
	simple(list, OP_WAIT, 2, (__u64[]){ address, value });
}

void cmd_timestamp(struct commands *list, __u64 address)
{
	simple(list, OP_TIMESTAMP, 1, &address);
}

void cmd_barrier(struct commands *list, __u32 flush, __u32 invalidate)
{
	simple(list, OP_BARRIER, 1, (__u64[]){ flush | (__u64)invalidate << 32 });
}

void cmd_delay(struct commands *list, __u64 nanoseconds)
{
	simple(list, OP_DELAY, 1, &nanoseconds);
}

static void put_shape(struct commands *list, __u32 rows, __u32 columns)
{
	put(list, 1, UNUSED_DIMENSIONS);
	put(list, rows, 1);
	put(list, columns, 1);
}

static void put_matrix(struct commands *list, __u64 address, __u32 type, __u32 row_stride)
{
	put64(list, address);
	put(list, 0, UNUSED_DIMENSIONS);
	put(list, row_stride, 1);
	put(list, 1, 1);
	put(list, type, 1);
	put(list, PLACE_MEMORY, 1);
}

void cmd_add(struct commands *list, __u64 dst, __u64 a, __u64 b, __u32 count)
{
	__u32 start = begin(list, OP_BINARY);

	put_shape(list, 1, count);
	put_matrix(list, dst, TYPE_U32, 0);
	put_matrix(list, a, TYPE_U32, 0);
	put_matrix(list, b, TYPE_U32, 0);
	put(list, BINARY_ADD, 1);
	end(list, start);
}

void cmd_matmul(struct commands *list, __u64 dst, __u64 a, __u64 b, __u32 m, __u32 n, __u32 k)
{
	__u32 start = begin(list, OP_MATMUL);

	put_shape(list, m, n);
	put_matrix(list, dst, TYPE_F32, n);
	put_matrix(list, a, TYPE_F32, k);
	put_matrix(list, b, TYPE_F32, n);
	/* No zero points, scale, bias or residual; no activation; b is not packed. */
	put(list, PLACE_ABSENT, 5 * TENSOR_WORDS);
	put(list, 0, ACTIVATION_WORDS + 1);
	put(list, k, 1);
	end(list, start);
}
