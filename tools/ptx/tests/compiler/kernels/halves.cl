// SPDX-License-Identifier: MIT
// Adds halves. An optimiser that sees the conversions makes arithmetic on half of these.

kernel void add(global half *a, global half *b)
{
	size_t i = get_global_id(0);

	vstore_half(vload_half(i, a) + vload_half(i, b), i, a);
}

// Two vectors of three, with nothing between them.
kernel void threes(global half *a, constant half *b)
{
	local ushort own[6];

	for (int i = 0; i < 2; i++)
		vstore_half3_rtz(vload_half3(i, a) + vload_half3(i, b), i, (local half *)own);
	for (int i = 0; i < 3; i++)
		vstore_half2(convert_double2(vload_half2(i, (local half *)own)), i, a);
}

// An aligned vector of three takes the place of four.
kernel void padded(global half *a, global half *b)
{
	float4 last = vloada_half4(1, a) * 2;

	vstorea_half3(vloada_half3(0, a) + vloada_half3(0, b), 0, a);
	vstorea_half3_rte(vloada_half3(1, a) + vloada_half3(1, b), 1, a);
	vstore_half(last.w, 7, a);
}
