// SPDX-License-Identifier: GPL-2.0
/* Ordering jobs: syncobjs, timelines, sync_files, eventfds and dependencies. */

#include <fcntl.h>
#include <glob.h>
#include <drm/vgem_drm.h>
#include <linux/dma-buf.h>
#include <linux/sync_file.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <kselftest_harness.h>

#include "lib/work.h"

#define SIGNAL DRM_VNPU_SYNC_SIGNAL

#define try_sync(client, ...) try_syncs(client, &(struct drm_vnpu_sync){ __VA_ARGS__ }, 1)
#define try_depend(client, ...) \
	try_dependencies(client, (client)->context, &(struct drm_vnpu_dependency){ __VA_ARGS__ }, 1)

/* Submits an empty job to the client's own context. */
static int try_syncs(struct client *client, struct drm_vnpu_sync *syncs, __u32 count)
{
	struct drm_vnpu_job job = { client->context, .syncs = ARRAY_OF(syncs, count) };

	return try_submit(client->fd, &job, 1);
}

static int try_dependencies(struct client *client, __u32 context,
			    struct drm_vnpu_dependency *dependencies, __u32 count)
{
	struct drm_vnpu_job job = { context, .dependencies = ARRAY_OF(dependencies, count) };

	return try_submit(client->fd, &job, 1);
}

/* Submits a job that signals @sync, and holds the copy engine until its gate is opened. */
static struct gate *signal_later(struct client *client, __u32 context, struct drm_vnpu_sync *sync)
{
	struct commands list = {};
	struct gate *gate = cmd_gate(&list, client);
	struct drm_vnpu_job job = make_job(client, context, &list);

	sync->flags = SIGNAL;
	job.syncs = ARRAY_OF(sync, 1);
	submit(client->fd, job);
	sync->flags = 0;
	return gate;
}

/* Submits a job that fails once its gate is opened. */
static struct gate *fail_later(struct client *client, __u32 context, int *fence)
{
	struct commands list = {};
	struct gate *gate = cmd_gate(&list, client);

	cmd_invalid(&list);
	*fence = submit_fenced(client->fd, make_job(client, context, &list));
	return gate;
}

static int next_descriptor(void)
{
	int fd = dup(STDERR_FILENO);

	close(fd);
	return fd;
}

FIXTURE(kind) {
	struct client client;
	struct drm_vnpu_sync sync;
};

FIXTURE_VARIANT(kind) {
	__u32 kind;
	__u64 point;
};

FIXTURE_VARIANT_ADD(kind, binary) { DRM_VNPU_SYNC_BINARY };
FIXTURE_VARIANT_ADD(kind, timeline) { DRM_VNPU_SYNC_TIMELINE, 1ULL << 40 };
FIXTURE_VARIANT_ADD(kind, sync_file) { DRM_VNPU_SYNC_FILE };

FIXTURE_SETUP(kind)
{
	self->client = open_client();
	self->sync = (struct drm_vnpu_sync){ variant->kind, .point = variant->point };
	if (variant->kind != DRM_VNPU_SYNC_FILE)
		self->sync.handle = create_syncobj(self->client.fd, 0);
}

FIXTURE_TEARDOWN(kind) {}

TEST_F(kind, holds_a_job_back_and_the_ones_behind_it)
{
	struct client *client = &self->client;
	struct gate *gate = signal_later(client, copy_context(client), &self->sync);

	ASSERT_EQ(0, try_syncs(client, &self->sync, 1));
	ASSERT_EQ(2, submit_list(client, client->context, NULL));
	EXPECT_TRUE(stays_pending(client->fd, client->context, 1));
	/* A job that waits takes no slot. */
	EXPECT_TRUE(context_works(client, compute_context(client, DRM_VNPU_PRIORITY_LOW)));
	EXPECT_EQ(0, query_context(client->fd, client->context).ended);
	open_gate(gate);
	EXPECT_EQ(0, try_wait(client->fd, client->context, 2));
}

