// SPDX-License-Identifier: MIT
//
// Integer and floating-point functions.

#define INTEGER_FUNCTIONS(n, T, U) \
	BUILTIN T##n mad_hi(T##n a, T##n b, T##n c) \
	{ \
		return as_##T##n((U##n)(as_##U##n(mul_hi(a, b)) + as_##U##n(c))); \
	} \
	BUILTIN T##n ctz(T##n x) \
	{ \
		U##n bits = as_##U##n(x); \
		return as_##T##n(popcount((U##n)(~bits & (bits - (U##n)1)))); \
	}
#define BOTH_SIGNS(T) EACH_WIDTH(INTEGER_FUNCTIONS, T, u##T) EACH_WIDTH(INTEGER_FUNCTIONS, u##T, u##T)

BOTH_SIGNS(char)
BOTH_SIGNS(short)
BOTH_SIGNS(int)
BOTH_SIGNS(long)

// libclc's native functions are intrinsics that LLVM cannot make PTX of.
#define NATIVE(n, name) \
	BUILTIN float##n native_##name(float##n x) \
	{ \
		return name(x); \
	}
#define NATIVE_POWER(n, name) \
	BUILTIN float##n native_##name(float##n x, float##n y) \
	{ \
		return name(x, y); \
	}

EACH_WIDTH(NATIVE, cos)
EACH_WIDTH(NATIVE, exp)
EACH_WIDTH(NATIVE, exp2)
EACH_WIDTH(NATIVE, exp10)
EACH_WIDTH(NATIVE, log)
EACH_WIDTH(NATIVE, log2)
EACH_WIDTH(NATIVE, log10)
EACH_WIDTH(NATIVE, sin)
EACH_WIDTH(NATIVE, tan)
EACH_WIDTH(NATIVE_POWER, powr)

#define SMOOTHSTEP(n, T) \
	BUILTIN T##n smoothstep(T##n from, T##n to, T##n x); \
	BUILTIN T##n smoothstep(T from, T to, T##n x) \
	{ \
		return smoothstep((T##n)from, (T##n)to, x); \
	}

EACH_VECTOR(SMOOTHSTEP, double)
