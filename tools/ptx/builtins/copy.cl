// SPDX-License-Identifier: MIT
//
// Loads and copies of vectors.

// A work-group's copies of vectors of three, which are laid out as vectors of four.
#define COPIES(T, to, from) \
	BUILTIN event_t async_work_group_copy(to T##4 *, const from T##4 *, size_t, event_t); \
	BUILTIN event_t async_work_group_strided_copy(to T##4 *, const from T##4 *, size_t, size_t, \
						      event_t); \
	BUILTIN event_t async_work_group_copy(to T##3 *dst, const from T##3 *src, size_t count, \
					      event_t event) \
	{ \
		return async_work_group_copy((to T##4 *)dst, (const from T##4 *)src, count, event); \
	} \
	BUILTIN event_t async_work_group_strided_copy(to T##3 *dst, const from T##3 *src, \
						      size_t count, size_t stride, event_t event) \
	{ \
		return async_work_group_strided_copy((to T##4 *)dst, (const from T##4 *)src, count, \
						     stride, event); \
	}

#define TRIPLES(T) \
	COPIES(T, local, global) \
	COPIES(T, global, local) \
	BUILTIN void prefetch(const global T##3 *src, size_t count) {}

TRIPLES(char)
TRIPLES(uchar)
TRIPLES(short)
TRIPLES(ushort)
TRIPLES(int)
TRIPLES(uint)
TRIPLES(long)
TRIPLES(ulong)
TRIPLES(float)
TRIPLES(double)

// libclc's loads of 8 and 16 bytes become loads of words, however the address is aligned. These are
// made of loads of four bytes, which LLVM does split.
#define BYTE_LOADS(T, from) \
	BUILTIN T##4 vload4(size_t, const from T *); \
	BUILTIN T##8 vload8(size_t offset, const from T *p) \
	{ \
		return (T##8)(vload4(2 * offset, p), vload4(2 * offset + 1, p)); \
	} \
	BUILTIN T##16 vload16(size_t offset, const from T *p) \
	{ \
		return (T##16)(vload8(2 * offset, p), vload8(2 * offset + 1, p)); \
	}

#define BYTES(T) \
	BYTE_LOADS(T, global) \
	BYTE_LOADS(T, constant) \
	BYTE_LOADS(T, local) \
	BYTE_LOADS(T, private)

BYTES(char)
BYTES(uchar)
