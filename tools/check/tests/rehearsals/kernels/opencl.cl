// SPDX-License-Identifier: MIT

#define KERNEL(name) kernel void name(global int *out, global const int *in, global int *zeros, int one)
#define T ((int)get_local_id(0))
#define G ((int)get_global_id(0))

KERNEL(each_fence_orders_its_memory)
{
	local int s[64];

	s[T] = in[G];
	barrier(CLK_LOCAL_MEM_FENCE);
	out[G] = s[63 - T];
	barrier(CLK_GLOBAL_MEM_FENCE);
	zeros[G] = out[G ^ 63];
}

KERNEL(a_local_fence_for_global_memory)
{
	out[G] = in[G]; // race
	barrier(CLK_LOCAL_MEM_FENCE);
	zeros[G] = out[G ^ 63]; // race
}

KERNEL(a_global_fence_for_local_memory)
{
	local int s[64];

	s[T] = in[G]; // race
	barrier(CLK_GLOBAL_MEM_FENCE);
	out[G] = s[63 - T]; // race
}

KERNEL(two_barriers_are_not_one)
{
	if (T < 32 * one) {
		out[G] = in[G];
		barrier(CLK_LOCAL_MEM_FENCE); // divergent-barrier
		zeros[G] = 1;
	} else {
		barrier(CLK_LOCAL_MEM_FENCE);
		atomic_inc(zeros + G);
	}
}

KERNEL(a_lock_between_groups)
{
	if (T == 0) {
		while (atomic_cmpxchg(zeros, 0, 1))
			;
		mem_fence(CLK_GLOBAL_MEM_FENCE);
		zeros[1] += in[G];
		mem_fence(CLK_GLOBAL_MEM_FENCE);
		atomic_xchg(zeros, 0);
	}
}

KERNEL(a_copy_that_is_waited_for)
{
	local int s[64];
	event_t copied = async_work_group_copy(s, in, 64, 0);

	wait_group_events(1, &copied);
	out[G] = s[63 - T];
}

KERNEL(vectors_of_three)
{
	local int3 s[64];

	s[T] = (int3)(in[G], T, one);
	barrier(CLK_LOCAL_MEM_FENCE);
	if (G < 48)
		((global int3 *)out)[G] = s[63 - T] + 1;
}

KERNEL(a_built_in_function_reads_too_far) { out[G] = vload4(0, in + G).w; } // out-of-bounds

KERNEL(assigned_on_one_path)
{
	int x;

	if (in[G] & 1)
		x = 3;
	out[G] = x; // uninitialised
}

KERNEL(an_element_that_is_never_assigned)
{
	float a[4];

	a[0] = a[1] = a[3] = in[G];
	out[G] = a[0] + a[2]; // uninitialised
}

KERNEL(assigned_whenever_it_is_used)
{
	int x;
	int3 v;

	if (in[G] & 1)
		x = in[0];
	v.x = v.y = v.z = T;
	if (G < 48)
		((global int3 *)out)[G] = v;
	zeros[G] = in[G] & 1 ? x : 0;
}
