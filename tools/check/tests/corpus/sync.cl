// SPDX-License-Identifier: MIT
// Barriers and waits. ../corpus.py says how the kernels are launched, and how bugs are marked.

kernel void barrier_in_a_branch(global int *out, int n)
{
	int i = get_global_id(0);

	if ((BUG ? get_local_id(0) : get_group_id(0)) < n / 4)
		barrier(CLK_LOCAL_MEM_FENCE); // divergent-barrier
	out[i] = i;
}

kernel void return_before_a_barrier(global int *out, int n)
{
	int i = get_global_id(0);

	if (BUG && i >= n - 5)
		return;
	barrier(CLK_LOCAL_MEM_FENCE); // divergent-barrier
	if (i < n - 5)
		out[i] = i;
}

kernel void barrier_in_a_ragged_loop(global int *out, global int *in, int n)
{
	int t = get_local_id(0), sum = 0;

	for (int k = BUG ? t : 0; k < n - 5; k += 64) {
		sum += in[k];
		barrier(CLK_LOCAL_MEM_FENCE); // divergent-barrier
	}
	out[get_global_id(0)] = sum;
}

kernel void wait_for_a_later_group(global int *out)
{
	if (get_local_id(0) != 0)
		return;
	if (get_group_id(0) == BUG)
		atomic_xchg(out, 1);
	else
		while (!atomic_or(out, 0)) // deadlock
			;
}