TEST_F(kind, orders_two_jobs_of_one_submit)
{
	struct client *client = &self->client;
	struct drm_vnpu_sync signal = self->sync;
	struct commands list = {};
	struct gate *gate = cmd_gate(&list, client);
	struct drm_vnpu_job jobs[] = {
		make_job(client, copy_context(client), &list),
		{ client->context, .syncs = ARRAY_OF(&self->sync, 1) },
	};

	signal.flags = SIGNAL;
	jobs[0].syncs = ARRAY_OF(&signal, 1);
	if (variant->kind == DRM_VNPU_SYNC_FILE) {
		/* A sync_file does not exist until the submit has succeeded. */
		self->sync.handle = next_descriptor();
		EXPECT_EQ(-EINVAL, try_submit(client->fd, jobs, 2));
		EXPECT_EQ(self->sync.handle, next_descriptor());
		return;
	}
	ASSERT_EQ(0, try_submit(client->fd, jobs, 2));
	EXPECT_TRUE(stays_pending(client->fd, client->context, 1));
	EXPECT_EQ(-ETIME, try_wait_syncobj(client->fd, signal.handle, signal.point, 0));
	open_gate(gate);
	EXPECT_EQ(0, try_wait_syncobj(client->fd, signal.handle, signal.point, PATIENCE));
	EXPECT_EQ(0, try_wait(client->fd, client->context, 1));
}

TEST(a_job_waits_for_a_syncobj_before_it_replaces_the_fence)
{
	struct client client = open_client();
	__u32 syncobj = create_syncobj(client.fd, 0);
	struct drm_vnpu_sync both[] = {
		{ DRM_VNPU_SYNC_BINARY, SIGNAL, syncobj },
		{ DRM_VNPU_SYNC_BINARY, 0, syncobj },
	};
	struct gate *gate = signal_later(&client, copy_context(&client), &both[1]);

	ASSERT_EQ(0, try_syncs(&client, both, 2));
	EXPECT_TRUE(stays_pending(client.fd, client.context, 1));
	open_gate(gate);
	EXPECT_EQ(0, try_wait_syncobj(client.fd, syncobj, 0, PATIENCE));
	EXPECT_EQ(1, query_context(client.fd, client.context).ended);
}

TEST(a_timeline_wait_needs_its_point_and_no_later_one)
{
	struct client client = open_client();
	__u32 timeline = create_syncobj(client.fd, 0), copy = copy_context(&client);
	struct drm_vnpu_sync ten = { DRM_VNPU_SYNC_TIMELINE, 0, timeline, .point = 10 };
	struct drm_vnpu_sync twenty = { DRM_VNPU_SYNC_TIMELINE, 0, timeline, .point = 20 };
	struct gate *first = signal_later(&client, copy, &ten);
	struct gate *second = signal_later(&client, copy, &twenty);

	ASSERT_EQ(0, try_syncs(&client, &ten, 1));
	ASSERT_EQ(0, try_sync(&client, DRM_VNPU_SYNC_TIMELINE, 0, timeline, .point = 11));
	EXPECT_EQ(-EINVAL, try_sync(&client, DRM_VNPU_SYNC_TIMELINE, 0, timeline, .point = 21));
	open_gate(first);
	EXPECT_EQ(0, try_wait(client.fd, client.context, 1));
	EXPECT_TRUE(stays_pending(client.fd, client.context, 2));
	open_gate(second);
	EXPECT_EQ(0, try_wait(client.fd, client.context, 2));

	/* Points that have passed are gone from the chain, and still count. */
	ASSERT_EQ(0, try_syncs(&client, &ten, 1));
	EXPECT_EQ(0, try_wait(client.fd, client.context, 3));
}

TEST(a_merged_sync_file_orders_work_across_files_and_hides_failure)
{
	struct client a = open_client(), b = open_client(), waiter = open_client();
	struct held held = submit_held(&a, a.context);
	struct sync_merge_data merge = {};
	struct gate *failing = fail_later(&b, copy_context(&b), &merge.fd2);

	EXPECT_EQ(FD_CLOEXEC, fcntl(held.fence, F_GETFD));
	ASSERT_EQ(0, try_ioctl(held.fence, SYNC_IOC_MERGE, &merge));
	ASSERT_EQ(0, try_sync(&waiter, DRM_VNPU_SYNC_FILE, 0, merge.fence));
	EXPECT_EQ(1, release(held));
	EXPECT_TRUE(stays_pending(waiter.fd, waiter.context, 1));
	open_gate(failing);
	EXPECT_EQ(-EINVAL, await_fence(merge.fd2));
	EXPECT_EQ(0, try_wait(waiter.fd, waiter.context, 1));
}

