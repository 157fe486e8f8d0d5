// SPDX-License-Identifier: MIT
//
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
