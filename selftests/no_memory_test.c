// SPDX-License-Identifier: GPL-2.0
/* Fails each allocation and user copy of each ioctl in turn. A refusal must change nothing. */

#include <kselftest_harness.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/eventfd.h>

#include "lib/memory.h"
#include "lib/work.h"

#define SIZE (4 * PAGE)

static struct client client;
/* Stamped, and bound at FAR. */
static struct buffer buffer;
static __u32 syncobj;
static void *memory;

/* What an attempt works on or has made, for its undo. */
static __u32 handle;
static int descriptor;

static void close_handle(void)
{
	MUST(try_close_handle(client.fd, handle) == 0);
}

static void close_descriptor(void)
{
	MUST(close(descriptor) == 0);
}

static void destroy_vm(void)
{
	MUST(try_destroy_vm(client.fd, handle) == 0);
}

static void destroy_context(void)
{
	MUST(try_destroy_context(client.fd, handle) == 0);
}

#define MAKE(name, args, field) ({					\
	int __result = try_ioctl(client.fd, DRM_IOCTL_VNPU_##name, args);	\
									\
	handle = (args)->field;						\
	__result;							\
})

static int create_in_system(void)
{
	return try_create_buffer(client.fd, SIZE, 0, client.vm, &handle);
}

static int create_in_local(void)
{
	return try_create_buffer(client.fd, SIZE, DRM_VNPU_BUFFER_LOCAL, client.vm, &handle);
}

static int pin(void)
{
	return try_pin(client.fd, memory, SIZE, 0, &handle);
}

static int create_mirror(void)
{
	struct drm_vnpu_vm_create args = { DRM_VNPU_VM_FAULTING | DRM_VNPU_VM_SVA };

	return MAKE(VM_CREATE, &args, vm);
}

static int rebind(__u32 flags, struct drm_vnpu_array syncs)
{
	const struct drm_vnpu_bind_op ops[] = {
		unmap_op(FAR + PAGE, PAGE),
		map_op(buffer.handle, FAR + 2 * MIB, PAGE, 0),
	};
	struct drm_vnpu_vm_bind args = { client.vm, flags, ARRAY_OF(ops, 2), syncs };

	return try_ioctl(client.fd, DRM_IOCTL_VNPU_VM_BIND, &args);
}

static int bind_now(void)
{
	return rebind(0, (struct drm_vnpu_array){});
}

static int bind_later(void)
{
	struct drm_vnpu_sync out = { DRM_VNPU_SYNC_BINARY, DRM_VNPU_SYNC_SIGNAL, syncobj };

	return rebind(DRM_VNPU_BIND_ASYNC, ARRAY_OF(&out, 1));
}

static void reset_syncobj(void)
{
	struct drm_syncobj_array args = { to_user_pointer(&syncobj), 1 };

	MUST(try_ioctl(client.fd, DRM_IOCTL_SYNCOBJ_RESET, &args) == 0);
}

static void bind_back(void)
{
	bind_buffer(client.fd, client.vm, buffer, FAR, 0);
	MUST(try_op(&client, unmap_op(FAR + 2 * MIB, PAGE)) == 0);
	reset_syncobj();
}

static int create_plain_context(void)
{
	struct drm_vnpu_context_create args = { client.vm };

	return MAKE(CONTEXT_CREATE, &args, context);
}

static struct drm_vnpu_user_queue_create queue_request;

static void prepare_user_queue(void)
{
	queue_request = (struct drm_vnpu_user_queue_create){
		queue_request.vm ?: create_vm(client.fd, DRM_VNPU_VM_FAULTING),
		.entries = 1,
		.doorbell = queue_request.doorbell ?: create_buffer(client.fd, PAGE, 0, 0).handle,
	};
}

static int create_user_queue(void)
{
	return MAKE(USER_QUEUE_CREATE, &queue_request, context);
}

static __u32 other_context, timeline;
static int counter;

static void prepare_submit(void)
{
	if (!other_context) {
		other_context = copy_context(&client);
		timeline = create_syncobj(client.fd, 0);
		counter = eventfd(0, 0);
	}
}

