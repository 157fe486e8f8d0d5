// SPDX-License-Identifier: MIT
//
// The files of this folder, but for half.cl and libclc.cl, are one library: the built-in functions of OpenCL C
// that libclc lacks or gets wrong. It is linked before libclc, so its definitions win. This file
// comes first.
//
// Once a name is defined here, clang no longer declares its other overloads.

#define BUILTIN __attribute__((overloadable, always_inline))

// For the files of include/vnpu/libm, which come next.
#define __VNPU_SMALL static __attribute__((always_inline))
#define __VNPU_LARGE static __attribute__((noinline, const))

// Applies F to a type's scalar and vector forms, with the width as a suffix.
#define EACH_VECTOR(F, ...) \
	F(2, __VA_ARGS__) F(3, __VA_ARGS__) F(4, __VA_ARGS__) F(8, __VA_ARGS__) F(16, __VA_ARGS__)
#define EACH_WIDTH(F, ...) F(, __VA_ARGS__) EACH_VECTOR(F, __VA_ARGS__)

// Words of the launch's environment. Geometry::environment in src/kernel.rs lays them out.
#define ENVIRONMENT(n) ({ uint word; __asm__("mov.u32 %0, %%envreg" #n ";" : "=r"(word)); word; })
#define ENVIRONMENT_PAIR(low, high) ({ \
	ulong pair; \
	__asm__("mov.b64 %0, {%%envreg" #low ", %%envreg" #high "};" : "=l"(pair)); \
	pair; \
})

// The vector of `n` numbers of the type T whose element `i` is `element`.
#define VECTOR(T, n, element) ({ \
	T##n all; \
	_Pragma("unroll") for (int i = 0; i < n; i++) \
		all[i] = element; \
	all; \
})

// Defines a vector form of a function from its scalar form.
#define UNARY_VECTOR(n, name, Result, T) \
	BUILTIN Result##n name(T##n x) \
	{ \
		return VECTOR(Result, n, name(x[i])); \
	}
#define BINARY_VECTOR(n, name, T, Second) \
	BUILTIN T##n name(T##n x, Second##n y) \
	{ \
		return VECTOR(T, n, name(x[i], y[i])); \
	}

// Conversions. The chip has every rounding mode.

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

// A program may keep its halves in an array of any type.
typedef ushort __attribute__((may_alias)) Half;
