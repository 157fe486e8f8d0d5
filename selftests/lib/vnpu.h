/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The driver's ioctls, wrapped for tests.
 *
 * A function named try_*() returns 0 or a negative errno. The others fail the test themselves, so
 * that a test spells out only the calls that it is about.
 */
#ifndef VNPU_SELFTESTS_VNPU_H
#define VNPU_SELFTESTS_VNPU_H

#include <vnpu_accel.h>

#include "commands.h"
#include "system.h"

#define ARRAY_OF(first, number) \
	((struct drm_vnpu_array){ sizeof(*(first)), number, to_user_pointer(first) })

/* The device */

/* Opens the @index'th vnpu device, or returns -1. */
int try_open_device(int index);
int open_device(void);
void query(int fd, __u32 type, void *answer, __u32 size);
struct drm_vnpu_device query_device(int fd);
struct drm_vnpu_limits query_limits(int fd);
struct drm_vnpu_memory query_memory(int fd);
struct drm_vnpu_statistics query_statistics(int fd);

/* Memory */

struct buffer {
	__u32 handle;
	__u64 size;
	void *cpu;
};

/* Makes a buffer and maps it for the CPU. */
struct buffer create_buffer(int fd, __u64 size, __u32 flags, __u32 vm);
/* Unmaps a buffer from the CPU and drops its handle. */
void close_buffer(int fd, struct buffer buffer);
__u32 create_vm(int fd, __u32 flags);
int try_destroy_vm(int fd, __u32 vm);
int try_bind(int fd, __u32 vm, const struct drm_vnpu_bind_op *ops, __u32 count);
/* Maps all of a buffer. */
void bind_buffer(int fd, __u32 vm, struct buffer buffer, __u64 address, __u32 flags);

/* Clients */

/* An open file with all that it takes to run a job. */
struct client {
	int fd;
	__u32 vm;
	/* On a compute engine, at normal priority. */
	__u32 context;
	/* What is left of the newest buffer that allocate() made. */
	char *spare;
	__u64 spare_size;
};

struct client open_client(void);
struct client client_from(int fd, __u32 vm_flags);
/* Unmaps what allocate() mapped, which also holds the file open, and closes the file. */
void close_client(struct client *client);
/* Zeroed memory whose device address in the client's VM is address_of() its CPU address. */
void *allocate(struct client *client, __u64 size);
#define address_of(pointer) to_user_pointer(pointer)

/* Contexts and jobs */

__u32 create_context(struct client *client, __u32 engine, __u32 priority);
int try_destroy_context(int fd, __u32 context);
struct drm_vnpu_context_query query_context(int fd, __u32 context);

/* A job with a copy of @list, or with no commands if that is NULL. */
struct drm_vnpu_job make_job(struct client *client, __u32 context, const struct commands *list);
int try_submit(int fd, struct drm_vnpu_job *jobs, __u32 count);
/* These return the job's sequence number. */
__u64 submit(int fd, struct drm_vnpu_job job);
__u64 submit_list(struct client *client, __u32 context, const struct commands *list);

/* Waits for a job for at most @time. */
int try_wait_for(int fd, __u32 context, __u64 seqno, __u64 time);
/* 0 if the job succeeded, and -ECANCELED if it failed. */
int try_wait(int fd, __u32 context, __u64 seqno);
/* Submits @list and waits for it. */
int try_run(struct client *client, __u32 context, const struct commands *list);
/* Whether a job on @context can write a value. */
bool context_works(struct client *client, __u32 context);

/* Makes a job run for just as long as a test wants. */
struct gate {
	__u64 reached;
	__u64 open;
};

/* Appends commands that hold the engine until the gate is opened. */
struct gate *cmd_gate(struct commands *list, struct client *client);
void await_gate(struct gate *gate);
void open_gate(struct gate *gate);
/* Reads what an engine may be writing. */
#define peek(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)

/* Fences */

/* Submits a job, which must have no syncs of its own, and returns a sync_file for it. */
int submit_fenced(int fd, struct drm_vnpu_job job);
/* 1 if a sync_file has signalled without an error, 0 if it has not yet, or the error. */
int fence_status(int fence);
/* The status once the sync_file has signalled. */
int await_fence(int fence);

__u32 create_syncobj(int fd, __u32 flags);
/* Waits for at most @time. @point is zero for a binary syncobj. */
int try_wait_syncobj(int fd, __u32 syncobj, __u64 point, __u64 time);

#endif
