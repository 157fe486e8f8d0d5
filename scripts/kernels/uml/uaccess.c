// SPDX-License-Identifier: GPL-2.0
/*
 * Copies to and from a program's memory, under the lock of each page's entry. The kernel's own
 * functions take no lock, so another processor can free the page meanwhile, and they leave the
 * entry clean, so that reclaim can drop what they wrote. Reads of strings and futex operations
 * are left to them.
 *
 * Nothing in this configuration copies while it holds that lock.
 */

#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>
#include <kern_util.h>

typeof(handle_page_fault) __real_handle_page_fault;

/* Locks the entry of @address, or returns NULL if it has no page table. */
static pte_t *lock_entry(unsigned long address, spinlock_t **lock)
{
	guard(rcu)();
	pgd_t *pgd = pgd_offset(current->mm, address);
	p4d_t p4d = p4dp_get(p4d_offset(pgd, address));
	pud_t pud;

	if (!p4d_present(p4d))
		return NULL;
	pud = pudp_get(pud_offset(&p4d, address));
	if (!pud_present(pud))
		return NULL;
	return pte_offset_map_lock(current->mm, pmd_offset(&pud, address), address, lock);
}

/* Returns whether the page was there, and allowed the access. */
static bool copy_in_page(unsigned long address, void *buffer, size_t size, bool write)
{
	spinlock_t *lock;
	pte_t *entry = lock_entry(address, &lock), pte;
	bool allowed;

	if (!entry)
		return false;
	pte = ptep_get(entry);
	allowed = pte_present(pte) && (write ? pte_write(pte) && pte_dirty(pte) : pte_read(pte));
	if (allowed) {
		void *user = page_address(pte_page(pte)) + offset_in_page(address);

		memcpy(write ? user : buffer, write ? buffer : user, size);
	}
	pte_unmap_unlock(entry, lock);
	return allowed;
}

/* Returns how many bytes are left. */
static size_t copy(unsigned long address, void *buffer, size_t size, bool write)
{
	int code;

	while (size && current->mm) {
		size_t part = min(size, PAGE_SIZE - offset_in_page(address));

		if (copy_in_page(address, buffer, part, write)) {
			address += part;
			buffer += part;
			size -= part;
		} else if (__real_handle_page_fault(address, 0, write, true, &code) ||
			   fatal_signal_pending(current)) {
			break;
		}
	}
	return size;
}

unsigned long __wrap_raw_copy_from_user(void *to, const void __user *from, unsigned long size)
{
	return copy((unsigned long)from, to, size, false);
}

unsigned long __wrap_raw_copy_to_user(void __user *to, const void *from, unsigned long size)
{
	return copy((unsigned long)to, (void *)from, size, true);
}

unsigned long __wrap___clear_user(void __user *to, unsigned long size)
{
	void *zeroes = page_address(ZERO_PAGE(0));

	for (size_t part; size; to += part, size -= part) {
		size_t left;

		part = min(size, PAGE_SIZE);
		left = copy((unsigned long)to, zeroes, part, true);
		if (left)
			return size - part + left;
	}
	return 0;
}

/*
 * The kernel's other accesses, as of strings, call this. When memory runs out it reports success
 * without having made a page table, and they would follow a null pointer.
 */
int __wrap_handle_page_fault(unsigned long address, unsigned long ip, int write, int user, int *code)
{
	int error = __real_handle_page_fault(address, ip, write, user, code);

	return error ?: virt_to_pte(current->mm, address) ? 0 : -ENOMEM;
}
