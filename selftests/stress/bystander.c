// SPDX-License-Identifier: GPL-2.0
/*
 * A client that does nothing wrong, and checks each result. Only an outage or a reset of the whole
 * chip may fail its job, and nothing may change its data.
 */

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <sys/mman.h>

#include "stress.h"

#define LENGTH 256
#define JOBS_PER_FILE 16

/* It asks for local memory, where the workers' buffers push it out. */
struct data {
	__u64 secret[PAGE / 8];
	__u32 sums[LENGTH];
	__u32 steps[LENGTH];
	__u32 commands[256];
	__u64 copied_secret;
};

#define DEVICE(member) (FAR + offsetof(struct data, member))

static int submit_with_time(int fd, struct drm_vnpu_job *job)
{
	int result;

	pthread_mutex_lock(&shared->knobs);
	/* There is no such file while the driver is unbound. */
	write_text(debugfs_path("timeout_ms"), "%llu", PATIENCE / MS);
	result = try_submit(fd, job, 1);
	write_text(debugfs_path("timeout_ms"), "%d", SHORT_TIMEOUT_MS);
	pthread_mutex_unlock(&shared->knobs);
	return result;
}

/* Returns 0, or the cause with which a job failed, or a negative errno. */
static int compute(int fd, __u32 context, struct data *data, __u64 outages)
{
	struct tally tally = { data->sums, data->steps, LENGTH };
	struct drm_vnpu_context_query state = { context };
	struct drm_vnpu_job job = { context, .commands = DEVICE(commands) };
	struct commands list = {};

	for (int i = 0; i < LENGTH; i++)
		data->steps[i] = i + 1;
	cmd_fill(&list, DEVICE(secret), PAGE, SECRET);
	cmd_add(&list, DEVICE(sums), DEVICE(sums), DEVICE(steps), LENGTH);
	cmd_delay(&list, MS);
	cmd_copy(&list, DEVICE(copied_secret), DEVICE(secret), 8);
	memcpy(data->commands, list.words, list.size);
	job.size = list.size;

	for (int jobs = 1; jobs <= JOBS_PER_FILE && !peek(&shared->bystander_must_leave); jobs++) {
		int result;

		data->copied_secret = 0;
		result = submit_with_time(fd, &job) ?: try_wait(fd, context, job.seqno);
		if (result == -ECANCELED)
			return try_ioctl(fd, DRM_IOCTL_VNPU_CONTEXT_QUERY, &state) ?: (int)state.cause;
		if (result)
			return result;
		if (!tally_is(tally, jobs) || data->copied_secret != SECRET) {
			/* What is mapped of a device that has gone means nothing. */
			MUST(outages % 2 || peek(&shared->outages) != outages);
			return -ENODEV;
		}
		count(checks);
		pause_for(150 * MS);
	}
	return 0;
}

static int use_file(int fd, __u64 outages)
{
	struct drm_vnpu_buffer_create buffer = { sizeof(struct data), DRM_VNPU_BUFFER_LOCAL };
	struct drm_vnpu_context_create context = { .priority = below(4) };
	struct drm_vnpu_vm_create vm = {};
	struct drm_vnpu_bind_op op;
	struct data *data;
	int result;

	result = try_ioctl(fd, DRM_IOCTL_VNPU_VM_CREATE, &vm) ?:
		 try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_CREATE, &buffer);
	if (result)
		return result;
	context.vm = vm.vm;
	op = map_op(buffer.handle, FAR, buffer.size, 0);
	result = try_bind(fd, vm.vm, &op, 1) ?:
		 try_ioctl(fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &context);
	if (result)
		return result;
	data = mmap(NULL, buffer.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, buffer.mmap_offset);
	if (data == MAP_FAILED)
		return -errno;
	result = compute(fd, context.context, data, outages);
	munmap(data, buffer.size);
	return result;
}

void stand_by(void)
{
	while (!peek(&shared->bystander_must_leave)) {
		__u64 outages = peek(&shared->outages);
		int fd = try_open_device(0), result = fd < 0 ? -ENODEV : use_file(fd, outages);
		bool was_reset = result == DRM_VNPU_CAUSE_RESET || result == DRM_VNPU_CAUSE_LINK_ERROR;

		if (was_reset && peek(&shared->outages) == outages)
			MUST(outages % 2 || query_statistics(fd).device_resets > 0);
		else if (result && outages % 2 == 0 && peek(&shared->outages) == outages)
			die("the bystander failed with %s %d", result < 0 ? "error" : "cause", result);
		close(fd);
		if (result)
			pause_for(100 * MS);
	}
	_exit(0);
}
