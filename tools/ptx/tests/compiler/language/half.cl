// SPDX-License-Identifier: MIT
// The built-in functions of cl_khr_fp16 that the sweep of maths does not reach. See expect.cuh.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define EXPECT(...) ((__VA_ARGS__) ? atomic_inc(&verdict[1]) : atomic_max(&verdict[0], __LINE__))

kernel void functions(global int *verdict)
{
	half one = 1 + verdict[2];
	half4 x = (half4)(1, -2, 3, 4) * one, odd = (half4)(NAN, -INFINITY, -0.0f, HALF_MIN / 2) * one;

	EXPECT(dot(x, x) == 30 && all(cross(x.xyz, x.yzx) == (half3)(-11, -7, -1)) && all(mad(x, x, x).xy == 2));
	EXPECT(all(clamp(x, -one, 3 * one) == (half4)(1, -1, 3, 3)) && all(mix(x, -x, one / 4) == x / 2));
	EXPECT(all(max(x, one) == (half4)(1, 1, 3, 4)) && all(step(2 * one, x) == (half4)(0, 0, 1, 1)));
	EXPECT(smoothstep(one, 5 * one, x).z == 0.5h && all(ldexp(x, 2) == 4 * x) && fmin(odd, one).x == 1);
	EXPECT(all(isnan(odd) == (short4)(-1, 0, 0, 0)) && all(isinf(odd) == (short4)(0, -1, 0, 0)) && isnan(odd.x) == 1);
	EXPECT(all(signbit(odd).yzw == (short3)(-1, -1, 0)) && signbit(-one) == 1 && !any(isnormal(odd)) && all(isnormal(x)));
	EXPECT(all(isless(odd, x) == (short4)(0, -1, -1, -1)) && isnotequal(odd, odd).x == -1 && !islessgreater(odd.x, one));
	EXPECT(all(select(x, -x, x < 0) == fabs(x)) && select(one, -one, (ushort)1) == -1 && bitselect(one, -one, -0.0h) == -1);
	EXPECT(all(shuffle2(x, -x, (ushort2)(3, 4)) == (half2)(4, -1)) && shuffle(x.xy, (ushort8)(1)).s7 == -2);
}

kernel void conversions(global int *verdict)
{
	int odd = 2049 + verdict[2];

	EXPECT(convert_half(odd) == 2048 && convert_half_rtp(odd) == 2050 && convert_half_rtn((short)-odd) == -2050);
	EXPECT(convert_half_rtz((ulong)odd << 40) == HALF_MAX && convert_half2((char2)(-3, odd)).x == -3);
	EXPECT(convert_half(odd + 1e-9) == 2050 && convert_half3_rtz((float3)(odd + 0.9f)).z == 2048);
	EXPECT(convert_double16((half16)odd).sf == 2048 && convert_char_sat((half)odd) == 127);
}

// Programs keep halves in arrays of shorts.
kernel void aliased(global int *verdict)
{
	volatile short bits[33];

	for (int i = 0; i < 33; i++)
		bits[i] = 0x4000 + i + verdict[2];
	vstore16(-vload16(1, (half *)bits + 1), 0, (half *)bits + 1);
	for (int i = 1; i < 17; i++)
		EXPECT(bits[i] == (short)(0xc010 + i));
}

kernel void memory(global int *verdict)
{
	local half3 triples[2];
	local half whole;
	half own[9] = { 0, 1, 2, 3, 4, 5, 6, 7, 8 };
	global half3 *room = (global half3 *)(verdict + 4);

	vstore3(vload3(2, own + verdict[2]), 0, own + 1);
	EXPECT(all(vload8(0, own + 1) == (half8)(6, 7, 8, 4, 5, 6, 7, 8)));
	EXPECT(modf(own[1] / 4, &whole) == 0.5h && whole == 1);

	room[1] = vload3(0, own);
	barrier(CLK_GLOBAL_MEM_FENCE);
	event_t copied = async_work_group_copy(triples, room, 2, 0);

	wait_group_events(1, &copied);
	EXPECT(all(triples[1] == (half3)(0, 6, 7)));
}
