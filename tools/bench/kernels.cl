// SPDX-License-Identifier: MIT
//
// The kernels of the `opencl` benchmark, written as for any GPU.

kernel void saxpy(global const float *x, global const float *y, global float *out)
{
	size_t i = get_global_id(0);

	out[i] = 2.0f * x[i] + y[i];
}

kernel void reduce(global const float *x, global const float *unused, global float *out)
{
	local float sums[256];
	uint i = get_local_id(0);

	sums[i] = x[get_global_id(0)];
	barrier(CLK_LOCAL_MEM_FENCE);
	for (uint step = get_local_size(0) / 2; step > 0; step /= 2) {
		if (i < step)
			sums[i] += sums[i + step];
		barrier(CLK_LOCAL_MEM_FENCE);
	}
	if (i == 0)
		out[get_group_id(0)] = sums[0];
}

kernel void matmul(global const float *a, global const float *b, global float *out)
{
	local float left[16][16], right[16][16];
	int x = get_local_id(0), y = get_local_id(1);
	int column = get_global_id(0), row = get_global_id(1), side = get_global_size(0);
	float sum = 0;

	for (int start = 0; start < side; start += 16) {
		left[y][x] = a[row * side + start + x];
		right[y][x] = b[(start + y) * side + column];
		barrier(CLK_LOCAL_MEM_FENCE);
		for (int k = 0; k < 16; k++)
			sum += left[y][k] * right[k][x];
		barrier(CLK_LOCAL_MEM_FENCE);
	}
	out[row * side + column] = sum;
}
