// SPDX-License-Identifier: GPL-2.0
/* Contexts: making and destroying them, what they report, and how a failed job bans one. */

#include <linux/capability.h>
#include <kselftest_harness.h>

#include "lib/work.h"

/* No test binds anything here. */
#define UNMAPPED 0x7000
#define READ_ONLY 0x100000

#define try_create(fd, ...) \
	try_ioctl(fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, \
		  &(struct drm_vnpu_context_create){ __VA_ARGS__ })
#define try_query(fd, ...) \
	try_ioctl(fd, DRM_IOCTL_VNPU_CONTEXT_QUERY, \
		  &(struct drm_vnpu_context_query){ __VA_ARGS__ })

TEST(a_new_context_is_active_and_empty)
{
	struct client client = open_client();
	struct drm_vnpu_context_query expected = { .context = client.context }, seen;

	memset(&seen, 0xa5, sizeof(seen));
	seen.context = client.context;
	seen.pad = 0;
	ASSERT_NE(0, client.context);
	ASSERT_EQ(0, try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_QUERY, &seen));
	EXPECT_EQ(0, memcmp(&expected, &seen, sizeof(seen)));
}

TEST(bad_arguments_are_refused)
{
	struct client client = open_client();
	struct drm_vnpu_context_destroy padded = { client.context, .pad = 1 };
	__u32 vm = client.vm;
	int fd = client.fd;

	EXPECT_EQ(0, try_create(fd, vm, .flags = DRM_VNPU_CONTEXT_KERNELS));
	EXPECT_EQ(-EINVAL, try_create(fd, vm, DRM_VNPU_ENGINE_COPY,
				      .flags = DRM_VNPU_CONTEXT_KERNELS));
	EXPECT_EQ(-EINVAL, try_create(fd, vm, .engine = DRM_VNPU_ENGINE_COPY + 1));
	EXPECT_EQ(-EINVAL, try_create(fd, vm, .engine = ~0U));
	EXPECT_EQ(-EINVAL, try_create(fd, vm, .priority = DRM_VNPU_PRIORITY_REALTIME + 1));
	EXPECT_EQ(-EINVAL, try_create(fd, vm, .priority = ~0U));
	EXPECT_EQ(-EINVAL, try_create(fd, vm, .flags = 1U << 31));
	EXPECT_EQ(-EINVAL, try_create(fd, vm, .pad = 1));
	EXPECT_EQ(-EINVAL, try_query(fd, client.context, .pad = 1));
	EXPECT_EQ(-EINVAL, try_ioctl(fd, DRM_IOCTL_VNPU_CONTEXT_DESTROY, &padded));
	EXPECT_TRUE(context_works(&client, client.context));
}

TEST(stale_and_foreign_handles_are_refused)
{
	struct client client = open_client();
	__u32 stale = copy_context(&client), stale_vm = create_vm(client.fd, 0);
	int stranger = open_device();
	const struct {
		int fd;
		__u32 context, vm;
	} cases[] = {
		{ client.fd, 0, 0 },
		{ client.fd, ~0U, ~0U },
		{ client.fd, stale, stale_vm },
		{ stranger, client.context, client.vm },
	};

	ASSERT_EQ(0, try_destroy_context(client.fd, stale));
	ASSERT_EQ(0, try_destroy_vm(client.fd, stale_vm));
	for (int i = 0; i < ARRAY_SIZE(cases); i++) {
		struct drm_vnpu_job job = { .context = cases[i].context };
		int fd = cases[i].fd;

		EXPECT_EQ(-ENOENT, try_create(fd, cases[i].vm));
		EXPECT_EQ(-ENOENT, try_query(fd, job.context));
		EXPECT_EQ(-ENOENT, try_submit(fd, &job, 1));
		EXPECT_EQ(-ENOENT, try_wait(fd, job.context, 1));
		EXPECT_EQ(-ENOENT, try_destroy_context(fd, job.context));
	}
	EXPECT_TRUE(context_works(&client, client.context));
}

