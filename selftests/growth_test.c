// SPDX-License-Identifier: GPL-2.0
/*
 * Time and memory grow in step with the work: each of ten times as many things costs about the
 * same. Under "vnpu vm --icount" a nanosecond is one instruction, whatever else the host does.
 */

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/work.h"

#define CGROUP_NAME "vnpu_growth"
/* How much more each thing may cost. Work that grew with the square would cost ten times as much. */
#define SLACK 2

static void make_buffers(struct client *client, int count)
{
	for (__u64 i = 0; i < count; i++) {
		__u32 handle;

		MUST(try_create_buffer(client->fd, PAGE, 0, client->vm, &handle) == 0);
		MUST(try_op(client, map_op(handle, FAR + i * PAGE, PAGE, 0)) == 0);
		MUST(try_run(client, client->context, NULL) == 0);
	}
}

static void make_mappings(struct client *client, int count)
{
	__u32 handle;

	MUST(try_create_buffer(client->fd, PAGE, 0, 0, &handle) == 0);
	for (__u64 i = 0; i < count; i++) {
		MUST(try_op(client, map_op(handle, FAR + 2 * i * PAGE, PAGE, 0)) == 0);
		MUST(try_run(client, client->context, NULL) == 0);
	}
}

static void make_contexts(struct client *client, int count)
{
	while (count--)
		MUST(try_run(client, copy_context(client), NULL) == 0);
}

/* Each of many contexts waits for one job, and one job waits for them all. */
static void make_dependencies(struct client *client, int count)
{
	struct drm_vnpu_dependency *all = calloc(count, sizeof(*all));
	struct held start = hold_engine(client, client->context);
	struct drm_vnpu_dependency first = { start.context, .seqno = start.seqno };
	struct drm_vnpu_job last = { client->context, .dependencies = ARRAY_OF(all, count) };
	__u64 seqno;

	for (int i = 0; i < count; i++) {
		struct drm_vnpu_job job = {
			copy_context(client), .dependencies = ARRAY_OF(&first, 1),
		};

		all[i] = (struct drm_vnpu_dependency){ job.context, 0, submit(client->fd, job) };
	}
	seqno = submit(client->fd, last);
	open_gate(start.gate);
	MUST(try_wait(client->fd, client->context, seqno) == 0);
}

static void make_jobs(struct client *client, int count)
{
	hold_engine(client, client->context);
	while (count--)
		submit(client->fd, (struct drm_vnpu_job){ client->context });
}

FIXTURE(growth) {};

FIXTURE_VARIANT(growth) {
	void (*make)(struct client *client, int count);
	int usual;
};

FIXTURE_VARIANT_ADD(growth, buffers) { make_buffers, 500 };
FIXTURE_VARIANT_ADD(growth, mappings) { make_mappings, 500 };
FIXTURE_VARIANT_ADD(growth, contexts) { make_contexts, 400 };
FIXTURE_VARIANT_ADD(growth, dependencies) { make_dependencies, 400 };
FIXTURE_VARIANT_ADD(growth, queued_jobs) { make_jobs, 5000 };

FIXTURE_SETUP(growth)
{
	use_chip("");
	set_knob("timeout_ms", PATIENCE / MS);
}

FIXTURE_TEARDOWN_PARENT(growth)
{
	remove_cgroup(CGROUP_NAME);
}

/* For each thing. */
struct cost {
	__u64 making, closing, bytes;
};

static struct cost measure(void (*make)(struct client *client, int count), int count)
{
	const char *cgroup = enter_cgroup(CGROUP_NAME);
	struct client client = open_client();
	__s64 before = number_after(read_text("%s/memory.current", cgroup), ""), after;
	__u64 start = now();
	struct cost cost;

	make(&client, count);
	cost.making = (now() - start) / count;
	after = number_after(read_text("%s/memory.current", cgroup), "");
	cost.bytes = after > before ? (after - before) / count : 0;
	start = now();
	close_client(&client);
	cost.closing = (now() - start) / count;
	return cost;
}

TEST_F_TIMEOUT(growth, is_linear, 300)
{
	/* The kernel charges a cgroup in batches of this size. */
	const __u64 batch = 64 * PAGE;
	struct cost few = measure(variant->make, variant->usual);
	struct cost many = measure(variant->make, 10 * variant->usual);

	TH_LOG("each of %d, then of %d: make %llu, %llu ns; close %llu, %llu ns; %llu, %llu bytes",
	       variant->usual, 10 * variant->usual, few.making, many.making, few.closing,
	       many.closing, few.bytes, many.bytes);
	EXPECT_LE(many.making + many.closing, SLACK * (few.making + few.closing));
	EXPECT_LE(many.bytes, SLACK * (few.bytes + batch / variant->usual));
}

CONTROL_TEST_MAIN
