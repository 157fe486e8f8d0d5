// SPDX-License-Identifier: MIT
// Data races. ../corpus.py says how the kernels are launched, and how their bugs are marked.

kernel void no_barrier_before_reading(global int *out, global int *in)
{
	local int tile[64];
	int i = get_global_id(0), t = get_local_id(0);

	tile[t] = in[i]; // race
	if (!BUG)
		barrier(CLK_LOCAL_MEM_FENCE);
	out[i] = tile[t / 2]; // race
}

kernel void no_barrier_before_the_next_tile(global int *out, global int *in, int n)
{
	local int tile[64];
	int t = get_local_id(0), sum = 0;

	for (int start = 0; start < n; start += 64) {
		tile[t] = in[start + t]; // race
		barrier(CLK_LOCAL_MEM_FENCE);
		sum += tile[63 - t]; // race
		if (!BUG)
			barrier(CLK_LOCAL_MEM_FENCE);
	}
	out[get_global_id(0)] = sum;
}

kernel void reduction_that_counts_on_warps(global int *out, global int *in)
{
	local volatile int tile[64];
	int t = get_local_id(0);

	tile[t] = in[get_global_id(0)];
	barrier(CLK_LOCAL_MEM_FENCE);
	for (int step = 32; step > 0; step /= 2) {
		if (t < step)
			tile[t] += tile[t + step]; // race
		if (!BUG || step == 32)
			barrier(CLK_LOCAL_MEM_FENCE);
	}
	if (t == 0)
		out[get_group_id(0)] = tile[0];
}

kernel void sum_of_groups_without_an_atomic(global int *out, global int *in)
{
	if (get_local_id(0) != 0)
		return;
	if (BUG)
		*out += in[get_global_id(0) + 1]; // race
	else
		atomic_add(out, in[get_global_id(0) + 1]);
}

kernel void local_histogram_without_atomics(global int *out, global int *in)
{
	local int bins[64];
	int i = get_global_id(0), t = get_local_id(0);

	bins[t] = 0;
	barrier(CLK_LOCAL_MEM_FENCE);
	if (BUG)
		bins[in[i] % 7]++; // race
	else
		atomic_inc(&bins[in[i] % 7]);
	barrier(CLK_LOCAL_MEM_FENCE);
	out[i] = bins[t];
}

kernel void barrier_for_the_wrong_memory(global int *out, global int *fresh)
{
	int i = get_global_id(0);

	fresh[i] = i; // race
	barrier(BUG ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE);
	out[i] = fresh[i ^ 32]; // race
}

kernel void barrier_between_groups(global int *out, global int *fresh)
{
	int i = get_global_id(0);

	fresh[i] = i; // race
	barrier(CLK_GLOBAL_MEM_FENCE);
	out[i] = fresh[BUG ? i % 64 : i ^ 1]; // race
}

kernel void plain_read_beside_atomics(global int *out, global int *fresh)
{
	int i = get_global_id(0);

	atomic_inc(out); // race
	fresh[i] = BUG ? *out : atomic_or(out, 0); // race
}

kernel void word_over_a_neighbour_s_byte(global char *bytes, int n)
{
	int i = get_global_id(0);

	if (i == 0)
		*(global int *)bytes = n; // race
	if (i == 100)
		bytes[4 - BUG] = 7; // race
}

kernel void shift_in_place(global int *out, global int *fresh, int n)
{
	int i = get_global_id(0);

	(BUG ? out : fresh)[i] = out[(i + 1) % n] + i; // race
}

kernel void flag_without_a_fence(global int *out, global int *fresh, int n)
{
	int i = get_global_id(0);

	if (i == 0) {
		fresh[0] = n; // race
		if (!BUG)
			mem_fence(CLK_GLOBAL_MEM_FENCE);
		atomic_xchg(out, 1);
	} else if (i == 63) {
		while (!atomic_or(out, 0))
			;
		mem_fence(CLK_GLOBAL_MEM_FENCE);
		out[1] = fresh[0]; // race
	}
}
