// SPDX-License-Identifier: GPL-2.0
/* User queues: rings and doorbells, scheduled by the driver and by the chip. */

#include <sys/mman.h>
#include <sys/syscall.h>

#include <linux/capability.h>
#include <linux/userfaultfd.h>

#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/queue.h"
#include "lib/work.h"

#define UNMAPPED 0x1000ULL

/* Gives a queue work for longer than any test, and waits until it runs. */
static void saturate(struct client *client, struct queue *queue)
{
	__u64 *begun = allocate(client, sizeof(*begun));
	struct commands list = {};

	cmd_write(&list, address_of(begun), 1);
	cmd_delay(&list, 100 * PATIENCE);
	launch(queue, entry_of(client, &list));
	MUST(eventually(peek(begun)));
}

static __u64 time_of(int fd, __u32 context)
{
	return query_context(fd, context).engine_ns;
}

FIXTURE(user) {
	struct client client, other;
	struct queue queue;
};

FIXTURE_VARIANT(user) {
	const char *settings;
	bool by_chip;
};

FIXTURE_VARIANT_ADD(user, by_driver) { "", false };
FIXTURE_VARIANT_ADD(user, by_chip) { "hw_sched=1", true };

FIXTURE_SETUP(user)
{
	use_chip(variant->settings);
	self->client = faulting_client();
	self->other = faulting_client();
	self->queue = plain_queue(&self->client);
	ASSERT_EQ(variant->by_chip,
		  !!(query_device(self->client.fd).flags & DRM_VNPU_DEVICE_HW_SCHED));
}

FIXTURE_TEARDOWN(user) {}

TEST_F(user, every_launch_runs_once_as_the_ring_goes_round)
{
	struct tally tally = create_tally(&self->client, 64);
	struct commands list = {};
	struct drm_vnpu_ring_entry entry;

	cmd_tally(&list, tally);
	entry = entry_of(&self->client, &list);
	for (int i = 0; i < 5 * ENTRIES; i++)
		launch(&self->queue, entry);
	ASSERT_EQ(0, try_finish(&self->queue));
	EXPECT_TRUE(tally_is(tally, 5 * ENTRIES));
	EXPECT_TRUE(eventually(time_of(self->client.fd, self->queue.context) > 0));
}

TEST_F(user, the_doorbells_counts_wrap)
{
	static const __u64 ends[] = { 1ULL << 32, 0 };
	struct client *client = &self->client;
	struct tally tally = create_tally(client, 64);
	struct commands list = {};

	cmd_tally(&list, tally);
	for (int i = 0; i < ARRAY_SIZE(ends); i++) {
		struct queue queue;
		struct drm_vnpu_user_queue_create args = queue_args(client, &queue);

		queue.doorbell->put = ends[i] - 3;
		queue.doorbell->get = ends[i] - 3;
		ASSERT_EQ(0, try_ioctl(client->fd, DRM_IOCTL_VNPU_USER_QUEUE_CREATE, &args));
		queue.context = args.context;
		for (int launches = 0; launches < 6; launches++)
			launch(&queue, entry_of(client, &list));
		ASSERT_TRUE(eventually(peek(&queue.doorbell->get) == ends[i] + 3));
	}
	EXPECT_TRUE(tally_is(tally, 12));
}

TEST_F(user, an_idle_queue_is_watched_or_asks_to_be_woken)
{
	struct queue *queue = &self->queue;

	ASSERT_TRUE(queue_works(&self->client, queue));
	if (!is_pci())
		ASSERT_TRUE(eventually(peek(&queue->doorbell->asleep)));
	/* Once this has run, the queue has left the engine. */
	ASSERT_TRUE(context_works(&self->other, self->other.context));

	queue->wakes = 0;
	EXPECT_TRUE(queue_works(&self->client, queue));
	EXPECT_EQ(!is_pci(), queue->wakes);
}

