// SPDX-License-Identifier: GPL-2.0
/* Binds that wait in a queue, ordered by syncobjs. */

#include <kselftest_harness.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/time.h>

#include "lib/memory.h"

/* A job that holds at its gate, and signals the syncobj `held` when it ends. */
FIXTURE(queue) {
	struct client client;
	struct buffer buffer;
	struct gate *gate;
	__u32 held;
};

FIXTURE_SETUP(queue)
{
	struct client *client = &self->client;
	struct drm_vnpu_sync out = { .flags = DRM_VNPU_SYNC_SIGNAL };
	struct commands list = {};
	struct drm_vnpu_job job;

	*client = open_client();
	self->buffer = create_buffer(client->fd, 4 * MIB, 0, 0);
	stamp(self->buffer.cpu, self->buffer.size, 1);
	self->gate = cmd_gate(&list, client);
	out.handle = self->held = create_syncobj(client->fd, 0);
	job = make_job(client, create_context(client, DRM_VNPU_ENGINE_COPY, 0), &list);
	job.syncs = ARRAY_OF(&out, 1);
	submit(client->fd, job);
	await_gate(self->gate);
}

FIXTURE_TEARDOWN(queue)
{
}

static int try_queue(struct client *client, __u32 queue, struct drm_vnpu_bind_op op,
		     struct drm_vnpu_sync *syncs, __u32 count)
{
	struct drm_vnpu_vm_bind args = {
		.vm = client->vm,
		.flags = DRM_VNPU_BIND_ASYNC,
		.ops = ARRAY_OF(&op, 1),
		.syncs = ARRAY_OF(syncs, count),
		.queue = queue,
	};

	return try_ioctl(client->fd, DRM_IOCTL_VNPU_VM_BIND, &args);
}

/* Queues @op behind the syncobj @after, if that is not zero, and returns a sync_file. */
static int queue_op(struct client *client, __u32 queue, struct drm_vnpu_bind_op op, __u32 after)
{
	struct drm_vnpu_sync syncs[] = {
		{ DRM_VNPU_SYNC_FILE, DRM_VNPU_SYNC_SIGNAL },
		{ DRM_VNPU_SYNC_BINARY, 0, after },
	};

	MUST(try_queue(client, queue, op, syncs, after ? 2 : 1) == 0);
	return syncs[0].handle;
}

TEST_F(queue, a_bind_waits_for_a_job_and_a_job_for_the_bind)
{
	struct client *client = &self->client;
	__u32 timeline = create_syncobj(client->fd, 0);
	struct drm_vnpu_sync syncs[] = {
		{ DRM_VNPU_SYNC_BINARY, 0, self->held },
		{ DRM_VNPU_SYNC_TIMELINE, DRM_VNPU_SYNC_SIGNAL, timeline, .point = 5 },
	};
	struct drm_vnpu_sync bound = { DRM_VNPU_SYNC_TIMELINE, 0, timeline, .point = 5 };
	__u64 *value = allocate(client, sizeof(*value)), seqno;
	struct commands list = {};
	struct drm_vnpu_job job;

	ASSERT_EQ(0, try_queue(client, 0, map_op(self->buffer.handle, FAR, MIB, PAGE), syncs, 2));
	close_buffer(client->fd, self->buffer);
	cmd_copy(&list, address_of(value), FAR, sizeof(*value));
	job = make_job(client, client->context, &list);
	job.syncs = ARRAY_OF(&bound, 1);
	seqno = submit(client->fd, job);
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(client, FAR));
	open_gate(self->gate);
	EXPECT_EQ(0, try_wait(client->fd, client->context, seqno));
	EXPECT_EQ(1 + PAGE, *value);
}

/* The unbind cuts a large page that does not exist yet when it is queued. */
TEST_F(queue, binds_keep_their_order_and_queues_are_independent)
{
	struct client *client = &self->client;
	int map = queue_op(client, 0, map_op(self->buffer.handle, FAR, 4 * MIB, 0), self->held);
	int unmap = queue_op(client, 0, unmap_op(FAR + MIB, PAGE), 0);

	EXPECT_EQ(1, await_fence(queue_op(client, 1, sparse_op(FAR, 2 * MIB), 0)));
	EXPECT_EQ(0, device_read(client, FAR));
	EXPECT_EQ(0, fence_status(map));
	EXPECT_EQ(0, fence_status(unmap));
	open_gate(self->gate);
	EXPECT_EQ(1, await_fence(unmap));
	EXPECT_EQ(1, fence_status(map));
	EXPECT_EQ(1 + MIB + PAGE, device_read(client, FAR + MIB + PAGE));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(client, FAR + MIB));
}

