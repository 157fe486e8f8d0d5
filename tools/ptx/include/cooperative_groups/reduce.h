/* SPDX-License-Identifier: MIT */
/* Reductions over tiles and coalesced groups. Every thread gets the result. */
#pragma once

#include <cooperative_groups/scan.h>

#ifdef __CUDA__
namespace cooperative_groups {

template <class Group, class Value, class Operation>
__VNPU_DEVICE Value reduce(const Group &group, Value value, Operation operation)
{
	return group.shfl(inclusive_scan(group, value, operation), group.size() - 1);
}

} /* namespace cooperative_groups */
#endif
