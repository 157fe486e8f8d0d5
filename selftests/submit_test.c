// SPDX-License-Identifier: GPL-2.0
/* Submitting jobs and waiting for them. */

#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <kselftest_harness.h>

#include "lib/work.h"

#define try_submit_with(fd, ...) \
	try_ioctl(fd, DRM_IOCTL_VNPU_SUBMIT, &(struct drm_vnpu_submit){ __VA_ARGS__ })
#define try_job(fd, ...) try_submit(fd, &(struct drm_vnpu_job){ __VA_ARGS__ }, 1)
#define try_wait_with(fd, ...) \
	try_ioctl(fd, DRM_IOCTL_VNPU_WAIT, &(struct drm_vnpu_wait){ __VA_ARGS__ })

TEST(both_kinds_of_engine_fill_and_copy)
{
	struct client client = open_client();
	const __u32 contexts[] = { client.context, copy_context(&client) };
	const __u64 words = 3 * PAGE / 8;

	for (int i = 0; i < ARRAY_SIZE(contexts); i++) {
		__u64 *from = allocate(&client, 8 * words), *to = allocate(&client, 8 * words + 8);
		struct commands list = {};

		cmd_fill(&list, address_of(from), 8 * words, 0x0123456789abcdef);
		cmd_copy(&list, address_of(to), address_of(from), 8 * words);
		ASSERT_EQ(0, try_run(&client, contexts[i], &list));
		for (int word = 0; word < words; word++)
			ASSERT_EQ(0x0123456789abcdef, to[word]);
		EXPECT_EQ(0, to[words]);
	}
}

TEST(a_compute_engine_multiplies_matrices)
{
	static const float a[] = { 1, 2, 3, 4, 5, 6 }, b[] = { 7, 8, 9, 10, 11, 12 };
	static const float expected[] = { 58, 64, 139, 154 };
	struct client client = open_client();
	void *left = memcpy(allocate(&client, sizeof(a)), a, sizeof(a));
	void *right = memcpy(allocate(&client, sizeof(b)), b, sizeof(b));
	void *product = allocate(&client, sizeof(expected));
	struct commands list = {};

	cmd_matmul(&list, address_of(product), address_of(left), address_of(right), 2, 2, 3);
	ASSERT_EQ(0, try_run(&client, client.context, &list));
	EXPECT_EQ(0, memcmp(expected, product, sizeof(expected)));
}

TEST(jobs_of_a_context_run_in_order)
{
	struct client client = open_client();
	struct drm_vnpu_job jobs[50];
	__u64 *chain = allocate(&client, 8 * (ARRAY_SIZE(jobs) + 1));

	chain[0] = 0x5eed;
	for (int i = 0; i < ARRAY_SIZE(jobs); i++) {
		struct commands list = {};

		cmd_copy(&list, address_of(&chain[i + 1]), address_of(&chain[i]), 8);
		jobs[i] = make_job(&client, client.context, &list);
	}
	ASSERT_EQ(0, try_submit(client.fd, jobs, ARRAY_SIZE(jobs)));
	for (int i = 0; i < ARRAY_SIZE(jobs); i++)
		EXPECT_EQ(i + 1, jobs[i].seqno);
	ASSERT_EQ(0, try_wait(client.fd, client.context, ARRAY_SIZE(jobs)));
	EXPECT_EQ(0x5eed, chain[ARRAY_SIZE(jobs)]);
}

TEST(one_submit_feeds_several_contexts_of_one_vm)
{
	struct client client = open_client(), elsewhere = client_from(client.fd, 0);
	__u32 copy = copy_context(&client);
	struct drm_vnpu_job jobs[] = { { client.context }, { copy }, { client.context } };

	ASSERT_EQ(0, try_submit(client.fd, jobs, 3));
	EXPECT_TRUE(jobs[0].seqno == 1 && jobs[1].seqno == 1 && jobs[2].seqno == 2);
	EXPECT_EQ(0, try_wait(client.fd, copy, 1));
	EXPECT_EQ(0, try_wait(client.fd, client.context, 2));
	jobs[1].context = elsewhere.context;
	EXPECT_EQ(-EINVAL, try_submit(client.fd, jobs, 3));
}

