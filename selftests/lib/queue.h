/* SPDX-License-Identifier: GPL-2.0 */
/* User queues, wrapped for tests. */
#ifndef VNPU_SELFTESTS_QUEUE_H
#define VNPU_SELFTESTS_QUEUE_H

#include "vnpu.h"

#define ENTRIES 64

struct queue {
	int fd;
	__u32 context;
	struct drm_vnpu_ring_entry *ring;
	struct drm_vnpu_doorbell *doorbell;
	/* The system calls that launches have needed. */
	int wakes;
};

struct client faulting_client(void);
/* Good arguments for a new queue, whose memory goes into @queue. */
struct drm_vnpu_user_queue_create queue_args(struct client *client, struct queue *queue);
int try_create(int fd, struct drm_vnpu_user_queue_create args);
struct queue create_queue(struct client *client, __u32 engine, __u32 priority);
struct queue plain_queue(struct client *client);
int try_wake(int fd, __u32 context, __u32 pad);
void ring_doorbell(struct queue *queue, __u64 put);
/* Waits until @count entries are complete. */
int try_await(struct queue *queue, __u64 count);
int try_finish(struct queue *queue);
void launch(struct queue *queue, struct drm_vnpu_ring_entry entry);
struct drm_vnpu_ring_entry entry_of(struct client *client, const struct commands *list);
bool queue_works(struct client *client, struct queue *queue);

#endif
