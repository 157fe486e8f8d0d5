/* SPDX-License-Identifier: MIT */
/* Scans over tiles and coalesced groups, and the operations that scans and reductions take. */
#pragma once

#include <cooperative_groups.h>

#ifdef __CUDA__
namespace cooperative_groups {

/* `less` and `greater` give the lesser and the greater operand, not a truth value. */
#define __VNPU_OPERATION(name, result) \
	template <class Value> struct name { __VNPU_METHOD Value operator()(Value a, Value b) const { return result; } };
__VNPU_OPERATION(plus, a + b)
__VNPU_OPERATION(less, b < a ? b : a)
__VNPU_OPERATION(greater, a < b ? b : a)
__VNPU_OPERATION(bit_and, a & b)
__VNPU_OPERATION(bit_or, a | b)
__VNPU_OPERATION(bit_xor, a ^ b)
#undef __VNPU_OPERATION

template <class Group, class Value, class Operation = plus<Value>>
__VNPU_DEVICE Value inclusive_scan(const Group &group, Value value, Operation operation = {})
{
	for (unsigned by = 1; by < group.size(); by *= 2) {
		Value before = group.shfl_up(value, by);

		if (group.thread_rank() >= by)
			value = operation(before, value);
	}
	return value;
}

/* The first thread gets zero. */
template <class Group, class Value, class Operation = plus<Value>>
__VNPU_DEVICE Value exclusive_scan(const Group &group, Value value, Operation operation = {})
{
	Value before = group.shfl_up(inclusive_scan(group, value, operation), 1);

	return group.thread_rank() ? before : Value{};
}

} /* namespace cooperative_groups */
#endif