static int open_vgem(void)
{
	char node[64];
	glob_t found;

	MUST(run_command("modprobe vgem"));
	MUST(glob("/sys/bus/*/devices/vgem/drm/card*", 0, NULL, &found) == 0);
	snprintf(node, sizeof(node), "/dev/dri%s", strrchr(found.gl_pathv[0], '/'));
	return open(node, O_RDWR);
}

TEST(a_job_waits_for_another_drivers_fence)
{
	struct drm_mode_create_dumb buffer = { .width = 32, .height = 32, .bpp = 32 };
	struct drm_vgem_fence_attach attach = { .flags = VGEM_FENCE_WRITE };
	struct dma_buf_export_sync_file fence = { .flags = DMA_BUF_SYNC_READ };
	struct drm_vgem_fence_signal signal = {};
	struct drm_prime_handle prime = {};
	int vgem = open_vgem();
	struct client client = open_client(), leaver = open_client();

	ASSERT_EQ(0, try_ioctl(vgem, DRM_IOCTL_MODE_CREATE_DUMB, &buffer));
	attach.handle = buffer.handle;
	prime.handle = buffer.handle;
	ASSERT_EQ(0, try_ioctl(vgem, DRM_IOCTL_PRIME_HANDLE_TO_FD, &prime));
	ASSERT_EQ(0, try_ioctl(vgem, DRM_IOCTL_VGEM_FENCE_ATTACH, &attach));
	ASSERT_EQ(0, try_ioctl(prime.fd, DMA_BUF_IOCTL_EXPORT_SYNC_FILE, &fence));

	ASSERT_EQ(0, try_sync(&client, DRM_VNPU_SYNC_FILE, 0, fence.fd));
	/* This one is gone by the time that the fence signals. */
	ASSERT_EQ(0, try_sync(&leaver, DRM_VNPU_SYNC_FILE, 0, fence.fd));
	close_client(&leaver);
	EXPECT_TRUE(stays_pending(client.fd, client.context, 1));
	signal.fence = attach.out_fence;
	ASSERT_EQ(0, try_ioctl(vgem, DRM_IOCTL_VGEM_FENCE_SIGNAL, &signal));
	EXPECT_EQ(0, try_wait(client.fd, client.context, 1));
}

TEST(an_eventfd_counts_jobs_that_succeed_or_fail)
{
	struct client client = open_client();
	int events = eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK), fence;
	struct drm_vnpu_sync sync = { DRM_VNPU_SYNC_EVENTFD, .handle = events };
	struct gate *good = signal_later(&client, client.context, &sync);
	struct gate *bad = fail_later(&client, client.context, &fence);
	eventfd_t count;

	ASSERT_EQ(0, try_sync(&client, DRM_VNPU_SYNC_EVENTFD, SIGNAL, events));
	EXPECT_EQ(-1, eventfd_read(events, &count));
	open_gate(good);
	EXPECT_TRUE(eventually(eventfd_read(events, &count) == 0));
	EXPECT_EQ(-1, eventfd_read(events, &count));
	open_gate(bad);
	EXPECT_TRUE(eventually(eventfd_read(events, &count) == 0));
	EXPECT_EQ(3, query_context(client.fd, client.context).ended);
}

