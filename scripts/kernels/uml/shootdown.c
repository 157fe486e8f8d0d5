// SPDX-License-Identifier: GPL-2.0
/*
 * A TLB shootdown, which User-Mode Linux lacks.
 *
 * A guest process runs in a host process, its stub, whose mappings are its TLB. A flush only marks
 * a range, and the stub is brought up to date when it is next resumed. Meanwhile a stub that another
 * processor has resumed goes on writing to pages that have been copied, or freed. So after each
 * kind of flush that such a step follows, every running stub is stopped.
 */

#include <linux/mm.h>
#include <linux/rmap.h>
#include <linux/swap.h>

#include "stubs.h"

typeof(ptep_clear_flush) __real_ptep_clear_flush;
typeof(try_to_unmap) __real_try_to_unmap;
typeof(tlb_finish_mmu) __real_tlb_finish_mmu;
typeof(free_pages_and_swap_cache) __real_free_pages_and_swap_cache;

/* Migration, copy on write, and writeback. */
pte_t __wrap_ptep_clear_flush(struct vm_area_struct *vma, unsigned long address, pte_t *entry)
{
	pte_t old = __real_ptep_clear_flush(vma, address, entry);

	stop_stubs();
	return old;
}

/* Reclaim. */
void __wrap_try_to_unmap(struct folio *folio, enum ttu_flags flags)
{
	__real_try_to_unmap(folio, flags);
	stop_stubs();
}

/* fork(). The kernel's own function walks the VMAs, for which some callers have no lock. */
void __wrap_flush_tlb_mm(struct mm_struct *mm)
{
	um_tlb_mark_sync(mm, 0, TASK_SIZE);
	stop_stubs();
}

/* munmap() and its like, which flush and then free. */
void __wrap_free_pages_and_swap_cache(struct encoded_page **pages, int count)
{
	stop_stubs();
	__real_free_pages_and_swap_cache(pages, count);
}

/* The same where the pages are a driver's, which moves or frees them afterwards. */
void __wrap_tlb_finish_mmu(struct mmu_gather *gather)
{
	__real_tlb_finish_mmu(gather);
	stop_stubs();
}
