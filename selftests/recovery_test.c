// SPDX-License-Identifier: GPL-2.0
/* Injected faults, the watchdogs, and each rung of the recovery ladder. */

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/queue.h"
#include "lib/work.h"

/* The start of a devcoredump. */
struct dump {
	char magic[8];
	__u32 version, features, local_mb, trigger, rung, engine;
	__u64 time_ns, budget_ns;
	__u32 pid, context;
	char name[16];
	__u64 seqno, used_ns;
};

enum rung { CONTEXT_STOPPED = 1, ENGINE_RESET, DEVICE_RESET, WEDGED };

/*
 * Submits a job that needs @rung to be got rid of, and returns its fence. A job keeps the timeouts
 * that it was submitted under, so no other job has to be quick.
 */
static int submit_hang(struct client *client, __u32 context, enum rung rung)
{
	__u64 timeout = read_number(debugfs_path("timeout_ms"));
	__u64 preempt_timeout = read_number(debugfs_path("preempt_timeout_ms"));
	struct commands list = {};
	int fence;

	cmd_nop(&list);
	inject(rung == CONTEXT_STOPPED ? "hang" : "ignore-preemption");
	if (rung >= DEVICE_RESET)
		inject("fail-engine-reset");
	if (rung >= WEDGED)
		inject("fail-device-reset");
	set_knob("timeout_ms", 5);
	if (rung >= ENGINE_RESET)
		set_knob("preempt_timeout_ms", 5);
	fence = submit_fenced(client->fd, make_job(client, context, &list));
	set_knob("timeout_ms", timeout);
	set_knob("preempt_timeout_ms", preempt_timeout);
	return fence;
}

/* Whether the device's dump is one that this process caused. */
static bool read_own_dump(struct dump *dump)
{
	int fd = open(parent_path("devcoredump/data"), O_RDONLY);
	bool whole = fd >= 0 && read(fd, dump, sizeof(*dump)) == sizeof(*dump);

	close(fd);
	return whole && dump->pid == getpid();
}

FIXTURE(ladder) {};

FIXTURE_VARIANT(ladder) {
	enum rung rung;
};

FIXTURE_VARIANT_ADD(ladder, stop_context) { CONTEXT_STOPPED };
FIXTURE_VARIANT_ADD(ladder, reset_engine) { ENGINE_RESET };
FIXTURE_VARIANT_ADD(ladder, reset_device) { DEVICE_RESET };

FIXTURE_SETUP(ladder)
{
	use_chip("");
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
}

FIXTURE_TEARDOWN(ladder) {}

TEST_F(ladder, blames_one_job_and_leaves_a_dump)
{
	struct client client = open_client();
	__u32 guilty = compute_context(&client, DRM_VNPU_PRIORITY_NORMAL);
	struct drm_vnpu_statistics before = query_statistics(client.fd), after;
	struct drm_vnpu_dependency needed = { guilty, .seqno = 2 };
	struct drm_vnpu_job dependent = {
		copy_context(&client), .dependencies = ARRAY_OF(&needed, 1),
	};
	struct held ahead = hold_engine(&client, guilty);
	int fence = submit_hang(&client, guilty, variant->rung);
	struct held behind = submit_held(&client, guilty);
	struct drm_vnpu_context_query seen;
	struct dump dump;

	submit(client.fd, dependent);
	EXPECT_EQ(1, release(ahead));
	EXPECT_EQ(-ETIMEDOUT, await_fence(fence));
	EXPECT_EQ(-ECANCELED, await_fence(behind.fence));
	EXPECT_FALSE(behind.gate->reached);
	EXPECT_EQ(-ECANCELED, try_wait(client.fd, dependent.context, 1));
	EXPECT_TRUE(context_works(&client, client.context));

	seen = query_context(client.fd, guilty);
	EXPECT_EQ(DRM_VNPU_CONTEXT_GUILTY, seen.state);
	EXPECT_EQ(DRM_VNPU_CAUSE_TIMEOUT, seen.cause);
	EXPECT_EQ(2, seen.first_failed);

	after = query_statistics(client.fd);
	EXPECT_EQ(1, after.hangs - before.hangs);
	EXPECT_EQ(variant->rung >= ENGINE_RESET, after.engine_resets - before.engine_resets);
	EXPECT_EQ(variant->rung >= DEVICE_RESET, after.device_resets - before.device_resets);
	EXPECT_GT(after.recovery_ns, 0);

	ASSERT_TRUE(eventually(read_own_dump(&dump)));
	EXPECT_EQ(0, memcmp(dump.magic, "VNPUDUMP", 8));
	EXPECT_EQ(variant->rung, dump.rung);
	EXPECT_EQ(guilty, dump.context);
	EXPECT_EQ(2, dump.seqno);
	EXPECT_EQ(5 * MS, dump.budget_ns);
	EXPECT_GE(dump.used_ns, dump.budget_ns);
	EXPECT_STREQ("recovery_test", dump.name);
}