TEST_F(user, a_blocked_queue_gives_up_the_engine)
{
	struct client *client = &self->client;
	struct queue copier = create_queue(client, DRM_VNPU_ENGINE_COPY, DRM_VNPU_PRIORITY_NORMAL);
	struct queue second = plain_queue(client);
	__u64 *words = allocate(client, 3 * sizeof(*words));
	struct commands first_list = {}, second_list = {}, copier_list = {};
	struct gate *gate = cmd_gate(&copier_list, client);

	/* With no time slices, only a queue that yields lets the others run. */
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	cmd_write(&copier_list, address_of(&words[0]), 1);
	cmd_wait(&second_list, address_of(&words[0]), 1);
	cmd_write(&second_list, address_of(&words[1]), 5);
	cmd_wait(&first_list, address_of(&words[1]), 5);
	cmd_copy(&first_list, address_of(&words[2]), address_of(&words[1]), 8);
	launch(&self->queue, entry_of(client, &first_list));
	launch(&second, entry_of(client, &second_list));
	launch(&copier, entry_of(client, &copier_list));
	await_gate(gate);

	EXPECT_TRUE(context_works(&self->other, self->other.context));
	EXPECT_EQ(0, peek(&self->queue.doorbell->get));
	open_gate(gate);
	ASSERT_EQ(0, try_finish(&self->queue));
	EXPECT_EQ(5, words[2]);
}

TEST_F(user, a_stalled_fault_delays_only_its_own_queue)
{
	static const __u64 page[PAGE / 8] = { 42 };
	struct client mirror = client_from(open_device(), DRM_VNPU_VM_FAULTING | DRM_VNPU_VM_SVA);
	__u64 missing = address_of(map_anonymous(PAGE)), *result = allocate(&mirror, 8);
	struct uffdio_register range = { { missing, PAGE }, UFFDIO_REGISTER_MODE_MISSING };
	struct uffdio_copy supply = { missing, address_of(page), PAGE };
	int handler = syscall(SYS_userfaultfd, 0);
	struct queue stalled = plain_queue(&mirror);
	struct commands list = {};
	struct uffd_msg message;
	pid_t child;

	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	ASSERT_EQ(0, try_ioctl(handler, UFFDIO_API, &(struct uffdio_api){ UFFD_API }));
	ASSERT_EQ(0, try_ioctl(handler, UFFDIO_REGISTER, &range));
	cmd_copy(&list, address_of(result), missing, sizeof(*result));
	launch(&stalled, entry_of(&mirror, &list));
	ASSERT_EQ(sizeof(message), read(handler, &message, sizeof(message)));

	EXPECT_TRUE(queue_works(&self->client, &self->queue));
	EXPECT_EQ(0, peek(&stalled.doorbell->get));
	ASSERT_EQ(0, try_ioctl(handler, UFFDIO_COPY, &supply));
	ASSERT_EQ(0, try_finish(&stalled));
	EXPECT_EQ(42, *result);

	child = spawn();
	if (!child)
		_exit(try_wake(mirror.fd, stalled.context, 0) != -EACCES);
	EXPECT_EQ(0, reap(child));
}

