// SPDX-License-Identifier: GPL-2.0
/* Runtime power management, system suspend, and PCI function reset. */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/queue.h"
#include "lib/work.h"

static bool reads(const char *name, const char *text)
{
	const char *seen = read_text("%s", parent_path(name));

	return seen && !strcmp(seen, text);
}

static bool is_suspended(void)
{
	return reads("power/runtime_status", "suspended\n");
}

static void set_autosuspend_delay(int ms)
{
	MUST(write_text(parent_path("power/autosuspend_delay_ms"), "%d", ms) == 0);
}

FIXTURE(power) {
	struct client client;
	struct tally tally;
	struct drm_vnpu_job add;
};

FIXTURE_SETUP(power)
{
	struct commands list = {};

	use_chip("");
	set_autosuspend_delay(0);
	self->client = open_client();
	self->tally = create_tally(&self->client, 256);
	cmd_tally(&list, self->tally);
	self->add = make_job(&self->client, self->client.context, &list);
}

FIXTURE_TEARDOWN(power) {}

TEST_F(power, an_idle_chip_sleeps_and_a_job_wakes_it)
{
	struct client *client = &self->client;

	for (int round = 1; round <= 3; round++) {
		struct held held;
		__u64 suspends;

		ASSERT_TRUE(eventually(is_suspended()));
		if (is_pci())
			EXPECT_TRUE(reads("power_state", "D3hot\n"));
		suspends = query_statistics(client->fd).suspends;

		held = hold_mid_tally(client, client->context, self->tally);
		EXPECT_TRUE(stays_pending(client->fd, held.context, held.seqno));
		EXPECT_TRUE(reads("power/runtime_status", "active\n"));
		EXPECT_EQ(suspends, query_statistics(client->fd).suspends);
		EXPECT_EQ(1, release(held));
		EXPECT_TRUE(tally_is(self->tally, 2 * round));
		EXPECT_TRUE(eventually(query_statistics(client->fd).suspends == suspends + 1));
	}
}

TEST_F(power, a_monitor_does_not_wake_the_chip)
{
	struct drm_vnpu_timestamp first, second;
	__u64 suspends;
	int fd;

	query(self->client.fd, DRM_VNPU_QUERY_TIMESTAMP, &first, sizeof(first));
	ASSERT_TRUE(eventually(is_suspended()));
	suspends = query_statistics(self->client.fd).suspends;
	fd = open_device();
	query_device(fd);
	query_limits(fd);
	query_memory(fd);
	query_context(self->client.fd, self->client.context);
	EXPECT_NE(NULL, read_text("/proc/self/fdinfo/%d", self->client.fd));
	close(fd);
	EXPECT_TRUE(is_suspended());
	EXPECT_EQ(suspends, query_statistics(self->client.fd).suspends);

	/* This query does, and finds that the clock has not gone back. */
	query(self->client.fd, DRM_VNPU_QUERY_TIMESTAMP, &second, sizeof(second));
	EXPECT_GT(second.device_ns, first.device_ns);
}

TEST_F(power, failed_and_cancelled_jobs_let_the_chip_sleep)
{
	struct client *client = &self->client;
	struct drm_vnpu_job unknown[] = { self->add, { ~0U } };
	struct commands bad = {};

	cmd_invalid(&bad);
	EXPECT_EQ(-ENOENT, try_submit(client->fd, unknown, 2));
	EXPECT_EQ(-ECANCELED, try_run(client, copy_context(client), &bad));
	hold_engine(client, client->context);
	submit_copies(client->fd, self->add, 3);
	ASSERT_EQ(0, try_destroy_context(client->fd, client->context));
	EXPECT_TRUE(eventually(is_suspended()));
}

TEST_F(power, submit_races_autosuspend)
{
	struct client *client = &self->client;
	__u64 goal = query_statistics(client->fd).suspends + 40;
	int jobs = 0;

	/* The pauses sweep from before the suspend starts until after it has ended. */
	while (jobs < 100 || query_statistics(client->fd).suspends < goal) {
		ASSERT_EQ(0, try_wait(client->fd, client->context, submit(client->fd, self->add)));
		ASSERT_TRUE(tally_is(self->tally, ++jobs));
		if (jobs % 12)
			pause_for(10 * US << jobs % 12);
	}
}

