/* SPDX-License-Identifier: MIT */
/* Copies that a group's threads share. Each does its part at once, so waiting is only a barrier. */
#pragma once

#include <cooperative_groups.h>

#ifdef __CUDA__
namespace cooperative_groups {

namespace __details {
template <class Unit, class Group> __VNPU_DEVICE void copy(const Group &group, void *to, const void *from, size_t bytes)
{
	for (size_t at = group.thread_rank() * sizeof(Unit); at < bytes; at += group.size() * sizeof(Unit))
		memcpy(__builtin_assume_aligned((char *)to + at, sizeof(Unit)),
		       __builtin_assume_aligned((const char *)from + at, sizeof(Unit)), sizeof(Unit));
}
} /* namespace __details */

template <class Group> __VNPU_DEVICE void memcpy_async(const Group &group, void *to, const void *from, size_t bytes)
{
	if (((size_t)to | (size_t)from | bytes) % sizeof(int))
		__details::copy<char>(group, to, from, bytes);
	else
		__details::copy<int>(group, to, from, bytes);
}

/* Copies as many elements as both sides have. */
template <class Group, class Element>
__VNPU_DEVICE void memcpy_async(const Group &group, Element *to, size_t room, const Element *from, size_t count)
{
	memcpy_async(group, to, from, min(room, count) * sizeof(Element));
}

template <class Group> __VNPU_DEVICE void wait(const Group &group) { group.sync(); }
template <unsigned pending, class Group> __VNPU_DEVICE void wait_prior(const Group &group) { group.sync(); }

} /* namespace cooperative_groups */
#endif
