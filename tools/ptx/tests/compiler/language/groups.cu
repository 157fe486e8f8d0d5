// SPDX-License-Identifier: MIT
// Cooperative groups.

#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>

#include "expect.cuh"

namespace cg = cooperative_groups;

// The sum of the ranks, through shared memory, for a group of any kind.
__device__ __noinline__ int sum_of_ranks(cg::thread_group group, int *room)
{
	int sum = 0;

	room[group.thread_rank()] = group.thread_rank();
	group.sync();
	for (int i = 0; i < group.size(); i++)
		sum += room[i];
	cg::sync(group);
	return sum;
}

TEST(blocks_and_grids)
{
	__shared__ int room[64];
	cg::thread_block block = cg::this_thread_block();
	cg::grid_group grid = cg::this_grid();

	EXPECT(block.size() == 64 && block.thread_rank() == RANK && block.dim_threads().y == 4);
	EXPECT(grid.is_valid() && grid.size() == 64 && grid.thread_rank() == RANK && grid.num_blocks() == 1);
	EXPECT(sum_of_ranks(block, room) == 2016);
	EXPECT(sum_of_ranks(grid, room) == 2016);
	EXPECT(sum_of_ranks(cg::tiled_partition(block, 8), room + RANK / 8 * 8) == 28);
	EXPECT(sum_of_ranks(cg::tiled_partition<4>(block), room + RANK / 4 * 4) == 6);
	EXPECT(cg::this_thread().size() == 1);
}

TEST(tiles)
{
	cg::thread_block_tile<32> warp = cg::tiled_partition<32>(cg::this_thread_block());
	auto tile = cg::tiled_partition<8>(warp);
	unsigned rank = RANK % 8, first = RANK - rank;

	static_assert(decltype(tile)::size() == 8, "");
	EXPECT(warp.meta_group_rank() == RANK / 32 && warp.meta_group_size() == 2);
	EXPECT(tile.thread_rank() == rank && tile.meta_group_rank() == LANE / 8 && tile.meta_group_size() == 4);
	EXPECT(tile.shfl(RANK, 3) == first + 3);
	EXPECT(tile.shfl_xor(RANK * 0.5, 5) == (RANK ^ 5) * 0.5);
	EXPECT(tile.shfl_down(RANK, 2) == (rank < 6 ? RANK + 2 : RANK));
	EXPECT(tile.shfl_up(RANK, 2) == (rank < 2 ? RANK : RANK - 2));
	EXPECT(tile.ballot(rank > 4) == 0xe0);
	EXPECT(tile.match_any(rank / 4) == (rank < 4 ? 0x0f : 0xf0));
	EXPECT(tile.any(RANK == 9) == (first == 8));
	EXPECT(tile.all(RANK != 9) == (first != 8));
	EXPECT(cg::reduce(tile, RANK, cg::plus<int>()) == 8 * first + 28);
	EXPECT(cg::reduce(warp, -1.f * LANE, cg::less<float>()) == -31);
	EXPECT(cg::reduce(tile, rank, [](unsigned a, unsigned b) { return a > b ? a : b; }) == 7);
	EXPECT(cg::inclusive_scan(tile, 2) == 2 * rank + 2);
	EXPECT(cg::exclusive_scan(tile, 1u << rank, cg::bit_or<unsigned>()) == (1u << rank) - 1);
	EXPECT(cg::invoke_one_broadcast(tile, [](int more) { return RANK + more; }, 1) == first + 1);
}

TEST(coalesced)
{
	auto warp = cg::tiled_partition<32>(cg::this_thread_block());
	cg::coalesced_group thirds = cg::labeled_partition(warp, LANE % 3);

	EXPECT(thirds.size() == (LANE % 3 == 2 ? 10 : 11) && thirds.thread_rank() == LANE / 3);
	EXPECT(thirds.meta_group_rank() == LANE % 3 && thirds.meta_group_size() == 3);
	EXPECT(cg::binary_partition(thirds, LANE < 3).size() == (LANE < 3 ? 1 : thirds.size() - 1));
	if (LANE % 3 == 1) {
		cg::coalesced_group active = cg::coalesced_threads();

		EXPECT(active.size() == 11 && active.thread_rank() == LANE / 3);
		EXPECT(active.shfl(LANE, 2) == 7);
		EXPECT(active.shfl_down(LANE, 2) == (LANE < 28 ? LANE + 6 : LANE));
		EXPECT(active.shfl_up(LANE, 1) == (LANE > 1 ? LANE - 3 : LANE));
		EXPECT(active.ballot(LANE > 20) == 0x780);
		EXPECT(cg::reduce(active, LANE, cg::plus<unsigned>()) == 176);
		EXPECT(cg::tiled_partition(active, 4).shfl(LANE, 0) == LANE / 12 * 12 + 1);
	}
}

__device__ int words[200];

TEST(copies)
{
	__shared__ int copy[201];
	auto block = cg::this_thread_block();

	for (int i = RANK; i < 200; i += 64)
		words[i] = i * 0x01010101u, copy[i + 1] = -1;
	block.sync();
	cg::memcpy_async(block, copy, 201, words, 150);
	cg::memcpy_async(block, copy + 160, words + 1, 7);
	cg::wait(block);
	EXPECT(copy[149] == words[149] && copy[150] == -1 && copy[160] == words[1] && copy[161] == 0xff020202);
}
