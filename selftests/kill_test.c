// SPDX-License-Identifier: GPL-2.0
/* SIGKILL ends a process wherever it waits in the driver. */

#include <kselftest_harness.h>
#include <pthread.h>

#include "lib/memory.h"

static bool sleeps_in(pid_t child, const char *state, const char *function)
{
	return strstr(read_text("/proc/%d/stat", child), state) &&
	       strstr(read_text("/proc/%d/stack", child), function);
}

static bool can_be_killed(pid_t child)
{
	MUST(kill(child, SIGKILL) == 0);
	return eventually(waitpid(child, NULL, WNOHANG) == child);
}

/*
 * A copy to user memory, such as read() makes, can fault with SIGKILL already pending. nanosleep()
 * does so every time: when a signal ends it, it writes back the time that was left.
 */
TEST(in_a_copy_to_a_buffer_that_has_no_pages)
{
	int fd = open_device();
	struct buffer buffer = create_buffer(fd, MIB, 0, 0);
	pid_t child;

	purge(fd, buffer.handle);
	ASSERT_EQ(0, try_advise(fd, buffer.handle, DRM_VNPU_ADVICE_NEEDED));
	child = spawn();
	if (!child)
		_exit(nanosleep(&(struct timespec){ .tv_sec = 1000 }, buffer.cpu));
	ASSERT_TRUE(eventually(sleeps_in(child, ") S ", "nanosleep")));
	EXPECT_TRUE(can_be_killed(child));
}

/* An ioctl that a thread is stuck in, with a lock held, because it reads its syncs from @page. */
FIXTURE(stuck) {
	struct client client;
	struct drm_vnpu_sync *page;
	int handler;
	pthread_t thread;
};

FIXTURE_SETUP(stuck)
{
	self->client = open_client();
	self->page = map_anonymous(PAGE);
	self->handler = hold_pages(self->page, PAGE);
}

FIXTURE_TEARDOWN(stuck)
{
}

static void *submit_syncs(void *fixture)
{
	FIXTURE_DATA(stuck) * self = fixture;
	struct drm_vnpu_job job = { self->client.context, .syncs = ARRAY_OF(self->page, 1) };

	return (void *)(intptr_t)try_submit(self->client.fd, &job, 1);
}

static void *bind_syncs(void *fixture)
{
	FIXTURE_DATA(stuck) * self = fixture;
	struct drm_vnpu_bind_op op = sparse_op(FAR, PAGE);
	struct drm_vnpu_vm_bind args = {
		self->client.vm, DRM_VNPU_BIND_ASYNC, ARRAY_OF(&op, 1), ARRAY_OF(self->page, 1),
	};

	return (void *)(intptr_t)try_ioctl(self->client.fd, DRM_IOCTL_VNPU_VM_BIND, &args);
}

static void get_stuck(FIXTURE_DATA(stuck) * self, void *(*call)(void *))
{
	MUST(pthread_create(&self->thread, NULL, call, self) == 0);
	MUST(await_held_page(self->handler) == self->page);
}

/* Starts a process that makes the same call on the same file, and waits for the thread's lock. */
static pid_t spawn_waiter(FIXTURE_DATA(stuck) * self, void *(*call)(void *))
{
	pid_t child = spawn();

	if (!child)
		_exit(!!call(self));
	MUST(eventually(sleeps_in(child, ") D ", "drm_ioctl")));
	return child;
}

TEST_F(stuck, behind_another_submit)
{
	get_stuck(self, submit_syncs);
	EXPECT_TRUE(can_be_killed(spawn_waiter(self, submit_syncs)));
}

TEST_F(stuck, behind_another_queued_bind)
{
	get_stuck(self, bind_syncs);
	EXPECT_TRUE(can_be_killed(spawn_waiter(self, bind_syncs)));
}

TEST_F(stuck, a_plain_bind_and_destroying_the_vm_do_not_wait)
{
	struct drm_vnpu_sync sync[PAGE / sizeof(struct drm_vnpu_sync) + 1] = {
		{ DRM_VNPU_SYNC_BINARY, DRM_VNPU_SYNC_SIGNAL, create_syncobj(self->client.fd, 0) },
	};
	void *result;
	pid_t child;
	int status;

	get_stuck(self, bind_syncs);
	child = spawn();
	if (!child)
		_exit(try_op(&self->client, sparse_op(FAR, PAGE)) ||
		      try_destroy_vm(self->client.fd, self->client.vm));
	ASSERT_TRUE(eventually(waitpid(child, &status, WNOHANG) == child));
	EXPECT_EQ(0, status);

	supply_page(self->handler, self->page, sync);
	ASSERT_EQ(0, pthread_join(self->thread, &result));
	EXPECT_EQ(-ENOENT, (intptr_t)result);
}

TEST_HARNESS_MAIN
