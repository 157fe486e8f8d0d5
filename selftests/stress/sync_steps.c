// SPDX-License-Identifier: GPL-2.0
/* A worker's steps with syncobjs, sync_files and the fences of dma-bufs. */

#include <poll.h>
#include <unistd.h>
#include <linux/dma-buf.h>
#include <linux/sync_file.h>
#include <sys/ioctl.h>

#include "worker.h"

static struct drm_vnpu_sync any_sync(struct file *file, bool has_fence)
{
	struct known_syncobj *syncobj = any_of(file->syncobjs);
	struct drm_vnpu_sync sync = { below(DRM_VNPU_SYNC_EVENTFD), .handle = syncobj->handle };

	if (one_in(2))
		sync.flags = DRM_VNPU_SYNC_SIGNAL;
	if (sync.flags && one_in(has_fence ? 8 : 1)) {
		sync.kind = DRM_VNPU_SYNC_EVENTFD;
		sync.handle = any_descriptor(FD_EVENTFDS);
	} else if (sync.kind == DRM_VNPU_SYNC_FILE) {
		sync.handle = sync.flags ? -1 : any_descriptor(FD_SYNC_FILES);
	} else if (sync.kind == DRM_VNPU_SYNC_TIMELINE && (sync.flags || syncobj->point)) {
		sync.point = sync.flags ? ++syncobj->point : syncobj->point;
	} else {
		sync.kind = DRM_VNPU_SYNC_BINARY;
	}
	return sync;
}

struct drm_vnpu_array any_syncs(struct file *file, bool has_fence)
{
	__u32 number = pick(0, 0, 0, 1, 1, 2, 3);
	struct drm_vnpu_sync *syncs = scratch(number * sizeof(*syncs));
	struct drm_vnpu_array array = ARRAY_OF(syncs, number);

	/* As a program that was built with a later header sends it. */
	if (number == 1 && one_in(4)) {
		__u32 extra = pick(8, 72);

		scratch(extra);
		array.stride += extra;
	}
	for (int i = 0; i < number; i++)
		syncs[i] = any_sync(file, has_fence);
	return array;
}

static void keep_fence(int fd)
{
	send_descriptor(FD_FENCES_IN, fd);
	keep_descriptor(FD_SYNC_FILES, fd);
}

void keep_fences(const struct drm_vnpu_sync *syncs, __u32 count)
{
	for (const struct drm_vnpu_sync *sync = syncs; sync < syncs + count; sync++)
		if (sync->kind == DRM_VNPU_SYNC_FILE && sync->flags == DRM_VNPU_SYNC_SIGNAL)
			keep_fence(sync->handle);
}

static void replace_syncobj(struct file *file, struct known_syncobj *syncobj, __u32 handle)
{
	struct drm_syncobj_destroy old = { syncobj->handle };

	*syncobj = (struct known_syncobj){ handle };
	if (old.handle)
		call(file, DRM_IOCTL_SYNCOBJ_DESTROY, &old);
}

void renew_syncobj(struct file *file, struct known_syncobj *syncobj)
{
	struct drm_syncobj_create args = { .flags = one_in(8) ? 0 : DRM_SYNCOBJ_CREATE_SIGNALED };

	if (!call(file, DRM_IOCTL_SYNCOBJ_CREATE, &args))
		replace_syncobj(file, syncobj, args.handle);
}

void step_create_syncobj(struct file *file)
{
	renew_syncobj(file, any_of(file->syncobjs));
}

/* These ioctls are DRM's own, so they are not spoilt. They matter for what they do to our fences. */
void step_use_syncobj(struct file *file)
{
	struct known_syncobj from = *any_of(file->syncobjs), *to = any_of(file->syncobjs);
	__u64 handles = to_user_pointer(&from.handle), points = to_user_pointer(&from.point);

	switch (below(8)) {
	case 0:
		call(file, one_in(4) ? DRM_IOCTL_SYNCOBJ_RESET : DRM_IOCTL_SYNCOBJ_SIGNAL,
		     argument(drm_syncobj_array, handles, 1));
		break;
	case 1:
		call(file, DRM_IOCTL_SYNCOBJ_TRANSFER,
		     argument(drm_syncobj_transfer, from.handle, to->handle, 0, ++to->point));
		break;
	case 2:
		call(file, DRM_IOCTL_SYNCOBJ_EVENTFD,
		     argument(drm_syncobj_eventfd, from.handle, .fd = any_descriptor(FD_EVENTFDS)));
		break;
	case 3:
	case 4:
		call(file, DRM_IOCTL_SYNCOBJ_QUERY,
		     argument(drm_syncobj_timeline_array, handles, points, 1));
		break;
	default:
		call(file, DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT,
		     argument(drm_syncobj_timeline_wait, handles, points,
			      one_in(16) ? now() + MS : 0, 1));
	}
}

void step_share_syncobj(struct file *file)
{
	struct known_syncobj *syncobj = any_of(file->syncobjs);
	struct drm_syncobj_handle args = { syncobj->handle };

	switch (below(4)) {
	case 0:
		if (!call(file, DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, &args))
			keep_descriptor(FD_SYNCOBJS, args.fd);
		break;
	case 1:
		args.fd = any_descriptor(FD_SYNCOBJS);
		if (!call(file, DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE, &args))
			replace_syncobj(file, syncobj, args.handle);
		break;
	case 2:
		args.flags = DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE;
		if (!call(file, DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, &args))
			keep_fence(args.fd);
		break;
	default:
		args.flags = DRM_SYNCOBJ_FD_TO_HANDLE_FLAGS_IMPORT_SYNC_FILE;
		args.fd = any_descriptor(FD_SYNC_FILES);
		call(file, DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE, &args);
	}
}

void step_use_dma_buf(struct file *file)
{
	struct dma_buf_export_sync_file out = { DMA_BUF_SYNC_RW };
	struct dma_buf_import_sync_file in = { DMA_BUF_SYNC_WRITE, any_descriptor(FD_SYNC_FILES) };
	struct sync_merge_data merge = { .fd2 = any_descriptor(FD_SYNC_FILES) };
	struct dma_buf_sync sync = { DMA_BUF_SYNC_RW | pick(DMA_BUF_SYNC_START, DMA_BUF_SYNC_END) };
	int dma_buf = any_descriptor(FD_DMA_BUFS);

	switch (below(5)) {
	case 0:
		if (!ioctl(dma_buf, DMA_BUF_IOCTL_EXPORT_SYNC_FILE, &out))
			keep_fence(out.fd);
		break;
	case 1:
		ioctl(dma_buf, DMA_BUF_IOCTL_IMPORT_SYNC_FILE, &in);
		break;
	case 2:
		if (!ioctl(in.fd, SYNC_IOC_MERGE, &merge))
			keep_fence(merge.fence);
		break;
	case 3:
		ioctl(dma_buf, DMA_BUF_IOCTL_SYNC, &sync);
		break;
	default:
		poll(&(struct pollfd){ dma_buf, POLLOUT }, 1, 0);
	}
}

/* Swaps a dma-buf or a fence with another worker, maybe of another family or an earlier device. */
void step_mail(struct file *file)
{
	int fd = receive_descriptor(FD_MAIL_OUT);

	if (fd >= 0)
		keep_descriptor(lseek(fd, 0, SEEK_END) > 0 ? FD_DMA_BUFS : FD_SYNC_FILES, fd);
	send_descriptor(FD_MAIL_IN, any_descriptor(pick(FD_DMA_BUFS, FD_SYNC_FILES)));
}
