// SPDX-License-Identifier: GPL-2.0
/* Clients that leave with work in flight. */

#include <pthread.h>
#include <signal.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/work.h"

/* Leaves a job running, one in the second slot, one queued, and one that waits for these. */
static void leave_work(struct client *client, int fences[4])
{
	struct drm_vnpu_dependency last = { client->context, .seqno = 3 };
	struct drm_vnpu_job waiter = { copy_context(client), .dependencies = ARRAY_OF(&last, 1) };

	fences[0] = hold_engine(client, client->context).fence;
	fences[1] = submit_held(client, client->context).fence;
	fences[2] = submit_held(client, client->context).fence;
	fences[3] = submit_fenced(client->fd, waiter);
}

TEST(closing_a_file_cancels_its_jobs_and_frees_its_memory)
{
	struct client client, other;
	__u64 used;
	int fences[4];

	use_chip("");
	other = open_client();
	ASSERT_TRUE(context_works(&other, other.context));
	used = query_memory(other.fd).system.used;
	client = open_client();
	leave_work(&client, fences);
	EXPECT_GT(query_memory(other.fd).system.used, used);

	close_client(&client);
	for (int i = 0; i < 4; i++)
		EXPECT_LT(await_fence(fences[i]), 0);
	EXPECT_TRUE(eventually(query_memory(other.fd).system.used <= used));
	EXPECT_TRUE(context_works(&other, other.context));
}

TEST(forking_leaves_the_parents_work_alone)
{
	struct client client;
	struct tally tally;
	struct held held;

	use_chip("");
	client = open_client();
	tally = create_tally(&client, 1024);
	held = hold_mid_tally(&client, client.context, tally);
	for (int i = 0; i < 10; i++) {
		pid_t child = spawn();

		if (!child)
			_exit(!tally_is(tally, 1));
		ASSERT_EQ(0, reap(child));
	}
	EXPECT_EQ(1, release(held));
	EXPECT_TRUE(tally_is(tally, 2));
}

static struct client busy_client;
static __u64 *rounds_done;

static void *churn(void *index)
{
	struct client *client = &busy_client;
	__u64 address = (1 + (long)index) * 16 * MIB;

	for (;;) {
		struct buffer buffer = create_buffer(client->fd, 4 * PAGE, 0, 0);
		__u32 context = compute_context(client, DRM_VNPU_PRIORITY_NORMAL);
		struct drm_vnpu_job job = { context, .commands = address };
		struct commands list = {};

		cmd_fill(&list, address + PAGE, 3 * PAGE, 1);
		cmd_delay(&list, 200 * US);
		memcpy(buffer.cpu, list.words, list.size);
		job.size = list.size;
		bind_buffer(client->fd, client->vm, buffer, address, 0);
		MUST(try_wait(client->fd, context, submit(client->fd, job)) == 0);
		submit_copies(client->fd, job, 3);
		MUST(try_destroy_context(client->fd, context) == 0);
		close_buffer(client->fd, buffer);
		__atomic_add_fetch(rounds_done, 1, __ATOMIC_RELAXED);
	}
	return NULL;
}

TEST(killing_busy_threads_leaves_nothing_behind)
{
	struct client other;
	__u64 used;

	use_chip("");
	other = open_client();
	rounds_done = allocate(&other, sizeof(*rounds_done));
	used = query_memory(other.fd).system.used;
	for (int i = 1; i <= 3; i++) {
		pid_t child = spawn();
		pthread_t thread;

		if (!child) {
			busy_client = open_client();
			for (long index = 1; index < 4; index++)
				MUST(pthread_create(&thread, NULL, churn, (void *)index) == 0);
			churn(NULL);
		}
		EXPECT_TRUE(eventually(peek(rounds_done) >= 4 * i));
		kill(child, SIGKILL);
		ASSERT_EQ(128 + SIGKILL, reap(child));
		*rounds_done = 0;
	}
	EXPECT_TRUE(eventually(query_memory(other.fd).system.used <= used));
	EXPECT_TRUE(context_works(&other, other.context));
}

TEST(the_module_unloads_after_clients_left_work_and_fences_outlive_it)
{
	struct client client;
	int fences[4];
	pid_t child;

	use_chip("");
	client = open_client();
	leave_work(&client, fences);
	close_client(&client);
	child = spawn();
	if (!child) {
		client = open_client();
		leave_work(&client, fences);
		_exit(0);
	}
	ASSERT_EQ(0, reap(child));

	reload("");
	for (int i = 0; i < 4; i++) {
		EXPECT_LT(fence_status(fences[i]), 0);
		close(fences[i]);
	}
	client = open_client();
	EXPECT_TRUE(context_works(&client, client.context));
}

CONTROL_TEST_MAIN
