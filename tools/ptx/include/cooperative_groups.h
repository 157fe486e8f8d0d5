/* SPDX-License-Identifier: MIT */
/*
 * Cooperative groups: the grid, the block, tiles of up to a warp, and any set of a warp's lanes.
 *
 * An engine runs one block at a time, so only a grid of one block can be synchronised.
 */
#pragma once

#include <cuda_runtime.h>

#ifdef __CUDA__
#define __VNPU_METHOD __device__ __VNPU_INLINE

namespace cooperative_groups {

namespace __details {
__VNPU_DEVICE unsigned lane() { return __nvvm_read_ptx_sreg_laneid(); }
__VNPU_DEVICE unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
__VNPU_DEVICE unsigned rank_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__VNPU_DEVICE unsigned long long blocks() { return (unsigned long long)gridDim.x * gridDim.y * gridDim.z; }

__VNPU_DEVICE unsigned long long rank_of_block()
{
	return ((unsigned long long)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

/* The mask of the aligned run of `size` lanes that this thread is in. */
__VNPU_DEVICE unsigned tile_lanes(unsigned size) { return ~0u >> (32 - size) << (lane() & -size); }
} /* namespace __details */

/* Any group. The derived classes add no state that these functions need, so they convert to it freely. */
class thread_group {
public:
	enum __Kind { __grid, __block, __lanes };

	__VNPU_METHOD thread_group(__Kind kind, unsigned mask) : __kind(kind), __mask(mask) {}

	__VNPU_METHOD unsigned long long num_threads() const
	{
		return __kind == __lanes ? __popc(__mask) : __details::block_size() * (__kind == __grid ? __details::blocks() : 1);
	}

	__VNPU_METHOD unsigned long long size() const { return num_threads(); }

	__VNPU_METHOD unsigned long long thread_rank() const
	{
		if (__kind == __lanes)
			return __popc(__mask & ((1u << __details::lane()) - 1));
		return __details::rank_in_block() + (__kind == __grid ? __details::rank_of_block() * __details::block_size() : 0);
	}

	__VNPU_METHOD void sync() const
	{
		if (__kind == __lanes)
			return __syncwarp(__mask);
		if (__kind == __grid && __details::blocks() > 1)
			__trap();
		__syncthreads();
	}

	__Kind __kind;
	/* The group's lanes, if that is its kind. */
	unsigned __mask;
};

/* The split barrier of the block and the grid waits in its second half. */
struct __arrival_token {};

class grid_group : public thread_group {
public:
	typedef __arrival_token arrival_token;

	__VNPU_METHOD grid_group() : thread_group(__grid, 0) {}
	__VNPU_METHOD bool is_valid() const { return num_blocks() == 1; }
	__VNPU_METHOD arrival_token barrier_arrive() const { return {}; }
	__VNPU_METHOD void barrier_wait(arrival_token &&) const { sync(); }
	__VNPU_DEVICE unsigned long long num_blocks() { return __details::blocks(); }
	__VNPU_DEVICE unsigned long long block_rank() { return __details::rank_of_block(); }
	__VNPU_DEVICE dim3 block_index() { return blockIdx; }
	__VNPU_DEVICE dim3 dim_blocks() { return gridDim; }
	__VNPU_DEVICE dim3 group_dim() { return gridDim; }
};

class thread_block : public thread_group {
public:
	typedef __arrival_token arrival_token;

	__VNPU_METHOD thread_block() : thread_group(__block, 0) {}
	__VNPU_METHOD arrival_token barrier_arrive() const { return {}; }
	__VNPU_METHOD void barrier_wait(arrival_token &&) const { sync(); }
	__VNPU_DEVICE void sync() { __syncthreads(); }
	__VNPU_DEVICE unsigned num_threads() { return __details::block_size(); }
	__VNPU_DEVICE unsigned size() { return num_threads(); }
	__VNPU_DEVICE unsigned thread_rank() { return __details::rank_in_block(); }
	__VNPU_DEVICE dim3 group_index() { return blockIdx; }
	__VNPU_DEVICE dim3 thread_index() { return threadIdx; }
	__VNPU_DEVICE dim3 dim_threads() { return blockDim; }
	__VNPU_DEVICE dim3 group_dim() { return blockDim; }
};

/* Any set of one warp's lanes. Ranks, and the bits of the masks that it returns, count only its members. */
class coalesced_group : public thread_group {
public:
	__VNPU_METHOD explicit coalesced_group(unsigned mask, unsigned rank = 0, unsigned siblings = 1)
		: thread_group(__lanes, mask), __meta_rank(rank), __meta_size(siblings) {}

	__VNPU_METHOD unsigned num_threads() const { return __popc(__mask); }
	__VNPU_METHOD unsigned size() const { return num_threads(); }
	__VNPU_METHOD unsigned thread_rank() const { return thread_group::thread_rank(); }
	__VNPU_METHOD unsigned meta_group_rank() const { return __meta_rank; }
	__VNPU_METHOD unsigned meta_group_size() const { return __meta_size; }
	__VNPU_METHOD int any(int vote) const { return __any_sync(__mask, vote); }
	__VNPU_METHOD int all(int vote) const { return __all_sync(__mask, vote); }
	__VNPU_METHOD unsigned ballot(int vote) const { return __by_rank(__ballot_sync(__mask, vote)); }

	template <class Value> __VNPU_METHOD unsigned match_any(Value value) const
	{
		return __by_rank(__match_any_sync(__mask, value));
	}

	template <class Value> __VNPU_METHOD unsigned match_all(Value value, int &are_alike) const
	{
		return __by_rank(__match_all_sync(__mask, value, &are_alike));
	}

	template <class Value> __VNPU_METHOD Value shfl(Value value, unsigned rank) const
	{
		return __from(value, __fns(__mask, 0, rank % size() + 1));
	}

	template <class Value> __VNPU_METHOD Value shfl_up(Value value, int by) const
	{
		return __from(value, __fns(__mask, __details::lane(), -by - 1));
	}

	template <class Value> __VNPU_METHOD Value shfl_down(Value value, int by) const
	{
		return __from(value, __fns(__mask, __details::lane(), by + 1));
	}

private:
	unsigned __meta_rank, __meta_size;

	/* The value of a lane, or this thread's own if __fns() found none. */
	template <class Value> __VNPU_METHOD Value __from(Value value, unsigned lane) const
	{
		return __shfl_sync(__mask, value, lane < 32 ? lane : __details::lane());
	}

	__VNPU_METHOD unsigned __by_rank(unsigned lanes) const
	{
		unsigned ranks = 0;

		for (; lanes; lanes &= lanes - 1)
			ranks |= 1u << __popc(__mask & ((lanes & -lanes) - 1));
		return ranks;
	}
};

/* An aligned run of lanes, whose size is known when compiling. The parent's type makes no difference. */
template <unsigned threads, class Parent = void> class thread_block_tile : public coalesced_group {
	static_assert(threads && threads <= 32 && !(threads & (threads - 1)),
		      "on vnpu, a tile has 1, 2, 4, 8, 16 or 32 threads");

public:
	__VNPU_METHOD thread_block_tile(unsigned rank, unsigned siblings)
		: coalesced_group(__details::tile_lanes(threads), rank, siblings) {}

	template <class Other> __VNPU_METHOD thread_block_tile(const thread_block_tile<threads, Other> &other)
		: coalesced_group(other) {}

	static constexpr __VNPU_METHOD unsigned num_threads() { return threads; }
	static constexpr __VNPU_METHOD unsigned size() { return threads; }
	__VNPU_DEVICE unsigned thread_rank() { return __details::lane() % threads; }
	__VNPU_METHOD unsigned ballot(int vote) const { return __ballot_sync(__mask, vote) >> (__details::lane() & -threads); }

#define __VNPU_SHUFFLE(name)                                                       \
	template <class Value> __VNPU_METHOD Value name(Value value, unsigned by) const \
	{                                                                          \
		return __##name##_sync(__mask, value, by, threads);                \
	}
	__VNPU_SHUFFLE(shfl)
	__VNPU_SHUFFLE(shfl_up)
	__VNPU_SHUFFLE(shfl_down)
	__VNPU_SHUFFLE(shfl_xor)
#undef __VNPU_SHUFFLE
};

/* The shared memory that tiles of several warps would need. */
template <unsigned threads = 1024> struct block_tile_memory {};

__VNPU_DEVICE grid_group this_grid() { return {}; }
__VNPU_DEVICE thread_block this_thread_block() { return {}; }
template <unsigned threads> __VNPU_DEVICE thread_block this_thread_block(block_tile_memory<threads> &) { return {}; }
__VNPU_DEVICE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <unsigned threads, class Parent> __VNPU_DEVICE thread_block_tile<threads, Parent> tiled_partition(const Parent &parent)
{
	return { (unsigned)parent.thread_rank() / threads, ((unsigned)parent.size() + threads - 1) / threads };
}

__VNPU_DEVICE thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }

/* The size must be a power of two, up to 32. */
__VNPU_DEVICE coalesced_group tiled_partition(const thread_group &parent, unsigned size)
{
	if (!size || size > 32 || size & (size - 1))
		__trap();
	unsigned rank = (unsigned)parent.thread_rank() / size;
	unsigned mask = parent.__kind == thread_group::__lanes ? __match_any_sync(parent.__mask, rank) : __details::tile_lanes(size);

	return coalesced_group(mask, rank, ((unsigned)parent.size() + size - 1) / size);
}

/* The threads of `parent` that have the same label. The groups are ranked by their first lanes. */
template <class Label> __VNPU_DEVICE coalesced_group labeled_partition(const coalesced_group &parent, Label label)
{
	unsigned mask = __match_any_sync(parent.__mask, (unsigned long long)label), first = mask & -mask;
	unsigned firsts = __ballot_sync(parent.__mask, first == 1u << __details::lane());

	return coalesced_group(mask, __popc(firsts & (first - 1)), __popc(firsts));
}

__VNPU_DEVICE coalesced_group binary_partition(const coalesced_group &parent, bool label)
{
	return labeled_partition(parent, label);
}

template <class Group> __VNPU_DEVICE void sync(const Group &group) { group.sync(); }
template <class Group> __VNPU_DEVICE void synchronize(const Group &group) { group.sync(); }
template <class Group> __VNPU_DEVICE auto thread_rank(const Group &group) -> decltype(group.size()) { return group.thread_rank(); }
template <class Group> __VNPU_DEVICE auto group_size(const Group &group) -> decltype(group.size()) { return group.size(); }

template <class Group, class Function, class... Arguments>
__VNPU_DEVICE void invoke_one(const Group &group, Function &&function, Arguments &&...arguments)
{
	if (group.thread_rank() == 0)
		function(static_cast<Arguments &&>(arguments)...);
}

template <class Group, class Function, class... Arguments>
__VNPU_DEVICE auto invoke_one_broadcast(const Group &group, Function &&function, Arguments &&...arguments)
	-> decltype(function(static_cast<Arguments &&>(arguments)...))
{
	decltype(function(static_cast<Arguments &&>(arguments)...)) result{};

	if (group.thread_rank() == 0)
		result = function(static_cast<Arguments &&>(arguments)...);
	return group.shfl(result, 0);
}

} /* namespace cooperative_groups */
#endif