TEST_F(ladder, a_preempted_bystander_goes_on)
{
	struct client client = open_client(), guilty = open_client();
	struct tally tally = create_tally(&client, 1024);
	struct held held = hold_mid_tally(&client, client.context, tally);
	__u32 urgent = compute_context(&guilty, DRM_VNPU_PRIORITY_HIGH);

	EXPECT_EQ(-ETIMEDOUT, await_fence(submit_hang(&guilty, urgent, variant->rung)));
	EXPECT_EQ(1, release(held));
	EXPECT_TRUE(tally_is(tally, 2));
}

TEST_F(ladder, a_job_on_another_engine_goes_on)
{
	struct client client = open_client(), guilty = open_client();
	struct tally tally = create_tally(&client, 1024);
	struct held held = hold_mid_tally(&client, client.context, tally);
	__u32 copy = copy_context(&guilty);

	EXPECT_EQ(-ETIMEDOUT, await_fence(submit_hang(&guilty, copy, variant->rung)));
	EXPECT_EQ(1, release(held));
	EXPECT_TRUE(tally_is(tally, 2));
	/* Only a reset of the whole chip may so much as pause it. */
	EXPECT_EQ(variant->rung == DEVICE_RESET,
		  query_context(client.fd, held.context).preemptions);
}

TEST(a_job_that_a_device_reset_cuts_short_fails_as_innocent)
{
	struct client client, guilty;
	struct drm_vnpu_context_query seen;
	struct held held;
	int fence;

	/* Here a running job cannot be saved before the reset. */
	use_chip("preempt=packet");
	set_knob("preempt_timeout_ms", 10);
	client = open_client();
	guilty = open_client();
	held = hold_mid_tally(&client, client.context, create_tally(&client, 1024));
	fence = submit_hang(&guilty, copy_context(&guilty), DEVICE_RESET);
	EXPECT_EQ(-ETIMEDOUT, await_fence(fence));
	EXPECT_EQ(-EIO, await_fence(held.fence));
	seen = query_context(client.fd, held.context);
	EXPECT_EQ(DRM_VNPU_CONTEXT_INNOCENT, seen.state);
	EXPECT_EQ(DRM_VNPU_CAUSE_RESET, seen.cause);
	EXPECT_TRUE(context_works(&client, compute_context(&client, DRM_VNPU_PRIORITY_NORMAL)));
}

static int listen_for_uevents(void)
{
	struct sockaddr_nl kernel = { .nl_family = AF_NETLINK, .nl_groups = 1 };
	struct timeval patience = { PATIENCE / SECOND };
	int fd = socket(AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT);

	MUST(fd >= 0 && bind(fd, (struct sockaddr *)&kernel, sizeof(kernel)) == 0);
	MUST(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0);
	return fd;
}

