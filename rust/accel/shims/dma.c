// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros behind dma.rs and aperture.rs. */

#include <linux/dma-buf.h>
#include <linux/gfp.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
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

/* For a size that the user chose. If it is too large this fails, and spares the OOM killer. */
void *accel_shim_vzalloc_or_fail(size_t size)
{
	return __vmalloc(size, GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN | __GFP_RETRY_MAYFAIL);
}
