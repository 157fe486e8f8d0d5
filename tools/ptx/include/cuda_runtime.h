/* SPDX-License-Identifier: MIT */
/*
 * The device side of CUDA C++, on clang's built-ins. `vnpu cc` includes it in every .cu file.
 * There is no host side: programs launch kernels through libvnpu.
 */
#pragma once

#include <stddef.h>

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __VNPU static __device__ __forceinline__

#define __VNPU_VECTORS(name, T)                                                    \
	struct __align__(2 * sizeof(T)) name##2 { T x, y; };                       \
	struct name##3 { T x, y, z; };                                             \
	struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
	__VNPU name##2 make_##name##2(T x, T y) { return { x, y }; }               \
	__VNPU name##3 make_##name##3(T x, T y, T z) { return { x, y, z }; }       \
	__VNPU name##4 make_##name##4(T x, T y, T z, T w) { return { x, y, z, w }; }
__VNPU_VECTORS(char, signed char)
__VNPU_VECTORS(uchar, unsigned char)
__VNPU_VECTORS(short, short)
__VNPU_VECTORS(ushort, unsigned short)
__VNPU_VECTORS(int, int)
__VNPU_VECTORS(uint, unsigned)
__VNPU_VECTORS(longlong, long long)
__VNPU_VECTORS(ulonglong, unsigned long long)
__VNPU_VECTORS(float, float)
__VNPU_VECTORS(double, double)
typedef uint3 dim3;

