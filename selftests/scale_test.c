// SPDX-License-Identifier: GPL-2.0
/* Thousands of contexts and jobs. These tests are too slow for an emulated debug kernel. */

#include <sys/stat.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/work.h"

#define CGROUP "/sys/fs/cgroup/vnpu_selftest"

TEST(a_file_has_as_many_contexts_as_its_limit)
{
	struct client client = open_client(), other;
	struct drm_vnpu_context_create create = { client.vm };
	__u32 limit = query_limits(client.fd).contexts, last = 0;

	for (__u32 count = 1; count < limit; count++)
		last = copy_context(&client);
	EXPECT_EQ(-ENOSPC, try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &create));
	EXPECT_TRUE(context_works(&client, last));
	other = open_client();
	EXPECT_TRUE(context_works(&other, other.context));
	ASSERT_EQ(0, try_destroy_context(client.fd, last));
	EXPECT_EQ(0, try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &create));
}

TEST(a_file_has_as_many_buffers_as_its_limit)
{
	int fd = open_device(), dma_buf = create_udmabuf(4 * KIB, NULL);
	__u32 limit = query_limits(fd).buffers, handle, last;
	void *page = map_anonymous(4 * KIB);

	/* Pins of one page take the least memory. */
	for (__u32 count = 0; count < limit; count++)
		ASSERT_EQ(0, try_pin(fd, page, 4 * KIB, 0, &last));
	EXPECT_EQ(-ENOSPC, try_pin(fd, page, 4 * KIB, 0, &handle));
	EXPECT_EQ(-ENOSPC, try_create_buffer(fd, query_limits(fd).buffer_size, 0, 0, &handle));
	EXPECT_EQ(-ENOSPC, try_import(fd, dma_buf, &handle));
	EXPECT_EQ(0, try_create_buffer(open_device(), 4 * KIB, 0, 0, &handle));
	ASSERT_EQ(0, try_close_handle(fd, last));
	EXPECT_EQ(0, try_import(fd, dma_buf, &handle));
}

TEST(a_vm_has_as_many_mappings_as_its_limit)
{
	const __u64 size = 12 * KIB;
	struct client client = open_client();
	struct drm_vnpu_limits limits = query_limits(client.fd);
	struct drm_vnpu_bind_op *ops = calloc(limits.bind_ops, sizeof(*ops));

	client.vm = create_vm(client.fd, 0);
	for (__u64 made = 0; made < limits.mappings;) {
		__u32 count = 0;

		while (count < limits.bind_ops && made < limits.mappings)
			ops[count++] = sparse_op(made++ * size, size);
		ASSERT_EQ(0, try_bind(client.fd, client.vm, ops, count));
	}
	EXPECT_EQ(-ENOSPC, try_op(&client, sparse_op(FAR, size)));
	EXPECT_EQ(-ENOSPC, try_op(&client, unmap_op(4 * KIB, 4 * KIB)));

	/* Shortening two mappings makes no room, and removing one does. */
	EXPECT_EQ(0, try_op(&client, unmap_op(2 * size - 4 * KIB, 8 * KIB)));
	EXPECT_EQ(-ENOSPC, try_op(&client, sparse_op(FAR, size)));
	EXPECT_EQ(0, try_op(&client, unmap_op(size, size)));
	EXPECT_EQ(0, try_op(&client, unmap_op(4 * KIB, 4 * KIB)));
	EXPECT_EQ(-ENOSPC, try_op(&client, sparse_op(FAR, size)));
}

TEST(a_vm_has_as_many_queued_bind_operations_as_its_limit)
{
	struct drm_vnpu_sync after = { DRM_VNPU_SYNC_FILE };
	struct drm_vnpu_vm_bind bind = { .flags = DRM_VNPU_BIND_ASYNC };
	struct drm_vnpu_limits limits;
	struct drm_vnpu_bind_op *ops;
	struct client client;
	struct held held;

	use_chip("");
	set_knob("timeout_ms", PATIENCE / MS);
	client = open_client();
	limits = query_limits(client.fd);
	ops = calloc(limits.bind_ops, sizeof(*ops));
	for (__u32 i = 0; i < limits.bind_ops; i++)
		ops[i] = unmap_op(FAR, 2 * MIB);
	held = hold_engine(&client, client.context);
	after.handle = held.fence;
	bind.vm = client.vm;
	bind.syncs = ARRAY_OF(&after, 1);
	for (__u32 left = limits.queued_bind_ops; left; left -= bind.ops.count) {
		bind.ops = ARRAY_OF(ops, left < limits.bind_ops ? left : limits.bind_ops);
		ASSERT_EQ(0, try_ioctl(client.fd, DRM_IOCTL_VNPU_VM_BIND, &bind));
	}
	bind.ops.count = 0;
	bind.queue = 1;
	EXPECT_EQ(-ENOSPC, try_ioctl(client.fd, DRM_IOCTL_VNPU_VM_BIND, &bind));

	/* A bind that is not queued waits for those of queue 0. */
	ASSERT_EQ(1, release(held));
	ASSERT_EQ(0, try_bind(client.fd, client.vm, NULL, 0));
	EXPECT_EQ(0, try_ioctl(client.fd, DRM_IOCTL_VNPU_VM_BIND, &bind));
}