/* A buffer that is purged, and that no job can reach. */
static __u32 purged_buffer(int fd)
{
	struct buffer buffer = create_buffer(fd, MIB, 0, 0);

	stamp(buffer.cpu, MIB, 1);
	purge(fd, buffer.handle);
	return buffer.handle;
}

TEST_F(queue, a_purged_buffer_that_is_needed_before_its_bind_runs_is_mapped)
{
	struct client *client = &self->client;
	__u32 handle = purged_buffer(client->fd);
	int bind = queue_op(client, 0, map_op(handle, FAR, MIB, 0), self->held);

	ASSERT_EQ(0, try_advise(client->fd, handle, DRM_VNPU_ADVICE_NEEDED));
	/* This submit finds the buffer evicted, and nowhere to map it yet. */
	ASSERT_TRUE(context_works(client, client->context));
	open_gate(self->gate);
	ASSERT_EQ(1, await_fence(bind));
	EXPECT_EQ(0, device_read(client, FAR + PAGE));
}

TEST_F(queue, a_purged_buffer_is_out_of_reach_until_it_is_needed)
{
	struct client *client = &self->client;
	__u32 handle = purged_buffer(client->fd);

	ASSERT_EQ(1, await_fence(queue_op(client, 0, map_op(handle, FAR, MIB, 0), 0)));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(client, FAR));
	ASSERT_EQ(0, try_advise(client->fd, handle, DRM_VNPU_ADVICE_NEEDED));
	EXPECT_EQ(0, device_read(client, FAR + PAGE));
}

static void on_alarm(int number)
{
	(void)number;
}

TEST_F(queue, a_plain_bind_waits_for_its_queue_until_a_signal_comes)
{
	const struct itimerval often = { { .tv_usec = 20000 }, { .tv_usec = 20000 } }, never = {};
	struct client *client = &self->client;
	struct drm_vnpu_bind_op op = sparse_op(FAR, PAGE);
	struct drm_vnpu_vm_bind args = { client->vm, 0, ARRAY_OF(&op, 1) };

	queue_op(client, 0, map_op(self->buffer.handle, FAR, PAGE, 0), self->held);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	EXPECT_EQ(EINTR, ioctl(client->fd, DRM_IOCTL_VNPU_VM_BIND, &args) ? errno : 0);
	setitimer(ITIMER_REAL, &never, NULL);
	open_gate(self->gate);
	ASSERT_EQ(0, try_op(client, op));
	EXPECT_EQ(0, device_read(client, FAR));
}

TEST_F(queue, destroying_the_vm_cancels_what_waits)
{
	struct client other = client_from(self->client.fd, 0);
	int first = queue_op(&other, 0, map_op(self->buffer.handle, FAR, MIB, 0), self->held);
	int second = queue_op(&other, 0, unmap_op(FAR, PAGE), 0);
	__u64 used = query_memory(other.fd).system.used;

	close_buffer(other.fd, self->buffer);
	ASSERT_EQ(0, try_destroy_vm(other.fd, other.vm));
	EXPECT_EQ(-ECANCELED, fence_status(first));
	EXPECT_EQ(-ECANCELED, fence_status(second));
	EXPECT_EQ(used - self->buffer.size, query_memory(other.fd).system.used);
}

TEST_F(queue, a_refused_bind_signals_nothing)
{
	struct client *client = &self->client;
	__u32 empty = create_syncobj(client->fd, 0);
	struct drm_vnpu_sync syncs[] = {
		{ DRM_VNPU_SYNC_BINARY, DRM_VNPU_SYNC_SIGNAL, empty },
		{ DRM_VNPU_SYNC_BINARY, 0, empty + 1 },
	};
	struct drm_vnpu_sync event = { DRM_VNPU_SYNC_EVENTFD, DRM_VNPU_SYNC_SIGNAL, eventfd(0, 0) };

	EXPECT_EQ(-ENOENT, try_queue(client, 0, sparse_op(FAR, PAGE), syncs, 2));
	EXPECT_EQ(-EINVAL, try_queue(client, 0, sparse_op(FAR, 0), syncs, 1));
	EXPECT_EQ(-EINVAL, try_queue(client, 0, sparse_op(FAR, PAGE), &event, 1));
	EXPECT_EQ(-EINVAL, try_wait_syncobj(client->fd, empty, 0, 0));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(client, FAR));
}

TEST_HARNESS_MAIN
