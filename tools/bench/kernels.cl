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

// The sum of each element and its four neighbours, with the edges held.
kernel void stencil(global const float *in, global const float *unused, global float *out)
{
	int x = get_global_id(0), y = get_global_id(1), side = get_global_size(0);
	int at = y * side + x;
	float sum = in[at];

	if (x > 0 && x < side - 1 && y > 0 && y < side - 1)
		sum += in[at - 1] + in[at + 1] + in[at - side] + in[at + side];
	out[at] = sum;
}

// A histogram of each 4,096 elements, counted in local memory.
kernel void histogram(global const float *x, global const float *unused, global float *out)
{
	local uint bins[256];
	uint i = get_local_id(0), first = get_group_id(0) * 4096;

	bins[i] = 0;
	barrier(CLK_LOCAL_MEM_FENCE);
	for (uint at = i; at < 4096; at += 256)
		atomic_inc(&bins[(int)x[first + at] * 37 & 255]);
	barrier(CLK_LOCAL_MEM_FENCE);
	out[get_global_id(0)] = bins[i];
}

// The running sums within each group, by Hillis and Steele's method.
kernel void scan(global const float *x, global const float *unused, global float *out)
{
	local float sums[256];
	uint i = get_local_id(0);
	float sum = x[get_global_id(0)];

	for (uint step = 1; step < get_local_size(0); step *= 2) {
		sums[i] = sum;
		barrier(CLK_LOCAL_MEM_FENCE);
		if (i >= step)
			sum += sums[i - step];
		barrier(CLK_LOCAL_MEM_FENCE);
	}
	out[get_global_id(0)] = sum;
}

kernel void transpose(global const float *in, global const float *unused, global float *out)
{
	local float tile[16][17];
	int x = get_local_id(0), y = get_local_id(1), side = get_global_size(0);
	int left = get_group_id(0) * 16, top = get_group_id(1) * 16;

	tile[y][x] = in[(top + y) * side + left + x];
	barrier(CLK_LOCAL_MEM_FENCE);
	out[(left + y) * side + top + x] = tile[x][y];
}
