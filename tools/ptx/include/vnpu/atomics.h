/* SPDX-License-Identifier: MIT */
/* Atomic functions. Every atomic of the chip's has the system's scope, so the scopes are one function. */
#pragma once

#define __VNPU_SCOPES(T, name, parameters, ...)                                    \
	__VNPU_DEFAULT __VNPU_DEVICE T name parameters { __VA_ARGS__; }            \
	__VNPU_DEFAULT __VNPU_DEVICE T name##_block parameters { __VA_ARGS__; }    \
	__VNPU_DEFAULT __VNPU_DEVICE T name##_system parameters { __VA_ARGS__; }
#define __VNPU_UPDATE(T, name, builtin) \
	__VNPU_SCOPES(T, name, (T *at, T value), return builtin(at, value, __ATOMIC_RELAXED))
#define __VNPU_COMPARE_AND_SWAP(T)                                                 \
	__VNPU_SCOPES(T, atomicCAS, (T *at, T expected, T value),                  \
		__atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED); \
		return expected)
#define __VNPU_INTEGER(T)                                                          \
	__VNPU_UPDATE(T, atomicAdd, __atomic_fetch_add)                            \
	__VNPU_UPDATE(T, atomicSub, __atomic_fetch_sub)                            \
	__VNPU_UPDATE(T, atomicAnd, __atomic_fetch_and)                            \
	__VNPU_UPDATE(T, atomicOr, __atomic_fetch_or)                              \
	__VNPU_UPDATE(T, atomicXor, __atomic_fetch_xor)                            \
	__VNPU_UPDATE(T, atomicMin, __atomic_fetch_min)                            \
	__VNPU_UPDATE(T, atomicMax, __atomic_fetch_max)                            \
	__VNPU_UPDATE(T, atomicExch, __atomic_exchange_n)                          \
	__VNPU_COMPARE_AND_SWAP(T)

__VNPU_INTEGER(int)
__VNPU_INTEGER(unsigned)
__VNPU_INTEGER(long)
__VNPU_INTEGER(unsigned long)
__VNPU_INTEGER(long long)
__VNPU_INTEGER(unsigned long long)
__VNPU_COMPARE_AND_SWAP(unsigned short)
__VNPU_UPDATE(float, atomicAdd, __atomic_fetch_add)
__VNPU_UPDATE(double, atomicAdd, __atomic_fetch_add)
__VNPU_SCOPES(float, atomicExch, (float *at, float value),
	return __builtin_bit_cast(float, atomicExch((int *)at, __builtin_bit_cast(int, value))))
__VNPU_SCOPES(unsigned, atomicInc, (unsigned *at, unsigned last), return __nvvm_atom_inc_gen_ui(at, last))
__VNPU_SCOPES(unsigned, atomicDec, (unsigned *at, unsigned last), return __nvvm_atom_dec_gen_ui(at, last))

#undef __VNPU_INTEGER
#undef __VNPU_COMPARE_AND_SWAP
#undef __VNPU_UPDATE