TEST_F(power, jobs_in_flight_finish_after_a_system_suspend)
{
	struct client *client = &self->client;
	struct drm_vnpu_statistics before, after;
	struct held compute, copy;
	__u64 last;

	if (why_no_suspend())
		SKIP(return, "%s", why_no_suspend());
	set_knob("timeout_ms", 3 * PATIENCE / MS);
	compute = hold_mid_tally(client, client->context, self->tally);
	copy = hold_engine(client, copy_context(client));
	last = submit_copies(client->fd, self->add, 5);
	before = query_statistics(client->fd);
	ask_host("suspend");

	after = query_statistics(client->fd);
	EXPECT_EQ(1, after.suspends - before.suspends);
	EXPECT_EQ(2, after.preemptions - before.preemptions);
	EXPECT_EQ(1, release(copy));
	EXPECT_EQ(1, release(compute));
	EXPECT_EQ(0, try_wait(client->fd, client->context, last));
	EXPECT_TRUE(tally_is(self->tally, 2 + 5));
	EXPECT_EQ(before.hangs, query_statistics(client->fd).hangs);
	EXPECT_TRUE(eventually(is_suspended()));
}

TEST_F(power, a_chip_that_was_asleep_works_after_a_system_suspend)
{
	if (why_no_suspend())
		SKIP(return, "%s", why_no_suspend());
	ASSERT_TRUE(context_works(&self->client, self->client.context));
	ASSERT_TRUE(eventually(is_suspended()));
	ask_host("suspend");
	EXPECT_TRUE(context_works(&self->client, self->client.context));
	EXPECT_TRUE(eventually(is_suspended()));
}

TEST_F(power, a_chip_that_does_not_wake_is_wedged)
{
	struct client *client = &self->client;

	expect_in_log("wedged");
	inject("fail-resume nth=2");
	ASSERT_TRUE(eventually(is_suspended()));
	EXPECT_EQ(0, try_wait(client->fd, client->context, submit(client->fd, self->add)));
	ASSERT_TRUE(eventually(is_suspended()));
	EXPECT_EQ(-EIO, try_submit(client->fd, &self->add, 1));
	EXPECT_EQ(1, query_statistics(client->fd).wedged);
}

TEST_F(power, a_failed_system_resume_ends_the_jobs_in_flight)
{
	struct client *client = &self->client;
	struct held held;

	if (why_no_suspend())
		SKIP(return, "%s", why_no_suspend());
	expect_in_log("wedged");
	set_knob("timeout_ms", 3 * PATIENCE / MS);
	held = hold_engine(client, client->context);
	inject("fail-resume");
	ask_host("suspend");
	EXPECT_EQ(-EIO, await_fence(held.fence));
	EXPECT_EQ(DRM_VNPU_CAUSE_WEDGED, query_context(client->fd, held.context).cause);
}

static void reset_function(void)
{
	MUST(write_text(parent_path("reset"), "1") == 0);
}

TEST_F(power, work_goes_on_after_a_function_reset)
{
	struct client *client = &self->client, other, later;
	struct queue queue;
	struct held held;

	if (!is_pci())
		SKIP(return, "only a PCI function can be reset from sysfs");
	ASSERT_TRUE(eventually(is_suspended()));
	reset_function();
	ASSERT_TRUE(eventually(is_suspended()));

	other = faulting_client();
	queue = plain_queue(&other);
	ASSERT_TRUE(queue_works(&other, &queue));
	held = hold_mid_tally(client, client->context, self->tally);
	reset_function();
	EXPECT_EQ(1, release(held));
	EXPECT_TRUE(tally_is(self->tally, 2));
	EXPECT_TRUE(queue_works(&other, &queue));
	later = open_client();
	EXPECT_TRUE(context_works(&later, later.context));
}

TEST_F(power, local_memory_and_the_clock_never_read_wrong_in_a_function_reset)
{
	struct drm_vnpu_timestamp before = {}, after;
	__u64 *word, rounds = 0;
	bool *done;
	pid_t root;

	if (!is_pci())
		SKIP(return, "only a PCI function can be reset from sysfs");
	set_autosuspend_delay(-1);
	word = bound_buffer(&self->client, PAGE, DRM_VNPU_BUFFER_LOCAL).cpu;
	done = allocate(&self->client, sizeof(*done));
	for (int reads_clock = 0; reads_clock < 2; reads_clock++) {
		*done = false;
		root = spawn();
		if (!root) {
			reset_function();
			*done = true;
			_exit(0);
		}
		while (!peek(done)) {
			ASSERT_EQ(rounds++, __atomic_fetch_add(word, 1, __ATOMIC_SEQ_CST));
			if (!reads_clock)
				continue;
			query(self->client.fd, DRM_VNPU_QUERY_TIMESTAMP, &after, sizeof(after));
			ASSERT_GT(after.device_ns, before.device_ns);
			before = after;
		}
		ASSERT_EQ(0, reap(root));
	}
}

CONTROL_TEST_MAIN