TEST(bad_arguments_are_refused)
{
	struct client client = open_client();
	struct drm_vnpu_limits limits = query_limits(client.fd);
	struct drm_vnpu_job job = { client.context };
	__u64 at = to_user_pointer(&job), bad = to_user_pointer(bad_pointer());
	__u32 context = client.context;
	int fd = client.fd;

	EXPECT_EQ(-EINVAL, try_submit_with(fd, ARRAY_OF(&job, 1), .flags = 1U << 31));
	EXPECT_EQ(-EINVAL, try_submit_with(fd, ARRAY_OF(&job, 1), .pad = 1));
	EXPECT_EQ(-EINVAL, try_submit_with(fd, ARRAY_OF(&job, 0)));
	EXPECT_EQ(-EINVAL, try_submit_with(fd, { 0, 1, at }));
	EXPECT_EQ(-EINVAL, try_submit_with(fd, { sizeof(job) - 8, 1, at }));
	EXPECT_EQ(-E2BIG, try_submit_with(fd, { sizeof(job), limits.jobs + 1, at }));
	EXPECT_EQ(-E2BIG, try_submit_with(fd, { ~0U, ~0U, at }));
	EXPECT_EQ(-EFAULT, try_submit_with(fd, { sizeof(job), 1, 0 }));
	EXPECT_EQ(-EFAULT, try_submit_with(fd, { sizeof(job), 1, bad }));
	EXPECT_EQ(-EFAULT, try_submit_with(fd, { sizeof(job), 2, -8ULL }));

	EXPECT_EQ(-EINVAL, try_job(fd, context, .flags = 1U << 31));
	EXPECT_EQ(-EINVAL, try_job(fd, context, .commands = PAGE + 4, .size = 8));
	EXPECT_EQ(-EINVAL, try_job(fd, context, .commands = PAGE, .size = 12));
	EXPECT_EQ(-E2BIG, try_job(fd, context, .size = limits.commands_size + 8));
	EXPECT_EQ(-EINVAL, try_job(fd, context, .commands = (1ULL << 48) - 8, .size = 16));
	EXPECT_EQ(-EINVAL, try_job(fd, context, .commands = -8ULL, .size = 16));
	EXPECT_EQ(0, query_context(fd, context).submitted);
}

TEST(a_longer_stride_is_taken_if_the_rest_is_zero)
{
	struct client client = open_client();
	struct {
		struct drm_vnpu_job job;
		__u64 future;
	} jobs[] = { { { client.context } }, { { client.context } } };

	ASSERT_EQ(0, try_submit_with(client.fd, ARRAY_OF(jobs, 2)));
	EXPECT_EQ(2, jobs[1].job.seqno);
	jobs[1].future = 1;
	EXPECT_EQ(-E2BIG, try_submit_with(client.fd, ARRAY_OF(jobs, 2)));
}

TEST(a_refused_submit_queues_nothing)
{
	struct client client = open_client();
	struct drm_vnpu_sync signal = {
		DRM_VNPU_SYNC_BINARY, DRM_VNPU_SYNC_SIGNAL, create_syncobj(client.fd, 0),
	};
	struct drm_vnpu_job *jobs = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
					 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	jobs[0] = (struct drm_vnpu_job){ client.context, .syncs = ARRAY_OF(&signal, 1) };
	EXPECT_EQ(-ENOENT, try_submit(client.fd, jobs, 2));
	/* The last thing that can go wrong: the sequence number cannot be written back. */
	ASSERT_EQ(0, mprotect(jobs, PAGE, PROT_READ));
	EXPECT_EQ(-EFAULT, try_submit(client.fd, jobs, 1));

	EXPECT_EQ(-EINVAL, try_wait_syncobj(client.fd, signal.handle, 0, 0));
	EXPECT_EQ(0, query_context(client.fd, client.context).submitted);
	EXPECT_TRUE(context_works(&client, client.context));
}

TEST(wait_refuses_bad_arguments)
{
	struct client client = open_client();
	__u64 seqno = submit_list(&client, client.context, NULL), value[2] = {};
	__u32 context = client.context;
	int fd = client.fd;

	EXPECT_EQ(-EINVAL, try_wait_with(fd, context, .flags = 1U << 31, .value = seqno));
	EXPECT_EQ(-EINVAL, try_wait_with(fd, context, .value = seqno + 1));
	EXPECT_EQ(-EINVAL, try_wait_with(fd, context, .value = ~0ULL));
	EXPECT_EQ(-EINVAL, try_wait_with(fd, context, .pointer = to_user_pointer(value) + 4));
	EXPECT_EQ(-EFAULT, try_wait_with(fd, context, .pointer = to_user_pointer(bad_pointer())));
	EXPECT_EQ(-EFAULT, try_wait_with(fd, context, .pointer = -8ULL));
}

TEST(wait_keeps_its_deadline)
{
	struct client client = open_client();
	struct held held = hold_engine(&client, client.context);
	const __s64 past[] = { 0, -1, INT64_MIN };
	__u64 start = now();

	EXPECT_EQ(-ETIME, try_wait_for(client.fd, held.context, held.seqno, 20 * MS));
	EXPECT_GE(now() - start, 20 * MS);
	for (int i = 0; i < ARRAY_SIZE(past); i++)
		EXPECT_EQ(-ETIME, try_wait_with(client.fd, client.context, 0, 0, 1, past[i]));
	open_gate(held.gate);
	EXPECT_EQ(0, try_wait_with(client.fd, held.context, 0, 0, held.seqno, INT64_MAX));
	EXPECT_EQ(0, try_wait_with(client.fd, held.context, 0, 0, held.seqno, 0));
}

