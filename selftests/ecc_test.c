// SPDX-License-Identifier: GPL-2.0
/* Errors in local memory. */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"

#define LOCAL (4 * MIB)

FIXTURE(ecc) {
	struct client client;
	/* It takes half of local memory. */
	struct buffer buffer;
};

FIXTURE_VARIANT(ecc) {
	__u32 vm_flags;
};

FIXTURE_VARIANT_ADD(ecc, resident) { 0 };
FIXTURE_VARIANT_ADD(ecc, faulting) { DRM_VNPU_VM_FAULTING };

FIXTURE_SETUP(ecc)
{
	use_chip("local_mb=4");
	self->client = client_from(open_device(), variant->vm_flags);
	self->buffer = bound_buffer(&self->client, LOCAL / 2, DRM_VNPU_BUFFER_LOCAL);
	stamp(self->buffer.cpu, LOCAL / 2, 7);
}

FIXTURE_TEARDOWN(ecc)
{
	/* The driver forgets the retired pages. */
	unbind_driver();
	bind_driver();
}

/* Has a job meet an uncorrectable error in the second page of @buffer. */
static bool damage(struct client *client, struct buffer buffer)
{
	inject("ecc value=2");
	return cause_of_read(client, address_of(buffer.cpu) + PAGE) == DRM_VNPU_CAUSE_MEMORY_ERROR;
}

TEST_F(ecc, a_corrected_error_is_only_counted)
{
	struct client *client = &self->client;

	inject("ecc count=2");
	for (int round = 1; round <= 3; round++) {
		await_autosuspend();
		EXPECT_TRUE(device_sees_stamp(client, address_of(self->buffer.cpu), PAGE, 7));
		EXPECT_EQ(round < 2 ? round : 2, query_statistics(client->fd).corrected_errors);
	}
	EXPECT_EQ(0, query_statistics(client->fd).retired_pages);
}

TEST_F(ecc, an_uncorrectable_error_fails_the_jobs_that_touch_its_buffer)
{
	struct client *client = &self->client;
	struct buffer sound = bound_buffer(client, PAGE, DRM_VNPU_BUFFER_LOCAL);
	__u64 start = address_of(self->buffer.cpu);

	ASSERT_TRUE(damage(client, self->buffer));
	for (int round = 0; round < 2; round++) {
		EXPECT_EQ(DRM_VNPU_CAUSE_MEMORY_ERROR, cause_of_read(client, start + PAGE));
		EXPECT_EQ(DRM_VNPU_CAUSE_MEMORY_ERROR, cause_of_read(client, start));
		EXPECT_EQ(DRM_VNPU_CAUSE_MEMORY_ERROR, cause_of_write(client, start + LOCAL / 2 - 8));
		EXPECT_EQ(DRM_VNPU_CAUSE_NONE, cause_of_read(client, address_of(sound.cpu)));
		/* The chip forgets its bad pages, and the driver must not. */
		await_autosuspend();
	}
	bind_buffer(client->fd, client->vm, self->buffer, FAR, 0);
	EXPECT_EQ(DRM_VNPU_CAUSE_MEMORY_ERROR, cause_of_read(client, FAR));
	EXPECT_EQ(1, query_statistics(client->fd).retired_pages);
}

TEST_F(ecc, an_eviction_does_not_make_a_damaged_buffer_sound)
{
	struct client other = open_client();

	ASSERT_TRUE(damage(&self->client, self->buffer));
	bound_buffer(&other, LOCAL - MIB, DRM_VNPU_BUFFER_LOCAL);
	EXPECT_EQ(DRM_VNPU_PLACE_LOCAL, place_of(self->client.fd, self->buffer.handle));
	EXPECT_EQ(DRM_VNPU_CAUSE_MEMORY_ERROR,
		  cause_of_read(&self->client, address_of(self->buffer.cpu)));
}

TEST_F(ecc, the_page_is_retired_and_the_rest_is_used_again)
{
	struct client *client = &self->client;
	struct buffer rest, extra;

	ASSERT_TRUE(damage(client, self->buffer));
	ASSERT_EQ(0, try_op(client, unmap_op(address_of(self->buffer.cpu), LOCAL / 2)));
	close_buffer(client->fd, self->buffer);
	ASSERT_TRUE(eventually(query_memory(client->fd).local.used == 0));

	rest = bound_buffer(client, LOCAL - PAGE, DRM_VNPU_BUFFER_LOCAL);
	extra = bound_buffer(client, PAGE, DRM_VNPU_BUFFER_LOCAL);
	EXPECT_EQ(DRM_VNPU_PLACE_LOCAL, place_of(client->fd, rest.handle));
	EXPECT_EQ(DRM_VNPU_PLACE_SYSTEM, place_of(client->fd, extra.handle));
	EXPECT_EQ(LOCAL - PAGE, query_memory(client->fd).local.used);
	device_fill(client, address_of(rest.cpu), rest.size, 9);
	EXPECT_EQ(9, device_read(client, address_of(rest.cpu) + PAGE));
}

CONTROL_TEST_MAIN
