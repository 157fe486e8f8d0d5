// SPDX-License-Identifier: GPL-2.0
/* A device that goes away under its clients: by unbind, by hot-unplug, or by dying in its slot. */

#include <fcntl.h>
#include <sys/ioctl.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/work.h"

static void unplug(void)
{
	ask_host("unplug");
}

static void plug(void)
{
	ask_host("plug");
}

static void kill_device(void)
{
	/* The PCI core says this when it cannot change the power state of what is left. */
	expect_in_log("device inaccessible");
	ask_host("kill");
}

static void replace(void)
{
	unplug();
	plug();
}

/* The kernel has no uAPI header for sw_sync. */
struct sw_sync_create_fence {
	__u32 value;
	char name[32];
	__s32 fence;
};

#define SW_SYNC "/sys/kernel/debug/sync/sw_sync"
#define SW_SYNC_IOC_CREATE_FENCE _IOWR('W', 0, struct sw_sync_create_fence)

/* Queues a bind behind another driver's fence that does not signal, and returns the bind's own. */
static int queue_stuck_bind(struct client *client)
{
	struct sw_sync_create_fence foreign = { 1 };
	struct drm_vnpu_sync syncs[] = {
		{ DRM_VNPU_SYNC_FILE }, { DRM_VNPU_SYNC_FILE, DRM_VNPU_SYNC_SIGNAL },
	};
	struct drm_vnpu_vm_bind bind = {
		client->vm, DRM_VNPU_BIND_ASYNC, .syncs = ARRAY_OF(syncs, 2),
	};

	MUST(try_ioctl(open(SW_SYNC, O_RDWR), SW_SYNC_IOC_CREATE_FENCE, &foreign) == 0);
	syncs[0].handle = foreign.fence;
	MUST(try_ioctl(client->fd, DRM_IOCTL_VNPU_VM_BIND, &bind) == 0);
	return syncs[1].handle;
}

FIXTURE(removal) {};

FIXTURE_VARIANT(removal) {
	void (*remove)(void);
	void (*restore)(void);
};

FIXTURE_VARIANT_ADD(removal, unbind) { unbind_driver, bind_driver };
FIXTURE_VARIANT_ADD(removal, unplug) { unplug, plug };
FIXTURE_VARIANT_ADD(removal, death) { kill_device, replace };

FIXTURE_SETUP(removal)
{
	use_chip("");
	set_knob("timeout_ms", 3 * PATIENCE / MS);
}

FIXTURE_TEARDOWN(removal) {}

TEST_F_TIMEOUT(removal, with_work_in_flight, 60)
{
	struct client client = open_client(), fresh;
	struct buffer untouched = create_buffer(client.fd, PAGE, 0, 0);
	struct drm_vnpu_dependency last = { client.context, .seqno = 3 };
	struct drm_vnpu_job waiting = { copy_context(&client), .dependencies = ARRAY_OF(&last, 1) };
	struct held held[] = {
		hold_engine(&client, client.context),
		submit_held(&client, client.context),
		submit_held(&client, client.context),
	};
	int waiting_fence = submit_fenced(client.fd, waiting);
	struct drm_vnpu_context_create context = { client.vm };
	struct drm_vnpu_buffer_create buffer = { PAGE };
	struct drm_vnpu_vm_create vm = {};
	struct drm_vnpu_job job = { client.context };
	int bind_fence = access(SW_SYNC, F_OK) ? -1 : queue_stuck_bind(&client);
	pid_t sleeper = spawn();

	if (!sleeper)
		_exit(-try_wait_for(client.fd, client.context, 3, 3 * PATIENCE));
	variant->remove();

	EXPECT_EQ(-ENODEV, await_fence(held[0].fence));
	EXPECT_LT(await_fence(held[1].fence), 0);
	EXPECT_LT(await_fence(held[2].fence), 0);
	EXPECT_LT(await_fence(waiting_fence), 0);
	EXPECT_EQ(ENODEV, reap(sleeper));
	if (bind_fence >= 0)
		EXPECT_EQ(-ENODEV, await_fence(bind_fence));

	EXPECT_EQ(-ENODEV, try_submit(client.fd, &job, 1));
	EXPECT_EQ(-ENODEV, try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &context));
	EXPECT_EQ(-ENODEV, try_ioctl(client.fd, DRM_IOCTL_VNPU_BUFFER_CREATE, &buffer));
	EXPECT_EQ(-ENODEV, try_ioctl(client.fd, DRM_IOCTL_VNPU_VM_CREATE, &vm));
	EXPECT_NE(NULL, read_text("/proc/self/fdinfo/%d", client.fd));

	/* A SIGBUS here would fail the test. */
	open_gate(held[0].gate);
	memset(untouched.cpu, 1, PAGE);

	/* The old file stays dead beside the new device, and is closed last. */
	variant->restore();
	fresh = open_client();
	EXPECT_TRUE(context_works(&fresh, fresh.context));
	EXPECT_EQ(-ENODEV, try_submit(client.fd, &job, 1));
	munmap(untouched.cpu, PAGE);
	close_client(&client);
	EXPECT_TRUE(context_works(&fresh, fresh.context));
}

TEST_F_TIMEOUT(removal, of_a_sleeping_chip_refuses_the_next_job, 60)
{
	struct client client = open_client();
	struct drm_vnpu_job job = { client.context };

	ASSERT_TRUE(context_works(&client, client.context));
	await_autosuspend();
	variant->remove();
	EXPECT_EQ(-ENODEV, try_submit(client.fd, &job, 1));
	variant->restore();
}

TEST(unbind_races_clients_that_come_and_go)
{
	use_chip("");
	for (int round = 0; round < 2; round++) {
		struct client client = open_client();
		struct drm_vnpu_job job = delay_job(&client, client.context, 100 * US);
		pid_t child = spawn();
		int result = 0;

		while (!child && !result) {
			struct drm_vnpu_context_create create = { client.vm };

			result = try_ioctl(client.fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &create) ?:
				 try_submit(client.fd, &job, 1) ?:
				 try_destroy_context(client.fd, create.context) ?:
				 try_wait(client.fd, job.context, job.seqno);
			close(try_open_device(0));
		}
		if (!child)
			_exit(-result);
		ASSERT_TRUE(eventually(query_context(client.fd, client.context).ended > 3 + round));
		unbind_driver();
		EXPECT_EQ(ENODEV, reap(child));
		close_client(&client);
		bind_driver();
	}
}

TEST(unbind_does_not_wait_for_a_hung_engine_for_ever)
{
	struct client client;
	int fence;

	use_chip("");
	client = open_client();
	set_knob("timeout_ms", 10 * PATIENCE / MS);
	inject("ignore-preemption");
	fence = submit_fenced(client.fd, delay_job(&client, client.context, 0));
	ASSERT_TRUE(stays_pending(client.fd, client.context, 1));
	unbind_driver();
	EXPECT_LT(fence_status(fence), 0);
	bind_driver();
	client = open_client();
	EXPECT_TRUE(context_works(&client, client.context));
}

CONTROL_TEST_MAIN
