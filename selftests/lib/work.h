/* SPDX-License-Identifier: GPL-2.0 */
/* Jobs that several test programs need. */
#ifndef VNPU_SELFTESTS_WORK_H
#define VNPU_SELFTESTS_WORK_H

#include "vnpu.h"

/* How long a test watches for something that must not happen. */
#define A_WHILE (50 * MS)

__u32 compute_context(struct client *client, __u32 priority);
__u32 copy_context(struct client *client);

/* A job that holds an engine until its gate is opened. */
struct held {
	__u32 context;
	__u64 seqno;
	int fence;
	struct gate *gate;
};

struct held submit_held(struct client *client, __u32 context);
/* Also waits until the job runs. */
struct held hold_engine(struct client *client, __u32 context);
/* Opens the gate, and returns the status of the job's fence once it has signalled. */
int release(struct held held);

/* Whether a job is still unfinished after A_WHILE. */
bool stays_pending(int fd, __u32 context, __u64 seqno);
/* Submits @count copies of @job, and returns the last one's sequence number. */
__u64 submit_copies(int fd, struct drm_vnpu_job job, __u32 count);
struct drm_vnpu_job delay_job(struct client *client, __u32 context, __u64 time);

/* Whether the chip computes on an emulated processor, which makes it 1,000 times slower. */
bool is_emulated(struct client *client);

/* A vector that jobs add to in place. Any part that is lost or done twice shows in the sums. */
struct tally {
	__u32 *sums;
	__u32 *steps;
	__u32 length;
};

struct tally create_tally(struct client *client, __u32 length);
/* One whose addition lasts long enough on this chip for an urgent job to cut into it. */
struct tally create_long_tally(struct client *client);
void cmd_tally(struct commands *list, struct tally tally);
/* Whether the sums are those of exactly @times additions. */
bool tally_is(struct tally tally, __u32 times);
/* As hold_engine(), with one addition before the gate and one after it. */
struct held hold_mid_tally(struct client *client, __u32 context, struct tally tally);

#endif
