// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros behind the wrappers for cgroups, shmem, HMM, pinning and reclaim. */

#include <linux/folio_batch.h>
#include <linux/hmm.h>
#include <linux/magic.h>
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/mmu_notifier.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/shmem_fs.h>
#include <linux/swap.h>
#include <linux/uaccess.h>
#include <linux/userfaultfd_k.h>

unsigned long accel_shim_totalram_pages(void)
{
	return totalram_pages();
}

long accel_shim_get_nr_swap_pages(void)
{
	return get_nr_swap_pages();
}

unsigned long accel_shim_page_to_pfn(struct page *page)
{
	return page_to_pfn(page);
}

int accel_shim_get_user_u64(u64 *value, u64 address)
{
	return get_user(*value, (u64 __user *)u64_to_user_ptr(address));
}

void accel_shim_put_page(struct page *page)
{
	put_page(page);
}

pgoff_t accel_shim_folio_next_index(struct folio *folio)
{
	return folio_next_index(folio);
}

struct page *accel_shim_folio_file_page(struct folio *folio, pgoff_t index)
{
	return folio_file_page(folio, index);
}

struct mem_cgroup *accel_shim_mem_cgroup_get_current(void)
{
	return get_mem_cgroup_from_mm(current->mm);
}

struct mem_cgroup *accel_shim_mem_cgroup_get_root(void)
{
#ifdef CONFIG_MEMCG
	/* The root has no reference count. */
	return root_mem_cgroup;
#else
	return NULL;
#endif
}

/* Zero for the root cgroup. */
u64 accel_shim_mem_cgroup_limit_id(struct mem_cgroup *memcg)
{
#ifdef CONFIG_MEMCG
	struct mem_cgroup *above;

	if (!memcg || mem_cgroup_is_root(memcg))
		return 0;
	for (above = parent_mem_cgroup(memcg); above; above = parent_mem_cgroup(above))
		if (READ_ONCE(above->memory.max) != PAGE_COUNTER_MAX)
			memcg = above;
	return cgroup_id(memcg->css.cgroup);
#else
	return 0;
#endif
}

void accel_shim_mem_cgroup_put(struct mem_cgroup *memcg)
{
	mem_cgroup_put(memcg);
}

struct mem_cgroup *accel_shim_set_active_memcg(struct mem_cgroup *memcg)
{
	return set_active_memcg(memcg);
}

/* Returns the folio at @index with a reference. */
struct folio *accel_shim_shmem_hold_folio(struct file *file, pgoff_t index)
{
	cond_resched();
	if (fatal_signal_pending(current))
		return ERR_PTR(-EINTR);
	mapping_set_unevictable(file->f_mapping);
	return shmem_read_folio_gfp(file->f_mapping, index,
				    GFP_HIGHUSER | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
}

/* Drops one reference on each folio in @pages, and lets reclaim have them. */
void accel_shim_shmem_release_pages(struct file *file, struct page *const *pages, size_t count)
{
	struct folio_batch batch;
	size_t i = 0;

	mapping_clear_unevictable(file->f_mapping);
	folio_batch_init(&batch);
	while (i < count) {
		struct folio *folio = page_folio(pages[i]);

		i += folio_nr_pages(folio) - folio_page_idx(folio, pages[i]);
		folio_mark_dirty(folio);
		if (!folio_batch_add(&batch, folio) || i >= count) {
			check_move_unevictable_folios(&batch);
			folio_batch_release(&batch);
			cond_resched();
		}
	}
}

bool accel_shim_mm_has_exited(struct mm_struct *mm)
{
	return !atomic_read(&mm->mm_users);
}

/* @orphaned pages count against the limit too, though they are not @mm's. */
int accel_shim_mm_charge_pinned(struct mm_struct *mm, unsigned long pages, unsigned long orphaned)
{
	u64 pinned = atomic64_add_return(pages, &mm->pinned_vm) + orphaned;

	if (pinned <= rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT || capable(CAP_IPC_LOCK))
		return 0;
	atomic64_sub(pages, &mm->pinned_vm);
	return -EDQUOT;
}

void accel_shim_mm_uncharge_pinned(struct mm_struct *mm, unsigned long pages)
{
	atomic64_sub(pages, &mm->pinned_vm);
}

unsigned int accel_shim_memalloc_nofs_save(void)
{
	return memalloc_nofs_save();
}

void accel_shim_memalloc_nofs_restore(unsigned int saved)
{
	memalloc_nofs_restore(saved);
}

bool accel_shim_userfaultfd_armed(struct vm_area_struct *vma)
{
	return userfaultfd_armed(vma);
}

bool accel_shim_mmu_notifier_range_blockable(const struct mmu_notifier_range *range)
{
	return mmu_notifier_range_blockable(range);
}

void accel_shim_mmu_interval_set_seq(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	mmu_interval_set_seq(notifier, seq);
}

bool accel_shim_mmu_interval_read_retry(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	return mmu_interval_read_retry(notifier, seq);
}

unsigned long accel_shim_hmm_request_flags(bool write)
{
	return HMM_PFN_REQ_FAULT | (write ? HMM_PFN_REQ_WRITE : 0);
}

/* Returns the page with a reference, or NULL if the entry is not ordinary memory. */
struct page *accel_shim_hmm_pfn_get_page(unsigned long hmm_pfn)
{
	struct address_space *mapping;
	struct page *page;

	if (!(hmm_pfn & HMM_PFN_VALID) || !pfn_valid(hmm_pfn & ~HMM_PFN_FLAGS))
		return NULL;
	page = hmm_pfn_to_page(hmm_pfn);
	if (is_zone_device_page(page))
		return NULL;

	/* GUP refuses memfd_secret() pages, but HMM does not. */
	mapping = folio_mapping(page_folio(page));
	if (mapping && mapping->host && mapping->host->i_sb->s_magic == SECRETMEM_MAGIC)
		return NULL;
	return folio_try_get(page_folio(page)) ? page : NULL;
}
