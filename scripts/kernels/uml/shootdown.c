// SPDX-License-Identifier: GPL-2.0
/*
 * A TLB shootdown, which User-Mode Linux lacks.
 *
 * A guest process runs in a host process, its stub, whose mappings are its TLB. A flush only marks
 * a range, and the stub is brought up to date when it is next resumed. Meanwhile a stub that another
 * processor has resumed goes on writing to pages that have been copied, or freed. So after each
 * kind of flush that such a step follows, every running stub is stopped.
 */

#include <sched.h>
#include <stdatomic.h>
#include <os.h>
#include <smp.h>
#include <stub-data.h>

/* The stub that a processor is running, or is about to. */
static struct visit {
	/* Odd for as long as the other fields hold. */
	atomic_uint count;
	int pid;
	struct stub_data *shared;
} visits[CONFIG_NR_CPUS];

typeof(enter_turnstile) __real_enter_turnstile, __real_exit_turnstile;

/* A task stays on its processor from here to the exit, and updates the stub's mappings after this. */
void __wrap_enter_turnstile(struct mm_id *stub)
{
	struct visit *visit;

	__real_enter_turnstile(stub);
	visit = &visits[uml_curr_cpu()];
	visit->pid = stub->pid;
	visit->shared = (struct stub_data *)stub->stack;
	visit->count++;
}

void __wrap_exit_turnstile(struct mm_id *stub)
{
	visits[uml_curr_cpu()].count++;
	__real_exit_turnstile(stub);
}

/*
 * Returns once no stub can run on with the mappings from before the call. It waits only for the
 * stubs, never for another processor, so the caller may hold any lock.
 */
static void shoot_down(void)
{
	atomic_thread_fence(memory_order_seq_cst);
	for (struct visit *visit = visits; visit < visits + uml_ncpus; visit++) {
		unsigned int count = visit->count;

		if (count % 2 == 0)
			continue;
		/* A stub that is yet to be resumed takes the signal before its first instruction. */
		os_alarm_process(visit->pid);
		while (visit->count == count && visit->shared->futex == FUTEX_IN_CHILD)
			sched_yield();
	}
}

/* Migration, copy on write, and writeback. An entry is one word. */
unsigned long __real_ptep_clear_flush(void *vma, unsigned long address, void *entry);

unsigned long __wrap_ptep_clear_flush(void *vma, unsigned long address, void *entry)
{
	unsigned long old = __real_ptep_clear_flush(vma, address, entry);

	shoot_down();
	return old;
}

/* Reclaim. */
void __real_try_to_unmap(void *folio, int flags);

void __wrap_try_to_unmap(void *folio, int flags)
{
	__real_try_to_unmap(folio, flags);
	shoot_down();
}

/* fork(). */
void __real_flush_tlb_mm(void *mm);

void __wrap_flush_tlb_mm(void *mm)
{
	__real_flush_tlb_mm(mm);
	shoot_down();
}

/* munmap() and its like, which flush and then free. */
void __real_free_pages_and_swap_cache(void *pages, int count);

void __wrap_free_pages_and_swap_cache(void *pages, int count)
{
	shoot_down();
	__real_free_pages_and_swap_cache(pages, count);
}