/* Whether a uevent comes from an accel node with @variable in it. */
static bool await_uevent(int fd, const char *variable)
{
	static const char subsystem[] = "SUBSYSTEM=accel";
	char event[4096];
	ssize_t size;

	while ((size = recv(fd, event, sizeof(event), 0)) > 0)
		if (memmem(event, size, variable, strlen(variable) + 1))
			return memmem(event, size, subsystem, sizeof(subsystem));
	return false;
}

TEST(a_wedged_device_says_so_and_works_after_a_rebind)
{
	struct drm_vnpu_context_create create = {};
	struct client client, guilty;
	struct drm_vnpu_job job;
	struct held running, queued;
	int uevents, fence;
	struct dump dump;

	use_chip("");
	expect_in_log("wedged");
	uevents = listen_for_uevents();
	client = open_client();
	guilty = open_client();
	running = hold_engine(&client, copy_context(&client));
	queued = submit_held(&client, running.context);
	fence = submit_hang(&guilty, guilty.context, WEDGED);

	ASSERT_TRUE(await_uevent(uevents, "WEDGED=rebind"));
	EXPECT_LT(fence_status(fence), 0);
	EXPECT_EQ(-EIO, fence_status(running.fence));
	EXPECT_LT(fence_status(queued.fence), 0);
	EXPECT_EQ(DRM_VNPU_CONTEXT_GUILTY, query_context(guilty.fd, guilty.context).state);
	EXPECT_EQ(DRM_VNPU_CONTEXT_INNOCENT, query_context(client.fd, running.context).state);
	EXPECT_EQ(DRM_VNPU_CAUSE_WEDGED, query_context(client.fd, running.context).cause);
	EXPECT_EQ(1, query_statistics(client.fd).wedged);
	EXPECT_TRUE(eventually(read_own_dump(&dump)));
	EXPECT_EQ(WEDGED, dump.rung);

	job = make_job(&client, client.context, NULL);
	create.vm = client.vm;
	EXPECT_EQ(-EIO, try_submit(client.fd, &job, 1));
	EXPECT_EQ(-EIO, try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &create));

	close_client(&client);
	unbind_driver();
	bind_driver();
	client = open_client();
	EXPECT_TRUE(context_works(&client, client.context));
}

TEST(an_engine_that_ignores_preemption_is_reset_within_the_budget)
{
	struct client client, guilty;
	int fence;

	use_chip("");
	set_knob("quantum_us", 1000);
	client = open_client();
	guilty = open_client();
	inject("ignore-preemption");
	set_knob("timeout_ms", 10 * PATIENCE / MS);
	set_knob("preempt_timeout_ms", 10);
	fence = submit_fenced(guilty.fd, delay_job(&guilty, guilty.context, 0));
	set_knob("preempt_timeout_ms", PATIENCE / MS);

	/* Nobody else wants the engine, so nothing is wrong yet. */
	EXPECT_TRUE(stays_pending(guilty.fd, guilty.context, 1));
	EXPECT_TRUE(context_works(&client, client.context));
	EXPECT_EQ(-ETIMEDOUT, await_fence(fence));
	EXPECT_EQ(DRM_VNPU_CAUSE_UNRESPONSIVE, query_context(guilty.fd, guilty.context).cause);
}

TEST(the_budget_adds_up_over_preemptions)
{
	struct client client, rival;
	struct held endless;

	use_chip("");
	set_knob("quantum_us", 5000);
	client = open_client();
	rival = open_client();
	hold_engine(&rival, rival.context);
	set_knob("timeout_ms", 200);
	endless = submit_held(&client, client.context);
	EXPECT_EQ(-ETIMEDOUT, await_fence(endless.fence));
	EXPECT_GE(query_context(client.fd, client.context).engine_ns, 150 * MS);
	EXPECT_EQ(DRM_VNPU_CONTEXT_ACTIVE, query_context(rival.fd, rival.context).state);
}

