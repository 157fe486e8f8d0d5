// SPDX-License-Identifier: GPL-2.0
/* The debugfs files, and the injected faults that need no recovery. */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/queue.h"
#include "lib/work.h"

FIXTURE(inject) {
	struct client client;
};

FIXTURE_SETUP(inject)
{
	use_chip("");
	self->client = open_client();
}

FIXTURE_TEARDOWN(inject) {}

static const char *pending(void)
{
	return read_text("%s", debugfs_path("inject"));
}

TEST_F(inject, a_lost_interrupt_only_delays_a_job)
{
	struct client *client = &self->client;
	__u64 hangs = query_statistics(client->fd).hangs;

	inject("lose-interrupt");
	EXPECT_TRUE(context_works(client, client->context));
	EXPECT_STREQ("", pending());
	EXPECT_EQ(hangs, query_statistics(client->fd).hangs);
}

TEST_F(inject, a_spurious_interrupt_ends_no_job)
{
	struct client *client = &self->client;
	struct held held = hold_engine(client, client->context);
	__u64 interrupts = query_statistics(client->fd).interrupts;

	inject("spurious-interrupt");
	EXPECT_TRUE(eventually(query_statistics(client->fd).interrupts > interrupts));
	EXPECT_TRUE(stays_pending(client->fd, held.context, held.seqno));
	EXPECT_EQ(1, release(held));
}

TEST_F(inject, a_slow_engine_is_slow_and_right)
{
	struct client *client = &self->client;
	struct tally tally = create_tally(client, 1024);
	struct commands list = {};

	cmd_tally(&list, tally);
	inject("slow value=100000");
	ASSERT_EQ(0, try_run(client, client->context, &list));
	EXPECT_GE(query_context(client->fd, client->context).last_job.engine_ns, 100 * MS);
	EXPECT_TRUE(tally_is(tally, 1));
}

TEST_F(inject, a_page_fault_hits_the_jobs_that_it_counts_to)
{
	struct client *client = &self->client;

	inject("page-fault job=3 count=2");
	EXPECT_NE(NULL, strstr(pending(), "page-fault"));
	for (int job = 1; job <= 5; job++) {
		__u32 context = copy_context(client);
		bool is_hit = job == 3 || job == 4;

		EXPECT_EQ(!is_hit, context_works(client, context));
		EXPECT_EQ(is_hit ? DRM_VNPU_CAUSE_READ_UNMAPPED : DRM_VNPU_CAUSE_NONE,
			  query_context(client->fd, context).cause);
	}
	EXPECT_STREQ("", pending());
}

TEST_F(inject, a_rule_for_one_process_spares_the_others)
{
	struct client *client = &self->client;

	inject("page-fault pid=%d", getppid());
	EXPECT_TRUE(context_works(client, client->context));
	inject("page-fault pid=%d", getpid());
	EXPECT_FALSE(context_works(client, client->context));
}

TEST_F(inject, a_user_queue_fails_as_a_job_does)
{
	static const struct {
		const char *rule;
		__u32 cause;
	} faults[] = {
		{ "page-fault", DRM_VNPU_CAUSE_READ_UNMAPPED },
		{ "unknown-error", DRM_VNPU_CAUSE_DEVICE_ERROR },
		{ "link-error", DRM_VNPU_CAUSE_LINK_ERROR },
	};
	struct client client = faulting_client();
	struct queue queue;

	for (int i = 0; i < ARRAY_SIZE(faults); i++) {
		inject("%s", faults[i].rule);
		queue = plain_queue(&client);
		EXPECT_FALSE(queue_works(&client, &queue));
		EXPECT_EQ(faults[i].cause, query_context(client.fd, queue.context).cause);
	}
	queue = plain_queue(&client);
	EXPECT_TRUE(queue_works(&client, &queue));
}

TEST_F(inject, a_hang_can_have_a_timeout_of_its_own)
{
	struct client *client = &self->client;

	set_knob("timeout_ms", 3 * PATIENCE / MS);
	inject("hang value=50");
	EXPECT_FALSE(context_works(client, client->context));
	EXPECT_EQ(DRM_VNPU_CAUSE_TIMEOUT, query_context(client->fd, client->context).cause);
}