TEST(priorities_above_normal_need_cap_sys_nice)
{
	struct client client = open_client();
	int fd = client.fd;

	EXPECT_EQ(0, try_create(fd, client.vm, .priority = DRM_VNPU_PRIORITY_HIGH));
	EXPECT_EQ(0, try_create(fd, client.vm, .priority = DRM_VNPU_PRIORITY_REALTIME));
	drop_capability(CAP_SYS_NICE);
	EXPECT_EQ(0, try_create(fd, client.vm, .priority = DRM_VNPU_PRIORITY_LOW));
	EXPECT_EQ(0, try_create(fd, client.vm, .priority = DRM_VNPU_PRIORITY_NORMAL));
	EXPECT_EQ(-EACCES, try_create(fd, client.vm, .priority = DRM_VNPU_PRIORITY_HIGH));
	EXPECT_EQ(-EACCES, try_create(fd, client.vm, .priority = DRM_VNPU_PRIORITY_REALTIME));
}

TEST(query_counts_what_the_last_job_did)
{
	struct client client = open_client();
	char *from = allocate(&client, 2 * PAGE), *to = allocate(&client, 2 * PAGE);
	struct drm_vnpu_context_query seen;
	struct commands list = {};

	cmd_delay(&list, 2 * MS);
	cmd_copy(&list, address_of(to), address_of(from), 2 * PAGE);
	ASSERT_EQ(0, try_run(&client, client.context, &list));
	ASSERT_EQ(0, try_run(&client, client.context, &list));

	seen = query_context(client.fd, client.context);
	EXPECT_EQ(2, seen.submitted);
	EXPECT_EQ(2, seen.ended);
	EXPECT_EQ(0, seen.first_failed);
	EXPECT_EQ(2, seen.last_job.commands);
	EXPECT_EQ(2 * PAGE, seen.last_job.bytes_read);
	EXPECT_EQ(2 * PAGE, seen.last_job.bytes_written);
	EXPECT_GT(seen.last_job.tlb_misses, 0);
	EXPECT_GE(seen.last_job.engine_ns, 2 * MS);
	EXPECT_GE(seen.engine_ns, seen.last_job.engine_ns + 2 * MS);
	EXPECT_EQ(seen.engine_ns, number_after(read_text("/proc/self/fdinfo/%d", client.fd),
					       "drm-engine-compute:"));
}

TEST(destroying_a_context_cancels_its_jobs)
{
	struct client client = open_client();
	__u32 doomed = compute_context(&client, DRM_VNPU_PRIORITY_NORMAL);
	struct held running = hold_engine(&client, doomed);
	struct held in_slot = submit_held(&client, doomed), queued = submit_held(&client, doomed);

	ASSERT_EQ(0, try_destroy_context(client.fd, doomed));
	EXPECT_EQ(-ECANCELED, await_fence(running.fence));
	EXPECT_EQ(-ECANCELED, await_fence(in_slot.fence));
	EXPECT_EQ(-ECANCELED, await_fence(queued.fence));
	EXPECT_FALSE(in_slot.gate->reached || queued.gate->reached);
	EXPECT_TRUE(context_works(&client, client.context));
}

TEST(destroying_a_vm_fails_the_job_that_runs_in_it)
{
	struct client client = open_client(), other = open_client();
	struct held running = hold_engine(&client, client.context);

	ASSERT_EQ(0, try_destroy_vm(client.fd, client.vm));
	EXPECT_LT(await_fence(running.fence), 0);
	EXPECT_EQ(running.seqno, query_context(client.fd, client.context).first_failed);
	EXPECT_TRUE(context_works(&other, other.context));
}

static void read_unmapped(struct commands *list, __u64 scratch)
{
	cmd_copy(list, scratch, UNMAPPED, 8);
}

static void write_unmapped(struct commands *list, __u64 scratch)
{
	cmd_copy(list, UNMAPPED, scratch, 8);
}

static void write_read_only(struct commands *list, __u64 scratch)
{
	cmd_copy(list, READ_ONLY, scratch, 8);
}

static void unknown_opcode(struct commands *list, __u64 scratch)
{
	cmd_invalid(list);
}

static void truncated(struct commands *list, __u64 scratch)
{
	cmd_fill(list, scratch, 8, 0);
	list->size -= 8;
}

static void arithmetic(struct commands *list, __u64 scratch)
{
	cmd_add(list, scratch, scratch, scratch, 2);
}

FIXTURE(failure) {};
FIXTURE_SETUP(failure) {}
FIXTURE_TEARDOWN(failure) {}

FIXTURE_VARIANT(failure) {
	void (*append)(struct commands *list, __u64 scratch);
	__u32 engine, cause;
	int error;
	__u64 address;
};

