// SPDX-License-Identifier: GPL-2.0
/*
 * Fills anonymous memory ahead of a program that writes its way through it. A fault costs ten times
 * what it does on the host, and there are no huge pages to make faults rare.
 *
 * It also brings back the host's mappings that refusals.c has dropped.
 */

#include <linux/mm.h>
#include <linux/sizes.h>
#include <linux/userfaultfd_k.h>

/* Filling ends at the next multiple of this. */
#define STRIDE SZ_256K

typeof(handle_mm_fault) __real_handle_mm_fault;

/* @address must be in the same page table as a page that is present. */
static bool is_untouched(struct mm_struct *mm, unsigned long address)
{
	pte_t *entry = pte_offset_map(pmd_off(mm, address), address);
	bool untouched = entry && pte_none(ptep_get(entry));

	if (entry)
		pte_unmap(entry);
	return untouched;
}

/* If the fault at @address has changed no entry, the host lacks the mapping, and its neighbours'. */
static void map_again(struct mm_struct *mm, unsigned long address)
{
	unsigned long start = ALIGN_DOWN(address, STRIDE);
	spinlock_t *lock;
	pte_t *entries = pte_offset_map_lock(mm, pmd_off(mm, address), start, &lock), own;

	if (!entries)
		return;
	own = ptep_get(&entries[PHYS_PFN(address - start)]);
	if (pte_present(own) && !pte_needsync(own)) {
		for (int i = 0; i < STRIDE / PAGE_SIZE; i++) {
			if (pte_present(ptep_get(&entries[i])))
				set_pte(&entries[i], ptep_get(&entries[i]));
		}
		um_tlb_mark_sync(mm, start, start + STRIDE);
	}
	pte_unmap_unlock(entries, lock);
}

vm_fault_t __wrap_handle_mm_fault(struct vm_area_struct *vma, unsigned long address,
				  unsigned int flags, struct pt_regs *regs)
{
	vm_fault_t result = __real_handle_mm_fault(vma, address, flags, regs);
	unsigned long next = PAGE_ALIGN_DOWN(address) + PAGE_SIZE, end;

	/* After any other result the VMA may be unlocked. A device's faults are not the user's. */
	if (result || !(flags & FAULT_FLAG_USER))
		return result;
	map_again(vma->vm_mm, address);
	if (!(flags & FAULT_FLAG_WRITE))
		return 0;
	if (!vma_is_anonymous(vma) || userfaultfd_armed(vma) || vma->vm_flags & VM_GROWSDOWN)
		return 0;
	/* A write that follows no other is taken for a sparse one. */
	if (address & (PMD_SIZE - 1) & PAGE_MASK && is_untouched(vma->vm_mm, address - PAGE_SIZE))
		return 0;

	end = min(ALIGN(next, STRIDE), vma->vm_end);
	while (next < end && is_untouched(vma->vm_mm, next) &&
	       !__real_handle_mm_fault(vma, next, FAULT_FLAG_WRITE, NULL))
		next += PAGE_SIZE;
	return 0;
}