TEST(wait_watches_a_value_in_memory)
{
	struct client client = open_client();
	__u64 *value = allocate(&client, sizeof(*value)), at = to_user_pointer(value);
	struct commands list = {}, bad = {};

	cmd_delay(&list, 10 * MS);
	cmd_write(&list, address_of(value), 1ULL << 40);
	submit_list(&client, client.context, &list);
	EXPECT_EQ(0, try_wait_with(client.fd, client.context, 0, at, 7, INT64_MAX));
	EXPECT_EQ(1ULL << 40, *value);
	EXPECT_EQ(-ETIME, try_wait_with(client.fd, client.context, 0, at, *value + 1, 0));

	cmd_delay(&bad, 10 * MS);
	cmd_invalid(&bad);
	submit_list(&client, client.context, &bad);
	EXPECT_EQ(-ECANCELED, try_wait_with(client.fd, client.context, 0, at, ~0ULL, INT64_MAX));
	EXPECT_EQ(0, try_wait_with(client.fd, client.context, 0, at, *value, 0));
}

static void *wait_for_held(void *client_pointer)
{
	struct client *client = client_pointer;

	return (void *)(long)try_wait(client->fd, client->context, 1);
}

TEST(destroying_a_context_wakes_those_who_wait)
{
	struct client client = open_client();
	pthread_t waiter;
	void *result;

	hold_engine(&client, client.context);
	ASSERT_EQ(0, pthread_create(&waiter, NULL, wait_for_held, &client));
	ASSERT_TRUE(stays_pending(client.fd, client.context, 1));
	ASSERT_EQ(0, try_destroy_context(client.fd, client.context));
	ASSERT_EQ(0, pthread_join(waiter, &result));
	/* ENOENT if the thread was so slow that it came after the destroy. */
	EXPECT_TRUE((long)result == -ECANCELED || (long)result == -ENOENT);
}

static void ignore(int signal)
{
}

TEST(a_thousand_signals_a_second_change_no_result)
{
	struct itimerval every_ms = { { 0, 1000 }, { 0, 1000 } };
	struct client client = open_client();
	struct tally tally = create_tally(&client, 256);
	struct held held = hold_engine(&client, client.context);
	struct drm_vnpu_wait wait = { held.context, .value = held.seqno, .deadline_ns = INT64_MAX };
	struct commands list = {};
	struct drm_vnpu_job job;

	ASSERT_EQ(0, sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL));
	ASSERT_EQ(0, setitimer(ITIMER_REAL, &every_ms, NULL));
	EXPECT_EQ(-1, ioctl(client.fd, DRM_IOCTL_VNPU_WAIT, &wait));
	EXPECT_EQ(EINTR, errno);
	open_gate(held.gate);

	cmd_tally(&list, tally);
	job = make_job(&client, client.context, &list);
	for (int i = 1; i <= 100; i++) {
		ASSERT_EQ(0, try_wait(client.fd, client.context, submit_copies(client.fd, job, 2)));
		ASSERT_TRUE(tally_is(tally, 2 * i));
	}
}

#define THREADS 4
#define JOBS_A_THREAD 50

struct shared_job {
	int fd;
	struct drm_vnpu_job job;
};

static void *submit_and_wait(void *shared_pointer)
{
	struct shared_job *shared = shared_pointer;

	for (int i = 0; i < JOBS_A_THREAD; i++) {
		__u64 seqno = submit(shared->fd, shared->job);

		MUST(try_wait(shared->fd, shared->job.context, seqno) == 0);
	}
	return NULL;
}

TEST(threads_share_one_context)
{
	struct client client = open_client();
	struct tally tally = create_tally(&client, 256);
	struct shared_job shared = { client.fd };
	pthread_t threads[THREADS];
	struct commands list = {};

	cmd_tally(&list, tally);
	shared.job = make_job(&client, client.context, &list);
	for (int i = 0; i < THREADS; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, submit_and_wait, &shared));
	for (int i = 0; i < THREADS; i++)
		ASSERT_EQ(0, pthread_join(threads[i], NULL));
	EXPECT_TRUE(tally_is(tally, THREADS * JOBS_A_THREAD));
	EXPECT_EQ(THREADS * JOBS_A_THREAD, query_context(client.fd, client.context).ended);
}

TEST_HARNESS_MAIN
