// SPDX-License-Identifier: MIT
// Reverses each group through local memory, with a function of libclc's on the way.

kernel void reverse(global float *data, local float *own, constant float *exponent)
{
	size_t i = get_local_id(0);

	own[i] = pow(data[get_global_id(0)], *exponent);
	barrier(CLK_LOCAL_MEM_FENCE);
	data[get_global_id(0)] = own[get_local_size(0) - 1 - i] + get_work_dim();
}
