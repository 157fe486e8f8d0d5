// SPDX-License-Identifier: MIT
// Bad addresses. ../corpus.py says how the kernels are launched, and how their bugs are marked.

kernel void one_past_the_end(global int *out, int n)
{
	int i = get_global_id(0);

	if (i + 1 < n + BUG)
		out[i + 1] = i; // out-of-bounds
}

kernel void before_the_start(global int *out, global int *in)
{
	int i = get_global_id(0);

	if (BUG || i > 0)
		out[i] = in[i - 1]; // out-of-bounds
}

kernel void one_byte_too_many(global char *bytes, int n)
{
	int i = get_global_id(0);

	if (i < n - 3 + BUG)
		bytes[i] = i; // out-of-bounds
}

kernel void word_across_the_end(global int *out, global char *bytes, int n)
{
	int i = get_global_id(0);

	if (i < (n - 3 + 3 * BUG) / 4)
		out[i] = ((global int *)bytes)[i]; // out-of-bounds
}

kernel void in_a_built_in_function(global int *out, global int *in, int n)
{
	int i = get_global_id(0);

	if (i < n / 4)
		vstore4(vload4(i, in), i, out + BUG); // out-of-bounds
}

kernel void far_beyond(global int *out, int n)
{
	int i = get_global_id(0);

	out[BUG ? i * n * n : i] = i; // out-of-bounds
}

kernel void histogram_with_too_few_bins(global int *out, global int *in, int n)
{
	int bin = in[get_global_id(0)] + 1;

	atomic_inc(&out[BUG ? bin : bin % n]); // out-of-bounds
}

kernel void into_the_next_local_array(global int *out, int n)
{
	local int first[64], second[64];
	int t = get_local_id(0);

	second[t] = n;
	barrier(CLK_LOCAL_MEM_FENCE);
	first[t] = 0;
	barrier(CLK_LOCAL_MEM_FENCE);
	int next = first[(t + 1) % (n / 2 + BUG)]; // out-of-bounds
	out[get_global_id(0)] = next + second[63 - t];
}

kernel void past_a_local_argument(global int *out, local int *scratch)
{
	int t = get_local_id(0);

	scratch[t + BUG] = t; // out-of-bounds
	barrier(CLK_LOCAL_MEM_FENCE);
	out[get_global_id(0)] = scratch[1];
}

kernel void past_a_private_array(global int *out, global int *in)
{
	int i = get_global_id(0), counts[8] = { 0 }, others[8] = { 0 };

	counts[in[i] % (8 + BUG)] = i; // out-of-bounds
	others[in[i] / 16] = i;
	out[i] = counts[in[1]] + others[in[2]];
}

constant int primes[5] = { 2, 3, 5, 7, 11 }, squares[5] = { 0, 1, 4, 9, 16 };

kernel void past_a_constant_table(global int *out, global int *in)
{
	int i = get_global_id(0);

	out[i] = primes[in[i] % (5 + BUG)]; // out-of-bounds
	out[i] += squares[in[i] % 5];
}

kernel void copy_that_is_too_long(global int *out, global int *in, int n)
{
	local int tile[32];
	event_t copied = async_work_group_copy(tile, in, n / 4 + BUG, 0); // out-of-bounds

	wait_group_events(1, &copied);
	out[get_global_id(0)] = tile[get_local_id(0) / 2];
}

kernel void write_to_a_read_only_buffer(global int *out, global int *in)
{
	int i = get_global_id(0);

	(BUG ? in : out)[i] = i; // read-only
}

kernel void read_from_a_write_only_buffer(global int *out, global int *in, global int *sink)
{
	int i = get_global_id(0);

	out[i] = (BUG ? sink : in)[i]; // write-only
}

kernel void misaligned_in_a_buffer(global int *out, global char *bytes, int n)
{
	out[get_global_id(0)] = *(global int *)(bytes + n / 2 + BUG); // misaligned
}

kernel void misaligned_in_local_memory(global int *out, int n)
{
	local long tile[64];
	int t = get_local_id(0);

	tile[t] = t;
	barrier(CLK_LOCAL_MEM_FENCE);
	long value = *(local long *)((local int *)tile + n / 8 + BUG); // misaligned
	out[get_global_id(0)] = value + (value >> 32);
}
