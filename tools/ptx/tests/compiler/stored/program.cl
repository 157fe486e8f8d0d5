// SPDX-License-Identifier: MIT
// The source of executable-1.clbin and object-1.clbin.

kernel void reverse_roots(global float *data, local float *own, float scale)
{
	size_t i = get_local_id(0);

	own[i] = sqrt(data[get_global_id(0)]) * scale;
	barrier(CLK_LOCAL_MEM_FENCE);
	data[get_global_id(0)] = own[get_local_size(0) - 1 - i];
}
