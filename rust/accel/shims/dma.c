// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros behind dma.rs and aperture.rs. */

#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/gfp.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

MODULE_IMPORT_NS("DMA_BUF");

void *accel_shim_alloc_pages_exact(size_t size, gfp_t gfp)
{
	if (get_order(size) > MAX_PAGE_ORDER)
		return NULL;
	return alloc_pages_exact(size, gfp);
}

struct page *accel_shim_virt_to_page(const void *address)
{
	return virt_to_page(address);
}

bool accel_shim_pci_is_managed(struct pci_dev *pdev)
{
	return pci_is_managed(pdev);
}

void accel_shim_get_dma_buf(struct dma_buf *dmabuf)
{
	get_dma_buf(dmabuf);
}

/* For sizes that a user chooses: too much is an error, and no reason to kill anyone. */
void *accel_shim_vzalloc_or_fail(size_t size)
{
	return __vmalloc(size, GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN | __GFP_RETRY_MAYFAIL);
}

/* NULL for a page that the kernel has taken out of its own map, as memfd_secret() does. */
void *accel_shim_reachable_page_address(struct page *page)
{
	void *address = page_address(page);
	u8 byte;

	return copy_from_kernel_nofault(&byte, address, sizeof(byte)) ? NULL : address;
}

/*
 * dma_buf_begin_cpu_access() without its wait for the buffer's implicit fences, which an importer
 * that synchronises explicitly must not make. Pair it with dma_buf_end_cpu_access().
 */
int accel_shim_dma_buf_begin_cpu_access_explicit(struct dma_buf *dmabuf,
						 enum dma_data_direction direction)
{
	might_lock(&dmabuf->resv->lock.base);
	return dmabuf->ops->begin_cpu_access ? dmabuf->ops->begin_cpu_access(dmabuf, direction) : 0;
}
