// SPDX-License-Identifier: MIT
//
// Conversions, and the loads and stores of half.

// libclc rounds the wrong way next to the greatest integers, and loses the sign of an underflow.
#define DIRECTED(suffix, mode, To, From) \
	BUILTIN To convert_##To##suffix(From x) \
	{ \
		return CVT("." #mode, To, From, x); \
	} \
	EACH_VECTOR(CONVERT_VECTOR, To, suffix, From)

EACH_DIRECTION(DIRECTED, float, int)
EACH_DIRECTION(DIRECTED, float, uint)
EACH_DIRECTION(DIRECTED, float, long)
EACH_DIRECTION(DIRECTED, float, ulong)
EACH_DIRECTION(DIRECTED, float, double)
EACH_DIRECTION(DIRECTED, double, long)
EACH_DIRECTION(DIRECTED, double, ulong)

// libclc converts halves in software, and the chip has an instruction for it.

#define LOAD_VECTOR(n, name, step, space) \
	BUILTIN float##n name##n(size_t offset, const space half *from) \
	{ \
		return VECTOR(float, n, vload_half(offset * step(n) + i, from)); \
	}
#define STORE_VECTOR(n, name, suffix, step, T, space) \
	BUILTIN void name##n##suffix(T##n x, size_t offset, space half *to) \
	{ \
		_Pragma("unroll") for (int i = 0; i < n; i++) \
			vstore_half##suffix(x[i], offset * step(n) + i, to); \
	}

// From one vector to the next, in halves.
#define PACKED(n) n
#define ALIGNED(n) (n == 3 ? 4 : n)

#define LOADS(space) \
	BUILTIN float vload_half(size_t offset, const space half *from) \
	{ \
		return CVT("", float, ushort, ((const space Half *)from)[offset]); \
	} \
	EACH_VECTOR(LOAD_VECTOR, vload_half, PACKED, space) \
	EACH_VECTOR(LOAD_VECTOR, vloada_half, ALIGNED, space)
#define STORES(suffix, mode, T, space) \
	BUILTIN void vstore_half##suffix(T x, size_t offset, space half *to) \
	{ \
		((space Half *)to)[offset] = CVT("." #mode, ushort, T, x); \
	} \
	EACH_VECTOR(STORE_VECTOR, vstore_half, suffix, PACKED, T, space) \
	EACH_VECTOR(STORE_VECTOR, vstorea_half, suffix, ALIGNED, T, space)
#define HALVES(space) \
	LOADS(space) EACH_ROUNDING(STORES, float, space) EACH_ROUNDING(STORES, double, space)

LOADS(constant)
HALVES(global)
HALVES(local)
HALVES(private)
