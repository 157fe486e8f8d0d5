// SPDX-License-Identifier: GPL-2.0
/* User queues, wrapped for tests. */

#include "queue.h"

struct client faulting_client(void)
{
	return client_from(open_device(), DRM_VNPU_VM_FAULTING);
}

struct drm_vnpu_user_queue_create queue_args(struct client *client, struct queue *queue)
{
	struct buffer page = create_buffer(client->fd, PAGE, 0, 0);

	*queue = (struct queue){
		.fd = client->fd,
		.ring = allocate(client, ENTRIES * sizeof(*queue->ring)),
		.doorbell = page.cpu,
	};
	return (struct drm_vnpu_user_queue_create){
		.vm = client->vm,
		.ring = address_of(queue->ring),
		.entries = ENTRIES,
		.doorbell = page.handle,
	};
}

int try_create(int fd, struct drm_vnpu_user_queue_create args)
{
	return try_ioctl(fd, DRM_IOCTL_VNPU_USER_QUEUE_CREATE, &args);
}

struct queue create_queue(struct client *client, __u32 engine, __u32 priority)
{
	struct queue queue;
	struct drm_vnpu_user_queue_create args = queue_args(client, &queue);

	args.engine = engine;
	args.priority = priority;
	MUST(try_ioctl(client->fd, DRM_IOCTL_VNPU_USER_QUEUE_CREATE, &args) == 0);
	queue.context = args.context;
	return queue;
}

struct queue plain_queue(struct client *client)
{
	return create_queue(client, DRM_VNPU_ENGINE_COMPUTE, DRM_VNPU_PRIORITY_NORMAL);
}

int try_wake(int fd, __u32 context, __u32 pad)
{
	struct drm_vnpu_user_queue_wake args = { context, pad };

	return try_ioctl(fd, DRM_IOCTL_VNPU_USER_QUEUE_WAKE, &args);
}

void ring_doorbell(struct queue *queue, __u64 put)
{
	__atomic_store_n(&queue->doorbell->put, put, __ATOMIC_SEQ_CST);
	if (__atomic_exchange_n(&queue->doorbell->asleep, 0, __ATOMIC_SEQ_CST)) {
		queue->wakes++;
		try_wake(queue->fd, queue->context, 0);
	}
}

int try_await(struct queue *queue, __u64 count)
{
	struct drm_vnpu_wait args = {
		.context = queue->context,
		.pointer = to_user_pointer(&queue->doorbell->get),
		.value = count,
		.deadline_ns = now() + PATIENCE,
	};
	int result;

	__atomic_add_fetch(&queue->doorbell->waiters, 1, __ATOMIC_SEQ_CST);
	result = try_ioctl(queue->fd, DRM_IOCTL_VNPU_WAIT, &args);
	__atomic_sub_fetch(&queue->doorbell->waiters, 1, __ATOMIC_SEQ_CST);
	return result;
}

int try_finish(struct queue *queue)
{
	return try_await(queue, queue->doorbell->put);
}

void launch(struct queue *queue, struct drm_vnpu_ring_entry entry)
{
	__u64 put = queue->doorbell->put;

	if (put - peek(&queue->doorbell->get) == ENTRIES)
		MUST(try_await(queue, put - ENTRIES / 2) == 0);
	queue->ring[put % ENTRIES] = entry;
	ring_doorbell(queue, put + 1);
}

struct drm_vnpu_ring_entry entry_of(struct client *client, const struct commands *list)
{
	struct drm_vnpu_job job = make_job(client, 0, list);

	return (struct drm_vnpu_ring_entry){ job.commands, job.size };
}

bool queue_works(struct client *client, struct queue *queue)
{
	__u64 *word = allocate(client, sizeof(*word));
	struct commands list = {};

	cmd_write(&list, address_of(word), 7);
	launch(queue, entry_of(client, &list));
	return try_finish(queue) == 0 && peek(word) == 7;
}
