// SPDX-License-Identifier: GPL-2.0
/* VMs, and what binding and unbinding do to them. */

#include <kselftest_harness.h>

#include "lib/memory.h"

#define SIZE (4 * MIB)
#define FIRST 0x1000000000ULL
#define OTHER 0x2000000000ULL

/* Two shareable buffers in which each page says where it is from. */
FIXTURE(vm) {
	struct client client;
	struct buffer first, second;
};

FIXTURE_VARIANT(vm) {
	__u32 flags;
};

FIXTURE_VARIANT_ADD(vm, resident) {};

FIXTURE_VARIANT_ADD(vm, faulting) {
	DRM_VNPU_VM_FAULTING
};

FIXTURE_SETUP(vm)
{
	self->client = client_from(open_device(), variant->flags);
	self->first = create_buffer(self->client.fd, SIZE, 0, 0);
	self->second = create_buffer(self->client.fd, 16 * PAGE, DRM_VNPU_BUFFER_LOCAL, 0);
	stamp(self->first.cpu, self->first.size, FIRST);
	stamp(self->second.cpu, self->second.size, OTHER);
	bind_buffer(self->client.fd, self->client.vm, self->first, FAR, 0);
}

FIXTURE_TEARDOWN(vm)
{
}

TEST_F(vm, unbinding_part_of_a_large_page_leaves_the_rest)
{
	struct client *client = &self->client;
	const __u64 hole = MIB + PAGE;

	EXPECT_EQ(FIRST + hole, device_read(client, FAR + hole));
	ASSERT_EQ(0, try_op(client, unmap_op(FAR + hole, PAGE)));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(client, FAR + hole));
	EXPECT_EQ(DRM_VNPU_CAUSE_WRITE_UNMAPPED, cause_of_write(client, FAR + hole));
	EXPECT_EQ(FIRST + hole - PAGE, device_read(client, FAR + hole - PAGE));
	EXPECT_EQ(FIRST + hole + PAGE, device_read(client, FAR + hole + PAGE));
	EXPECT_EQ(FIRST + SIZE - PAGE, device_read(client, FAR + SIZE - PAGE));
}

TEST_F(vm, a_batch_is_applied_in_order_and_replaces)
{
	struct client *client = &self->client;
	const __u64 at = FAR + 2 * MIB - 2 * PAGE;
	const struct drm_vnpu_bind_op ops[] = {
		map_op(self->second.handle, at, 8 * PAGE, PAGE),
		unmap_op(at + PAGE, 2 * PAGE),
		map_op(self->first.handle, at + 2 * PAGE, 2 * PAGE, 0),
	};

	EXPECT_EQ(FIRST + at - FAR, device_read(client, at));
	ASSERT_EQ(0, try_bind(client->fd, client->vm, ops, ARRAY_SIZE(ops)));
	EXPECT_EQ(OTHER + PAGE, device_read(client, at));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(client, at + PAGE));
	EXPECT_EQ(FIRST + PAGE, device_read(client, at + 3 * PAGE));
	EXPECT_EQ(OTHER + 5 * PAGE, device_read(client, at + 4 * PAGE));
	EXPECT_EQ(FIRST + at - FAR + 8 * PAGE, device_read(client, at + 8 * PAGE));
}

TEST_F(vm, a_batch_with_one_bad_operation_changes_nothing)
{
	struct client *client = &self->client;
	const struct drm_vnpu_bind_op ops[] = {
		unmap_op(FAR, SIZE),
		map_op(self->second.handle, FAR + SIZE, PAGE, 0),
		map_op(self->second.handle, FAR, 17 * PAGE, 0),
	};

	EXPECT_EQ(-EINVAL, try_bind(client->fd, client->vm, ops, ARRAY_SIZE(ops)));
	EXPECT_EQ(FIRST, device_read(client, FAR));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(client, FAR + SIZE));
}

TEST_F(vm, a_read_only_mapping_stays_so_when_split)
{
	struct client *client = &self->client;

	bind_buffer(client->fd, client->vm, self->first, FAR, DRM_VNPU_BIND_READ_ONLY);
	EXPECT_EQ(FIRST, device_read(client, FAR));
	EXPECT_EQ(DRM_VNPU_CAUSE_WRITE_READ_ONLY, cause_of_write(client, FAR));
	ASSERT_EQ(0, try_op(client, unmap_op(FAR + 3 * MIB, PAGE)));
	EXPECT_EQ(FIRST + SIZE - PAGE, device_read(client, FAR + SIZE - PAGE));
	EXPECT_EQ(DRM_VNPU_CAUSE_WRITE_READ_ONLY, cause_of_write(client, FAR + SIZE - PAGE));
	EXPECT_TRUE(is_stamped(self->first.cpu, SIZE, FIRST));
}