TEST_F(user, a_corrupt_ring_harms_only_its_owner)
{
	struct client *other = &self->other;
	struct commands invalid = {};
	struct queue queue;
	struct drm_vnpu_user_queue_create args;
	struct {
		struct drm_vnpu_ring_entry entry;
		__u64 put;
		__u32 cause;
	} cases[] = {
		{ {}, ENTRIES + 1, DRM_VNPU_CAUSE_BAD_COMMAND },
		{ {}, ~0ULL, DRM_VNPU_CAUSE_BAD_COMMAND },
		{ { 4, 8 }, 1, DRM_VNPU_CAUSE_BAD_COMMAND },
		{ { UNMAPPED, 8 }, 1, DRM_VNPU_CAUSE_READ_UNMAPPED },
		{ { ~7ULL, ~7ULL }, 1, DRM_VNPU_CAUSE_READ_UNMAPPED },
		{ (cmd_invalid(&invalid), entry_of(other, &invalid)), 1, DRM_VNPU_CAUSE_BAD_COMMAND },
	};

	for (int i = 0; i < ARRAY_SIZE(cases); i++) {
		queue = plain_queue(other);
		queue.ring[0] = cases[i].entry;
		ring_doorbell(&queue, cases[i].put);
		EXPECT_EQ(-ECANCELED, try_finish(&queue));
		EXPECT_EQ(cases[i].cause, query_context(other->fd, queue.context).cause)
			TH_LOG("in case %d", i);
		EXPECT_EQ(-ECANCELED, try_wake(other->fd, queue.context, 0));
		EXPECT_TRUE(queue_works(&self->client, &self->queue));
	}

	args = queue_args(other, &queue);
	args.ring = UNMAPPED;
	ASSERT_EQ(0, try_ioctl(other->fd, DRM_IOCTL_VNPU_USER_QUEUE_CREATE, &args));
	queue.context = args.context;
	ring_doorbell(&queue, 1);
	EXPECT_EQ(-ECANCELED, try_finish(&queue));
	EXPECT_EQ(UNMAPPED, query_context(other->fd, queue.context).address);
}

TEST_F(user, another_file_cannot_reach_a_queue)
{
	struct queue queue;
	struct drm_vnpu_user_queue_create args = queue_args(&self->client, &queue);
	struct drm_vnpu_buffer_query page = { .handle = args.doorbell };
	int fd = open_device();

	ASSERT_EQ(0, try_create(self->client.fd, args));
	ASSERT_EQ(0, try_ioctl(self->client.fd, DRM_IOCTL_VNPU_BUFFER_QUERY, &page));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, page.mmap_offset));
	EXPECT_EQ(-ENOENT, try_wake(fd, self->queue.context, 0));
	EXPECT_EQ(-ENOENT, try_create(fd, (struct drm_vnpu_user_queue_create){
		.vm = create_vm(fd, DRM_VNPU_VM_FAULTING),
		.entries = 1,
		.doorbell = page.handle,
	}));
}

TEST_F(user, bad_arguments_are_refused)
{
	struct client *client = &self->client;
	struct drm_vnpu_job job = make_job(client, self->queue.context, NULL);
	struct queue queue;
	struct drm_vnpu_user_queue_create good = queue_args(client, &queue), bad;

#define REFUSED(error, field, value) do {			\
		bad = good;					\
		bad.field = value;				\
		EXPECT_EQ(error, try_create(client->fd, bad));	\
	} while (0)
	REFUSED(-EINVAL, pad, 1);
	REFUSED(-EINVAL, flags, 2);
	REFUSED(-EINVAL, engine, 2);
	REFUSED(-EINVAL, priority, 4);
	REFUSED(-EINVAL, entries, 0);
	REFUSED(-EINVAL, entries, 3);
	REFUSED(-EINVAL, entries, 1 << 21);
	REFUSED(-EINVAL, ring, 8);
	REFUSED(-EINVAL, ring, ~15ULL);
	REFUSED(-EINVAL, ring, (1ULL << 48) - 16);
	REFUSED(-EINVAL, vm, create_vm(client->fd, 0));
	REFUSED(-EINVAL, doorbell, create_buffer(client->fd, 2 * PAGE, 0, 0).handle);
	REFUSED(-ENOENT, vm, 0);
	REFUSED(-ENOENT, doorbell, 0);
	drop_capability(CAP_SYS_NICE);
	REFUSED(-EACCES, priority, DRM_VNPU_PRIORITY_HIGH);

	EXPECT_EQ(-EINVAL, try_submit(client->fd, &job, 1));
	EXPECT_EQ(-EINVAL, try_wake(client->fd, client->context, 0));
	EXPECT_EQ(-EINVAL, try_wake(client->fd, self->queue.context, 1));
	ASSERT_EQ(0, try_destroy_context(client->fd, self->queue.context));
	EXPECT_EQ(-ENOENT, try_wake(client->fd, self->queue.context, 0));
}

