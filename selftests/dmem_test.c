// SPDX-License-Identifier: GPL-2.0
/* Local memory as a region of the dmem cgroup controller. */

#include <limits.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"

#define CGROUPS "/sys/fs/cgroup"
#define LOCAL (8 * MIB)
#define LOCAL_PLACE DRM_VNPU_PLACE_LOCAL
#define SYSTEM_PLACE DRM_VNPU_PLACE_SYSTEM

static const char * const cgroups[] = { "dmem-a", "dmem-b", "dmem-c" };
enum { A, B, C };

/* The first device's region. It lasts until the next call. */
static const char *region(void)
{
	static char name[NAME_MAX], parent[64];

	MUST(sscanf(parent_path(""), "/sys/bus/%*[^/]/devices/%63[^/]", parent) == 1);
	snprintf(name, sizeof(name), "drm/%s/local ", parent);
	return name;
}

static __u64 charged(int cgroup)
{
	return number_after(read_text(CGROUPS "/%s/dmem.current", cgroups[cgroup]), region());
}

static void set_limit(int cgroup, const char *kind, __u64 bytes)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), CGROUPS "/%s/dmem.%s", cgroups[cgroup], kind);
	MUST(write_text(path, "%s%llu", region(), bytes) == 0);
}

FIXTURE(dmem) {
	int fd;
};

FIXTURE_SETUP(dmem)
{
	if (write_text(CGROUPS "/cgroup.subtree_control", "+dmem"))
		SKIP(return, "the kernel has no dmem controller");
	use_chip("local_mb=8");
	self->fd = open_device();
	ASSERT_TRUE(eventually(query_memory(self->fd).local.used == 0));
	for (int i = 0; i < ARRAY_SIZE(cgroups); i++)
		enter_cgroup(cgroups[i]);
}

FIXTURE_TEARDOWN_PARENT(dmem)
{
	for (int i = 0; i < ARRAY_SIZE(cgroups); i++)
		remove_cgroup(cgroups[i]);
}

/* Makes a buffer that wants local memory, as a member of @cgroup. */
static __u32 create_in(int cgroup, int fd, __u64 size)
{
	__u32 handle;

	enter_cgroup(cgroups[cgroup]);
	MUST(try_create_buffer(fd, size, DRM_VNPU_BUFFER_LOCAL, 0, &handle) == 0);
	return handle;
}

TEST_F(dmem, a_buffer_is_charged_while_it_is_in_local_memory)
{
	__u32 first = create_in(A, self->fd, 6 * MIB), second;

	EXPECT_EQ(LOCAL, number_after(read_text(CGROUPS "/dmem.capacity"), region()));
	EXPECT_EQ(6 * MIB, charged(A));
	second = create_in(B, self->fd, 4 * MIB);
	EXPECT_EQ(SYSTEM_PLACE, place_of(self->fd, first));
	EXPECT_EQ(0, charged(A));
	EXPECT_EQ(4 * MIB, charged(B));
	ASSERT_EQ(0, try_close_handle(self->fd, second));
	EXPECT_EQ(0, charged(B));
}

TEST_F(dmem, a_cgroup_at_its_max_evicts_only_its_own)
{
	__u32 other = create_in(B, self->fd, MIB), first, second;

	set_limit(A, "max", 3 * MIB);
	first = create_in(A, self->fd, 2 * MIB);
	second = create_in(A, self->fd, 2 * MIB);
	EXPECT_EQ(SYSTEM_PLACE, place_of(self->fd, first));
	EXPECT_EQ(LOCAL_PLACE, place_of(self->fd, second));
	EXPECT_EQ(2 * MIB, charged(A));

	set_limit(A, "max", MIB);
	EXPECT_EQ(0, charged(A));
	EXPECT_EQ(SYSTEM_PLACE, place_of(self->fd, create_in(A, self->fd, 2 * MIB)));
	EXPECT_EQ(LOCAL_PLACE, place_of(self->fd, other));
}

TEST_F(dmem, low_is_evicted_last_and_min_never)
{
	__u32 kept, favoured, plain;

	set_limit(A, "min", 2 * MIB);
	set_limit(B, "low", 2 * MIB);
	kept = create_in(A, self->fd, 2 * MIB);
	favoured = create_in(B, self->fd, 2 * MIB);
	plain = create_in(C, self->fd, 2 * MIB);

	create_in(C, self->fd, 4 * MIB);
	EXPECT_EQ(SYSTEM_PLACE, place_of(self->fd, plain));
	EXPECT_EQ(LOCAL_PLACE, place_of(self->fd, favoured));
	EXPECT_EQ(LOCAL_PLACE, place_of(self->fd, create_in(C, self->fd, 6 * MIB)));
	EXPECT_EQ(SYSTEM_PLACE, place_of(self->fd, favoured));
	EXPECT_EQ(SYSTEM_PLACE, place_of(self->fd, create_in(C, self->fd, LOCAL)));
	EXPECT_EQ(LOCAL_PLACE, place_of(self->fd, kept));
}

TEST_F(dmem, a_page_fault_is_no_way_past_the_max)
{
	struct client client;
	struct buffer buffer;

	enter_cgroup(cgroups[A]);
	set_limit(A, "max", 0);
	client = client_from(self->fd, DRM_VNPU_VM_FAULTING);
	buffer = bound_buffer(&client, MIB, DRM_VNPU_BUFFER_LOCAL);
	device_write(&client, address_of(buffer.cpu), 1);
	EXPECT_EQ(SYSTEM_PLACE, place_of(self->fd, buffer.handle));
}

TEST_F(dmem, a_new_binding_has_a_new_region)
{
	__u32 old = create_in(A, self->fd, MIB);

	unbind_driver();
	bind_driver();
	create_in(A, open_device(), 2 * MIB);
	EXPECT_EQ(2 * MIB, charged(A));
	try_close_handle(self->fd, old);
	close(self->fd);
	EXPECT_EQ(2 * MIB, charged(A));
}

CONTROL_TEST_MAIN
