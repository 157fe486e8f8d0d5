// SPDX-License-Identifier: MIT
//
// Conversions, and the loads and stores of half. The chip converts with every rounding mode.

#define EACH_DIRECTION(F, ...) F(_rtz, rz, __VA_ARGS__) F(_rtp, rp, __VA_ARGS__) F(_rtn, rm, __VA_ARGS__)
#define EACH_ROUNDING(F, ...) F(, rn, __VA_ARGS__) F(_rte, rn, __VA_ARGS__) EACH_DIRECTION(F, __VA_ARGS__)

// Each type's name in PTX, and the constraint for a register that holds it. A half is in a ushort.
#define PTX_ushort ".f16"
#define PTX_int ".s32"
#define PTX_uint ".u32"
#define PTX_long ".s64"
#define PTX_ulong ".u64"
#define PTX_float ".f32"
#define PTX_double ".f64"
#define IN_ushort "h"
#define IN_int "r"
#define IN_uint "r"
#define IN_long "l"
#define IN_ulong "l"
#define IN_float "f"
#define IN_double "d"

#define CVT(rounding, To, From, value) ({ \
	To converted; \
	__asm__("cvt" rounding PTX_##To PTX_##From " %0, %1;" : "=" IN_##To(converted) : IN_##From(value)); \
	converted; \
})

#define CONVERT_VECTOR(n, To, how, From) \
	BUILTIN To##n convert_##To##n##how(From##n x) \
	{ \
		return VECTOR(To, n, convert_##To##how(x[i])); \
	}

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

// LLVM must not see these conversions. It would turn a sum of two loaded halves that is stored as a
// half into arithmetic on half, which the chip lacks.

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

// A program may keep its halves in an array of any type.
typedef ushort __attribute__((may_alias)) Half;

LOADS(constant)
HALVES(global)
HALVES(local)
HALVES(private)
