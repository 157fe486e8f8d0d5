// SPDX-License-Identifier: GPL-2.0
/* Fails each allocation of the memory ioctls in turn. Each must give ENOMEM and change nothing. */

#include <kselftest_harness.h>
#include <fcntl.h>

#include "lib/memory.h"

#define DEBUGFS "/sys/kernel/debug/"
#define SIZE (4 * PAGE)

FIXTURE(failing) {
	struct client client;
	/* Stamped, and bound at FAR. */
	struct buffer buffer;
	void *memory;
	/* The buffer that the last attempt made, or zero. */
	__u32 made;
};

FIXTURE_VARIANT(failing) {
	int (*attempt)(FIXTURE_DATA(failing) * self);
};

static int create(FIXTURE_DATA(failing) * self, __u32 flags)
{
	return try_create_buffer(self->client.fd, SIZE, flags, self->client.vm, &self->made);
}

static int create_in_system(FIXTURE_DATA(failing) * self)
{
	return create(self, 0);
}

static int create_in_local(FIXTURE_DATA(failing) * self)
{
	return create(self, DRM_VNPU_BUFFER_LOCAL);
}

static int pin(FIXTURE_DATA(failing) * self)
{
	return try_pin(self->client.fd, self->memory, SIZE, 0, &self->made);
}

static int create_mirror(FIXTURE_DATA(failing) * self)
{
	struct drm_vnpu_vm_create args = { DRM_VNPU_VM_FAULTING | DRM_VNPU_VM_SVA };

	return try_ioctl(self->client.fd, DRM_IOCTL_VNPU_VM_CREATE, &args);
}

static int rebind(FIXTURE_DATA(failing) * self, __u32 flags)
{
	const struct drm_vnpu_bind_op ops[] = {
		unmap_op(FAR + PAGE, PAGE),
		map_op(self->buffer.handle, FAR + 2 * MIB, PAGE, 0),
	};
	struct drm_vnpu_vm_bind args = { self->client.vm, flags, ARRAY_OF(ops, 2) };

	return try_ioctl(self->client.fd, DRM_IOCTL_VNPU_VM_BIND, &args);
}

static int bind_now(FIXTURE_DATA(failing) * self)
{
	return rebind(self, 0);
}

static int bind_later(FIXTURE_DATA(failing) * self)
{
	return rebind(self, DRM_VNPU_BIND_ASYNC);
}

FIXTURE_VARIANT_ADD(failing, system_buffer) { create_in_system };
FIXTURE_VARIANT_ADD(failing, local_buffer) { create_in_local };
FIXTURE_VARIANT_ADD(failing, pinned_buffer) { pin };
FIXTURE_VARIANT_ADD(failing, vm) { create_mirror };
FIXTURE_VARIANT_ADD(failing, bind) { bind_now };
FIXTURE_VARIANT_ADD(failing, queued_bind) { bind_later };

/* By default the kernel spares every allocation that may sleep, and logs each failure. */
static void allow_failures(bool allow)
{
	write_text(DEBUGFS "failslab/ignore-gfp-wait", "%d", !allow);
	write_text(DEBUGFS "fail_page_alloc/ignore-gfp-wait", "%d", !allow);
	write_text(DEBUGFS "fail_page_alloc/min-order", "%d", !allow);
	write_text(DEBUGFS "failslab/verbose", "%d", allow ? 0 : 2);
	write_text(DEBUGFS "fail_page_alloc/verbose", "%d", allow ? 0 : 2);
	write_text(DEBUGFS "fail_usercopy/verbose", "%d", allow ? 0 : 2);
}

FIXTURE_SETUP(failing)
{
	if (access(DEBUGFS "failslab", F_OK))
		SKIP(return, "the kernel has no fault injection");
	allow_failures(true);
	self->client = open_client();
	self->buffer = create_buffer(self->client.fd, SIZE, 0, 0);
	self->memory = memset(map_anonymous(SIZE), 0, SIZE);
	stamp(self->buffer.cpu, SIZE, 0);
	bind_buffer(self->client.fd, self->client.vm, self->buffer, FAR, 0);
	ASSERT_EQ(PAGE, device_read(&self->client, FAR + PAGE));
}

FIXTURE_TEARDOWN_PARENT(failing)
{
	allow_failures(false);
}

/* Makes one attempt whose @nth allocation or user copy fails. False if it has fewer than that. */
static bool attempt(FIXTURE_DATA(failing) * self, const FIXTURE_VARIANT(failing) * variant,
		    int nth, int *result)
{
	int knob = open("/proc/thread-self/fail-nth", O_RDWR);
	char text[16];
	int length = snprintf(text, sizeof(text), "%d", nth);
	bool reached;

	MUST(write(knob, text, length) == length);
	*result = variant->attempt(self);
	reached = pread(knob, text, 1, 0) == 1 && text[0] == '0';
	/* If this copy is itself the one that fails, no failure is left to cancel. */
	MUST(write(knob, "0", 1) == 1 || errno == EFAULT);
	close(knob);
	/* A buffer that stayed would change how many allocations the next attempt needs. */
	if (*result == 0 && self->made)
		MUST(try_close_handle(self->client.fd, self->made) == 0);
	return reached;
}

TEST_F(failing, each_allocation)
{
	struct client *client = &self->client;
	struct drm_vnpu_memory before = query_memory(client->fd), after;
	int refusals = 0, result;

	for (int nth = 1; attempt(self, variant, nth, &result); nth++) {
		after = query_memory(client->fd);
		if (result == -ENOMEM) {
			refusals++;
			/* What other programs left can go in the meantime. */
			ASSERT_LE(after.system.used, before.system.used);
			ASSERT_LE(after.local.used, before.local.used);
			ASSERT_EQ(PAGE, device_read(client, FAR + PAGE));
		} else {
			/* An allocation may have a fallback, and the answer is copied last. */
			ASSERT_TRUE(result == 0 || result == -EFAULT)
				TH_LOG("failure %d gave %d", nth, result);
			bind_buffer(client->fd, client->vm, self->buffer, FAR, 0);
			ASSERT_EQ(0, try_op(client, unmap_op(FAR + 2 * MIB, PAGE)));
		}
		before = after;
	}
	EXPECT_EQ(0, result);
	EXPECT_GT(refusals, 3);
}

TEST_HARNESS_MAIN