TEST_F(vm, vms_of_one_file_are_apart)
{
	struct client other = client_from(self->client.fd, variant->flags);
	const __u64 top = (1ULL << 48) - PAGE;

	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(&other, FAR));
	ASSERT_EQ(0, try_op(&other, map_op(self->second.handle, FAR, PAGE, 0)));
	ASSERT_EQ(0, try_op(&other, map_op(self->first.handle, top, PAGE, 0)));
	EXPECT_EQ(OTHER, device_read(&other, FAR));
	device_write(&other, top, 42);
	EXPECT_EQ(42, device_read(&self->client, FAR));
}

TEST_F(vm, a_sparse_range_reads_zero_and_drops_writes)
{
	struct client *client = &self->client;
	const __u64 start = FAR + PAGE, size = 4096 * MIB, tile = FAR + 1025 * MIB;

	ASSERT_EQ(0, try_op(client, sparse_op(start, size)));
	ASSERT_EQ(0, try_op(client, map_op(self->second.handle, tile, PAGE, 0)));
	device_fill(client, tile - PAGE, 3 * PAGE, 3);
	device_write(client, start, 3);
	EXPECT_EQ(0, device_read(client, start));
	EXPECT_EQ(0, device_read(client, tile + PAGE));
	EXPECT_EQ(0, device_read(client, start + size - 8));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(client, start + size));
	EXPECT_TRUE(is_filled(self->second.cpu, PAGE, 3));
	EXPECT_TRUE(is_stamped(self->first.cpu, SIZE, FIRST));
}

/* The job has the page in its TLB when it is unbound, so only an invalidation stops the write. */
TEST_F(vm, a_running_job_loses_what_is_unbound)
{
	struct client *client = &self->client;
	struct commands list = {};
	struct gate *gate;
	__u64 seqno;

	cmd_write(&list, FAR, 1);
	gate = cmd_gate(&list, client);
	cmd_write(&list, FAR, 2);
	seqno = submit_list(client, client->context, &list);
	await_gate(gate);
	ASSERT_EQ(0, try_op(client, unmap_op(FAR, SIZE)));
	open_gate(gate);
	EXPECT_EQ(-ECANCELED, try_wait(client->fd, client->context, seqno));
	EXPECT_EQ(DRM_VNPU_CAUSE_WRITE_UNMAPPED, query_context(client->fd, client->context).cause);
	EXPECT_EQ(1, *(__u64 *)self->first.cpu);
}

TEST_F(vm, destroying_it_fails_its_jobs)
{
	struct client *client = &self->client;
	struct commands list = {};
	struct gate *gate = cmd_gate(&list, client);
	__u64 seqno = submit_list(client, client->context, &list);

	await_gate(gate);
	ASSERT_EQ(0, try_destroy_vm(client->fd, client->vm));
	EXPECT_EQ(-ECANCELED, try_wait(client->fd, client->context, seqno));
	EXPECT_EQ(-ENOENT, try_op(client, unmap_op(FAR, PAGE)));
}

TEST(bind_refuses_bad_operations)
{
	struct client client = open_client();
	__u32 own = create_buffer(client.fd, 2 * PAGE, 0, 0).handle;
	__u32 private = create_buffer(client.fd, PAGE, 0, create_vm(client.fd, 0)).handle;
	struct buffer stale = create_buffer(client.fd, PAGE, 0, 0);
	const struct drm_vnpu_bind_op invalid[] = {
		{ DRM_VNPU_BIND_SPARSE + 1, 0, FAR, PAGE },
		{ DRM_VNPU_BIND_MAP, 1 << 1, FAR, PAGE, 0, own },
		{ DRM_VNPU_BIND_MAP, 0, FAR, PAGE, 0, own, .pad = 1 },
		{ DRM_VNPU_BIND_UNMAP, DRM_VNPU_BIND_READ_ONLY, FAR, PAGE },
		{ DRM_VNPU_BIND_UNMAP, 0, FAR, PAGE, .offset = PAGE },
		{ DRM_VNPU_BIND_SPARSE, 0, FAR, PAGE, .buffer = own },
		map_op(own, FAR, 0, 0),
		map_op(own, FAR + 8, PAGE, 0),
		map_op(own, FAR, PAGE + 8, 0),
		map_op(own, FAR, PAGE, 8),
		map_op(own, FAR, PAGE, 2 * PAGE),
		map_op(own, FAR, 2 * PAGE, -PAGE),
		map_op(own, (1ULL << 48) - PAGE, 2 * PAGE, 0),
		map_op(own, -PAGE, 2 * PAGE, 0),
		map_op(private, FAR, PAGE, 0),
		unmap_op(FAR, -PAGE),
		sparse_op(0, query_limits(client.fd).buffer_size + PAGE),
	};
	struct client foreign = open_client();

	for (int i = 0; i < ARRAY_SIZE(invalid); i++) {
		EXPECT_EQ(-EINVAL, try_op(&client, invalid[i]))
			TH_LOG("operation %d", i);
	}
	close_buffer(client.fd, stale);
	EXPECT_EQ(-ENOENT, try_op(&client, map_op(stale.handle, FAR, PAGE, 0)));
	EXPECT_EQ(-ENOENT, try_op(&client, map_op(0, FAR, PAGE, 0)));
	EXPECT_EQ(-ENOENT, try_op(&foreign, map_op(own, FAR, PAGE, 0)));
	EXPECT_EQ(0, try_op(&client, unmap_op(0, 1ULL << 48)));
}

