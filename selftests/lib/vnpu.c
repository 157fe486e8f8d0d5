// SPDX-License-Identifier: GPL-2.0
/* The driver's ioctls, wrapped for tests. */

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>
#include <linux/sync_file.h>
#include <sys/mman.h>

#include "vnpu.h"

#define CHUNK_SIZE (64 * KIB)
#define MAX_CHUNKS 1024

/* The buffers that allocate() has mapped in this process. */
static struct chunk {
	int fd;
	struct buffer buffer;
} chunks[MAX_CHUNKS];
static int chunk_count;

static bool is_vnpu(int fd)
{
	char name[16] = "";
	struct drm_version version = { .name = name, .name_len = sizeof(name) - 1 };

	return !try_ioctl(fd, DRM_IOCTL_VERSION, &version) && !strcmp(name, "vnpu");
}

int try_open_device(int index)
{
	int found = -1;
	glob_t nodes;

	if (glob("/dev/accel/accel*", 0, NULL, &nodes))
		return -1;
	for (size_t i = 0; i < nodes.gl_pathc && found < 0; i++) {
		int fd = open(nodes.gl_pathv[i], O_RDWR | O_CLOEXEC);

		if (fd >= 0 && is_vnpu(fd) && index-- == 0)
			found = fd;
		else if (fd >= 0)
			close(fd);
	}
	globfree(&nodes);
	return found;
}

int open_device(void)
{
	int fd = try_open_device(0);

	if (fd < 0)
		die("no vnpu device can be opened in /dev/accel; load the module, and run as root");
	return fd;
}

void query(int fd, __u32 type, void *answer, __u32 size)
{
	struct drm_vnpu_query args = { type, size, to_user_pointer(answer) };

	MUST(try_ioctl(fd, DRM_IOCTL_VNPU_QUERY, &args) == 0);
	MUST(args.size >= size);
}

#define DEFINE_QUERY(name, type)				\
	struct drm_vnpu_##name query_##name(int fd)		\
	{							\
		struct drm_vnpu_##name answer;			\
								\
		query(fd, type, &answer, sizeof(answer));	\
		return answer;					\
	}

DEFINE_QUERY(device, DRM_VNPU_QUERY_DEVICE)
DEFINE_QUERY(limits, DRM_VNPU_QUERY_LIMITS)
DEFINE_QUERY(memory, DRM_VNPU_QUERY_MEMORY)
DEFINE_QUERY(statistics, DRM_VNPU_QUERY_STATISTICS)

struct buffer create_buffer(int fd, __u64 size, __u32 flags, __u32 vm)
{
	struct drm_vnpu_buffer_create args = { .size = size, .flags = flags, .vm = vm };
	void *cpu;

	MUST(try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_CREATE, &args) == 0);
	cpu = mmap(NULL, args.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, args.mmap_offset);
	MUST(cpu != MAP_FAILED);
	return (struct buffer){ args.handle, args.size, cpu };
}

void close_buffer(int fd, struct buffer buffer)
{
	struct drm_gem_close args = { .handle = buffer.handle };

	MUST(munmap(buffer.cpu, buffer.size) == 0);
	MUST(try_ioctl(fd, DRM_IOCTL_GEM_CLOSE, &args) == 0);
}

__u32 create_vm(int fd, __u32 flags)
{
	struct drm_vnpu_vm_create args = { .flags = flags };

	MUST(try_ioctl(fd, DRM_IOCTL_VNPU_VM_CREATE, &args) == 0);
	return args.vm;
}

int try_destroy_vm(int fd, __u32 vm)
{
	return try_ioctl(fd, DRM_IOCTL_VNPU_VM_DESTROY, &(struct drm_vnpu_vm_destroy){ .vm = vm });
}

int try_bind(int fd, __u32 vm, const struct drm_vnpu_bind_op *ops, __u32 count)
{
	struct drm_vnpu_vm_bind args = { .vm = vm, .ops = ARRAY_OF(ops, count) };

	return try_ioctl(fd, DRM_IOCTL_VNPU_VM_BIND, &args);
}

void bind_buffer(int fd, __u32 vm, struct buffer buffer, __u64 address, __u32 flags)
{
	struct drm_vnpu_bind_op op = {
		.kind = DRM_VNPU_BIND_MAP,
		.flags = flags,
		.address = address,
		.size = buffer.size,
		.buffer = buffer.handle,
	};

	MUST(try_bind(fd, vm, &op, 1) == 0);
}

struct client client_from(int fd, __u32 vm_flags)
{
	struct client client = { .fd = fd, .vm = create_vm(fd, vm_flags) };

	client.context = create_context(&client, DRM_VNPU_ENGINE_COMPUTE, DRM_VNPU_PRIORITY_NORMAL);
	return client;
}

struct client open_client(void)
{
	return client_from(open_device(), 0);
}

void close_client(struct client *client)
{
	for (int i = chunk_count - 1; i >= 0; i--) {
		if (chunks[i].fd == client->fd) {
			MUST(munmap(chunks[i].buffer.cpu, chunks[i].buffer.size) == 0);
			chunks[i] = chunks[--chunk_count];
		}
	}
	MUST(close(client->fd) == 0);
}