/* Two jobs with every kind of sync and a dependency. */
static int submit_everything(void)
{
	static __u64 point;
	struct drm_vnpu_sync outs[] = {
		{ DRM_VNPU_SYNC_FILE, DRM_VNPU_SYNC_SIGNAL, -1 },
		{ DRM_VNPU_SYNC_BINARY, DRM_VNPU_SYNC_SIGNAL, syncobj },
		{ DRM_VNPU_SYNC_TIMELINE, DRM_VNPU_SYNC_SIGNAL, timeline, .point = ++point },
		{ DRM_VNPU_SYNC_EVENTFD, DRM_VNPU_SYNC_SIGNAL, counter },
	}, in = { DRM_VNPU_SYNC_BINARY, 0, syncobj };
	struct drm_vnpu_dependency first = { client.context, .seqno = 1 };
	struct drm_vnpu_job jobs[] = {
		{ client.context, .syncs = ARRAY_OF(outs, 4) },
		{ other_context, .syncs = ARRAY_OF(&in, 1), .dependencies = ARRAY_OF(&first, 1) },
	};
	int result = try_submit(client.fd, jobs, 2);

	descriptor = outs[0].handle;
	return result;
}

static void finish_submit(void)
{
	MUST(await_fence(descriptor) == 1);
	close_descriptor();
	reset_syncobj();
}

static void prepare_buffer(void)
{
	MUST(try_create_buffer(client.fd, SIZE, DRM_VNPU_BUFFER_LOCAL, 0, &handle) == 0);
}

static int export(void)
{
	descriptor = try_export(client.fd, handle);
	return descriptor < 0 ? descriptor : 0;
}

/*
 * dma_buf_vmap() warns if the exporter fails for any reason, so on the soft chip another import
 * keeps the buffer mapped. Only if that is a second device's has the attempt a mapping to make.
 */
static void prepare_import(void)
{
	int holder;

	if (descriptor)
		return;
	descriptor = create_udmabuf(SIZE, NULL);
	if (access("/sys/bus/platform/devices/vnpu.0", F_OK))
		return;
	holder = try_open_device(1);
	MUST(try_import(holder < 0 ? open_device() : holder, descriptor, &handle) == 0);
}

static int import(void)
{
	return try_import(client.fd, descriptor, &handle);
}

static glob_t nodes;

static void find_node(void)
{
	MUST(nodes.gl_pathc || glob("/dev/accel/accel*", 0, NULL, &nodes) == 0);
}

static int open_node(void)
{
	descriptor = open(nodes.gl_pathv[0], O_RDWR);
	return descriptor < 0 ? -errno : 0;
}

static void prepare_teardown(void)
{
	struct client doomed = client_from(client.fd, 0);

	bind_buffer(client.fd, doomed.vm, buffer, FAR, 0);
	handle = doomed.context;
	descriptor = doomed.vm;
}

/* The ioctls that need no memory. */
static int use_the_rest(void)
{
	struct drm_vnpu_context_query state = { handle };
	struct drm_vnpu_context_site site = { handle };
	struct drm_vnpu_buffer_query place = { buffer.handle };
	struct drm_vnpu_buffer_advise advice = { buffer.handle, DRM_VNPU_ADVICE_NEEDED };
	struct drm_vnpu_limits limits;
	struct drm_vnpu_query query = {
		DRM_VNPU_QUERY_LIMITS, sizeof(limits), to_user_pointer(&limits),
	};

	return try_ioctl(client.fd, DRM_IOCTL_VNPU_QUERY, &query) ?:
	       try_ioctl(client.fd, DRM_IOCTL_VNPU_BUFFER_QUERY, &place) ?:
	       try_ioctl(client.fd, DRM_IOCTL_VNPU_BUFFER_ADVISE, &advice) ?:
	       try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_QUERY, &state) ?:
	       try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_SITE, &site) ?:
	       try_wait(client.fd, client.context, 1) ?:
	       try_destroy_context(client.fd, handle) ?:
	       try_destroy_vm(client.fd, descriptor);
}

FIXTURE(failing) {
	int knob;
};