TEST(a_thousand_ready_contexts_all_run)
{
	struct client client = open_client();
	struct tally tally = create_tally(&client, 1);
	struct held start = hold_engine(&client, copy_context(&client));
	struct drm_vnpu_dependency on_start = { start.context, .seqno = start.seqno };
	static struct drm_vnpu_job jobs[1000];
	struct commands list = {};

	cmd_tally(&list, tally);
	for (int i = 0; i < ARRAY_SIZE(jobs); i++) {
		__u32 priority = i % (DRM_VNPU_PRIORITY_REALTIME + 1);

		jobs[i] = make_job(&client, compute_context(&client, priority), &list);
		jobs[i].dependencies = ARRAY_OF(&on_start, 1);
	}
	ASSERT_EQ(0, try_submit(client.fd, jobs, ARRAY_SIZE(jobs)));
	open_gate(start.gate);
	for (int i = 0; i < ARRAY_SIZE(jobs); i++)
		ASSERT_EQ(0, try_wait(client.fd, jobs[i].context, 1));
	EXPECT_TRUE(tally_is(tally, ARRAY_SIZE(jobs)));
}

TEST(the_largest_submit_is_taken)
{
	struct client client = open_client();
	__u32 count = query_limits(client.fd).jobs;
	struct drm_vnpu_job *jobs = calloc(count, sizeof(*jobs));

	for (int i = 0; i < count; i++)
		jobs[i].context = client.context;
	ASSERT_EQ(0, try_submit(client.fd, jobs, count));
	EXPECT_EQ(0, try_wait(client.fd, client.context, count));
}

TEST(a_file_queues_as_many_jobs_as_its_limit)
{
	struct drm_vnpu_job pair[2] = {};
	struct client client, other;
	struct held held;
	__u64 limit;

	use_chip("");
	set_knob("timeout_ms", 2 * PATIENCE / MS);
	client = open_client();
	other = open_client();
	limit = query_limits(client.fd).queued_jobs;
	pair[0].context = client.context;
	pair[1].context = client.context;
	held = hold_engine(&client, copy_context(&client));
	submit_copies(client.fd, (struct drm_vnpu_job){ held.context }, limit - 2);
	EXPECT_EQ(-ENOSPC, try_submit(client.fd, pair, 2));
	EXPECT_TRUE(context_works(&client, client.context));
	submit_copies(client.fd, (struct drm_vnpu_job){ held.context }, 1);
	EXPECT_EQ(-ENOSPC, try_submit(client.fd, pair, 1));
	EXPECT_TRUE(context_works(&other, other.context));

	ASSERT_EQ(0, try_destroy_context(client.fd, held.context));
	EXPECT_TRUE(eventually(try_submit(client.fd, pair, 2) == 0));
}

TEST(each_of_many_waiters_wakes_with_its_own_job_or_leaves)
{
	struct client client = open_client();
	__u32 copy = copy_context(&client), waiters[1000];
	const int count = ARRAY_SIZE(waiters), early = count / 2;
	struct held gates[2];

	for (int i = 0; i < count; i++)
		waiters[i] = compute_context(&client, DRM_VNPU_PRIORITY_NORMAL);
	for (int i = 0; i < ARRAY_SIZE(gates); i++) {
		gates[i] = submit_held(&client, copy);
		submit_copies(client.fd, (struct drm_vnpu_job){ copy }, early - 1);
	}
	/* Waiter i needs job i + 1. They come in a scattered order. */
	for (int turn = 0; turn < count; turn++) {
		int i = turn * 617 % count;
		struct drm_vnpu_dependency on = { copy, .seqno = i + 1 };
		struct drm_vnpu_job job = { waiters[i], .dependencies = ARRAY_OF(&on, 1) };

		ASSERT_EQ(0, try_submit(client.fd, &job, 1));
	}
	for (int i = 1; i < count; i += 2)
		ASSERT_EQ(0, try_destroy_context(client.fd, waiters[i]));
	open_gate(gates[0].gate);
	for (int i = 0; i < early; i += 2)
		ASSERT_EQ(0, try_wait(client.fd, waiters[i], 1));
	EXPECT_TRUE(stays_pending(client.fd, waiters[early], 1));
	open_gate(gates[1].gate);
	for (int i = early; i < count; i += 2)
		ASSERT_EQ(0, try_wait(client.fd, waiters[i], 1));
}

