// SPDX-License-Identifier: GPL-2.0
/* A chip that lies. It may fail any job, but not crash or hang the machine. */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/queue.h"
#include "lib/work.h"

/* How many lies of a kind are tried, unless VNPU_LIES says otherwise. */
#define LIES 12

FIXTURE(lying) {
	struct client client;
	__u64 start;
	struct drm_vnpu_statistics before;
};

FIXTURE_SETUP(lying)
{
	use_chip("");
	set_knob("hang_limit", 0);
	self->client = open_client();
	self->start = now();
	self->before = query_statistics(self->client.fd);
}

/* The tests use the one compute engine, which cannot have worked for longer than they ran. */
FIXTURE_TEARDOWN(lying)
{
	__u64 booked = query_statistics(self->client.fd).compute_ns - self->before.compute_ns;

	EXPECT_LE(booked, 2 * (now() - self->start));
}

static bool a_new_context_works(struct client *client)
{
	return context_works(client, compute_context(client, DRM_VNPU_PRIORITY_NORMAL));
}

TEST_F(lying, an_unknown_error_code_fails_one_context)
{
	static const __u32 codes[] = { 0, 10, 0xdead, ~0U };
	struct client *client = &self->client;

	for (int i = 0; i < ARRAY_SIZE(codes); i++) {
		struct drm_vnpu_job job = { compute_context(client, DRM_VNPU_PRIORITY_NORMAL) };

		inject("unknown-error value=%u", codes[i]);
		EXPECT_EQ(-EIO, await_fence(submit_fenced(client->fd, job)));
		EXPECT_EQ(DRM_VNPU_CAUSE_DEVICE_ERROR, query_context(client->fd, job.context).cause);
		EXPECT_TRUE(context_works(client, client->context));
	}
}

TEST_F_TIMEOUT(lying, wild_reports_and_entry_numbers_end_their_jobs_and_no_later_one, 3600)
{
	struct client *client = &self->client;
	int failures = 0;

	for (int seed = 0; seed < setting("VNPU_LIES", LIES); seed++) {
		__u32 context = compute_context(client, DRM_VNPU_PRIORITY_NORMAL);
		struct drm_vnpu_job jobs[] = { { context }, { context } };
		int result;

		set_knob("timeout_ms", 10);
		set_knob("preempt_timeout_ms", 10);
		inject("bad-report value=%d", seed);
		ASSERT_EQ(0, try_submit(client->fd, jobs, 1 + seed / 2 % 2));
		result = try_wait(client->fd, context, 1 + seed / 2 % 2);
		ASSERT_TRUE(result == 0 || result == -ECANCELED)
			TH_LOG("seed %d gave %d", seed, result);
		failures += result != 0;

		set_knob("timeout_ms", PATIENCE / MS);
		set_knob("preempt_timeout_ms", PATIENCE / MS);
		/* One job for each slot. */
		ASSERT_TRUE(a_new_context_works(client) && a_new_context_works(client))
			TH_LOG("after seed %d", seed);
	}
	EXPECT_GT(failures, 0);
}

TEST_F_TIMEOUT(lying, a_wild_record_harms_only_its_user_queue, 3600)
{
	for (int seed = 0; seed < setting("VNPU_LIES", LIES); seed++) {
		struct client liar = faulting_client();
		struct queue queue;

		inject("bad-report value=%d", seed);
		queue = plain_queue(&liar);
		launch(&queue, (struct drm_vnpu_ring_entry){});
		ASSERT_TRUE(context_works(&self->client, self->client.context));
		munmap(queue.doorbell, PAGE);
		close_client(&liar);
	}
	/* A queue that was still there would keep the chip awake. */
	await_autosuspend();
}

TEST_F(lying, jobs_are_exact_in_an_interrupt_storm_and_an_unbind_ends_it)
{
	struct client *client = &self->client;
	struct tally tally = create_tally(client, 256);
	struct commands list = {};

	cmd_tally(&list, tally);
	/* A loss of power would end the storm before the unbind does. */
	ASSERT_EQ(0, write_text(parent_path("power/autosuspend_delay_ms"), "-1"));
	inject("interrupt-storm value=%llu", ~0ULL);
	ASSERT_EQ(0, try_run(client, copy_context(client), NULL));
	for (int i = 0; i < 10; i++)
		ASSERT_EQ(0, try_run(client, client->context, &list));
	EXPECT_TRUE(tally_is(tally, 10));
	EXPECT_TRUE(eventually(query_statistics(client->fd).interrupts >
			       self->before.interrupts + 500));

	unbind_driver();
	bind_driver();
	*client = open_client();
	self->before = query_statistics(client->fd);
	EXPECT_TRUE(context_works(client, client->context));
}

TEST_F(lying, registers_of_all_ones_wedge_the_device_at_worst)
{
	struct client *client = &self->client;
	struct drm_vnpu_timestamp time;
	struct drm_vnpu_query clock = {
		DRM_VNPU_QUERY_TIMESTAMP, sizeof(time), to_user_pointer(&time),
	};
	struct drm_vnpu_job job = { client->context };

	/* A loss of power would end the lie. */
	ASSERT_EQ(0, write_text(parent_path("power/autosuspend_delay_ms"), "-1"));
	inject("all-ones");
	EXPECT_EQ(-ENODEV, try_ioctl(client->fd, DRM_IOCTL_VNPU_QUERY, &clock));
	EXPECT_TRUE(context_works(client, client->context));

	expect_in_log("wedged: unbind and bind the driver");
	set_knob("timeout_ms", 5);
	set_knob("preempt_timeout_ms", 10);
	inject("ignore-preemption");
	EXPECT_EQ(-ETIMEDOUT, await_fence(submit_fenced(client->fd, job)));
	EXPECT_EQ(1, query_statistics(client->fd).wedged);

	await_autosuspend();
	unbind_driver();
	bind_driver();
	*client = open_client();
	self->before = query_statistics(client->fd);
	EXPECT_TRUE(context_works(client, client->context));
}

CONTROL_TEST_MAIN
