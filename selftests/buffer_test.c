// SPDX-License-Identifier: GPL-2.0
/* Making buffers, mapping them, and what they cost. */

#include <kselftest_harness.h>
#include <limits.h>
#include <sys/resource.h>

#include "lib/memory.h"

TEST(new_buffers_are_zeroed_whole_pages)
{
	const __u32 flags[] = { 0, DRM_VNPU_BUFFER_LOCAL };
	int fd = open_device();

	/* The second round gets the memory that the first one wrote. */
	for (int i = 0; i < 4; i++) {
		struct buffer buffer = create_buffer(fd, 16 * PAGE + 1, flags[i / 2], 0);

		EXPECT_EQ(17 * PAGE, buffer.size);
		EXPECT_TRUE(is_filled(buffer.cpu, buffer.size, 0));
		memset(buffer.cpu, 0xff, buffer.size);
		close_buffer(fd, buffer);
	}
}

TEST(the_cpu_and_the_chip_see_the_same_memory)
{
	struct client client = open_client();

	for (__u32 flags = 0; flags <= DRM_VNPU_BUFFER_LOCAL; flags++) {
		struct buffer buffer = bound_buffer(&client, 2 * MIB + 3 * PAGE, flags);
		void *last = buffer.cpu + buffer.size - PAGE;

		EXPECT_EQ(flags ? DRM_VNPU_PLACE_LOCAL : DRM_VNPU_PLACE_SYSTEM,
			  place_of(client.fd, buffer.handle));
		stamp(buffer.cpu, buffer.size, 7);
		EXPECT_TRUE(device_sees_stamp(&client, address_of(buffer.cpu), buffer.size, 7));
		device_fill(&client, address_of(last), PAGE, 9);
		EXPECT_TRUE(is_filled(last, PAGE, 9));
	}
}

TEST(a_large_buffer_is_mapped_in_large_pages)
{
	struct buffer buffer = create_buffer(open_device(), 16 * MIB, 0, 0);
	struct rusage before, after;

	getrusage(RUSAGE_SELF, &before);
	stamp(buffer.cpu, buffer.size, 0);
	getrusage(RUSAGE_SELF, &after);
	/* Each fault maps 2 MiB, or without huge pages 128 KiB. This program takes a few more. */
	EXPECT_LT(after.ru_minflt - before.ru_minflt, (has_huge_pages() ? 8 : 128) + 24);
}

TEST(a_mapping_survives_its_handle_a_split_and_a_fork)
{
	int fd = open_device();
	struct buffer buffer = create_buffer(fd, 4 * MIB, 0, 0);
	void *upper = buffer.cpu + MIB + PAGE;
	pid_t child;

	stamp(buffer.cpu, buffer.size, 0);
	ASSERT_EQ(0, try_close_handle(fd, buffer.handle));
	ASSERT_EQ(0, close(fd));
	ASSERT_EQ(0, munmap(buffer.cpu + MIB, PAGE));
	child = spawn();
	if (!child) {
		MUST(is_stamped(upper, 2 * MIB, MIB + PAGE));
		stamp(upper, 2 * MIB, 5);
		_exit(0);
	}
	EXPECT_EQ(0, reap(child));
	EXPECT_TRUE(is_stamped(buffer.cpu, MIB, 0));
	EXPECT_TRUE(is_stamped(upper, 2 * MIB, 5));
}

static int try_mmap(int fd, __u64 size, int flags, __u64 offset)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, offset) == MAP_FAILED ? -errno : 0;
}

TEST(mmap_refuses_private_oversized_and_foreign_mappings)
{
	struct drm_vnpu_buffer_create args = { .size = PAGE };
	struct drm_vnpu_buffer_query answer = {};
	int fd = open_device();

	ASSERT_EQ(0, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_CREATE, &args));
	answer.handle = args.handle;
	ASSERT_EQ(0, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_QUERY, &answer));
	EXPECT_EQ(args.mmap_offset, answer.mmap_offset);
	EXPECT_EQ(PAGE, answer.size);
	EXPECT_EQ(-EINVAL, try_mmap(fd, PAGE, MAP_PRIVATE, args.mmap_offset));
	EXPECT_EQ(-EINVAL, try_mmap(fd, 2 * PAGE, MAP_SHARED, args.mmap_offset));
	EXPECT_EQ(-EACCES, try_mmap(open_device(), PAGE, MAP_SHARED, args.mmap_offset));
	EXPECT_EQ(0, try_mmap(fd, PAGE, MAP_SHARED, args.mmap_offset));
}