TEST(an_engines_16_bit_entry_numbers_wrap)
{
	struct client client = open_client();
	struct drm_vnpu_job empty = { client.context };

	for (__u64 seqno = 0; seqno <= 0x10000;) {
		seqno = submit_copies(client.fd, empty, 1024);
		ASSERT_EQ(0, try_wait(client.fd, client.context, seqno));
	}
	EXPECT_TRUE(context_works(&client, client.context));
}

TEST(a_chain_of_100000_dependencies_fails_without_recursion)
{
	const __u64 rounds = 50000;
	struct client client;
	struct held head;
	__u32 other;

	use_chip("");
	set_knob("timeout_ms", 2 * PATIENCE / MS);
	client = open_client();
	other = copy_context(&client);
	head = hold_engine(&client, client.context);
	for (__u64 seqno = 1; seqno <= rounds; seqno++) {
		struct drm_vnpu_dependency there = { head.context, .seqno = seqno };
		struct drm_vnpu_dependency back = { other, .seqno = seqno };
		struct drm_vnpu_job pair[] = {
			{ other, .dependencies = ARRAY_OF(&there, 1) },
			{ head.context, .dependencies = ARRAY_OF(&back, 1) },
		};

		ASSERT_EQ(0, try_submit(client.fd, pair, 2));
	}
	ASSERT_EQ(0, try_destroy_context(client.fd, head.context));
	EXPECT_EQ(-ECANCELED, try_wait(client.fd, other, rounds));
	EXPECT_EQ(1, query_context(client.fd, other).first_failed);
}

TEST(closing_a_file_drops_a_chain_of_100000_fences_without_recursion)
{
	struct drm_vnpu_sync links[] = { {}, { .flags = DRM_VNPU_SYNC_SIGNAL } };
	struct drm_vnpu_job pair[2] = {};
	struct client client;
	int last;

	use_chip("");
	set_knob("timeout_ms", 2 * PATIENCE / MS);
	client = open_client();
	links[0].handle = create_syncobj(client.fd, DRM_SYNCOBJ_CREATE_SIGNALED);
	links[1].handle = links[0].handle;
	pair[0].context = hold_engine(&client, client.context).context;
	pair[1].context = copy_context(&client);
	pair[0].syncs = ARRAY_OF(links, 2);
	pair[1].syncs = pair[0].syncs;
	for (int jobs = 0; jobs < 100000; jobs += 2)
		ASSERT_EQ(0, try_submit(client.fd, pair, 2));
	last = submit_fenced(client.fd, (struct drm_vnpu_job){ pair[1].context });
	ASSERT_EQ(0, fence_status(last));
	close_client(&client);
	EXPECT_EQ(-ECANCELED, await_fence(last));
}

static __u64 kernel_memory(void)
{
	return number_after(read_text(CGROUP "/memory.stat"), "\nkernel ");
}

FIXTURE(cgroup) {};

FIXTURE_SETUP(cgroup)
{
	use_chip("");
	ASSERT_EQ(0, write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory"));
	ASSERT_EQ(0, mkdir(CGROUP, 0700));
	ASSERT_EQ(0, write_text(CGROUP "/cgroup.procs", "0"));
}

FIXTURE_TEARDOWN_PARENT(cgroup)
{
	EXPECT_EQ(0, rmdir(CGROUP));
}

TEST_F(cgroup, pays_for_queued_jobs_until_they_end)
{
	/* A job takes far more than this. The rest is room for the error of per-CPU counters. */
	const __u64 jobs = 8192, least = jobs * 64;
	struct client client = open_client();
	__u64 before;

	set_knob("timeout_ms", PATIENCE / MS);
	hold_engine(&client, client.context);
	before = kernel_memory();
	submit_copies(client.fd, make_job(&client, client.context, NULL), jobs);
	EXPECT_TRUE(eventually(kernel_memory() > before + 2 * least));
	ASSERT_EQ(0, try_destroy_context(client.fd, client.context));
	EXPECT_TRUE(eventually(kernel_memory() < before + least));
}

CONTROL_TEST_MAIN
