// SPDX-License-Identifier: GPL-2.0
/* Where a job can be stopped at each level of preemption, and that it gives the same bits. */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/work.h"

/* How often a test wants its job stopped in mid-run. */
#define STOPS 12

FIXTURE(level) {
	struct client client, other;
	__u32 urgent;
};

FIXTURE_VARIANT(level) {
	const char *settings;
	__u32 preempt;
};

FIXTURE_VARIANT_ADD(level, tile) { "", DRM_VNPU_PREEMPT_TILE };
FIXTURE_VARIANT_ADD(level, command) { "preempt=command", DRM_VNPU_PREEMPT_COMMAND };
FIXTURE_VARIANT_ADD(level, packet) { "preempt=packet", DRM_VNPU_PREEMPT_PACKET };

FIXTURE_SETUP(level)
{
	use_chip(variant->settings);
	self->client = open_client();
	self->other = open_client();
	self->urgent = compute_context(&self->other, DRM_VNPU_PRIORITY_HIGH);
	ASSERT_EQ(variant->preempt, query_device(self->client.fd).preempt);
}

FIXTURE_TEARDOWN(level) {}

TEST_F(level, stops_at_its_own_boundary)
{
	struct client *client = &self->client;
	struct commands list = {};
	struct gate *gates[] = { cmd_gate(&list, client), cmd_gate(&list, client) };
	struct held next;

	submit_list(client, client->context, &list);
	next = submit_held(client, client->context);
	await_gate(gates[0]);
	submit_list(&self->other, self->urgent, NULL);

	/* The first gate ends a command, and the second ends the job. */
	for (int i = 0; i < variant->preempt; i++) {
		EXPECT_TRUE(stays_pending(self->other.fd, self->urgent, 1));
		open_gate(gates[i]);
	}
	EXPECT_EQ(0, try_wait(self->other.fd, self->urgent, 1));
	open_gate(gates[0]);
	open_gate(gates[1]);
	EXPECT_EQ(1, release(next));
	EXPECT_EQ(variant->preempt != DRM_VNPU_PREEMPT_PACKET,
		  query_context(client->fd, client->context).preemptions);
}

static __u64 stops(struct client *client)
{
	return query_context(client->fd, client->context).preemptions;
}

/* Runs two copies of a job, to fill both slots, while urgent jobs keep arriving. */
static int run_pestered(struct client *client, struct drm_vnpu_job job, struct client *other,
			__u32 urgent)
{
	__u64 seqno = submit_copies(client->fd, job, 2);
	int result;

	/* A wait's deadline cannot space them: it is rounded up to ticks, which may outlast a job. */
	while ((result = try_wait_for(client->fd, job.context, seqno, 0)) == -ETIME) {
		usleep(500);
		MUST(try_run(other, urgent, NULL) == 0);
	}
	return result;
}

TEST_F(level, in_place_commands_add_once)
{
	const int commands = variant->preempt == DRM_VNPU_PREEMPT_TILE ? 1 : 8;
	const bool can_stop = variant->preempt != DRM_VNPU_PREEMPT_PACKET;
	struct client *client = &self->client;
	struct tally tally = create_long_tally(client);
	struct commands list = {};
	struct drm_vnpu_job job;
	int rounds = 0;

	for (int i = 0; i < commands; i++)
		cmd_tally(&list, tally);
	job = make_job(client, client->context, &list);
	while (rounds < 2 || (can_stop && stops(client) < STOPS)) {
		ASSERT_EQ(0, run_pestered(client, job, &self->other, self->urgent));
		rounds++;
	}
	EXPECT_TRUE(tally_is(tally, 2 * commands * rounds));
	EXPECT_EQ(can_stop, stops(client) > 0);
}

/* Floats of both signs with full mantissas, so that a sum in another order has other bits. */
static __u32 *random_floats(struct client *client, __u32 count, __u32 seed)
{
	__u32 *bits = allocate(client, 4 * count);

	for (__u32 i = 0; i < count; i++) {
		seed = seed * 1664525 + 1013904223;
		bits[i] = 0x3f000000 | (seed >> 8) | (seed & 0x80) << 24;
	}
	return bits;
}

TEST_F(level, a_matmul_gives_the_same_bits)
{
	struct client *client = &self->client;
	const bool is_slow = is_emulated(client);
	/* Odd sizes leave part tiles. */
	const __u32 m = is_slow ? 45 : 515, n = is_slow ? 70 : 530, k = 700, size = 4 * m * n;
	const bool can_stop = variant->preempt == DRM_VNPU_PREEMPT_TILE;
	__u64 a = address_of(random_floats(client, m * k, 1));
	__u64 b = address_of(random_floats(client, k * n, 2));
	__u32 *expected = allocate(client, size), *seen = allocate(client, size);
	struct commands alone = {}, list = {};
	struct drm_vnpu_job job;

	cmd_matmul(&alone, address_of(expected), a, b, m, n, k);
	ASSERT_EQ(0, try_run(client, client->context, &alone));
	ASSERT_NE(0, expected[m * n - 1]);

	cmd_matmul(&list, address_of(seen), a, b, m, n, k);
	job = make_job(client, client->context, &list);
	do {
		memset(seen, 0xff, size);
		ASSERT_EQ(0, run_pestered(client, job, &self->other, self->urgent));
		ASSERT_EQ(0, memcmp(expected, seen, size));
	} while (can_stop && stops(client) < STOPS);
	/* The job is one command, so each stop was in the middle of it. */
	EXPECT_EQ(can_stop, stops(client) > 0);
}

TEST_F(level, a_job_may_take_its_whole_budget_to_stop)
{
	struct client *client = &self->client;
	struct held held;

	if (variant->preempt != DRM_VNPU_PREEMPT_TILE)
		set_knob("preempt_timeout_ms", 1);
	held = hold_engine(client, client->context);
	submit_list(&self->other, self->urgent, NULL);
	EXPECT_TRUE(stays_pending(client->fd, held.context, held.seqno));
	EXPECT_EQ(1, release(held));
	EXPECT_EQ(0, try_wait(self->other.fd, self->urgent, 1));
}

TEST_F(level, an_endless_job_is_ended_and_the_next_one_runs)
{
	struct client *client = &self->client;
	__u64 resets = query_statistics(client->fd).engine_resets;
	struct held endless;

	set_knob("timeout_ms", 20);
	if (variant->preempt != DRM_VNPU_PREEMPT_TILE)
		set_knob("preempt_timeout_ms", 1);
	endless = submit_held(client, client->context);
	set_knob("timeout_ms", PATIENCE / MS);
	EXPECT_TRUE(context_works(&self->other, self->other.context));
	EXPECT_EQ(-ETIMEDOUT, await_fence(endless.fence));
	EXPECT_EQ(DRM_VNPU_CAUSE_TIMEOUT, query_context(client->fd, client->context).cause);
	EXPECT_EQ(variant->preempt != DRM_VNPU_PREEMPT_TILE,
		  query_statistics(client->fd).engine_resets - resets);
}

CONTROL_TEST_MAIN