void *allocate(struct client *client, __u64 size)
{
	size = (size + 63) & ~63ULL;
	if (size > client->spare_size) {
		__u64 wanted = size > CHUNK_SIZE ? size : CHUNK_SIZE;
		struct buffer buffer = create_buffer(client->fd, wanted, 0, client->vm);

		bind_buffer(client->fd, client->vm, buffer, address_of(buffer.cpu), 0);
		MUST(chunk_count < MAX_CHUNKS);
		chunks[chunk_count++] = (struct chunk){ client->fd, buffer };
		client->spare = buffer.cpu;
		client->spare_size = buffer.size;
	}
	client->spare += size;
	client->spare_size -= size;
	return client->spare - size;
}

__u32 create_context(struct client *client, __u32 engine, __u32 priority)
{
	struct drm_vnpu_context_create args = {
		.vm = client->vm,
		.engine = engine,
		.priority = priority,
	};

	MUST(try_ioctl(client->fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &args) == 0);
	return args.context;
}

int try_destroy_context(int fd, __u32 context)
{
	struct drm_vnpu_context_destroy args = { .context = context };

	return try_ioctl(fd, DRM_IOCTL_VNPU_CONTEXT_DESTROY, &args);
}

struct drm_vnpu_context_query query_context(int fd, __u32 context)
{
	struct drm_vnpu_context_query args = { .context = context };

	MUST(try_ioctl(fd, DRM_IOCTL_VNPU_CONTEXT_QUERY, &args) == 0);
	return args;
}

struct drm_vnpu_job make_job(struct client *client, __u32 context, const struct commands *list)
{
	struct drm_vnpu_job job = { .context = context };

	if (list) {
		void *copy = allocate(client, list->size);

		job.commands = address_of(memcpy(copy, list->words, list->size));
		job.size = list->size;
	}
	return job;
}

int try_submit(int fd, struct drm_vnpu_job *jobs, __u32 count)
{
	struct drm_vnpu_submit args = { .jobs = ARRAY_OF(jobs, count) };

	return try_ioctl(fd, DRM_IOCTL_VNPU_SUBMIT, &args);
}

__u64 submit(int fd, struct drm_vnpu_job job)
{
	MUST(try_submit(fd, &job, 1) == 0);
	return job.seqno;
}

__u64 submit_list(struct client *client, __u32 context, const struct commands *list)
{
	return submit(client->fd, make_job(client, context, list));
}

int try_wait_for(int fd, __u32 context, __u64 seqno, __u64 time)
{
	struct drm_vnpu_wait args = {
		.context = context,
		.value = seqno,
		.deadline_ns = now() + time,
	};

	return try_ioctl(fd, DRM_IOCTL_VNPU_WAIT, &args);
}

int try_wait(int fd, __u32 context, __u64 seqno)
{
	return try_wait_for(fd, context, seqno, PATIENCE);
}

int try_run(struct client *client, __u32 context, const struct commands *list)
{
	return try_wait(client->fd, context, submit_list(client, context, list));
}

bool context_works(struct client *client, __u32 context)
{
	__u64 *value = allocate(client, sizeof(*value));
	struct commands list = {};

	cmd_write(&list, address_of(value), 0x600d);
	return try_run(client, context, &list) == 0 && *value == 0x600d;
}

struct gate *cmd_gate(struct commands *list, struct client *client)
{
	struct gate *gate = allocate(client, sizeof(*gate));

	cmd_write(list, address_of(&gate->reached), 1);
	cmd_wait(list, address_of(&gate->open), 1);
	return gate;
}

void await_gate(struct gate *gate)
{
	MUST(eventually(peek(&gate->reached)));
}

void open_gate(struct gate *gate)
{
	__atomic_store_n(&gate->open, 1, __ATOMIC_RELEASE);
}

int submit_fenced(int fd, struct drm_vnpu_job job)
{
	struct drm_vnpu_sync out = { .kind = DRM_VNPU_SYNC_FILE, .flags = DRM_VNPU_SYNC_SIGNAL };

	MUST(job.syncs.count == 0);
	job.syncs = ARRAY_OF(&out, 1);
	submit(fd, job);
	return out.handle;
}

int fence_status(int fence)
{
	struct sync_file_info info = {};

	MUST(try_ioctl(fence, SYNC_IOC_FILE_INFO, &info) == 0);
	return info.status;
}

int await_fence(int fence)
{
	struct pollfd signalled = { .fd = fence, .events = POLLIN };

	MUST(TEMP_FAILURE_RETRY(poll(&signalled, 1, PATIENCE / MS)) == 1);
	return fence_status(fence);
}

__u32 create_syncobj(int fd, __u32 flags)
{
	struct drm_syncobj_create args = { .flags = flags };

	MUST(try_ioctl(fd, DRM_IOCTL_SYNCOBJ_CREATE, &args) == 0);
	return args.handle;
}

int try_wait_syncobj(int fd, __u32 syncobj, __u64 point, __u64 time)
{
	struct drm_syncobj_timeline_wait args = {
		.handles = to_user_pointer(&syncobj),
		.points = to_user_pointer(&point),
		.timeout_nsec = now() + time,
		.count_handles = 1,
	};

	return try_ioctl(fd, DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT, &args);
}
