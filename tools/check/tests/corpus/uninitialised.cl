// SPDX-License-Identifier: MIT
// Uninitialised values. ../corpus.py says how the kernels are launched, and how bugs are marked.

kernel void tile_that_is_not_filled(global int *out, global int *in, int n)
{
	local int tile[64];
	int i = get_global_id(0), t = get_local_id(0);

	if (i < n - BUG)
		tile[t] = in[i];
	barrier(CLK_LOCAL_MEM_FENCE);
	out[i] = 2 * tile[63 - t]; // uninitialised
}

kernel void local_counter_that_is_not_cleared(global int *out)
{
	local int count;

	if (!BUG && get_local_id(0) == 0)
		count = 0;
	barrier(CLK_LOCAL_MEM_FENCE);
	atomic_inc(&count);
	barrier(CLK_LOCAL_MEM_FENCE);
	out[get_global_id(0)] = count; // uninitialised
}

kernel void private_array_with_a_gap(global int *out, global int *in, int n)
{
	int i = get_global_id(0), window[16];

	for (int k = 0; k < n / 8 - BUG; k++)
		window[k] = in[k] * i;
	out[i] = window[in[i] % 16]; // uninitialised
}

kernel void sum_into_a_new_buffer(global int *in, global int *fresh)
{
	int i = get_global_id(0);

	fresh[i] = (BUG ? fresh[i] : 0) + in[i]; // uninitialised
}

kernel void branch_on_a_new_buffer(global int *out, global int *in, global int *fresh)
{
	int i = get_global_id(0);

	if ((BUG ? fresh : in)[i] < 5) // uninitialised
		out[i] = 1;
}

kernel void index_from_local_memory(global int *out, global int *in, local int *scratch)
{
	int i = get_global_id(0), t = get_local_id(0);

	if (!BUG || t % 2)
		scratch[t] = t;
	barrier(CLK_LOCAL_MEM_FENCE);
	int value = in[scratch[63 - t] & 63]; // uninitialised
	out[i] = value;
}

kernel void word_with_one_byte_unset(global int *out, global int *in, int n)
{
	local int tile[64];
	int t = get_local_id(0);

	for (int k = 0; k < n / 32 - BUG; k++)
		((local char *)tile)[4 * t + k] = in[k];
	barrier(CLK_LOCAL_MEM_FENCE);
	out[get_global_id(0)] = tile[63 - t] * 3; // uninitialised
}