TEST(bad_syncs_are_refused)
{
	struct client client = open_client(), stranger = open_client(), *c = &client;
	__u32 done = create_syncobj(c->fd, DRM_SYNCOBJ_CREATE_SIGNALED);
	__u32 empty = create_syncobj(c->fd, 0);
	struct drm_syncobj_destroy stale = { create_syncobj(c->fd, DRM_SYNCOBJ_CREATE_SIGNALED) };
	int events = eventfd(0, 0), fence = submit_held(&stranger, stranger.context).fence;
	struct drm_vnpu_sync good = { DRM_VNPU_SYNC_BINARY, 0, done };
	struct drm_vnpu_job narrow = { c->context, .syncs = { 8, 1, to_user_pointer(&good) } };

	ASSERT_EQ(0, try_ioctl(c->fd, DRM_IOCTL_SYNCOBJ_DESTROY, &stale));
	for (__u32 flags = 0; flags <= SIGNAL; flags++) {
		EXPECT_EQ(-EINVAL, try_sync(c, 0x1000, flags, done));
		EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_BINARY, flags | 1U << 31, done));
		EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_BINARY, flags, done, .pad = 1));
		EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_BINARY, flags, done, .point = 1));
		EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_TIMELINE, flags, done, .point = 0));
		EXPECT_EQ(-ENOENT, try_sync(c, DRM_VNPU_SYNC_BINARY, flags, 0));
		EXPECT_EQ(-ENOENT, try_sync(c, DRM_VNPU_SYNC_BINARY, flags, stale.handle));
		EXPECT_EQ(-ENOENT, try_sync(c, DRM_VNPU_SYNC_TIMELINE, flags, ~0U, .point = 1));
		EXPECT_EQ(-ENOENT, try_sync(&stranger, DRM_VNPU_SYNC_BINARY, flags, done));
		EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_EVENTFD, flags, fence));
		EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_EVENTFD, flags, ~0U));
	}
	EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_BINARY, 0, empty));
	EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_TIMELINE, 0, empty, .point = 1));
	EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_FILE, 0, events));
	EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_FILE, 0, ~0U));
	EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_FILE, 0, fence, .point = 1));
	EXPECT_EQ(-EINVAL, try_sync(c, DRM_VNPU_SYNC_EVENTFD, 0, events));
	EXPECT_EQ(-EINVAL, try_submit(c->fd, &narrow, 1));
	EXPECT_EQ(-EFAULT, try_syncs(c, bad_pointer(), 1));
	EXPECT_EQ(-E2BIG, try_syncs(c, &good, ~0U));
	EXPECT_EQ(0, query_context(c->fd, c->context).submitted);
}

TEST(a_submit_that_runs_out_of_descriptors_keeps_none)
{
	struct client client = open_client();
	struct drm_vnpu_sync out[] = {
		{ DRM_VNPU_SYNC_FILE, SIGNAL }, { DRM_VNPU_SYNC_FILE, SIGNAL },
	};
	int next = next_descriptor();

	ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &(struct rlimit){ next + 1, next + 1 }));
	EXPECT_EQ(-EMFILE, try_syncs(&client, out, 2));
	EXPECT_EQ(next, next_descriptor());
	EXPECT_EQ(0, query_context(client.fd, client.context).submitted);
}

TEST(limits_on_syncs_and_dependencies_cover_a_whole_submit)
{
	struct client client = open_client();
	struct drm_vnpu_limits limits = query_limits(client.fd);
	__u32 done = create_syncobj(client.fd, DRM_SYNCOBJ_CREATE_SIGNALED);
	__u64 seqno = submit_list(&client, client.context, NULL);
	struct drm_vnpu_sync *syncs = calloc(limits.syncs, sizeof(*syncs));
	struct drm_vnpu_dependency *needs = calloc(limits.dependencies, sizeof(*needs));
	struct drm_vnpu_job jobs[] = { {
		client.context,
		.syncs = ARRAY_OF(syncs, limits.syncs),
		.dependencies = ARRAY_OF(needs, limits.dependencies),
	}, { client.context } };

	for (int i = 0; i < limits.syncs; i++)
		syncs[i].handle = done;
	for (int i = 0; i < limits.dependencies; i++)
		needs[i] = (struct drm_vnpu_dependency){ client.context, .seqno = seqno };
	ASSERT_EQ(0, try_submit(client.fd, jobs, 2));
	EXPECT_EQ(0, try_wait(client.fd, client.context, jobs[1].seqno));

	jobs[1].syncs = ARRAY_OF(syncs, 1);
	EXPECT_EQ(-E2BIG, try_submit(client.fd, jobs, 2));
	jobs[1].syncs.count = 0;
	jobs[1].dependencies = ARRAY_OF(needs, 1);
	EXPECT_EQ(-E2BIG, try_submit(client.fd, jobs, 2));
}

TEST(a_dependency_holds_a_job_back)
{
	struct client client = open_client();
	__u32 copy = copy_context(&client);
	struct held first = submit_held(&client, copy), second = submit_held(&client, copy);

	ASSERT_EQ(0, try_depend(&client, copy, .seqno = first.seqno));
	ASSERT_EQ(0, try_depend(&client, copy, .seqno = second.seqno));
	EXPECT_TRUE(stays_pending(client.fd, client.context, 1));
	open_gate(first.gate);
	EXPECT_EQ(0, try_wait(client.fd, client.context, 1));
	EXPECT_TRUE(stays_pending(client.fd, client.context, 2));
	open_gate(second.gate);
	EXPECT_EQ(0, try_wait(client.fd, client.context, 2));
}