FIXTURE_VARIANT(failing) {
	int (*attempt)(void);
	/* What stayed would change how many allocations the next attempt needs. */
	void (*undo)(void);
	/* Comes before each attempt. */
	void (*prepare)(void);
	bool needs_no_memory;
};

FIXTURE_VARIANT_ADD(failing, open) { open_node, close_descriptor, find_node };
FIXTURE_VARIANT_ADD(failing, system_buffer) { create_in_system, close_handle };
FIXTURE_VARIANT_ADD(failing, local_buffer) { create_in_local, close_handle };
FIXTURE_VARIANT_ADD(failing, pinned_buffer) { pin, close_handle };
FIXTURE_VARIANT_ADD(failing, export) { export, close_descriptor, prepare_buffer };
FIXTURE_VARIANT_ADD(failing, import) { import, close_handle, prepare_import };
FIXTURE_VARIANT_ADD(failing, vm) { create_mirror, destroy_vm };
FIXTURE_VARIANT_ADD(failing, bind) { bind_now, bind_back };
FIXTURE_VARIANT_ADD(failing, queued_bind) { bind_later, bind_back };
FIXTURE_VARIANT_ADD(failing, context) { create_plain_context, destroy_context };
FIXTURE_VARIANT_ADD(failing, user_queue) { create_user_queue, destroy_context, prepare_user_queue };
FIXTURE_VARIANT_ADD(failing, submit) { submit_everything, finish_submit, prepare_submit };
FIXTURE_VARIANT_ADD(failing, the_rest) { use_the_rest, NULL, prepare_teardown, true };

FIXTURE_SETUP(failing)
{
	self->knob = open_fail_nth();
	if (self->knob < 0)
		SKIP(return, "the kernel has no fault injection");
	allow_failures(true);
	client = open_client();
	syncobj = create_syncobj(client.fd, 0);
	buffer = create_buffer(client.fd, SIZE, 0, 0);
	memory = memset(map_anonymous(SIZE), 0, SIZE);
	stamp(buffer.cpu, SIZE, 0);
	bind_buffer(client.fd, client.vm, buffer, FAR, 0);
	ASSERT_EQ(PAGE, device_read(&client, FAR + PAGE));
}

FIXTURE_TEARDOWN_PARENT(failing)
{
	allow_failures(false);
}

static int first_free_descriptor(void)
{
	int fd = dup(0);

	close(fd);
	return fd;
}

static __u64 memory_used(void)
{
	struct drm_vnpu_memory regions = query_memory(client.fd);

	return regions.system.used + regions.local.used;
}

TEST_F_TIMEOUT(failing, each_allocation, 120)
{
	int refusals = 0, result, nth;

	for (nth = 1;; nth++) {
		__u64 used, submitted = query_context(client.fd, client.context).submitted;
		int free_descriptor;

		if (variant->prepare)
			variant->prepare();
		free_descriptor = first_free_descriptor();
		used = memory_used();
		fail_nth(self->knob, nth);
		result = variant->attempt();
		if (!stop_failing(self->knob))
			break;

		/* An allocation may have a fallback. */
		ASSERT_TRUE(result == 0 || result == -ENOMEM || result == -EFAULT)
			TH_LOG("failure %d gave %d", nth, result);
		if (result == -ENOMEM) {
			refusals++;
			/* What other programs left can go in the meantime. */
			ASSERT_LE(memory_used(), used);
			ASSERT_EQ(free_descriptor, first_free_descriptor());
			ASSERT_EQ(submitted, query_context(client.fd, client.context).submitted);
			ASSERT_EQ(-EINVAL, try_wait_syncobj(client.fd, syncobj, 0, 0));
			ASSERT_EQ(PAGE, device_read(&client, FAR + PAGE));
		} else if (result == 0 && variant->undo) {
			variant->undo();
		} else if (variant->undo == bind_back || variant->undo == finish_submit) {
			/* DRM copies the struct out last, when the work is done. */
			bind_back();
		}
	}
	EXPECT_EQ(0, result);
	EXPECT_EQ(variant->needs_no_memory, refusals == 0);
	TH_LOG("%d failures, %d of them refused for want of memory", nth - 1, refusals);
}

TEST_HARNESS_MAIN