TEST(jobs_kept_off_the_engine_for_three_timeouts_are_not_reset)
{
	const __u64 timeout = 500 * MS;
	struct client client, other;
	struct held preempted, urgent;
	__u32 low, queued;
	struct tally tally;
	__u64 hangs;

	use_chip("");
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	client = open_client();
	other = open_client();
	low = compute_context(&client, DRM_VNPU_PRIORITY_LOW);
	queued = compute_context(&client, DRM_VNPU_PRIORITY_LOW);
	tally = create_tally(&client, 64);
	hangs = query_statistics(client.fd).hangs;
	ASSERT_TRUE(context_works(&other, other.context));

	set_knob("timeout_ms", timeout / MS);
	preempted = hold_mid_tally(&client, low, tally);
	submit_list(&client, queued, NULL);
	set_knob("timeout_ms", PATIENCE / MS);
	urgent = hold_engine(&other, other.context);
	open_gate(preempted.gate);
	EXPECT_EQ(-ETIME, try_wait_for(client.fd, low, preempted.seqno, 3 * timeout));
	EXPECT_EQ(1, release(urgent));

	EXPECT_EQ(1, await_fence(preempted.fence));
	EXPECT_TRUE(tally_is(tally, 2));
	EXPECT_EQ(0, try_wait(client.fd, queued, 1));
	EXPECT_EQ(hangs, query_statistics(client.fd).hangs);
}

/* The soft chip's longest tiles, under emulation, while an equal keeps asking for the engine. */
TEST(slow_arithmetic_trips_no_watchdog_at_the_defaults)
{
	const __u32 side = 256;
	struct commands list = {};
	struct client client, rival;
	__u64 hangs, seqno, a, b;
	int result;

	use_chip("");
	client = open_client();
	rival = open_client();
	hangs = query_statistics(client.fd).hangs;
	a = address_of(allocate(&client, 4 * side * side));
	b = address_of(allocate(&client, 4 * side * side));
	cmd_matmul(&list, b, a, a, side, side, side);
	seqno = submit_list(&client, client.context, &list);
	while ((result = try_wait_for(client.fd, client.context, seqno, 0)) == -ETIME)
		ASSERT_EQ(0, try_run(&rival, rival.context, NULL));
	EXPECT_EQ(0, result);
	EXPECT_EQ(hangs, query_statistics(client.fd).hangs);
}

TEST(a_job_in_a_faulting_vm_has_no_budget_and_no_fence)
{
	struct drm_vnpu_sync fence = { DRM_VNPU_SYNC_FILE, DRM_VNPU_SYNC_SIGNAL };
	struct drm_vnpu_dependency unbounded = { .seqno = 1 };
	struct client client, resident;
	struct drm_vnpu_job job;

	use_chip("");
	client = client_from(open_device(), DRM_VNPU_VM_FAULTING);
	resident = client_from(client.fd, 0);
	set_knob("timeout_ms", 5);
	job = delay_job(&client, client.context, 100 * MS);
	EXPECT_EQ(0, try_wait(client.fd, client.context, submit(client.fd, job)));

	job.syncs = ARRAY_OF(&fence, 1);
	EXPECT_EQ(-EINVAL, try_submit(client.fd, &job, 1));
	unbounded.context = client.context;
	job = (struct drm_vnpu_job){ resident.context, .dependencies = ARRAY_OF(&unbounded, 1) };
	EXPECT_EQ(-EINVAL, try_submit(client.fd, &job, 1));
}

