/* SPDX-License-Identifier: MIT */
/* Casts of bits, and conversions and arithmetic with a stated rounding. */
#pragma once

__VNPU_DEVICE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
__VNPU_DEVICE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
__VNPU_DEVICE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
__VNPU_DEVICE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
__VNPU_DEVICE long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
__VNPU_DEVICE double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
__VNPU_DEVICE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__VNPU_DEVICE int __double2loint(double x) { return __double_as_longlong(x); }
__VNPU_DEVICE double __hiloint2double(int high, int low) { return __longlong_as_double((unsigned long)high << 32 | (unsigned)low); }
__VNPU_DEVICE double __int2double_rn(int x) { return x; }
__VNPU_DEVICE double __uint2double_rn(unsigned x) { return x; }

/* Applies F to the suffix of each rounding mode, and its name in PTX. */
#define __VNPU_EACH_ROUNDING(F, ...) \
	F(_rn, ".rn", __VA_ARGS__) F(_rz, ".rz", __VA_ARGS__) F(_ru, ".rp", __VA_ARGS__) F(_rd, ".rm", __VA_ARGS__)

/* Instructions on floats flush subnormal numbers when the rest of the program does. */
#ifdef __VNPU_FAST_MATH
#define __VNPU_FTZ ".ftz"
#else
#define __VNPU_FTZ ""
#endif

/* `to` and `from` are the constraints for registers of the two types. */
#define __VNPU_CONVERT(suffix, mode, name, types, To, to, From, from)              \
	__VNPU_DEVICE To name##suffix(From x)                                      \
	{                                                                          \
		To result;                                                         \
		__asm__("cvt" mode types " %0, %1;" : "=" to(result) : from(x));   \
		return result;                                                     \
	}
#define __VNPU_TO_INTEGER(name, type, T, constraint)                               \
	__VNPU_EACH_ROUNDING(__VNPU_CONVERT, __float2##name, "i" __VNPU_FTZ type ".f32", T, constraint, float, "f") \
	__VNPU_EACH_ROUNDING(__VNPU_CONVERT, __double2##name, "i" type ".f64", T, constraint, double, "d") \
	__VNPU_EACH_ROUNDING(__VNPU_CONVERT, __##name##2float, ".f32" type, float, "f", T, constraint)
__VNPU_TO_INTEGER(int, ".s32", int, "r")
__VNPU_TO_INTEGER(uint, ".u32", unsigned, "r")
__VNPU_TO_INTEGER(ll, ".s64", long long, "l")
__VNPU_TO_INTEGER(ull, ".u64", unsigned long long, "l")
__VNPU_EACH_ROUNDING(__VNPU_CONVERT, __ll2double, ".f64.s64", double, "d", long long, "l")
__VNPU_EACH_ROUNDING(__VNPU_CONVERT, __ull2double, ".f64.u64", double, "d", unsigned long long, "l")
__VNPU_EACH_ROUNDING(__VNPU_CONVERT, __double2float, __VNPU_FTZ ".f32.f64", float, "f", double, "d")
#undef __VNPU_TO_INTEGER
#undef __VNPU_CONVERT

/* As inline PTX, a product and a sum are never fused. */
#define __VNPU_OPERATION(T, name, parameters, instruction, constraint, ...)        \
	__VNPU_DEVICE T name parameters                                            \
	{                                                                          \
		T result;                                                          \
		__asm__(instruction : "=" constraint(result) : __VA_ARGS__);       \
		return result;                                                     \
	}
#define __VNPU_UNARY(name, instruction, T, in) \
	__VNPU_OPERATION(T, name, (T x), instruction " %0, %1;", in, in(x))
#define __VNPU_BINARY(name, instruction, T, in) \
	__VNPU_OPERATION(T, name, (T x, T y), instruction " %0, %1, %2;", in, in(x), in(y))
#define __VNPU_FMA(name, instruction, T, in) \
	__VNPU_OPERATION(T, name, (T x, T y, T z), instruction " %0, %1, %2, %3;", in, in(x), in(y), in(z))
#define __VNPU_ARITHMETIC(suffix, mode, prefix, fma, type, ...)                    \
	__VNPU_BINARY(prefix##add##suffix, "add" mode type, __VA_ARGS__)           \
	__VNPU_BINARY(prefix##sub##suffix, "sub" mode type, __VA_ARGS__)           \
	__VNPU_BINARY(prefix##mul##suffix, "mul" mode type, __VA_ARGS__)           \
	__VNPU_BINARY(prefix##div##suffix, "div" mode type, __VA_ARGS__)           \
	__VNPU_UNARY(prefix##rcp##suffix, "rcp" mode type, __VA_ARGS__)            \
	__VNPU_UNARY(prefix##sqrt##suffix, "sqrt" mode type, __VA_ARGS__)          \
	__VNPU_FMA(fma##suffix, "fma" mode type, __VA_ARGS__)
#define __VNPU_IEEE_FMA(suffix, mode, ...) __VNPU_FMA(__fmaf_ieee##suffix, "fma" mode ".f32", __VA_ARGS__)
__VNPU_EACH_ROUNDING(__VNPU_ARITHMETIC, __f, __fmaf, __VNPU_FTZ ".f32", float, "f")
__VNPU_EACH_ROUNDING(__VNPU_ARITHMETIC, __d, __fma, ".f64", double, "d")
__VNPU_EACH_ROUNDING(__VNPU_IEEE_FMA, float, "f")
#undef __VNPU_IEEE_FMA
#undef __VNPU_ARITHMETIC
#undef __VNPU_FMA
#undef __VNPU_BINARY
#undef __VNPU_UNARY
#undef __VNPU_OPERATION
