// SPDX-License-Identifier: GPL-2.0
/* A process's own memory as a buffer. */

#include <kselftest_harness.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>

#include "lib/memory.h"

#define SIZE (64 * PAGE)

TEST(the_chip_works_on_the_pages_that_were_pinned)
{
	struct client client = open_client();
	void *memory = map_anonymous(SIZE);
	__u32 handle;
	pid_t child;

	stamp(memory, SIZE, 1);
	ASSERT_EQ(0, try_pin(client.fd, memory, SIZE, 0, &handle));
	ASSERT_EQ(0, try_op(&client, map_op(handle, FAR, SIZE, 0)));
	EXPECT_TRUE(device_sees_stamp(&client, FAR, SIZE, 1));

	/* A child gets copies, so the pages stay this process's. */
	child = spawn();
	if (!child) {
		stamp(memory, SIZE, 2);
		_exit(0);
	}
	ASSERT_EQ(0, reap(child));
	stamp(memory, SIZE, 3);
	device_write(&client, FAR + 8, 42);
	EXPECT_EQ(42, ((__u64 *)memory)[1]);

	ASSERT_EQ(0, munmap(memory, SIZE));
	EXPECT_TRUE(device_sees_stamp(&client, FAR, SIZE, 3));
}

TEST(a_read_only_file_can_be_pinned_for_reading)
{
	struct client client = open_client();
	int file = open("/proc/self/exe", O_RDONLY);
	const int sharing[] = { MAP_SHARED, MAP_PRIVATE };
	void *copy = allocate(&client, SIZE);

	for (int i = 0; i < ARRAY_SIZE(sharing); i++) {
		void *memory = mmap(NULL, SIZE, PROT_READ, sharing[i], file, 0);
		struct drm_vnpu_bind_op op = map_op(0, FAR, SIZE, 0);

		ASSERT_NE(MAP_FAILED, memory);
		EXPECT_EQ(-EFAULT, try_pin(client.fd, memory, SIZE, 0, &op.buffer));
		ASSERT_EQ(0, try_pin(client.fd, memory, SIZE, DRM_VNPU_PIN_READ_ONLY, &op.buffer));
		EXPECT_EQ(-EACCES, try_op(&client, op));
		op.flags = DRM_VNPU_BIND_READ_ONLY;
		ASSERT_EQ(0, try_op(&client, op));
		device_copy(&client, address_of(memset(copy, 0, SIZE)), FAR, SIZE);
		EXPECT_EQ(0, memcmp(copy, memory, SIZE));
		EXPECT_EQ(DRM_VNPU_CAUSE_WRITE_READ_ONLY, cause_of_write(&client, FAR));
	}
}

static __u64 pinned(void)
{
	return number_after(read_text("/proc/self/status"), "VmPin:") * KIB;
}

TEST(pinning_counts_against_the_memlock_limit)
{
	int fd = open_device();
	void *memory = map_anonymous(SIZE);
	__u32 first, second;

	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ SIZE, SIZE }));
	drop_capability(CAP_IPC_LOCK);
	ASSERT_EQ(0, try_pin(fd, memory, SIZE, 0, &first));
	EXPECT_EQ(SIZE, pinned());
	EXPECT_EQ(-EDQUOT, try_pin(fd, memory, PAGE, 0, &second));
	ASSERT_EQ(0, try_close_handle(fd, first));
	EXPECT_EQ(0, pinned());
	EXPECT_EQ(0, try_pin(fd, memory, PAGE, 0, &second));
}

TEST(the_pins_of_a_process_that_has_exited_count_against_its_user)
{
	int fd = open_device(), done[2];
	void *memory = map_anonymous(SIZE);
	__u32 *childs = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	__u32 own;
	pid_t child;
	char byte;

	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ SIZE, SIZE }));
	drop_capability(CAP_IPC_LOCK);
	ASSERT_EQ(0, pipe(done));
	child = spawn();
	if (!child) {
		close(done[1]);
		_exit(try_pin(fd, memory, SIZE, 0, childs) || read(done[0], &byte, 1));
	}
	/* While the child lives, each process has the whole limit. */
	ASSERT_TRUE(eventually(peek(childs)));
	ASSERT_EQ(0, try_pin(fd, memory, SIZE, 0, &own));
	ASSERT_EQ(0, try_close_handle(fd, own));
	close(done[1]);
	ASSERT_EQ(0, reap(child));

	EXPECT_EQ(-EDQUOT, try_pin(open_device(), memory, PAGE, 0, &own));
	ASSERT_EQ(0, try_close_handle(fd, *childs));
	EXPECT_EQ(0, try_pin(fd, memory, SIZE, 0, &own));
}

TEST(pin_refuses_bad_arguments)
{
	int fd = open_device();
	void *memory = map_anonymous(SIZE), *buffer = create_buffer(fd, PAGE, 0, 0).cpu;
	struct drm_vnpu_buffer_pin padded = { to_user_pointer(memory), PAGE, .pad = 1 };
	struct drm_vnpu_buffer_pin no_vm = { to_user_pointer(memory), PAGE, .vm = 1 };
	__u32 handle;

	EXPECT_EQ(-EINVAL, try_pin(fd, memory, 0, 0, &handle));
	EXPECT_EQ(-EINVAL, try_pin(fd, memory + 8, PAGE, 0, &handle));
	EXPECT_EQ(-EINVAL, try_pin(fd, memory, PAGE + 8, 0, &handle));
	EXPECT_EQ(-EINVAL, try_pin(fd, memory, PAGE, 1 << 1, &handle));
	EXPECT_EQ(-EINVAL, try_pin(fd, (void *)-PAGE, 2 * PAGE, 0, &handle));
	EXPECT_EQ(-EINVAL, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_PIN, &padded));
	EXPECT_EQ(-ENOENT, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_PIN, &no_vm));
	EXPECT_EQ(-EFAULT, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_PIN, bad_pointer()));
	EXPECT_EQ(-EFAULT, try_pin(fd, (void *)(-16 * MIB), PAGE, 0, &handle));
	EXPECT_EQ(-EFAULT, try_pin(fd, buffer, PAGE, 0, &handle));
	ASSERT_EQ(0, munmap(memory + SIZE - PAGE, PAGE));
	EXPECT_EQ(-EFAULT, try_pin(fd, memory, SIZE, 0, &handle));
	EXPECT_EQ(0, pinned());
}

TEST(a_pinned_buffer_cannot_be_mapped_exported_or_purged)
{
	struct drm_vnpu_buffer_query answer = {};
	int fd = open_device();

	ASSERT_EQ(0, try_pin(fd, map_anonymous(PAGE), PAGE, 0, &answer.handle));
	ASSERT_EQ(0, try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_QUERY, &answer));
	EXPECT_EQ(0, answer.mmap_offset);
	EXPECT_EQ(-EINVAL, try_export(fd, answer.handle));
	EXPECT_EQ(-EINVAL, try_advise(fd, answer.handle, DRM_VNPU_ADVICE_PURGEABLE));
}

TEST_HARNESS_MAIN