#define __VNPU_INDEX(name)                                                         \
	(uint3{ (unsigned)__nvvm_read_ptx_sreg_##name##_x(),                       \
		(unsigned)__nvvm_read_ptx_sreg_##name##_y(),                       \
		(unsigned)__nvvm_read_ptx_sreg_##name##_z() })
#define threadIdx __VNPU_INDEX(tid)
#define blockIdx __VNPU_INDEX(ctaid)
#define blockDim __VNPU_INDEX(ntid)
#define gridDim __VNPU_INDEX(nctaid)
constexpr int warpSize = 32;

/* Barriers and votes. __syncthreads() is clang's own. */
__VNPU int __syncthreads_count(int vote) { return __nvvm_bar0_popc(vote); }
__VNPU int __syncthreads_and(int vote) { return __nvvm_bar0_and(vote); }
__VNPU int __syncthreads_or(int vote) { return __nvvm_bar0_or(vote); }
__VNPU void __syncwarp(unsigned lanes = ~0u) { __nvvm_bar_warp_sync(lanes); }
__VNPU void __threadfence_block() { __nvvm_membar_cta(); }
__VNPU void __threadfence() { __nvvm_membar_gl(); }
__VNPU void __threadfence_system() { __nvvm_membar_sys(); }
__VNPU void __trap() { __builtin_trap(); }
__VNPU unsigned __activemask() { return __nvvm_activemask(); }
__VNPU unsigned __ballot_sync(unsigned lanes, int vote) { return __nvvm_vote_ballot_sync(lanes, vote); }
__VNPU int __all_sync(unsigned lanes, int vote) { return __nvvm_vote_all_sync(lanes, vote); }
__VNPU int __any_sync(unsigned lanes, int vote) { return __nvvm_vote_any_sync(lanes, vote); }
__VNPU int __uni_sync(unsigned lanes, int vote) { return __nvvm_vote_uni_sync(lanes, vote); }

/* A value of any size is shuffled a word at a time. */
#define __VNPU_SHUFFLE(name, mode, bound)                                          \
	template <class T> __VNPU T name(unsigned lanes, T value, int by, int width = 32) \
	{                                                                          \
		int words[(sizeof(T) + 3) / 4] = {};                               \
		__builtin_memcpy(words, &value, sizeof(T));                        \
		for (int &word : words)                                            \
			word = __nvvm_shfl_sync_##mode##_i32(lanes, word, by, (32 - width) << 8 | bound); \
		__builtin_memcpy(&value, words, sizeof(T));                        \
		return value;                                                      \
	}
__VNPU_SHUFFLE(__shfl_sync, idx, 31)
__VNPU_SHUFFLE(__shfl_up_sync, up, 0)
__VNPU_SHUFFLE(__shfl_down_sync, down, 31)
__VNPU_SHUFFLE(__shfl_xor_sync, bfly, 31)

#define __VNPU_ATOMIC(name, builtin, T) \
	__VNPU T name(T *at, T value) { return builtin(at, value, __ATOMIC_RELAXED); }
#define __VNPU_INTEGER(T)                                                          \
	__VNPU_ATOMIC(atomicAdd, __atomic_fetch_add, T)                            \
	__VNPU_ATOMIC(atomicSub, __atomic_fetch_sub, T)                            \
	__VNPU_ATOMIC(atomicAnd, __atomic_fetch_and, T)                            \
	__VNPU_ATOMIC(atomicOr, __atomic_fetch_or, T)                              \
	__VNPU_ATOMIC(atomicXor, __atomic_fetch_xor, T)                            \
	__VNPU_ATOMIC(atomicMin, __atomic_fetch_min, T)                            \
	__VNPU_ATOMIC(atomicMax, __atomic_fetch_max, T)                            \
	__VNPU_ATOMIC(atomicExch, __atomic_exchange_n, T)                          \
	__VNPU T atomicCAS(T *at, T expected, T value)                             \
	{                                                                          \
		__atomic_compare_exchange_n(at, &expected, value, false,           \
					    __ATOMIC_RELAXED, __ATOMIC_RELAXED);   \
		return expected;                                                   \
	}                                                                          \
	__VNPU T min(T a, T b) { return a < b ? a : b; }                           \
	__VNPU T max(T a, T b) { return a > b ? a : b; }
__VNPU_INTEGER(int)
__VNPU_INTEGER(unsigned)
__VNPU_INTEGER(long)
__VNPU_INTEGER(unsigned long)
__VNPU_INTEGER(long long)
__VNPU_INTEGER(unsigned long long)
__VNPU_ATOMIC(atomicAdd, __atomic_fetch_add, float)
__VNPU_ATOMIC(atomicAdd, __atomic_fetch_add, double)
__VNPU unsigned atomicInc(unsigned *at, unsigned last) { return __nvvm_atom_inc_gen_ui(at, last); }
__VNPU unsigned atomicDec(unsigned *at, unsigned last) { return __nvvm_atom_dec_gen_ui(at, last); }
template <class T> __VNPU T __ldg(const T *at) { return *at; }

__VNPU unsigned min(unsigned a, int b) { return min(a, (unsigned)b); }
__VNPU unsigned min(int a, unsigned b) { return min((unsigned)a, b); }
__VNPU unsigned max(unsigned a, int b) { return max(a, (unsigned)b); }
__VNPU unsigned max(int a, unsigned b) { return max((unsigned)a, b); }
__VNPU int abs(int x) { return __builtin_abs(x); }
__VNPU long long llabs(long long x) { return __builtin_llabs(x); }
__VNPU int __popc(unsigned x) { return __builtin_popcount(x); }
__VNPU int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__VNPU int __clz(int x) { return __builtin_clzg((unsigned)x, 32); }
__VNPU int __clzll(long long x) { return __builtin_clzg((unsigned long long)x, 64); }
__VNPU int __ffs(int x) { return __builtin_ffs(x); }
__VNPU int __ffsll(long long x) { return __builtin_ffsll(x); }
__VNPU unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__VNPU unsigned __byte_perm(unsigned a, unsigned b, unsigned pick) { return __nvvm_prmt(a, b, pick & 0x7777); }
__VNPU int __mul24(int a, int b) { return __nvvm_mul24_i(a, b); }
__VNPU unsigned __umul24(unsigned a, unsigned b) { return __nvvm_mul24_ui(a, b); }
__VNPU int __mulhi(int a, int b) { return __nvvm_mulhi_i(a, b); }
__VNPU unsigned __umulhi(unsigned a, unsigned b) { return __nvvm_mulhi_ui(a, b); }
__VNPU int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
__VNPU unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
__VNPU float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
__VNPU float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
__VNPU long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
__VNPU double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

/* Exact functions, as name(float), name(double) and namef(float). */
#define __VNPU_UNARY(name)                                                         \
	__VNPU double name(double x) { return __builtin_##name(x); }               \
	__VNPU float name(float x) { return __builtin_##name##f(x); }              \
	__VNPU float name##f(float x) { return __builtin_##name##f(x); }
#define __VNPU_BINARY(name)                                                        \
	__VNPU double name(double x, double y) { return __builtin_##name(x, y); }  \
	__VNPU float name(float x, float y) { return __builtin_##name##f(x, y); }  \
	__VNPU float name##f(float x, float y) { return __builtin_##name##f(x, y); }
__VNPU_UNARY(sqrt)
__VNPU_UNARY(fabs)
__VNPU_UNARY(floor)
__VNPU_UNARY(ceil)
__VNPU_UNARY(trunc)
__VNPU_UNARY(rint)
__VNPU_UNARY(round)
__VNPU_BINARY(fmin)
__VNPU_BINARY(fmax)
__VNPU_BINARY(copysign)
__VNPU double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
__VNPU float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
__VNPU float min(float a, float b) { return fminf(a, b); }
__VNPU float max(float a, float b) { return fmaxf(a, b); }
__VNPU double min(double a, double b) { return fmin(a, b); }
__VNPU double max(double a, double b) { return fmax(a, b); }
__VNPU float rsqrtf(float x) { return 1 / sqrtf(x); }
__VNPU double rsqrt(double x) { return 1 / sqrt(x); }
template <class T> __VNPU bool isnan(T x) { return __builtin_isnan(x); }
template <class T> __VNPU bool isinf(T x) { return __builtin_isinf(x); }
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

/* Elementary functions, in single precision only. */
__VNPU float exp2f(float x) { return __nvvm_ex2_approx_f(x); }
__VNPU float log2f(float x) { return __nvvm_lg2_approx_f(x); }
__VNPU float sinf(float x) { return __nvvm_sin_approx_f(x); }
__VNPU float cosf(float x) { return __nvvm_cos_approx_f(x); }
__VNPU float tanf(float x) { return sinf(x) / cosf(x); }
__VNPU float logf(float x) { return log2f(x) * 0.69314718f; }
__VNPU float expf(float x)
{
	/* What rounding the exponent loses is put back as a factor close to one. */
	double exact = x * 1.4426950408889634;
	float rounded = exact;
	float lost = fabsf(x) < 128 ? exact - rounded : 0;

	return exp2f(rounded) * fmaf(lost, 0.69314718f, 1);
}
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
__VNPU float __fdividef(float a, float b) { return a / b; }