TEST_F(user, a_file_has_only_so_many)
{
	struct queue queue;
	struct drm_vnpu_user_queue_create args = queue_args(&self->other, &queue);

	for (int i = 0; i < query_limits(self->other.fd).user_queues; i++)
		ASSERT_EQ(0, try_create(self->other.fd, args));
	EXPECT_EQ(-ENOSPC, try_create(self->other.fd, args));
	queue = plain_queue(&self->client);
	EXPECT_TRUE(queue_works(&self->client, &queue));
}

/* Engine time is the chip's own count, so a slow machine changes how long this takes, and no more. */
TEST_F(user, clients_share_equally_whatever_they_use)
{
	struct client fenced = open_client();
	struct queue second = plain_queue(&self->client), single = plain_queue(&self->other);
	__u64 before[3], after[3] = {}, total = 0;

	set_knob("quantum_us", 2000);
	set_knob("timeout_ms", 100 * PATIENCE / MS);
	saturate(&self->client, &self->queue);
	saturate(&self->client, &second);
	saturate(&self->other, &single);
	submit(fenced.fd, delay_job(&fenced, fenced.context, 100 * PATIENCE));

	for (int round = 0; total < 2 * SECOND; round++) {
		__u64 *times = round ? after : before;

		times[0] = time_of(self->client.fd, self->queue.context) +
			   time_of(self->client.fd, second.context);
		times[1] = time_of(self->other.fd, single.context);
		times[2] = time_of(fenced.fd, fenced.context);
		total = times[0] + times[1] + times[2] - before[0] - before[1] - before[2];
		pause_for(A_WHILE);
		ASSERT_LT(round, PATIENCE / A_WHILE);
	}
	/* A share by queues, or of one for the whole run list, would give someone a half. */
	for (int i = 0; i < 3; i++) {
		EXPECT_GT(100 * (after[i] - before[i]), 26 * total);
		EXPECT_LT(100 * (after[i] - before[i]), 42 * total);
	}
}

TEST_F(user, only_the_driver_needs_an_interrupt_to_switch)
{
	struct queue second = plain_queue(&self->other);
	const int fd = self->client.fd;
	__u64 interrupts = 0, times[2];

	set_knob("quantum_us", 1000);
	saturate(&self->client, &self->queue);
	saturate(&self->other, &second);
	for (int i = 0; i < 3; i++) {
		times[0] = time_of(fd, self->queue.context);
		times[1] = time_of(self->other.fd, second.context);
		ASSERT_TRUE(eventually(time_of(fd, self->queue.context) > times[0] &&
				       time_of(self->other.fd, second.context) > times[1]));
		/* The set-up's last interrupts may have been on their way until now. */
		if (i == 0)
			interrupts = query_statistics(fd).interrupts;
	}
	EXPECT_EQ(variant->by_chip, query_statistics(fd).interrupts == interrupts);
}

TEST_F(user, a_higher_priority_cuts_in)
{
	struct queue urgent =
		create_queue(&self->other, DRM_VNPU_ENGINE_COMPUTE, DRM_VNPU_PRIORITY_HIGH);

	ASSERT_TRUE(queue_works(&self->other, &urgent));
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	saturate(&self->client, &self->queue);
	for (int i = 0; i < 3; i++)
		EXPECT_TRUE(queue_works(&self->other, &urgent));
	EXPECT_TRUE(context_works(&self->other, compute_context(&self->other, DRM_VNPU_PRIORITY_HIGH)));
}

TEST_F(user, sums_survive_being_stopped_in_mid_entry)
{
	struct tally tally = create_long_tally(&self->client);
	__u32 urgent = compute_context(&self->other, DRM_VNPU_PRIORITY_HIGH);
	__u64 stops = query_statistics(self->client.fd).preemptions + 12;
	struct commands list = {};
	struct drm_vnpu_ring_entry entry;

	cmd_tally(&list, tally);
	entry = entry_of(&self->client, &list);
	while (query_statistics(self->client.fd).preemptions < stops) {
		launch(&self->queue, entry);
		launch(&self->queue, entry);
		ASSERT_EQ(0, try_run(&self->other, urgent, NULL));
	}
	ASSERT_EQ(0, try_finish(&self->queue));
	EXPECT_TRUE(tally_is(tally, self->queue.doorbell->put));
}

