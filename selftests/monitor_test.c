// SPDX-License-Identifier: GPL-2.0
/* What monitors see: fdinfo, sysfs, the listings in debugfs, and the tracepoints. */

#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/work.h"

#define TRACE "/sys/kernel/tracing/"

static __u64 usage_key(struct client *client, const char *key)
{
	return number_after(read_text("/proc/self/fdinfo/%d", client->fd), key);
}

static __u64 time_used(struct client *client)
{
	return usage_key(client, "drm-engine-compute:");
}

/* Whether @text has a certain part. If not, it shows both. */
static __printf(2, 3) bool has(const char *text, const char *format, ...)
{
	char part[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(part, sizeof(part), format, arguments);
	va_end(arguments);
	if (strstr(text, part))
		return true;
	fprintf(stderr, "no \"%s\" in:\n%s", part, text);
	return false;
}

/* Runs a job that only a reset of its engine, or else of the chip, can get rid of. */
static int hang(struct client *client, bool whole_chip)
{
	__u64 timeout = read_number(debugfs_path("preempt_timeout_ms"));
	__u32 context = compute_context(client, DRM_VNPU_PRIORITY_HIGH);
	int fence;

	inject("ignore-preemption");
	if (whole_chip)
		inject("fail-engine-reset");
	set_knob("timeout_ms", 5);
	set_knob("preempt_timeout_ms", 5);
	fence = submit_fenced(client->fd, delay_job(client, context, MS));
	set_knob("timeout_ms", 3 * PATIENCE / MS);
	set_knob("preempt_timeout_ms", timeout);
	return await_fence(fence);
}

FIXTURE(monitor) {
	struct client a, b;
	/* The drm-client-id of a. */
	__u64 id;
};

FIXTURE_SETUP(monitor)
{
	use_chip("");
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	set_knob("timeout_ms", 3 * PATIENCE / MS);
	self->a = open_client();
	self->b = open_client();
	self->id = usage_key(&self->a, "drm-client-id:");
}

FIXTURE_TEARDOWN(monitor)
{
	write_text(TRACE "events/vnpu/enable", "0");
}

TEST_F(monitor, time_advances_in_the_middle_of_a_job)
{
	struct client *client = &self->a;
	__u32 engines = query_device(client->fd).compute_engines;
	struct held held = hold_engine(client, client->context);
	__u64 before = time_used(client), start = now(), sampled, after;

	EXPECT_EQ((100 + engines / 2) / engines, read_number(parent_path("npu_busy_percent")));
	sampled = now() - start;
	EXPECT_GE(time_used(client) - before, sampled);
	EXPECT_EQ(0, query_context(client->fd, client->context).preemptions);
	EXPECT_EQ(0, time_used(&self->b));

	EXPECT_EQ(1, release(held));
	after = time_used(client);
	EXPECT_EQ(0, read_number(parent_path("npu_busy_percent")));
	EXPECT_EQ(after, time_used(client));
	EXPECT_EQ(after, query_context(client->fd, client->context).engine_ns);
}

/* Two clients' counters, between two readings of the device's and of the clock. */
struct sample {
	__u64 start, device_before, a, b, device_after, end;
};

static struct sample take_sample(struct client *a, struct client *b)
{
	struct sample sample;

	sample.start = now();
	sample.device_before = query_statistics(a->fd).compute_ns;
	sample.a = time_used(a);
	sample.b = time_used(b);
	sample.device_after = query_statistics(a->fd).compute_ns;
	sample.end = now();
	return sample;
}

/* Checks sample after sample. @others is the time of the clients that have gone. */
static void watch(struct client *a, struct client *b, __u64 others, __u64 *samples, __u64 *stop)
{
	__u32 engines = query_device(a->fd).compute_engines;
	struct sample last = take_sample(a, b), next;

	for (; !peek(stop); last = next, ++*samples) {
		pause_for(MS);
		next = take_sample(a, b);
		MUST(next.a >= last.a && next.b >= last.b);
		MUST(next.device_before >= last.device_after);
		MUST(next.device_after - last.device_before <= engines * (next.end - last.start));
		MUST(next.device_before <= others + next.a + next.b);
		MUST(next.device_after >= others + next.a + next.b);
	}
}

TEST_F(monitor, counters_add_up_across_preemption_reset_and_suspend)
{
	struct client *a = &self->a, *b = &self->b;
	struct drm_vnpu_statistics before = query_statistics(a->fd), after;
	__u32 urgent = compute_context(b, DRM_VNPU_PRIORITY_HIGH);
	__u64 *shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	__u64 *samples = shared, *stop = shared + 1, seen;
	pid_t watcher = spawn();
	struct held held;

	if (!watcher) {
		watch(a, b, before.compute_ns, samples, stop);
		_exit(0);
	}
	ASSERT_TRUE(eventually(peek(samples) > 0));
	held = hold_engine(a, a->context);
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(0, try_wait(b->fd, urgent, submit(b->fd, delay_job(b, urgent, 30 * MS))));
	EXPECT_EQ(-ETIMEDOUT, hang(b, false));
	EXPECT_EQ(-ETIMEDOUT, hang(b, true));
	if (!why_no_suspend())
		ask_host("suspend");
	seen = time_used(a);
	EXPECT_TRUE(eventually(time_used(a) > seen + 10 * MS));
	EXPECT_EQ(1, release(held));
	seen = peek(samples);
	EXPECT_TRUE(eventually(peek(samples) > seen + 1));
	*stop = 1;
	EXPECT_EQ(0, reap(watcher));

	after = query_statistics(a->fd);
	EXPECT_EQ(after.compute_ns - before.compute_ns, time_used(a) + time_used(b));
	EXPECT_GE(time_used(b), 3 * 25 * MS);
	EXPECT_GT(after.preemptions, before.preemptions);
	EXPECT_EQ(2, after.engine_resets - before.engine_resets);
	EXPECT_EQ(1, after.device_resets - before.device_resets);
}

TEST_F(monitor, sysfs_has_the_memory_in_use)
{
	int fd = self->a.fd;
	struct drm_vnpu_memory before = query_memory(fd);

	create_buffer(fd, 3 * PAGE, 0, 0);
	create_buffer(fd, 5 * PAGE, DRM_VNPU_BUFFER_LOCAL, 0);
	EXPECT_EQ(before.system.used + 3 * PAGE, read_number(parent_path("mem_info_system_used")));
	EXPECT_EQ(before.local.used + 5 * PAGE, read_number(parent_path("mem_info_local_used")));
	EXPECT_EQ(before.local.size, read_number(parent_path("mem_info_local_total")));
}

TEST_F(monitor, debugfs_lists_queues_slots_vms_and_page_tables)
{
	struct client *client = &self->a;
	struct buffer buffer = create_buffer(client->fd, 4 * PAGE, DRM_VNPU_BUFFER_LOCAL, 0);
	struct held held;
	const char *text;

	bind_buffer(client->fd, client->vm, buffer, 0x1230000, DRM_VNPU_BIND_READ_ONLY);
	held = hold_engine(client, client->context);
	for (int i = 0; i < 2; i++)
		submit(client->fd, make_job(client, client->context, NULL));

	text = read_text("%s", debugfs_path("queues"));
	EXPECT_TRUE(has(text, "client=%llu context=%u pid=%d kind=compute priority=normal jobs=3 ",
			self->id, client->context, getpid()));
	EXPECT_TRUE(has(text, "state=in-slot\n") && has(text, "state=idle\n"));
	text = read_text("%s", debugfs_path("slots"));
	EXPECT_TRUE(has(text, "kind=compute health=working\n  client=%llu context=%u seqno=1 ",
			self->id, client->context));
	text = read_text("%s", debugfs_path("vms"));
	EXPECT_TRUE(has(text, "client=%llu vm=%u kind=resident ", self->id, client->vm));
	EXPECT_TRUE(has(text, "  0x000001230000-0x000001234000 r local offset=0x0 size=16384\n"));
	text = read_text("%s", debugfs_path("page_tables"));
	EXPECT_TRUE(has(text, "  0x000001230000-0x000001234000 4K r local 0x"));
	EXPECT_EQ(1, release(held));
}

TEST_F(monitor, tracepoints_follow_a_job)
{
	struct client *client = &self->a;
	struct drm_vnpu_dependency needed = { client->context, .seqno = 1 };
	__u32 copy = copy_context(client);
	struct drm_vnpu_job dependent = { copy, .dependencies = ARRAY_OF(&needed, 1) };
	struct drm_vnpu_sync sync = { .kind = DRM_VNPU_SYNC_FILE };
	struct commands stray = {};
	const char *text;
	struct held held;
	char job[64];

	close(open(TRACE "trace", O_WRONLY | O_TRUNC));
	ASSERT_EQ(0, write_text(TRACE "events/vnpu/enable", "1"));
	held = hold_engine(client, client->context);
	sync.handle = held.fence;
	dependent.syncs = ARRAY_OF(&sync, 1);
	submit(client->fd, dependent);
	EXPECT_EQ(-ETIMEDOUT, hang(&self->b, true));
	EXPECT_EQ(1, release(held));
	EXPECT_EQ(0, try_wait(client->fd, copy, 1));
	cmd_write(&stray, 0x7000, 1);
	EXPECT_EQ(-ECANCELED, try_run(client, copy, &stray));
	/* This takes the scheduler's lock, so the last job's events are out. */
	query_statistics(client->fd);

	text = read_text(TRACE "trace");
	sprintf(job, "client=%llu context=%u seqno=1", self->id, client->context);
	EXPECT_TRUE(has(text, "%s priority=normal fence=", job));
	EXPECT_TRUE(has(text, "%s\n", job));
	EXPECT_TRUE(has(text, "%s engine=0 kind=compute pid=%d name=6d6f6e", job, getpid()));
	EXPECT_TRUE(has(text, "vnpu_preempt: ") && has(text, "vnpu_resume: "));
	EXPECT_TRUE(has(text, "%s engine=0 outcome=stopped used_ns=", job));
	EXPECT_TRUE(has(text, "%s error=0\n", job));
	EXPECT_TRUE(has(text, "context=%u seqno=1 on=%u:1\n", copy, client->context));
	EXPECT_TRUE(has(text, "context=%u seqno=1 on=%llu:1\n", copy,
			number_after(strstr(text, job), "fence=")));
	EXPECT_TRUE(has(text, "context=%u seqno=2 address=0x7000 write=1\n", copy));
	EXPECT_TRUE(has(text, "context=%u seqno=2 error=%d\n", copy, -EFAULT));
	EXPECT_TRUE(has(text, "vnpu_reset: ") && has(text, " engine=-1\n"));
}

CONTROL_TEST_MAIN
