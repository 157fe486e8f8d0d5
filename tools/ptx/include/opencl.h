/* SPDX-License-Identifier: MIT */
/*
 * Functions that libclc lacks or gets wrong. A launch passes the global offset in
 * environment words 0 to 5, and the number of dimensions in word 6.
 */
#define __VNPU_FUNCTION static inline __attribute__((always_inline, unused))
#define __VNPU_ENV(n) ({ uint __word; __asm__("mov.u32 %0, %%envreg" #n ";" : "=r"(__word)); __word; })

__VNPU_FUNCTION uint __vnpu_work_dim(void)
{
	return __VNPU_ENV(6);
}

__VNPU_FUNCTION size_t __vnpu_global_offset(uint dimension)
{
	switch (dimension) {
	case 0:
		return as_ulong((uint2)(__VNPU_ENV(0), __VNPU_ENV(1)));
	case 1:
		return as_ulong((uint2)(__VNPU_ENV(2), __VNPU_ENV(3)));
	case 2:
		return as_ulong((uint2)(__VNPU_ENV(4), __VNPU_ENV(5)));
	default:
		return 0;
	}
}

__VNPU_FUNCTION size_t __vnpu_global_id(uint dimension)
{
	size_t first = (size_t)(uint)get_group_id(dimension) * (uint)get_local_size(dimension);

	return first + __vnpu_global_offset(dimension) + get_local_id(dimension);
}

#define get_work_dim __vnpu_work_dim
#define get_global_offset __vnpu_global_offset
#define get_global_id __vnpu_global_id

/* libclc's own native functions come out as calls that clang cannot make PTX of. */
#define native_cos cos
#define native_exp exp
#define native_exp2 exp2
#define native_exp10 exp10
#define native_log log
#define native_log2 log2
#define native_log10 log10
#define native_powr powr
#define native_sin sin
#define native_tan tan