TEST_F(user, a_queue_that_will_not_stop_is_reset_alone)
{
	struct client fenced = open_client();
	__u64 resets = query_statistics(fenced.fd).engine_resets;
	struct queue guilty;

	ASSERT_TRUE(queue_works(&self->client, &self->queue));
	set_knob("quantum_us", 1000);
	set_knob("preempt_timeout_ms", 500);
	inject("ignore-preemption");
	guilty = plain_queue(&self->other);
	launch(&guilty, (struct drm_vnpu_ring_entry){});
	ASSERT_TRUE(eventually(time_of(self->other.fd, guilty.context) > 50 * MS));

	EXPECT_TRUE(context_works(&fenced, fenced.context));
	EXPECT_EQ(-ECANCELED, try_finish(&guilty));
	EXPECT_EQ(DRM_VNPU_CAUSE_UNRESPONSIVE, query_context(self->other.fd, guilty.context).cause);
	EXPECT_EQ(resets + 1, query_statistics(fenced.fd).engine_resets);
	EXPECT_TRUE(queue_works(&self->client, &self->queue));
}

TEST_F(user, a_queue_outlives_a_device_reset_and_a_suspend)
{
	struct client fenced = open_client();
	struct tally tally = create_tally(&self->client, 64);
	__u64 resets = query_statistics(fenced.fd).device_resets;
	struct commands list = {};
	struct gate *gate;

	cmd_tally(&list, tally);
	gate = cmd_gate(&list, &self->client);
	cmd_tally(&list, tally);
	launch(&self->queue, entry_of(&self->client, &list));
	await_gate(gate);

	inject("ignore-preemption");
	inject("fail-engine-reset");
	set_knob("timeout_ms", 5);
	set_knob("preempt_timeout_ms", 500);
	ASSERT_EQ(-ECANCELED, try_run(&fenced, fenced.context, NULL));
	EXPECT_EQ(resets + 1, query_statistics(fenced.fd).device_resets);
	if (!why_no_suspend())
		ask_host("suspend");

	open_gate(gate);
	ASSERT_EQ(0, try_finish(&self->queue));
	EXPECT_TRUE(tally_is(tally, 2));
	EXPECT_TRUE(queue_works(&self->client, &self->queue));
}

TEST_F(user, a_live_queue_holds_the_chip_awake)
{
	ASSERT_EQ(0, write_text(parent_path("power/autosuspend_delay_ms"), "0"));
	ASSERT_TRUE(queue_works(&self->client, &self->queue));
	pause_for(A_WHILE);
	EXPECT_STREQ("active\n", read_text("%s", parent_path("power/runtime_status")));

	saturate(&self->client, &self->queue);
	ASSERT_EQ(0, try_destroy_context(self->client.fd, self->queue.context));
	EXPECT_TRUE(eventually(!strcmp("suspended\n",
				       read_text("%s", parent_path("power/runtime_status")))));
}

TEST_F(user, unbinding_ends_a_running_queue)
{
	saturate(&self->client, &self->queue);
	unbind_driver();
	EXPECT_EQ(-ENODEV, try_finish(&self->queue));
	ring_doorbell(&self->queue, 2);
	bind_driver();
}

TEST_F(user, a_waiter_hears_of_the_death_of_an_idle_chip)
{
	ASSERT_TRUE(queue_works(&self->client, &self->queue));
	expect_in_log("device inaccessible");
	ask_host("kill");
	ring_doorbell(&self->queue, 2);
	EXPECT_EQ(-ENODEV, try_finish(&self->queue));
}

CONTROL_TEST_MAIN