TEST(failure_passes_along_dependencies)
{
	struct client client = open_client();
	__u32 guilty = copy_context(&client), middle = copy_context(&client);
	__u32 late = copy_context(&client), spared = copy_context(&client);
	struct drm_vnpu_dependency good = { guilty, .seqno = 1 }, bad = { guilty, .seqno = 2 };
	struct drm_vnpu_dependency indirect = { middle, .seqno = 1 };
	struct commands list = {};
	struct gate *unreached = cmd_gate(&list, &client), *gate;
	struct drm_vnpu_job job = make_job(&client, client.context, &list);
	struct drm_vnpu_context_query seen;
	int guilty_fence, fence;

	submit_list(&client, guilty, NULL);
	gate = fail_later(&client, guilty, &guilty_fence);
	ASSERT_EQ(0, try_dependencies(&client, middle, &bad, 1));
	job.dependencies = ARRAY_OF(&indirect, 1);
	fence = submit_fenced(client.fd, job);
	open_gate(gate);

	EXPECT_EQ(-ECANCELED, await_fence(fence));
	EXPECT_FALSE(unreached->reached);
	seen = query_context(client.fd, client.context);
	EXPECT_EQ(DRM_VNPU_CONTEXT_INNOCENT, seen.state);
	EXPECT_EQ(DRM_VNPU_CAUSE_DEPENDENCY, seen.cause);
	EXPECT_EQ(1, seen.first_failed);

	/* The same holds for jobs that had ended before they were named. */
	ASSERT_EQ(0, try_dependencies(&client, late, &bad, 1));
	EXPECT_EQ(-ECANCELED, try_wait(client.fd, late, 1));
	ASSERT_EQ(0, try_dependencies(&client, spared, &good, 1));
	EXPECT_EQ(0, try_wait(client.fd, spared, 1));
}

TEST(a_failed_dependency_spares_the_jobs_ahead)
{
	struct client client = open_client();
	struct held ahead = hold_engine(&client, client.context);
	struct held needed = submit_held(&client, copy_context(&client));

	ASSERT_EQ(0, try_depend(&client, needed.context, .seqno = needed.seqno));
	ASSERT_EQ(0, try_destroy_context(client.fd, needed.context));
	EXPECT_EQ(-ECANCELED, await_fence(needed.fence));
	EXPECT_TRUE(stays_pending(client.fd, ahead.context, ahead.seqno));
	EXPECT_EQ(1, release(ahead));
	EXPECT_EQ(-ECANCELED, try_wait(client.fd, client.context, 2));
	EXPECT_EQ(2, query_context(client.fd, client.context).first_failed);
}

TEST(bad_dependencies_are_refused)
{
	struct client client = open_client(), stranger = open_client();
	__u32 copy = copy_context(&client), stale = copy_context(&client);
	struct drm_vnpu_dependency later = { copy, .seqno = 2 };
	struct drm_vnpu_job backwards[] = {
		{ client.context, .dependencies = ARRAY_OF(&later, 1) }, { copy },
	};

	submit_list(&client, copy, NULL);
	submit_list(&client, stale, NULL);
	ASSERT_EQ(0, try_destroy_context(client.fd, stale));
	EXPECT_EQ(-EINVAL, try_depend(&client, copy, .pad = 1, .seqno = 1));
	EXPECT_EQ(-EINVAL, try_depend(&client, copy, .seqno = 0));
	EXPECT_EQ(-EINVAL, try_depend(&client, copy, .seqno = 2));
	EXPECT_EQ(-EINVAL, try_depend(&client, copy, .seqno = ~0ULL));
	EXPECT_EQ(-EINVAL, try_depend(&client, client.context, .seqno = 1));
	EXPECT_EQ(-EINVAL, try_submit(client.fd, backwards, 2));
	EXPECT_EQ(-ENOENT, try_depend(&client, 0, .seqno = 1));
	EXPECT_EQ(-ENOENT, try_depend(&client, stale, .seqno = 1));
	EXPECT_EQ(-ENOENT, try_depend(&stranger, copy, .seqno = 1));
	EXPECT_EQ(-EFAULT, try_dependencies(&client, client.context, bad_pointer(), 1));
	EXPECT_EQ(-E2BIG, try_dependencies(&client, client.context, &later, ~0U));
	EXPECT_EQ(0, query_context(client.fd, client.context).submitted);
}

TEST_HARNESS_MAIN
