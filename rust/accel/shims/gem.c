// SPDX-License-Identifier: GPL-2.0
/* Inline functions, macros and list walks behind gem.rs, exec.rs and gpuvm.rs. */

#include <drm/drm_exec.h>
#include <drm/drm_file.h>
#include <drm/drm_gem.h>
#include <drm/drm_gpuvm.h>
#include <linux/dma-resv.h>
#include <linux/highmem.h>
#include <linux/huge_mm.h>
#include <linux/iosys-map.h>
#include <linux/mm.h>
#include <linux/vmalloc.h>

void accel_shim_memcpy_to_page(struct page *page, size_t offset, const char *from, size_t len)
{
	memcpy_to_page(page, offset, from, len);
}

void accel_shim_drm_gem_object_get(struct drm_gem_object *obj)
{
	drm_gem_object_get(obj);
}

void accel_shim_drm_gem_object_put(struct drm_gem_object *obj)
{
	drm_gem_object_put(obj);
}

/* If this runs out of memory, Linux 7.3 leaves an error pointer or a freed mount in huge_mnt. */
void accel_shim_drm_gem_huge_mnt_create(struct drm_device *dev, const char *value)
{
#ifdef CONFIG_TRANSPARENT_HUGEPAGE
	if (drm_gem_huge_mnt_create(dev, value) || IS_ERR(dev->huge_mnt))
		dev->huge_mnt = NULL;
#endif
}

/* Takes a reference on the object of the first handle from *id on, and moves *id past it. */
struct drm_gem_object *accel_shim_drm_gem_next_handle(struct drm_file *file, unsigned long *id,
						      bool *shared)
{
	struct drm_gem_object *obj;

	guard(spinlock)(&file->table_lock);
	obj = idr_get_next_ul(&file->object_idr, id);
	if (obj) {
		drm_gem_object_get(obj);
		*shared = drm_gem_object_is_shared_for_memory_stats(obj);
		++*id;
	}
	return obj;
}

int accel_shim_iosys_map_vmap(struct iosys_map *map, struct page **pages, unsigned int count)
{
	void *vaddr = vmap(pages, count, VM_MAP, PAGE_KERNEL);

	if (!vaddr)
		return -ENOMEM;
	iosys_map_set_vaddr(map, vaddr);
	return 0;
}

int accel_shim_dma_resv_lock_interruptible(struct dma_resv *resv, struct ww_acquire_ctx *ctx)
{
	return dma_resv_lock_interruptible(resv, ctx);
}

bool accel_shim_drm_exec_holds(struct drm_exec *exec, struct dma_resv *resv)
{
	return dma_resv_locking_ctx(resv) == drm_exec_ticket(exec);
}

void accel_shim_drm_exec_add_fence(struct drm_exec *exec, struct dma_fence *fence,
				   enum dma_resv_usage usage)
{
	struct drm_gem_object *obj;

	drm_exec_for_each_locked_object(exec, obj)
		dma_resv_add_fence(obj->resv, fence, usage);
}

void accel_shim_drm_gpuvm_get(struct drm_gpuvm *gpuvm)
{
	drm_gpuvm_get(gpuvm);
}

/* Whether all that is bound is private and resident. The caller holds the VM's reservation. */
bool accel_shim_drm_gpuvm_is_settled(struct drm_gpuvm *gpuvm)
{
	drm_gpuvm_resv_assert_held(gpuvm);
	return list_empty(&gpuvm->extobj.list) && list_empty(&gpuvm->evict.list);
}

/* Each of these two returns the entry after @pos, the first for NULL, and NULL at the end. */
struct drm_gpuvm_bo *accel_shim_drm_gem_next_gpuvm_bo(struct drm_gem_object *obj,
						      struct drm_gpuvm_bo *pos)
{
	struct list_head *head = &obj->gpuva.list;
	struct list_head *next = pos ? pos->list.entry.gem.next : head->next;

	return next == head ? NULL : list_entry(next, struct drm_gpuvm_bo, list.entry.gem);
}

struct drm_gpuva *accel_shim_drm_gpuvm_bo_next_va(struct drm_gpuvm_bo *vm_bo, struct drm_gpuva *pos)
{
	struct list_head *head = &vm_bo->list.gpuva;
	struct list_head *next = pos ? pos->gem.entry.next : head->next;

	return next == head ? NULL : list_entry(next, struct drm_gpuva, gem.entry);
}

/* Makes the last entry of the object's list its first, and returns it, or NULL if there is none. */
struct drm_gpuvm_bo *accel_shim_drm_gem_rotate_gpuvm_bos(struct drm_gem_object *obj)
{
	struct list_head *head = &obj->gpuva.list;

	if (list_empty(head))
		return NULL;
	list_move(head->prev, head);
	return list_first_entry(head, struct drm_gpuvm_bo, list.entry.gem);
}

int accel_shim_vma_make_shared_pfnmap(struct vm_area_struct *vma)
{
	if (vma_is_cow_mapping(vma))
		return -EINVAL;
	vm_flags_set(vma, VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP | VM_HUGEPAGE);
	vma->vm_page_prot = vma_get_page_prot(vma);
	return 0;
}

/* A fault in a GEM mapping: the VMA starts at @address and covers pages @first to @end. */
struct accel_fault_span {
	struct drm_gem_object *object;
	unsigned long address, first, end, index;
};

struct accel_fault_span accel_shim_vmf_span(struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	struct drm_gem_object *obj = vma->vm_private_data;
	pgoff_t base = drm_vma_node_start(&obj->vma_node);

	return (struct accel_fault_span){
		.object = obj,
		.address = vma->vm_start,
		.first = vma_start_pgoff(vma) - base,
		.end = vma_start_pgoff(vma) - base + vma_pages(vma),
		.index = vmf->pgoff - base,
	};
}

/* @address must be under the same PMD as the fault. */
vm_fault_t accel_shim_vmf_insert_frame(struct vm_fault *vmf, unsigned long address,
				       unsigned long pfn, bool write_combine)
{
	pgprot_t prot = vmf->vma->vm_page_prot;

	/* Another thread's fault came first, and mapped a huge page. */
	if (pmd_trans_huge(pmdp_get_lockless(vmf->pmd)))
		return VM_FAULT_NOPAGE;
#ifdef CONFIG_UML
	/* No hardware sets this bit here, so the first write to each page would fault to set it. */
	pgprot_val(prot) |= _PAGE_DIRTY;
#endif
	return vmf_insert_pfn_prot(vmf->vma, address, pfn,
				   write_combine ? pgprot_writecombine(prot) : prot);
}

vm_fault_t accel_shim_vmf_insert_huge_frame(struct vm_fault *vmf, unsigned long pfn)
{
#ifdef CONFIG_ARCH_SUPPORTS_PMD_PFNMAP
	pmd_t pmd = pmdp_get_lockless(vmf->pmd);

	/*
	 * Another thread's fault came first, and put a page table here. Faults hold the object's
	 * reservation lock, so that cannot happen between this test and the insertion.
	 */
	if (!pmd_none(pmd) && !pmd_trans_huge(pmd))
		return VM_FAULT_FALLBACK;
	return vmf_insert_pfn_pmd(vmf, pfn, vmf->flags & FAULT_FLAG_WRITE);
#else
	return VM_FAULT_FALLBACK;
#endif
}
