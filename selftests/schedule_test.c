// SPDX-License-Identifier: GPL-2.0
/*
 * Priorities, lending, fairness and several engines.
 *
 * These show that the driver tells the policy the truth and obeys it. Gates fix the order of
 * events, so that nothing depends on how fast the machine is.
 */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/work.h"

#define LOW DRM_VNPU_PRIORITY_LOW
#define NORMAL DRM_VNPU_PRIORITY_NORMAL
#define HIGH DRM_VNPU_PRIORITY_HIGH
#define REALTIME DRM_VNPU_PRIORITY_REALTIME

/* Two clients on a chip where only priority takes an engine away. */
FIXTURE(pair) {
	struct client a, b;
};

FIXTURE_SETUP(pair)
{
	use_chip("");
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	self->a = open_client();
	self->b = open_client();
}

FIXTURE_TEARDOWN(pair) {}

TEST_F(pair, each_priority_preempts_the_one_below)
{
	static const __u32 rising[] = { LOW, NORMAL, HIGH, REALTIME };
	struct held held[ARRAY_SIZE(rising)];

	for (int i = 0; i < ARRAY_SIZE(rising); i++) {
		struct client *client = i % 2 ? &self->a : &self->b;

		held[i] = hold_engine(client, compute_context(client, rising[i]));
	}
	for (int i = 0; i < 3; i++)
		open_gate(held[i].gate);
	pause_for(A_WHILE);
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(0, fence_status(held[i].fence));
	for (int i = 3; i >= 0; i--)
		EXPECT_EQ(1, release(held[i]));
}

TEST_F(pair, waiting_jobs_run_by_priority)
{
	static const __u32 rising[] = { LOW, NORMAL, HIGH };
	struct held top = hold_engine(&self->a, compute_context(&self->a, REALTIME));
	__u64 *stamps = allocate(&self->b, 8 * ARRAY_SIZE(rising));
	int fences[ARRAY_SIZE(rising)];

	for (int i = 0; i < ARRAY_SIZE(rising); i++) {
		__u32 context = compute_context(&self->b, rising[i]);
		struct commands list = {};

		cmd_timestamp(&list, address_of(&stamps[i]));
		fences[i] = submit_fenced(self->b.fd, make_job(&self->b, context, &list));
	}
	EXPECT_TRUE(stays_pending(self->a.fd, top.context, top.seqno));
	open_gate(top.gate);
	for (int i = 0; i < ARRAY_SIZE(rising); i++)
		ASSERT_EQ(1, await_fence(fences[i]));
	EXPECT_LT(stamps[2], stamps[1]);
	EXPECT_LT(stamps[1], stamps[0]);
}

TEST_F(pair, an_equal_waits_for_the_quantum)
{
	struct held held = hold_engine(&self->a, self->a.context);
	__u64 seqno = submit_list(&self->b, self->b.context, NULL);

	EXPECT_TRUE(stays_pending(self->b.fd, self->b.context, seqno));
	set_knob("quantum_us", 1000);
	EXPECT_EQ(0, try_wait_for(self->b.fd, self->b.context, seqno, 5 * SECOND));
	EXPECT_EQ(1, release(held));
	EXPECT_GE(query_context(self->a.fd, held.context).preemptions, 1);
}

TEST_F(pair, the_lowest_priority_keeps_a_share)
{
	struct held held;

	set_knob("quantum_us", 1000);
	held = hold_engine(&self->a, compute_context(&self->a, REALTIME));
	EXPECT_TRUE(context_works(&self->b, compute_context(&self->b, LOW)));
	EXPECT_EQ(1, release(held));
}

TEST_F(pair, dependencies_lend_priority_until_they_end)
{
	struct client *b = &self->b;
	struct held rival = hold_engine(&self->a, self->a.context);
	__u32 first = compute_context(b, LOW), second = compute_context(b, LOW);
	__u32 urgent = compute_context(b, HIGH);
	struct drm_vnpu_dependency on_first = { first, .seqno = 2 };
	struct drm_vnpu_dependency on_second = { second, .seqno = 1 };
	struct held unneeded;

	submit_copies(b->fd, make_job(b, first, NULL), 2);
	unneeded = submit_held(b, first);
	submit(b->fd, (struct drm_vnpu_job){ second, .dependencies = ARRAY_OF(&on_first, 1) });
	EXPECT_TRUE(stays_pending(b->fd, first, 1));

	submit(b->fd, (struct drm_vnpu_job){ urgent, .dependencies = ARRAY_OF(&on_second, 1) });
	EXPECT_EQ(0, try_wait(b->fd, urgent, 1));
	EXPECT_EQ(1, release(rival));
	EXPECT_EQ(1, release(unneeded));
}

TEST_F(pair, a_loan_goes_with_its_lender)
{
	struct client *b = &self->b;
	struct held rival = hold_engine(&self->a, self->a.context);
	__u32 first = compute_context(b, LOW), second = compute_context(b, LOW);
	__u32 urgent = compute_context(b, HIGH);
	struct drm_vnpu_dependency on_first = { first, .seqno = 2 };
	struct drm_vnpu_dependency on_second = { second, .seqno = 1 };
	struct held borrower = submit_held(b, first);

	submit_list(b, first, NULL);
	submit(b->fd, (struct drm_vnpu_job){ second, .dependencies = ARRAY_OF(&on_first, 1) });
	submit(b->fd, (struct drm_vnpu_job){ urgent, .dependencies = ARRAY_OF(&on_second, 1) });
	await_gate(borrower.gate);

	/* The rival can end only if it gets the engine back. */
	ASSERT_EQ(0, try_destroy_context(b->fd, urgent));
	EXPECT_EQ(1, release(rival));
	EXPECT_EQ(1, release(borrower));
	EXPECT_EQ(0, try_wait(b->fd, second, 1));
}