FIXTURE_VARIANT_ADD(failure, read_unmapped) {
	read_unmapped, DRM_VNPU_ENGINE_COMPUTE, DRM_VNPU_CAUSE_READ_UNMAPPED, -EFAULT, UNMAPPED,
};

FIXTURE_VARIANT_ADD(failure, write_unmapped) {
	write_unmapped, DRM_VNPU_ENGINE_COPY, DRM_VNPU_CAUSE_WRITE_UNMAPPED, -EFAULT, UNMAPPED,
};

FIXTURE_VARIANT_ADD(failure, write_read_only) {
	write_read_only, DRM_VNPU_ENGINE_COMPUTE, DRM_VNPU_CAUSE_WRITE_READ_ONLY, -EFAULT,
	READ_ONLY,
};

FIXTURE_VARIANT_ADD(failure, unknown_opcode) {
	unknown_opcode, DRM_VNPU_ENGINE_COMPUTE, DRM_VNPU_CAUSE_BAD_COMMAND, -EINVAL,
};

FIXTURE_VARIANT_ADD(failure, truncated_command) {
	truncated, DRM_VNPU_ENGINE_COMPUTE, DRM_VNPU_CAUSE_BAD_COMMAND, -EINVAL,
};

FIXTURE_VARIANT_ADD(failure, arithmetic_on_a_copy_engine) {
	arithmetic, DRM_VNPU_ENGINE_COPY, DRM_VNPU_CAUSE_BAD_COMMAND, -EINVAL,
};

TEST_F(failure, bans_its_context_alone)
{
	struct client client = open_client();
	__u32 guilty = create_context(&client, variant->engine, DRM_VNPU_PRIORITY_NORMAL);
	__u32 sibling = create_context(&client, variant->engine, DRM_VNPU_PRIORITY_NORMAL);
	struct buffer constant = create_buffer(client.fd, PAGE, 0, 0);
	__u64 *scratch = allocate(&client, sizeof(*scratch));
	struct drm_vnpu_context_query seen;
	struct held before, after;
	struct commands list = {};
	struct drm_vnpu_job job;
	int fence;

	*scratch = ~0ULL;
	bind_buffer(client.fd, client.vm, constant, READ_ONLY, DRM_VNPU_BIND_READ_ONLY);
	cmd_nop(&list);
	variant->append(&list, address_of(scratch));
	job = make_job(&client, guilty, &list);

	before = submit_held(&client, guilty);
	fence = submit_fenced(client.fd, job);
	after = submit_held(&client, guilty);
	EXPECT_EQ(1, release(before));
	EXPECT_EQ(variant->error, await_fence(fence));
	EXPECT_EQ(-ECANCELED, await_fence(after.fence));
	EXPECT_FALSE(after.gate->reached);
	EXPECT_EQ(0, *(__u64 *)constant.cpu);

	seen = query_context(client.fd, guilty);
	EXPECT_EQ(DRM_VNPU_CONTEXT_GUILTY, seen.state);
	EXPECT_EQ(variant->cause, seen.cause);
	EXPECT_EQ(variant->address, seen.address);
	EXPECT_EQ(job.commands + 8, seen.command);
	EXPECT_EQ(2, seen.first_failed);
	EXPECT_EQ(3, seen.ended);

	EXPECT_EQ(0, try_wait(client.fd, guilty, 1));
	EXPECT_EQ(-ECANCELED, try_wait(client.fd, guilty, 2));
	EXPECT_EQ(-ECANCELED, try_submit(client.fd, &job, 1));
	EXPECT_TRUE(context_works(&client, sibling));
}

TEST(commands_at_an_unmapped_address_fail)
{
	struct client client = open_client();
	struct drm_vnpu_job job = { client.context, .commands = UNMAPPED, .size = 8 };

	EXPECT_EQ(-EFAULT, await_fence(submit_fenced(client.fd, job)));
	EXPECT_EQ(UNMAPPED, query_context(client.fd, client.context).address);
}

TEST(a_job_cannot_reach_another_clients_memory)
{
	struct client owner = open_client(), other = open_client();
	__u64 *value = allocate(&owner, sizeof(*value));
	struct commands list = {};

	cmd_write(&list, address_of(value), 1);
	ASSERT_EQ(0, try_run(&owner, owner.context, &list));
	*value = 0;
	EXPECT_EQ(-ECANCELED, try_run(&other, other.context, &list));
	EXPECT_EQ(0, *value);
}

TEST_HARNESS_MAIN