TEST(create_refuses_bad_arguments)
{
	struct drm_vnpu_buffer_create padded = { .size = PAGE, .pad = 1 };
	int fd = open_device();
	__u64 largest = query_limits(fd).buffer_size;
	__u32 stale = create_vm(fd, 0), handle;

	EXPECT_EQ(-ENOENT, try_create_buffer(open_device(), PAGE, 0, stale, &handle));
	ASSERT_EQ(0, try_destroy_vm(fd, stale));
	EXPECT_EQ(-ENOENT, try_create_buffer(fd, PAGE, 0, stale, &handle));
	EXPECT_EQ(-EINVAL, try_create_buffer(fd, 0, 0, 0, &handle));
	EXPECT_EQ(-EINVAL, try_create_buffer(fd, ~0ULL, 0, 0, &handle));
	EXPECT_EQ(-EINVAL, try_create_buffer(fd, largest + 1, 0, 0, &handle));
	EXPECT_EQ(-ENOMEM, try_create_buffer(fd, largest, 0, 0, &handle));
	EXPECT_EQ(-EINVAL, try_create_buffer(fd, PAGE, 1 << 1, 0, &handle));
	EXPECT_EQ(-EINVAL, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_CREATE, &padded));
	EXPECT_EQ(-EFAULT, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_CREATE, bad_pointer()));
}

TEST(query_and_advise_refuse_bad_arguments)
{
	int fd = open_device(), other = open_device();
	__u32 handle = create_buffer(fd, PAGE, 0, 0).handle;
	struct drm_vnpu_buffer_advise padded = { .handle = handle, .pad = 1 };
	struct drm_vnpu_buffer_query asked = { .handle = handle };

	EXPECT_EQ(-EINVAL, try_advise(fd, handle, DRM_VNPU_ADVICE_PURGEABLE + 1));
	EXPECT_EQ(-EINVAL, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_ADVISE, &padded));
	EXPECT_EQ(-EFAULT, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_ADVISE, bad_pointer()));
	EXPECT_EQ(-EFAULT, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_QUERY, bad_pointer()));
	EXPECT_EQ(-ENOENT, try_advise(other, handle, DRM_VNPU_ADVICE_NEEDED));
	EXPECT_EQ(-ENOENT, try_ioctl(other, DRM_IOCTL_VNPU_BUFFER_QUERY, &asked));
	ASSERT_EQ(0, try_close_handle(fd, handle));
	EXPECT_EQ(-ENOENT, try_advise(fd, handle, DRM_VNPU_ADVICE_NEEDED));
	EXPECT_EQ(-ENOENT, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_QUERY, &asked));
}

static __u64 memory_used(int fd)
{
	struct drm_vnpu_memory memory = query_memory(fd);

	return memory.system.used + memory.local.used;
}

TEST(a_buffer_lasts_until_its_last_binding_goes)
{
	struct client client = open_client();
	struct buffer buffer = create_buffer(client.fd, MIB, 0, 0);
	__u64 used;

	stamp(buffer.cpu, buffer.size, 1);
	bind_buffer(client.fd, client.vm, buffer, FAR, 0);
	close_buffer(client.fd, buffer);
	EXPECT_EQ(1 + PAGE, device_read(&client, FAR + PAGE));
	used = memory_used(client.fd);
	ASSERT_EQ(0, try_op(&client, unmap_op(FAR, MIB - PAGE)));
	EXPECT_EQ(used, memory_used(client.fd));
	ASSERT_EQ(0, try_op(&client, unmap_op(FAR, MIB)));
	EXPECT_EQ(used - MIB, memory_used(client.fd));
}

TEST(exiting_with_work_in_flight_frees_everything)
{
	int monitor = open_device();
	pid_t child = spawn();

	if (!child) {
		struct client client = open_client();
		struct commands list = {};
		struct gate *gate = cmd_gate(&list, &client);

		bound_buffer(&client, MIB, DRM_VNPU_BUFFER_LOCAL);
		bind_buffer(client.fd, client.vm, create_buffer(client.fd, MIB, 0, 0), FAR, 0);
		submit_list(&client, client.context, &list);
		await_gate(gate);
		MUST(memory_used(monitor) >= 2 * MIB);
		_exit(0);
	}
	ASSERT_EQ(0, reap(child));
	EXPECT_TRUE(eventually(memory_used(monitor) == 0));
}

FIXTURE(cgroup) {
	const char *folder;
};

FIXTURE_SETUP(cgroup)
{
	self->folder = enter_cgroup("vnpu_buffer_test");
}

FIXTURE_TEARDOWN_PARENT(cgroup)
{
	remove_cgroup("vnpu_buffer_test");
}

TEST_F(cgroup, pays_for_buffers_and_gets_enomem_at_its_limit)
{
	int fd = open_device();
	char path[PATH_MAX];
	__u32 first, second;

	snprintf(path, sizeof(path), "%s/memory.max", self->folder);
	ASSERT_EQ(0, write_text(path, "12M"));
	ASSERT_EQ(0, try_create_buffer(fd, 8 * MIB, 0, 0, &first));
	EXPECT_GE(number_after(read_text("%s/memory.current", self->folder), ""), 8 * MIB);
	EXPECT_EQ(-ENOMEM, try_create_buffer(fd, 8 * MIB, 0, 0, &second));
	ASSERT_EQ(0, try_close_handle(fd, first));
	EXPECT_EQ(0, try_create_buffer(fd, 8 * MIB, 0, 0, &second));
	EXPECT_EQ(0, number_after(read_text("%s/memory.events", self->folder), "oom_kill"));
}

TEST_HARNESS_MAIN
