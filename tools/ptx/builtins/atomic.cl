// SPDX-License-Identifier: MIT
//
// Fences, the atomics of OpenCL C 3.0, and the 64-bit atomics of its extensions.
//
// An engine runs its accesses in order, so within a launch a fence only has to stop the compiler.
// Other engines and the CPU see them once the engine's cache is flushed, which the chip's fence does.

// A pragma makes no instruction. src/lower/annotate.rs reads these.
#define TELL_CHECKER(what) __asm__ volatile(".pragma \"vnpu " what "\";" ::: "memory")

static void order_accesses(memory_order order, memory_scope scope)
{
	if (order == memory_order_relaxed)
		return;
	if (scope == memory_scope_device || scope == memory_scope_all_svm_devices)
		__asm__ volatile("membar.sys;" ::: "memory");
	else
		__asm__ volatile("membar.cta;" ::: "memory");
}

BUILTIN void atomic_work_item_fence(cl_mem_fence_flags flags, memory_order order, memory_scope scope)
{
	order_accesses(order, flags & CLK_GLOBAL_MEM_FENCE ? scope : memory_scope_work_group);
}

// The chip's barrier orders all memory. The checker is told when the program asks for less.
BUILTIN void barrier(cl_mem_fence_flags flags)
{
	if (!(flags & CLK_GLOBAL_MEM_FENCE))
		TELL_CHECKER("global unordered");
	if (!(flags & CLK_LOCAL_MEM_FENCE))
		TELL_CHECKER("shared unordered");
	__syncthreads();
}

// OpenCL 1.2 has no other fence, so programs use these between work-groups too.
#define FENCE(name) \
	BUILTIN void name(cl_mem_fence_flags flags) \
	{ \
		if (flags & CLK_GLOBAL_MEM_FENCE) \
			TELL_CHECKER("device fence"); \
		if (flags) \
			__nvvm_membar_cta(); \
	}

FENCE(mem_fence)
FENCE(read_mem_fence)
FENCE(write_mem_fence)

BUILTIN void work_group_barrier(cl_mem_fence_flags flags)
{
	barrier(flags);
}

BUILTIN void work_group_barrier(cl_mem_fence_flags flags, memory_scope scope)
{
	atomic_work_item_fence(flags, memory_order_release, scope);
	barrier(flags);
	atomic_work_item_fence(flags, memory_order_acquire, scope);
}

// The value of an access to the bits of `object`, between the fences that `order` asks for.
#define ORDERED(space, Bits, access) ({ \
	volatile space Bits *bits = (volatile space Bits *)object; \
	memory_scope reach = REACH_##space; \
	order_accesses(order == memory_order_acquire ? memory_order_relaxed : order, reach); \
	Bits old = access; \
	order_accesses(order == memory_order_release ? memory_order_relaxed : order, reach); \
	old; \
})
#define REACH_global scope
#define REACH_local memory_scope_work_group

#define LIST(...) __VA_ARGS__

// Defines a function with an order and a scope, and its two shorter forms.
#define FORMS(Result, name, parameters, arguments, body) \
	BUILTIN Result name##_explicit(LIST parameters, memory_order order, memory_scope scope) \
	{ \
		return body; \
	} \
	BUILTIN Result name##_explicit(LIST parameters, memory_order order) \
	{ \
		return name##_explicit(LIST arguments, order, memory_scope_device); \
	} \
	BUILTIN Result name(LIST parameters) \
	{ \
		return name##_explicit(LIST arguments, memory_order_seq_cst); \
	}

