/* SPDX-License-Identifier: MIT */
/* Fences, loads and stores with cache hints, and address spaces. */
#pragma once

__VNPU_DEVICE void __threadfence_block() { __nvvm_membar_cta(); }
__VNPU_DEVICE void __threadfence() { __nvvm_membar_gl(); }
__VNPU_DEVICE void __threadfence_system() { __nvvm_membar_sys(); }

/* Keeps a parameter from taking part in the deduction of Value. */
template <class Value> struct __vnpu_same { typedef Value type; };

/* These hints say only how long to keep a line, and the engine's cache takes no hints. */
template <class Value> __VNPU_DEVICE Value __ldg(const Value *at) { return *at; }
template <class Value> __VNPU_DEVICE Value __ldca(const Value *at) { return *at; }
template <class Value> __VNPU_DEVICE Value __ldcs(const Value *at) { return *at; }
template <class Value> __VNPU_DEVICE Value __ldlu(const Value *at) { return *at; }
template <class Value> __VNPU_DEVICE void __stwb(Value *at, typename __vnpu_same<Value>::type value) { *at = value; }
template <class Value> __VNPU_DEVICE void __stcs(Value *at, typename __vnpu_same<Value>::type value) { *at = value; }

/*
 * Programs use the other hints to pass data between threads, so the compiler must not move or drop
 * the access. __ldcv() and __stwt() also reach the host, past the engine's cache.
 */
#define __VNPU_ORDERED(load, store, fence)                                         \
	template <class Value> __VNPU_DEVICE Value load(const Value *at) { fence; return *at; } \
	template <class Value> __VNPU_DEVICE void store(Value *at, typename __vnpu_same<Value>::type value) { *at = value; fence; }
__VNPU_ORDERED(__ldcg, __stcg, __asm__ volatile("" : : : "memory"))
__VNPU_ORDERED(__ldcv, __stwt, __threadfence_system())
#undef __VNPU_ORDERED

#define __VNPU_SPACE(Name, name, builtin, number)                                  \
	__VNPU_DEVICE unsigned __is##Name(const void *at) { return __nvvm_isspacep_##builtin(at); } \
	__VNPU_DEVICE size_t __cvta_generic_to_##name(const void *at)              \
	{                                                                          \
		return (size_t)(const void __attribute__((address_space(number))) *)at; \
	}                                                                          \
	__VNPU_DEVICE void *__cvta_##name##_to_generic(size_t at)                  \
	{                                                                          \
		return (void *)(void __attribute__((address_space(number))) *)at;  \
	}
__VNPU_SPACE(Global, global, global, 1)
__VNPU_SPACE(Shared, shared, shared, 3)
__VNPU_SPACE(Constant, constant, const, 4)
__VNPU_SPACE(Local, local, local, 5)
#undef __VNPU_SPACE
