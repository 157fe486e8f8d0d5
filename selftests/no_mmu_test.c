// SPDX-License-Identifier: GPL-2.0
/* A chip with no MMU, whose one client works in a window of local memory. */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"

#define LOCAL_SIZE (8 * MIB)

/* Binds a buffer from @offset on, and returns the address that it got. */
static __u64 locate(struct client *client, struct buffer buffer, __u64 offset)
{
	struct drm_vnpu_bind_op op = map_op(buffer.handle, 0, buffer.size - offset, offset);

	MUST(try_bind(client->fd, client->vm, &op, 1) == 0);
	return op.address;
}

static int try_run_in_window(struct client *client, const struct commands *list)
{
	struct buffer buffer = create_buffer(client->fd, PAGE, 0, 0);
	struct drm_vnpu_job job = { client->context, 0, locate(client, buffer, 0), list->size };
	int result;

	memcpy(buffer.cpu, list->words, list->size);
	result = try_wait(client->fd, client->context, submit(client->fd, job));
	close_buffer(client->fd, buffer);
	return result;
}

/* Opens the device once the last client's contexts, which end in the background, are gone. */
static struct client take_window(void)
{
	struct drm_vnpu_vm_create args = {};
	struct client client = {};

	use_chip("mmu=none local_mb=8");
	client.fd = open_device();
	MUST(eventually(try_ioctl(client.fd, DRM_IOCTL_VNPU_VM_CREATE, &args) != -EBUSY));
	client.vm = args.vm;
	client.context = create_context(&client, DRM_VNPU_ENGINE_COMPUTE, 0);
	return client;
}

TEST(bind_returns_the_address_that_commands_use)
{
	struct client client = take_window();
	struct buffer from = create_buffer(client.fd, 3 * PAGE, 0, client.vm);
	struct buffer to = create_buffer(client.fd, 2 * PAGE, 0, 0);
	struct commands list = {};

	EXPECT_EQ(0, query_device(client.fd).mmu_levels);
	EXPECT_EQ(DRM_VNPU_PLACE_LOCAL, place_of(client.fd, from.handle));
	stamp(from.cpu, from.size, 1);
	cmd_copy(&list, locate(&client, to, 0), locate(&client, from, PAGE), to.size);
	ASSERT_EQ(0, try_run_in_window(&client, &list));
	EXPECT_TRUE(is_stamped(to.cpu, to.size, 1 + PAGE));

	await_autosuspend();
	stamp(from.cpu, from.size, 2);
	ASSERT_EQ(0, try_run_in_window(&client, &list));
	EXPECT_TRUE(is_stamped(to.cpu, to.size, 2 + PAGE));
}

TEST(one_file_has_the_window_until_its_last_buffer_goes)
{
	struct client client = take_window();
	struct buffer buffer = create_buffer(client.fd, PAGE, 0, 0);
	int other = open_device();
	__u32 handle;

	EXPECT_EQ(-EBUSY, try_create_vm(client.fd, 0));
	EXPECT_EQ(-EBUSY, try_create_vm(other, 0));
	EXPECT_EQ(-EBUSY, try_create_buffer(other, PAGE, 0, 0, &handle));
	EXPECT_EQ(PAGE, query_memory(other).local.used);
	ASSERT_EQ(0, try_destroy_context(client.fd, client.context));
	ASSERT_EQ(0, try_destroy_vm(client.fd, client.vm));
	EXPECT_EQ(-EBUSY, try_create_vm(other, 0));
	close_buffer(client.fd, buffer);
	EXPECT_TRUE(eventually(try_create_vm(other, 0) == 0));
}

TEST(a_monitor_takes_neither_the_window_nor_memory)
{
	struct drm_vnpu_timestamp time;
	struct client client = take_window();
	int monitor = open_device();

	close_client(&client);
	ASSERT_TRUE(eventually(query_memory(monitor).local.used == 0));
	query_device(monitor);
	query_limits(monitor);
	query_statistics(monitor);
	query(monitor, DRM_VNPU_QUERY_TIMESTAMP, &time, sizeof(time));
	EXPECT_EQ(0, query_memory(monitor).local.used + query_memory(monitor).system.used);
	take_window();
}

TEST(the_next_client_finds_nothing_of_the_last)
{
	struct client client = take_window();
	struct buffer secret = create_buffer(client.fd, 2 * MIB, 0, 0), copy;
	struct commands list = {};
	__u64 small, large;

	memset(secret.cpu, 0xff, secret.size);
	close_buffer(client.fd, secret);
	close(client.fd);

	/* The second buffer is aligned to its size, which leaves a gap in the window. */
	client = take_window();
	small = locate(&client, create_buffer(client.fd, 2 * PAGE, 0, 0), 0);
	copy = create_buffer(client.fd, 64 * PAGE, 0, 0);
	large = locate(&client, copy, 0);
	ASSERT_GE(large, small + 64 * PAGE);
	cmd_copy(&list, large, large - 32 * PAGE, 32 * PAGE);
	ASSERT_EQ(0, try_run_in_window(&client, &list));
	EXPECT_TRUE(is_filled(copy.cpu, copy.size, 0));

	list.size = 0;
	cmd_copy(&list, large, MIB, PAGE);
	EXPECT_EQ(-ECANCELED, try_run_in_window(&client, &list));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, query_context(client.fd, client.context).cause);
}

TEST(full_memory_gives_enospc)
{
	struct client client = take_window();
	__u32 first, second;

	ASSERT_EQ(0, try_create_buffer(client.fd, LOCAL_SIZE - MIB, 0, 0, &first));
	EXPECT_EQ(-ENOSPC, try_create_buffer(client.fd, 2 * MIB, 0, 0, &second));
	EXPECT_EQ(0, try_create_buffer(client.fd, MIB, 0, 0, &second));
	EXPECT_EQ(DRM_VNPU_PLACE_LOCAL, place_of(client.fd, first));
}

TEST(what_needs_an_mmu_is_refused)
{
	struct client client = take_window();
	__u32 buffer = create_buffer(client.fd, PAGE, 0, 0).handle, handle;
	struct drm_vnpu_bind_op read_only = map_op(buffer, 0, PAGE, 0);

	read_only.flags = DRM_VNPU_BIND_READ_ONLY;
	EXPECT_EQ(-EOPNOTSUPP, try_import(client.fd, create_udmabuf(PAGE, NULL), &handle));
	EXPECT_EQ(-EOPNOTSUPP, try_export(client.fd, buffer));
	EXPECT_EQ(-EOPNOTSUPP, try_pin(client.fd, map_anonymous(PAGE), PAGE, 0, &handle));
	EXPECT_EQ(-EOPNOTSUPP, try_advise(client.fd, buffer, DRM_VNPU_ADVICE_PURGEABLE));
	EXPECT_EQ(-EOPNOTSUPP, try_create_vm(client.fd, DRM_VNPU_VM_FAULTING));
	EXPECT_EQ(-EOPNOTSUPP, try_op(&client, sparse_op(0, PAGE)));
	EXPECT_EQ(-EOPNOTSUPP, try_op(&client, read_only));
	EXPECT_EQ(-EINVAL, try_op(&client, map_op(buffer, PAGE, PAGE, 0)));
}

CONTROL_TEST_MAIN