TEST_F(inject, the_nth_buffer_gets_no_memory_and_leaves_nothing)
{
	int fd = self->client.fd;
	__u64 used;
	__u32 handle;

	inject("no-memory nth=2 count=2");
	EXPECT_EQ(0, try_create_buffer(fd, PAGE, 0, 0, &handle));
	used = query_memory(fd).local.used;
	EXPECT_EQ(-ENOMEM, try_create_buffer(fd, MIB, DRM_VNPU_BUFFER_LOCAL, 0, &handle));
	EXPECT_EQ(-ENOMEM, try_pin(fd, map_anonymous(PAGE), PAGE, 0, &handle));
	EXPECT_EQ(used, query_memory(fd).local.used);
	EXPECT_EQ(0, try_create_buffer(fd, PAGE, 0, 0, &handle));
}

TEST_F(inject, a_failed_call_has_done_nothing)
{
	struct client *client = &self->client;
	struct drm_vnpu_job job = make_job(client, client->context, NULL);
	struct buffer buffer = create_buffer(client->fd, PAGE, 0, 0);

	inject("fail-ioctl call=submit nth=2 errno=%d", EBUSY);
	inject("fail-ioctl call=gem_close errno=%d", EIO);
	inject("fail-ioctl call=open errno=%d", EMFILE);
	EXPECT_EQ(1, submit(client->fd, job));
	EXPECT_EQ(-EBUSY, try_submit(client->fd, &job, 1));
	EXPECT_EQ(2, submit(client->fd, job));
	EXPECT_EQ(-EIO, try_close_handle(client->fd, buffer.handle));
	EXPECT_EQ(0, try_close_handle(client->fd, buffer.handle));
	EXPECT_STREQ("fail-ioctl nth=1 count=1 call=open errno=24\n", pending());
	EXPECT_EQ(-1, try_open_device(0));
	EXPECT_GE(try_open_device(0), 0);
}

TEST_F(inject, a_stalled_call_holds_up_only_its_caller)
{
	int fd = self->client.fd;
	__u64 start = now();
	pid_t child;

	inject("fail-ioctl call=vm_create stall_ms=100");
	EXPECT_EQ(0, try_create_vm(fd, 0));
	EXPECT_GE(now() - start, 100 * MS);

	inject("fail-ioctl call=vm_create stall_ms=3600000");
	child = spawn();
	if (!child)
		_exit(try_create_vm(fd, 0));
	ASSERT_TRUE(eventually(!strcmp("", pending())));
	EXPECT_EQ(0, try_create_vm(fd, 0));
	unbind_driver();
	kill(child, SIGKILL);
	EXPECT_EQ(128 + SIGKILL, reap(child));
}

TEST_F(inject, bad_rules_are_refused)
{
	static const char * const bad[] = {
		"explode", "hang job", "hang job=", "hang job=x", "hang job=-1", "hang job=0",
		"hang job=99999999999999999999", "hang when=1", "job=1", "\xff\xfe", " ",
		"fail-ioctl call=read errno=5", "fail-ioctl call=open", "ecc value=0",
	};
	int result = 0, rules;

	for (int i = 0; i < ARRAY_SIZE(bad); i++) {
		EXPECT_EQ(-EINVAL, write_text(debugfs_path("inject"), "%s", bad[i]))
			TH_LOG("for \"%s\"", bad[i]);
	}
	EXPECT_STREQ("", pending());

	for (rules = 0; !result && rules < 100; rules++)
		result = write_text(debugfs_path("inject"), "page-fault");
	EXPECT_EQ(-ENOSPC, result);
	inject("clear");
	EXPECT_TRUE(context_works(&self->client, self->client.context));
}

TEST_F(inject, settings_read_back_and_refuse_nonsense)
{
	static const char * const knobs[] = {
		"timeout_ms", "preempt_timeout_ms", "quantum_us", "hang_limit",
	};

	for (int i = 0; i < ARRAY_SIZE(knobs); i++) {
		set_knob(knobs[i], 4321);
		EXPECT_EQ(-EINVAL, write_text(debugfs_path(knobs[i]), "soon"));
		EXPECT_LT(write_text(debugfs_path(knobs[i]), "-1"), 0);
		EXPECT_EQ(4321, read_number(debugfs_path(knobs[i])));
	}
	EXPECT_EQ(4321, query_limits(self->client.fd).timeout_ms);
}

CONTROL_TEST_MAIN
