// SPDX-License-Identifier: GPL-2.0
/*
 * System suspend and hibernation, aborted at each stage, and a hibernation that is carried through.
 *
 * A guest's 9p root does not survive hibernation, so sleep_guest.py gives this program a machine of
 * its own, with swap on a disk, and switches that machine on again.
 */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/queue.h"
#include "lib/work.h"

#define LENGTH 1024

FIXTURE(sleep) {
	struct client client;
	struct tally tally;
	struct commands add;
};

FIXTURE_VARIANT(sleep) {
	/* What goes into /sys/power/state, and into /sys/power/pm_test before that. */
	const char *state, *stage;
};

FIXTURE_VARIANT_ADD(sleep, idle_platform) { "freeze", "platform" };
FIXTURE_VARIANT_ADD(sleep, suspend_freezer) { "mem", "freezer" };
FIXTURE_VARIANT_ADD(sleep, suspend_devices) { "mem", "devices" };
FIXTURE_VARIANT_ADD(sleep, suspend_platform) { "mem", "platform" };
FIXTURE_VARIANT_ADD(sleep, suspend_processors) { "mem", "processors" };
FIXTURE_VARIANT_ADD(sleep, suspend_core) { "mem", "core" };
FIXTURE_VARIANT_ADD(sleep, hibernate_freezer) { "disk", "freezer" };
FIXTURE_VARIANT_ADD(sleep, hibernate_devices) { "disk", "devices" };
FIXTURE_VARIANT_ADD(sleep, hibernate_platform) { "disk", "platform" };
FIXTURE_VARIANT_ADD(sleep, hibernate_processors) { "disk", "processors" };
FIXTURE_VARIANT_ADD(sleep, hibernate_core) { "disk", "core" };
FIXTURE_VARIANT_ADD(sleep, hibernate) { "disk", "none" };

FIXTURE_SETUP(sleep)
{
	use_chip("");
	set_knob("timeout_ms", 10 * PATIENCE / MS);
	self->client = open_client();
	self->tally = create_tally(&self->client, LENGTH);
	self->tally.sums = bound_buffer(&self->client, 4 * LENGTH, DRM_VNPU_BUFFER_LOCAL).cpu;
	cmd_tally(&self->add, self->tally);
}

FIXTURE_TEARDOWN(sleep) {}

static void go_to_sleep(const char *state, const char *stage)
{
	MUST(write_text("/sys/power/pm_test", "%s", stage) == 0);
	MUST(write_text("/sys/power/state", "%s", state) == 0);
}

TEST_F_TIMEOUT(sleep, a_busy_chip_goes_on_where_it_stopped, 600)
{
	struct client *client = &self->client, other = faulting_client();
	__u64 hangs = query_statistics(client->fd).hangs;
	struct queue queue = plain_queue(&other);
	__u32 copy = copy_context(client);
	struct held held;

	/* A chip that keeps its power also keeps its count of entries. */
	for (int i = 0; i < 4; i++) {
		ASSERT_EQ(0, try_run(client, client->context, &self->add));
		ASSERT_TRUE(context_works(client, copy));
	}
	ASSERT_TRUE(queue_works(&other, &queue));
	held = hold_mid_tally(client, client->context, self->tally);

	go_to_sleep(variant->state, variant->stage);

	EXPECT_TRUE(tally_is(self->tally, 5));
	EXPECT_EQ(1, release(held));
	EXPECT_EQ(0, try_run(client, client->context, &self->add));
	EXPECT_TRUE(tally_is(self->tally, 7));
	EXPECT_TRUE(context_works(client, copy));
	EXPECT_TRUE(queue_works(&other, &queue));
	EXPECT_EQ(hangs, query_statistics(client->fd).hangs);
}

TEST_F_TIMEOUT(sleep, a_sleeping_chip_keeps_its_memory_and_sleeps_again, 600)
{
	struct client *client = &self->client;

	ASSERT_EQ(0, try_run(client, client->context, &self->add));
	await_autosuspend();

	go_to_sleep(variant->state, variant->stage);

	EXPECT_EQ(0, try_run(client, client->context, &self->add));
	EXPECT_TRUE(tally_is(self->tally, 2));
	await_autosuspend();
}

CONTROL_TEST_MAIN
