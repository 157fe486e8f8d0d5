/* SPDX-License-Identifier: MIT */
/* What the threads of a block or a warp do together, and the clocks. __syncthreads() is clang's own. */
#pragma once

__VNPU_DEVICE int __syncthreads_count(int vote) { return __nvvm_bar0_popc(vote); }
__VNPU_DEVICE int __syncthreads_and(int vote) { return __nvvm_bar0_and(vote); }
__VNPU_DEVICE int __syncthreads_or(int vote) { return __nvvm_bar0_or(vote); }
__VNPU_DEVICE void __syncwarp(unsigned lanes = ~0u) { __nvvm_bar_warp_sync(lanes); }
__VNPU_DEVICE void __trap() { __builtin_trap(); }
__VNPU_DEVICE void __brkpt() { __builtin_trap(); }

__VNPU_DEVICE unsigned __activemask() { return __nvvm_activemask(); }
__VNPU_DEVICE unsigned __ballot_sync(unsigned lanes, int vote) { return __nvvm_vote_ballot_sync(lanes, vote); }
__VNPU_DEVICE int __all_sync(unsigned lanes, int vote) { return __nvvm_vote_all_sync(lanes, vote); }
__VNPU_DEVICE int __any_sync(unsigned lanes, int vote) { return __nvvm_vote_any_sync(lanes, vote); }
__VNPU_DEVICE int __uni_sync(unsigned lanes, int vote) { return __nvvm_vote_uni_sync(lanes, vote); }

/* The forms from before CUDA 9, here and among the shuffles, act on the lanes that are active. */
__VNPU_DEFAULT __VNPU_DEVICE unsigned __ballot(int vote) { return __ballot_sync(__activemask(), vote); }
__VNPU_DEFAULT __VNPU_DEVICE int __all(int vote) { return __all_sync(__activemask(), vote); }
__VNPU_DEFAULT __VNPU_DEVICE int __any(int vote) { return __any_sync(__activemask(), vote); }

/* A value of any size is shuffled a word at a time. */
#define __VNPU_SHUFFLE(name, mode, bound)                                          \
	template <class Value> __VNPU_DEVICE Value name##_sync(unsigned lanes, Value value, int by, int width = 32) \
	{                                                                          \
		int words[(sizeof(Value) + 3) / 4] = {};                               \
		__builtin_memcpy(words, &value, sizeof(Value));                        \
		for (int &word : words)                                            \
			word = __nvvm_shfl_sync_##mode##_i32(lanes, word, by, (32 - width) << 8 | bound); \
		__builtin_memcpy(&value, words, sizeof(Value));                        \
		return value;                                                      \
	}                                                                          \
	template <class Value, class = void> __VNPU_DEVICE Value name(Value value, int by, int width = 32) \
	{                                                                          \
		return name##_sync(__activemask(), value, by, width);              \
	}
__VNPU_SHUFFLE(__shfl, idx, 31)
__VNPU_SHUFFLE(__shfl_up, up, 0)
__VNPU_SHUFFLE(__shfl_down, down, 31)
__VNPU_SHUFFLE(__shfl_xor, bfly, 31)
#undef __VNPU_SHUFFLE

/* These are inline PTX because clang's built-ins for them depend on the architecture. */
#define __VNPU_MATCH(T, Bits, size, constraint)                                    \
	__VNPU_DEVICE unsigned __match_any_sync(unsigned lanes, T value)           \
	{                                                                          \
		unsigned alike;                                                    \
		__asm__ volatile("match.any.sync" size " %0, %1, %2;" : "=r"(alike) \
				 : constraint(__builtin_bit_cast(Bits, value)), "r"(lanes)); \
		return alike;                                                      \
	}                                                                          \
	__VNPU_DEVICE unsigned __match_all_sync(unsigned lanes, T value, int *are_alike) \
	{                                                                          \
		unsigned alike;                                                    \
		__asm__ volatile("match.all.sync" size " %0, %1, %2;" : "=r"(alike) \
				 : constraint(__builtin_bit_cast(Bits, value)), "r"(lanes)); \
		*are_alike = alike != 0;                                           \
		return alike;                                                      \
	}
__VNPU_MATCH(int, int, ".b32", "r")
__VNPU_MATCH(unsigned, int, ".b32", "r")
__VNPU_MATCH(float, int, ".b32", "r")
__VNPU_MATCH(long, long, ".b64", "l")
__VNPU_MATCH(unsigned long, long, ".b64", "l")
__VNPU_MATCH(long long, long, ".b64", "l")
__VNPU_MATCH(unsigned long long, long, ".b64", "l")
__VNPU_MATCH(double, long, ".b64", "l")
#undef __VNPU_MATCH

#define __VNPU_REDUCE(how, T, type)                                                \
	__VNPU_DEVICE T __reduce_##how##_sync(unsigned lanes, T value)             \
	{                                                                          \
		__asm__ volatile("redux.sync." #how type " %0, %0, %1;" : "+r"(value) : "r"(lanes)); \
		return value;                                                      \
	}
__VNPU_REDUCE(add, int, ".s32")
__VNPU_REDUCE(min, int, ".s32")
__VNPU_REDUCE(max, int, ".s32")
__VNPU_REDUCE(add, unsigned, ".u32")
__VNPU_REDUCE(min, unsigned, ".u32")
__VNPU_REDUCE(max, unsigned, ".u32")
__VNPU_REDUCE(and, unsigned, ".b32")
__VNPU_REDUCE(or, unsigned, ".b32")
__VNPU_REDUCE(xor, unsigned, ".b32")
#undef __VNPU_REDUCE

__VNPU_DEVICE long long clock64() { return __nvvm_read_ptx_sreg_clock64(); }
__VNPU_DEVICE long clock() { return clock64(); }
__VNPU_DEVICE void __nanosleep(unsigned nanoseconds) { __asm__ volatile("nanosleep.u32 %0;" : : "r"(nanoseconds)); }