TEST(an_injected_hang_times_out_in_a_faulting_vm_too)
{
	static const char * const hangs[] = { "hang", "ignore-preemption" };

	use_chip("");
	set_knob("timeout_ms", 5);
	for (int i = 0; i < ARRAY_SIZE(hangs); i++) {
		struct client client = faulting_client();
		struct commands list = {};
		struct queue queue;

		if (i)
			set_knob("preempt_timeout_ms", 5);
		cmd_nop(&list);
		inject("%s count=2", hangs[i]);
		EXPECT_EQ(-ECANCELED, try_run(&client, client.context, &list));
		EXPECT_EQ(DRM_VNPU_CAUSE_TIMEOUT, query_context(client.fd, client.context).cause);

		queue = plain_queue(&client);
		launch(&queue, entry_of(&client, &list));
		EXPECT_EQ(-ECANCELED, try_finish(&queue));
		EXPECT_EQ(DRM_VNPU_CAUSE_TIMEOUT, query_context(client.fd, queue.context).cause);
	}
}

TEST(a_bystander_stays_exact_through_100_hangs)
{
	static const enum rung rungs[] = {
		CONTEXT_STOPPED, ENGINE_RESET, CONTEXT_STOPPED, ENGINE_RESET, DEVICE_RESET,
	};
	struct client client, guilty;
	struct tally tally;
	__u64 hangs;

	use_chip("");
	set_knob("hang_limit", 0);
	client = open_client();
	guilty = open_client();
	tally = create_tally(&client, 1024);
	hangs = query_statistics(client.fd).hangs;
	for (int i = 1; i <= 100; i++) {
		__u32 context = compute_context(&guilty, DRM_VNPU_PRIORITY_HIGH);
		struct held held = hold_mid_tally(&client, client.context, tally);
		int fence = submit_hang(&guilty, context, rungs[i % ARRAY_SIZE(rungs)]);

		ASSERT_EQ(-ETIMEDOUT, await_fence(fence));
		ASSERT_EQ(1, release(held));
		ASSERT_TRUE(tally_is(tally, 2 * i));
		ASSERT_EQ(0, try_destroy_context(guilty.fd, context));
		close(fence);
		close(held.fence);
	}
	EXPECT_EQ(100, query_statistics(client.fd).hangs - hangs);
}

TEST(a_client_that_keeps_hanging_is_shut_out)
{
	struct drm_vnpu_context_create create = {};
	struct client client, other;
	struct drm_vnpu_job job;
	struct held bystander;

	use_chip("");
	set_knob("hang_limit", 2);
	client = open_client();
	other = open_client();
	EXPECT_EQ(2, query_limits(client.fd).hangs);
	bystander = hold_engine(&client, client.context);
	for (int i = 0; i < 2; i++) {
		__u32 context = copy_context(&client);

		EXPECT_EQ(0, fence_status(bystander.fence));
		EXPECT_EQ(-ETIMEDOUT, await_fence(submit_hang(&client, context, CONTEXT_STOPPED)));
		/* Destroying the evidence does not help. */
		ASSERT_EQ(0, try_destroy_context(client.fd, context));
	}

	EXPECT_EQ(-ECANCELED, await_fence(bystander.fence));
	EXPECT_EQ(DRM_VNPU_CAUSE_CANCELLED, query_context(client.fd, client.context).cause);
	job = make_job(&client, client.context, NULL);
	create.vm = client.vm;
	EXPECT_EQ(-EPERM, try_submit(client.fd, &job, 1));
	EXPECT_EQ(-EPERM, try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &create));
	EXPECT_TRUE(context_works(&other, other.context));
}

TEST(closing_a_file_does_not_hide_a_hung_engine)
{
	struct client client, guilty;
	int fence;

	use_chip("");
	client = open_client();
	guilty = open_client();
	inject("ignore-preemption");
	set_knob("preempt_timeout_ms", 10);
	fence = submit_fenced(guilty.fd, delay_job(&guilty, guilty.context, 0));
	set_knob("preempt_timeout_ms", PATIENCE / MS);
	ASSERT_TRUE(stays_pending(guilty.fd, guilty.context, 1));
	close_client(&guilty);
	EXPECT_LT(await_fence(fence), 0);
	EXPECT_TRUE(context_works(&client, client.context));
}

CONTROL_TEST_MAIN