TEST_F(pair, a_sync_file_lends_nothing)
{
	struct client *b = &self->b;
	struct held rival = hold_engine(&self->a, self->a.context);
	int fence = submit_fenced(b->fd, make_job(b, compute_context(b, LOW), NULL));
	struct drm_vnpu_sync wait = { DRM_VNPU_SYNC_FILE, .handle = fence };
	struct drm_vnpu_job urgent = { compute_context(b, HIGH), .syncs = ARRAY_OF(&wait, 1) };

	EXPECT_TRUE(stays_pending(b->fd, urgent.context, submit(b->fd, urgent)));
	EXPECT_EQ(1, release(rival));
	EXPECT_EQ(0, try_wait(b->fd, urgent.context, 1));
}

TEST_F(pair, slot_two_runs_the_next_job_without_the_driver)
{
	struct held first, second;

	inject("lose-interrupt");
	first = hold_engine(&self->a, self->a.context);
	second = submit_held(&self->a, self->a.context);
	open_gate(first.gate);
	await_gate(second.gate);
	EXPECT_EQ(1, release(second));
	EXPECT_EQ(1, fence_status(first.fence));
}

static __u64 time_used(struct client *client)
{
	return number_after(read_text("/proc/self/fdinfo/%d", client->fd), "drm-engine-compute:");
}

TEST(neither_long_jobs_nor_many_contexts_gain_time)
{
	const __u64 enough = 300 * MS;
	struct client brief, lengthy, many;
	struct held start;

	use_chip("");
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	brief = open_client();
	lengthy = open_client();
	many = open_client();
	start = hold_engine(&brief, compute_context(&brief, REALTIME));
	submit_copies(brief.fd, delay_job(&brief, brief.context, 2 * MS), 500);
	submit(lengthy.fd, delay_job(&lengthy, lengthy.context, 8 * SECOND));
	for (int i = 0; i < 20; i++)
		submit(many.fd, delay_job(&many, compute_context(&many, NORMAL), SECOND));
	ASSERT_EQ(1, release(start));
	set_knob("quantum_us", 10000);

	/* Shared by context or by job, the others would by then have 5 to 20 times as much. */
	ASSERT_TRUE(eventually(query_context(brief.fd, brief.context).engine_ns >= enough &&
			       time_used(&lengthy) >= enough && time_used(&many) >= enough));
	EXPECT_LT(query_context(brief.fd, brief.context).engine_ns, 3 * enough);
	EXPECT_LT(time_used(&lengthy), 3 * enough);
	EXPECT_LT(time_used(&many), 3 * enough);
}

#define ENGINES 8

FIXTURE(engines) {};

FIXTURE_SETUP(engines)
{
	use_chip("compute_engines=8 copy_engines=2");
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
}

FIXTURE_TEARDOWN(engines) {}

TEST_F(engines, run_different_address_spaces_at_once)
{
	struct client clients[ENGINES + 2];
	struct held held[ENGINES + 2];

	for (int i = 0; i < ARRAY_SIZE(held); i++) {
		struct client *client = &clients[i];

		*client = open_client();
		held[i] = hold_engine(client, i < ENGINES ? client->context : copy_context(client));
	}
	EXPECT_EQ(ENGINES, query_device(clients[0].fd).compute_engines);
	EXPECT_EQ(2, query_device(clients[0].fd).copy_engines);
	for (int i = ARRAY_SIZE(held) - 1; i >= 0; i--) {
		EXPECT_EQ(1, release(held[i]));
		EXPECT_EQ(0, query_context(clients[i].fd, held[i].context).preemptions);
	}
}

TEST_F(engines, never_run_two_jobs_of_one_context)
{
	struct client client = open_client();
	struct held first = hold_engine(&client, client.context);
	struct held second = submit_held(&client, client.context);

	pause_for(A_WHILE);
	EXPECT_FALSE(peek(&second.gate->reached));
	EXPECT_EQ(1, release(first));
	EXPECT_EQ(1, release(second));
}

TEST_F(engines, resume_a_job_that_another_began)
{
	struct client client = open_client(), other = open_client();
	struct tally tally = create_tally(&client, 1024);
	struct held moved = hold_mid_tally(&client, client.context, tally), urgent[ENGINES];

	/* The last of these takes the engine that the job began on, and keeps it. */
	for (int i = 0; i < ENGINES; i++)
		urgent[i] = hold_engine(&other, compute_context(&other, HIGH));
	/* A job in a second slot moves after a fraction of the quantum. */
	set_knob("quantum_us", 10000);
	EXPECT_EQ(1, release(urgent[0]));
	EXPECT_EQ(1, release(moved));
	EXPECT_TRUE(tally_is(tally, 2));
	EXPECT_GE(query_context(client.fd, client.context).preemptions, 1);
	for (int i = 1; i < ENGINES; i++)
		EXPECT_EQ(1, release(urgent[i]));
}

CONTROL_TEST_MAIN