TEST(bind_refuses_bad_arguments)
{
	int fd = open_device();
	struct drm_vnpu_limits limits = query_limits(fd);
	struct {
		struct drm_vnpu_bind_op op;
		__u64 extra;
	} grown = { unmap_op(FAR, PAGE), 1 };
	struct drm_vnpu_sync sync = { .handle = create_syncobj(fd, DRM_SYNCOBJ_CREATE_SIGNALED) };
	const struct drm_vnpu_bind_op vast[] = {
		sparse_op(0, limits.buffer_size), sparse_op(0, PAGE),
	};
	const __u64 op = to_user_pointer(&grown), bad = to_user_pointer(bad_pointer());
	const __u32 vm = create_vm(fd, 0), size = sizeof(grown.op);
	struct {
		int result;
		struct drm_vnpu_vm_bind args;
	} cases[] = {
		{ 0, { vm } },
		{ 0, { vm, 0, { size, 1, op } } },
		{ -ENOENT, { vm + 1 } },
		{ -EINVAL, { vm, 1 << 1 } },
		{ -EINVAL, { vm, .pad = 1 } },
		{ -EINVAL, { vm, .queue = limits.bind_queues } },
		{ -EINVAL, { vm, .syncs = ARRAY_OF(&sync, 1) } },
		{ -EINVAL, { vm, 0, { size - 8, 1, op } } },
		{ -E2BIG, { vm, 0, ARRAY_OF(&grown, 1) } },
		{ -E2BIG, { vm, 0, { size, limits.bind_ops + 1, op } } },
		{ -E2BIG, { vm, 0, ARRAY_OF(vast, 2) } },
		{ -EFAULT, { vm, 0, { size, 1, bad } } },
		{ -EFAULT, { vm, DRM_VNPU_BIND_ASYNC, .syncs = { sizeof(sync), 1, bad } } },
	};

	for (int i = 0; i < ARRAY_SIZE(cases); i++) {
		EXPECT_EQ(cases[i].result, try_ioctl(fd, DRM_IOCTL_VNPU_VM_BIND, &cases[i].args))
			TH_LOG("case %d", i);
	}
	EXPECT_EQ(-ENOENT, try_ioctl(open_device(), DRM_IOCTL_VNPU_VM_BIND, &cases[0].args));
	EXPECT_EQ(-EFAULT, try_ioctl(fd, DRM_IOCTL_VNPU_VM_BIND, bad_pointer()));
}

TEST(create_and_destroy_refuse_bad_arguments)
{
	int fd = open_device();
	struct drm_vnpu_vm_destroy padded = { create_vm(fd, 0), 1 };
	__u32 most = query_limits(fd).vms;

	EXPECT_EQ(-EINVAL, try_create_vm(fd, 1 << 2));
	EXPECT_EQ(-EINVAL, try_create_vm(fd, DRM_VNPU_VM_SVA));
	EXPECT_EQ(-EINVAL, try_ioctl(fd, DRM_IOCTL_VNPU_VM_DESTROY, &padded));
	EXPECT_EQ(-EFAULT, try_ioctl(fd, DRM_IOCTL_VNPU_VM_CREATE, bad_pointer()));
	EXPECT_EQ(-EFAULT, try_ioctl(fd, DRM_IOCTL_VNPU_VM_DESTROY, bad_pointer()));
	EXPECT_EQ(-ENOENT, try_destroy_vm(open_device(), padded.vm));
	EXPECT_EQ(-ENOENT, try_destroy_vm(fd, 0));
	EXPECT_EQ(0, try_destroy_vm(fd, padded.vm));
	EXPECT_EQ(-ENOENT, try_destroy_vm(fd, padded.vm));
	for (__u32 i = 0; i < most; i++)
		create_vm(fd, 0);
	EXPECT_EQ(-ENOSPC, try_create_vm(fd, 0));
}

TEST_HARNESS_MAIN