#define COMPARE_EXCHANGE(name, space, from, T, Bits) \
	BUILTIN bool name##_explicit(volatile space atomic_##T *object, from T *expected, T desired, \
				     memory_order order, memory_order failure, memory_scope scope) \
	{ \
		Bits wanted = as_##Bits(*expected); \
		Bits found = ORDERED(space, Bits, \
				     __sync_val_compare_and_swap(bits, wanted, as_##Bits(desired))); \
		if (found != wanted) \
			*expected = as_##T(found); \
		return found == wanted; \
	} \
	BUILTIN bool name##_explicit(volatile space atomic_##T *object, from T *expected, T desired, \
				     memory_order order, memory_order failure) \
	{ \
		return name##_explicit(object, expected, desired, order, failure, memory_scope_device); \
	} \
	BUILTIN bool name(volatile space atomic_##T *object, from T *expected, T desired) \
	{ \
		return name##_explicit(object, expected, desired, memory_order_seq_cst, \
				       memory_order_seq_cst); \
	}

#define COMPARE_EXCHANGES(space, from, T, Bits) \
	COMPARE_EXCHANGE(atomic_compare_exchange_strong, space, from, T, Bits) \
	COMPARE_EXCHANGE(atomic_compare_exchange_weak, space, from, T, Bits)

// Loads and stores are updates too, since only those go past the engine's cache. LLVM would make a
// plain load of an update that changes nothing, so it is not shown the zero.
#define OPAQUE_ZERO ({ uint zero; __asm__("mov.u32 %0, 0;" : "=r"(zero)); zero; })

#define ANY_TYPE(space, T, Bits) \
	BUILTIN void atomic_init(volatile space atomic_##T *object, T value) \
	{ \
		*(volatile space T *)object = value; \
	} \
	FORMS(T, atomic_load, (volatile space atomic_##T *object), (object), \
	      as_##T(ORDERED(space, Bits, __atomic_fetch_or(bits, OPAQUE_ZERO, __ATOMIC_RELAXED)))) \
	FORMS(T, atomic_exchange, (volatile space atomic_##T *object, T value), (object, value), \
	      as_##T(ORDERED(space, Bits, \
			     __atomic_exchange_n(bits, as_##Bits(value), __ATOMIC_RELAXED)))) \
	FORMS(void, atomic_store, (volatile space atomic_##T *object, T value), (object, value), \
	      (void)atomic_exchange_explicit(object, value, order, scope)) \
	COMPARE_EXCHANGES(space, global, T, Bits) \
	COMPARE_EXCHANGES(space, local, T, Bits) \
	COMPARE_EXCHANGES(space, private, T, Bits)

#define FETCH(op, space, T, Operand) \
	FORMS(T, atomic_fetch_##op, (volatile space atomic_##T *object, Operand value), \
	      (object, value), ORDERED(space, T, __atomic_fetch_##op(bits, value, __ATOMIC_RELAXED)))

#define EACH_UPDATE(F, ...) \
	F(add, __VA_ARGS__) F(sub, __VA_ARGS__) F(and, __VA_ARGS__) F(or, __VA_ARGS__) \
	F(xor, __VA_ARGS__) F(min, __VA_ARGS__) F(max, __VA_ARGS__)

#define INTEGER(space, T) ANY_TYPE(space, T, T) EACH_UPDATE(FETCH, space, T, T)

#define ATOM(op, space, T) \
	BUILTIN T atom_##op(volatile space T *object, T value) \
	{ \
		return __atomic_fetch_##op(object, value, __ATOMIC_RELAXED); \
	}

#define EXTENSION(space, T) \
	EACH_UPDATE(ATOM, space, T) \
	BUILTIN T atom_inc(volatile space T *object) \
	{ \
		return atom_add(object, (T)1); \
	} \
	BUILTIN T atom_dec(volatile space T *object) \
	{ \
		return atom_sub(object, (T)1); \
	} \
	BUILTIN T atom_xchg(volatile space T *object, T value) \
	{ \
		return __atomic_exchange_n(object, value, __ATOMIC_RELAXED); \
	} \
	BUILTIN T atom_cmpxchg(volatile space T *object, T expected, T value) \
	{ \
		return __sync_val_compare_and_swap(object, expected, value); \
	}

#define SPACE(space) \
	INTEGER(space, int) INTEGER(space, uint) INTEGER(space, long) INTEGER(space, ulong) \
	ANY_TYPE(space, float, uint) ANY_TYPE(space, double, ulong) \
	/* A pointer with a difference. */ \
	FETCH(add, space, ulong, long) FETCH(sub, space, ulong, long) \
	FORMS(bool, atomic_flag_test_and_set, (volatile space atomic_flag *object), (object), \
	      atomic_exchange_explicit(object, 1, order, scope)) \
	FORMS(void, atomic_flag_clear, (volatile space atomic_flag *object), (object), \
	      atomic_store_explicit(object, 0, order, scope)) \
	EXTENSION(space, long) EXTENSION(space, ulong)

SPACE(global)
SPACE(local)
