// SPDX-License-Identifier: GPL-2.0
/* Jobs that several test programs need. */

#include <errno.h>

#include "work.h"

#define BATCH 64

__u32 compute_context(struct client *client, __u32 priority)
{
	return create_context(client, DRM_VNPU_ENGINE_COMPUTE, priority);
}

__u32 copy_context(struct client *client)
{
	return create_context(client, DRM_VNPU_ENGINE_COPY, DRM_VNPU_PRIORITY_NORMAL);
}

static struct held submit_gated(struct client *client, __u32 context, const struct commands *list,
				struct gate *gate)
{
	int fence = submit_fenced(client->fd, make_job(client, context, list));

	return (struct held){ context, query_context(client->fd, context).submitted, fence, gate };
}

struct held submit_held(struct client *client, __u32 context)
{
	struct commands list = {};

	return submit_gated(client, context, &list, cmd_gate(&list, client));
}

struct held hold_engine(struct client *client, __u32 context)
{
	struct held held = submit_held(client, context);

	await_gate(held.gate);
	return held;
}

int release(struct held held)
{
	open_gate(held.gate);
	return await_fence(held.fence);
}

bool stays_pending(int fd, __u32 context, __u64 seqno)
{
	return try_wait_for(fd, context, seqno, A_WHILE) == -ETIME;
}

__u64 submit_copies(int fd, struct drm_vnpu_job job, __u32 count)
{
	struct drm_vnpu_job jobs[BATCH];

	while (count) {
		__u32 batch = count < BATCH ? count : BATCH;

		for (int i = 0; i < batch; i++)
			jobs[i] = job;
		MUST(try_submit(fd, jobs, batch) == 0);
		count -= batch;
		if (!count)
			return jobs[batch - 1].seqno;
	}
	return 0;
}

struct drm_vnpu_job delay_job(struct client *client, __u32 context, __u64 time)
{
	struct commands list = {};

	cmd_delay(&list, time);
	return make_job(client, context, &list);
}

bool is_emulated(struct client *client)
{
	/* This product takes a real processor under 0.1 ms, and an emulated one over 30 ms. */
	const __u32 side = 128, size = 4 * side * side;
	__u64 in = address_of(allocate(client, size)), out = address_of(allocate(client, size));
	__u32 context = compute_context(client, DRM_VNPU_PRIORITY_NORMAL);
	struct commands list = {};
	__u64 used = 0;

	cmd_matmul(&list, out, in, in, side, side, side);
	/* A busy host can stretch a run, but not shorten one. */
	for (int i = 0; i < 5; i++) {
		__u64 before = used;

		MUST(try_run(client, context, &list) == 0);
		used = query_context(client->fd, context).engine_ns;
		if (used - before < 3 * MS)
			return false;
	}
	return true;
}

struct tally create_tally(struct client *client, __u32 length)
{
	struct tally tally = { allocate(client, 4 * length), allocate(client, 4 * length), length };

	for (__u32 i = 0; i < length; i++)
		tally.steps[i] = i + 1;
	return tally;
}

struct tally create_long_tally(struct client *client)
{
	return create_tally(client, is_emulated(client) ? 1 << 15 : 1 << 21);
}

void cmd_tally(struct commands *list, struct tally tally)
{
	__u64 sums = address_of(tally.sums);

	cmd_add(list, sums, sums, address_of(tally.steps), tally.length);
}

bool tally_is(struct tally tally, __u32 times)
{
	for (__u32 i = 0; i < tally.length; i++)
		if (tally.sums[i] != (i + 1) * times)
			return false;
	return true;
}

struct held hold_mid_tally(struct client *client, __u32 context, struct tally tally)
{
	struct commands list = {};
	struct gate *gate;
	struct held held;

	cmd_tally(&list, tally);
	gate = cmd_gate(&list, client);
	cmd_tally(&list, tally);
	held = submit_gated(client, context, &list, gate);
	await_gate(gate);
	return held;
}
