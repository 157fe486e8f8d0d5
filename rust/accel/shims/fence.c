// SPDX-License-Identifier: GPL-2.0
/* Inline functions behind fence.rs, syncobj.rs and eventfd.rs. */

#include <drm/drm_syncobj.h>
#include <linux/dma-fence-chain.h>
#include <linux/dma-fence.h>
#include <linux/eventfd.h>
#include <linux/sync_file.h>

void accel_shim_dma_fence_get(struct dma_fence *fence)
{
	dma_fence_get(fence);
}

void accel_shim_dma_fence_put(struct dma_fence *fence)
{
	dma_fence_put(fence);
}

bool accel_shim_dma_fence_is_signaled(struct dma_fence *fence)
{
	return dma_fence_is_signaled(fence);
}

struct dma_fence *accel_shim_dma_fence_chain_contained(struct dma_fence *fence)
{
	return dma_fence_chain_contained(fence);
}

bool accel_shim_dma_fence_implies(struct dma_fence *fence, struct dma_fence *other)
{
	return fence->context == other->context && dma_fence_is_later_or_same(fence, other);
}

void accel_shim_dma_fence_finish(struct dma_fence *fence, int error)
{
	if (error)
		dma_fence_set_error(fence, error);
	dma_fence_signal(fence);
}

bool accel_shim_dma_fence_begin_signalling(void)
{
	return dma_fence_begin_signalling();
}

void accel_shim_dma_fence_end_signalling(bool cookie)
{
	dma_fence_end_signalling(cookie);
}

void accel_shim_drm_syncobj_put(struct drm_syncobj *syncobj)
{
	drm_syncobj_put(syncobj);
}

/* drm_syncobj_find_fence() for a syncobj that has been looked up already. */
struct dma_fence *accel_shim_drm_syncobj_point_get(struct drm_syncobj *syncobj, u64 point)
{
	struct dma_fence *fence = drm_syncobj_fence_get(syncobj);

	if (!fence)
		return NULL;
	if (dma_fence_chain_find_seqno(&fence, point)) {
		dma_fence_put(fence);
		return NULL;
	}
	/* A point that has signalled may have left the chain. */
	return fence ?: dma_fence_get_stub();
}

struct file *accel_shim_sync_file_create_file(struct dma_fence *fence)
{
	struct sync_file *sync_file = sync_file_create(fence);

	return sync_file ? sync_file->file : NULL;
}

void accel_shim_eventfd_signal(struct eventfd_ctx *eventfd)
{
	eventfd_signal(eventfd);
}
