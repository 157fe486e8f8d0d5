// SPDX-License-Identifier: GPL-2.0
/* Buffers that move: out of local memory and back, to swap, and into nothing. */

#include <kselftest_harness.h>
#include <limits.h>
#include <pthread.h>
#include <sys/prctl.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/work.h"

#define LOCAL_SIZE (4 * MIB)
/* Two of these do not fit in local memory. */
#define SIZE (2 * MIB + 16 * PAGE)
#define CGROUP "vnpu_paging_test"

/* A client with one stamped buffer in local memory. */
struct tenant {
	struct client client;
	struct buffer buffer;
	__u64 address;
};

static struct tenant open_tenant(__u32 vm_flags, __u64 seed)
{
	struct tenant tenant = { client_from(open_device(), vm_flags) };

	tenant.buffer = bound_buffer(&tenant.client, SIZE, DRM_VNPU_BUFFER_LOCAL);
	tenant.address = address_of(tenant.buffer.cpu);
	stamp(tenant.buffer.cpu, SIZE, seed);
	return tenant;
}

static __u32 place(struct tenant *tenant)
{
	return place_of(tenant->client.fd, tenant->buffer.handle);
}

/* Runs a job that writes @value, and returns once its fence has left the buffer idle. */
static void touch(struct tenant *tenant, __u64 value)
{
	struct client *client = &tenant->client;
	struct commands list = {};

	cmd_write(&list, tenant->address + SIZE - 8, value);
	MUST(await_fence(submit_fenced(client->fd, make_job(client, client->context, &list))) == 1);
	MUST(*(__u64 *)(tenant->buffer.cpu + SIZE - 8) == value);
}

FIXTURE(paging) {};

FIXTURE_SETUP(paging)
{
	int fd;

	use_chip("local_mb=4");
	fd = open_device();
	/* The last test's contexts end in the background. */
	ASSERT_TRUE(eventually(query_memory(fd).local.used == 0));
	ASSERT_EQ(LOCAL_SIZE, query_memory(fd).local.size);
}

FIXTURE_TEARDOWN_PARENT(paging)
{
	disable_swap();
	remove_cgroup(CGROUP);
}

TEST_F(paging, clients_take_turns_in_local_memory)
{
	struct tenant tenants[] = { open_tenant(0, 0), open_tenant(0, 1) };

	for (int turn = 0; turn < 4; turn++) {
		struct tenant *next = &tenants[turn % 2], *last = &tenants[1 - turn % 2];

		EXPECT_EQ(DRM_VNPU_PLACE_SYSTEM, place(next));
		EXPECT_TRUE(is_stamped(next->buffer.cpu, SIZE, turn % 2));
		touch(next, turn + 1);
		EXPECT_EQ(DRM_VNPU_PLACE_LOCAL, place(next));
		EXPECT_TRUE(is_stamped(next->buffer.cpu, SIZE, turn % 2));
		EXPECT_EQ(turn, *(__u64 *)(last->buffer.cpu + SIZE - 8));
	}
}

TEST_F(paging, a_shared_buffer_is_followed_by_every_vm_and_mapping)
{
	struct client first = open_client(), second = client_from(first.fd, 0);
	struct buffer buffer = create_buffer(first.fd, SIZE, DRM_VNPU_BUFFER_LOCAL, 0);

	stamp(buffer.cpu, SIZE, 0);
	bind_buffer(first.fd, first.vm, buffer, FAR, 0);
	ASSERT_EQ(0, try_op(&first, unmap_op(FAR + PAGE, PAGE)));
	open_tenant(0, 1);
	ASSERT_EQ(DRM_VNPU_PLACE_SYSTEM, place_of(first.fd, buffer.handle));

	/* A bind brings it back, and it leaves again before either VM has run a job. */
	ASSERT_EQ(0, try_op(&first, map_op(buffer.handle, FAR + SIZE, PAGE, MIB)));
	bind_buffer(second.fd, second.vm, buffer, FAR, 0);
	ASSERT_EQ(DRM_VNPU_PLACE_LOCAL, place_of(first.fd, buffer.handle));
	open_tenant(0, 2);
	ASSERT_EQ(DRM_VNPU_PLACE_SYSTEM, place_of(first.fd, buffer.handle));

	device_write(&second, FAR + MIB, 42);
	EXPECT_EQ(42, device_read(&first, FAR + SIZE));
	EXPECT_EQ(0, device_read(&first, FAR));
	EXPECT_EQ(2 * PAGE, device_read(&first, FAR + 2 * PAGE));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(&first, FAR + PAGE));
}

TEST_F(paging, a_busy_buffer_stays_and_the_newcomer_falls_back)
{
	struct tenant busy = open_tenant(0, 0), newcomer;
	struct commands list = {};
	struct gate *gate = cmd_gate(&list, &busy.client);

	submit_list(&busy.client, busy.client.context, &list);
	await_gate(gate);
	newcomer = open_tenant(0, 1);
	touch(&newcomer, 1);
	EXPECT_EQ(DRM_VNPU_PLACE_LOCAL, place(&busy));
	EXPECT_EQ(DRM_VNPU_PLACE_SYSTEM, place(&newcomer));
}

TEST_F(paging, a_vm_can_use_more_than_there_is)
{
	struct tenant tenant = open_tenant(0, 0);
	struct buffer more = bound_buffer(&tenant.client, LOCAL_SIZE, DRM_VNPU_BUFFER_LOCAL);

	device_copy(&tenant.client, address_of(more.cpu), tenant.address, SIZE);
	EXPECT_TRUE(is_stamped(more.cpu, SIZE, 0));
	EXPECT_EQ(DRM_VNPU_PLACE_LOCAL, place(&tenant));
}

TEST_F(paging, a_running_job_in_a_faulting_vm_follows_an_eviction)
{
	struct tenant tenant = open_tenant(DRM_VNPU_VM_FAULTING, 0), rival;
	struct client *client = &tenant.client;
	struct commands list = {};
	struct gate *gate;
	__u64 seqno;

	cmd_write(&list, tenant.address + 8, 1);
	gate = cmd_gate(&list, client);
	cmd_write(&list, tenant.address + 16, 2);
	seqno = submit_list(client, client->context, &list);
	await_gate(gate);
	rival = open_tenant(0, 1);
	ASSERT_EQ(DRM_VNPU_PLACE_SYSTEM, place(&tenant));
	open_gate(gate);
	ASSERT_EQ(0, try_wait(client->fd, client->context, seqno));
	EXPECT_EQ(1, ((__u64 *)tenant.buffer.cpu)[1]);
	EXPECT_EQ(2, ((__u64 *)tenant.buffer.cpu)[2]);
	EXPECT_TRUE(is_filled(rival.buffer.cpu + 8, PAGE - 8, 0));
}

/* What is charged to the cgroup in @folder, rounded down to whole buffers. */
static __u64 charge_of(const char *folder)
{
	return number_after(read_text("%s/memory.current", folder), "") / SIZE * SIZE;
}

static void set_limit(const char *folder, const char *limit)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/memory.max", folder);
	MUST(write_text(path, "%s", limit) == 0);
}

TEST_F(paging, an_eviction_does_not_move_the_charge_of_the_owner)
{
	const char *folder = enter_cgroup(CGROUP);
	struct tenant owner = open_tenant(0, 0);

	ASSERT_EQ(0, write_text("/sys/fs/cgroup/cgroup.procs", "0"));
	EXPECT_EQ(0, charge_of(folder));
	open_tenant(0, 1);
	ASSERT_EQ(DRM_VNPU_PLACE_SYSTEM, place(&owner));
	EXPECT_EQ(0, charge_of(folder));
	EXPECT_TRUE(is_stamped(owner.buffer.cpu, SIZE, 0));

	/* Nor does its limit keep the buffer in the way of others. */
	touch(&owner, 1);
	ASSERT_EQ(DRM_VNPU_PLACE_LOCAL, place(&owner));
	set_limit(folder, "1M");
	open_tenant(0, 2);
	EXPECT_EQ(DRM_VNPU_PLACE_SYSTEM, place(&owner));
}

TEST_F(paging, local_buffers_beyond_the_size_of_local_memory_are_charged_wherever_they_are)
{
	const char *folder = enter_cgroup(CGROUP);
	int fd = open_device();
	struct buffer exempt = create_buffer(fd, SIZE, DRM_VNPU_BUFFER_LOCAL, 0);
	struct tenant owner = open_tenant(0, 0);
	__u32 handle;

	ASSERT_EQ(DRM_VNPU_PLACE_LOCAL, place(&owner));
	EXPECT_EQ(SIZE, charge_of(folder));
	set_limit(folder, "4M");
	EXPECT_EQ(-ENOMEM, try_create_buffer(fd, SIZE, DRM_VNPU_BUFFER_LOCAL, 0, &handle));
	EXPECT_EQ(DRM_VNPU_PLACE_LOCAL, place(&owner));
	/* Freeing a buffer gives its part of the allowance back. */
	close_buffer(fd, exempt);
	EXPECT_EQ(0, try_create_buffer(fd, SIZE, DRM_VNPU_BUFFER_LOCAL, 0, &handle));

	ASSERT_EQ(0, write_text("/sys/fs/cgroup/cgroup.procs", "0"));
	ASSERT_EQ(DRM_VNPU_PLACE_SYSTEM, place(&owner));
	EXPECT_EQ(SIZE, charge_of(folder));
	touch(&owner, 1);
	ASSERT_EQ(DRM_VNPU_PLACE_LOCAL, place(&owner));
	EXPECT_EQ(SIZE, charge_of(folder));
	EXPECT_TRUE(is_stamped(owner.buffer.cpu, SIZE, 0));
}

static void *write_word(void *word)
{
	*(__u64 *)word = 1;
	return NULL;
}

/*
 * The thread's fault asks for a huge page, and then waits for the buffer's lock, which the export
 * holds while it moves the buffer. This thread has the only CPU until it sleeps, so its own fault
 * gets the lock first, and puts a page table where the huge page would go.
 */
TEST_F(paging, a_huge_cpu_fault_that_finds_a_page_table_uses_it)
{
	int fd = open_device();
	struct buffer buffer = create_buffer(fd, LOCAL_SIZE, DRM_VNPU_BUFFER_LOCAL, 0);
	__u64 *words = buffer.cpu;
	pthread_t thread;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(0, &cpus);
	ASSERT_EQ(0, sched_setaffinity(0, sizeof(cpus), &cpus));
	ASSERT_EQ(0, sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK,
					&(struct sched_param){ .sched_priority = 1 }));
	ASSERT_EQ(0, pthread_create(&thread, NULL, write_word, &words[0]));
	ASSERT_GE(try_export(fd, buffer.handle), 0);
	ASSERT_EQ(0, prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	words[1] = 2;
	ASSERT_EQ(0, pthread_join(thread, NULL));
	EXPECT_EQ(1, words[0]);
	EXPECT_FALSE(is_in_log("insert_pmd"));
}

TEST_F(paging, a_purgeable_buffer_is_dropped_instead_of_moved)
{
	struct tenant tenant = open_tenant(0, 1);

	ASSERT_EQ(1, try_advise(tenant.client.fd, tenant.buffer.handle, DRM_VNPU_ADVICE_PURGEABLE));
	open_tenant(0, 2);
	EXPECT_EQ(DRM_VNPU_PLACE_ABSENT, place(&tenant));
	EXPECT_EQ(0, try_advise(tenant.client.fd, tenant.buffer.handle, DRM_VNPU_ADVICE_NEEDED));
	touch(&tenant, 1);
	EXPECT_TRUE(is_filled(tenant.buffer.cpu, 16 * PAGE, 0));
}

TEST_F(paging, the_shrinker_purges_only_what_is_marked_and_idle)
{
	struct client client = open_client();
	struct buffer kept = bound_buffer(&client, MIB, 0), marked = bound_buffer(&client, MIB, 0);
	struct commands list = {};
	struct gate *gate = cmd_gate(&list, &client);
	int job = submit_fenced(client.fd, make_job(&client, client.context, &list));

	stamp(kept.cpu, MIB, 1);
	stamp(marked.cpu, MIB, 1);
	ASSERT_EQ(1, try_advise(client.fd, marked.handle, DRM_VNPU_ADVICE_PURGEABLE));
	shrink();
	EXPECT_TRUE(is_stamped(marked.cpu, MIB, 1));
	open_gate(gate);
	ASSERT_EQ(1, await_fence(job));
	shrink();
	EXPECT_EQ(DRM_VNPU_PLACE_ABSENT, place_of(client.fd, marked.handle));
	EXPECT_TRUE(raises_sigbus(marked.cpu));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(&client, address_of(marked.cpu)));
	EXPECT_TRUE(is_stamped(kept.cpu, MIB, 1));

	EXPECT_EQ(0, try_advise(client.fd, marked.handle, DRM_VNPU_ADVICE_NEEDED));
	EXPECT_EQ(0, device_read(&client, address_of(marked.cpu)));
	EXPECT_EQ(1, try_advise(client.fd, marked.handle, DRM_VNPU_ADVICE_NEEDED));
}

TEST_F(paging, memory_is_busy_until_the_last_of_two_contexts_is_done)
{
	for (int first = 0; first < 2; first++) {
		struct client client = open_client();
		struct buffer marked = bound_buffer(&client, MIB, 0);
		struct held held[2];

		stamp(marked.cpu, MIB, 1);
		held[0] = hold_engine(&client, client.context);
		held[1] = hold_engine(&client, copy_context(&client));
		ASSERT_EQ(1, try_advise(client.fd, marked.handle, DRM_VNPU_ADVICE_PURGEABLE));
		ASSERT_EQ(1, release(held[first]));
		shrink();
		EXPECT_NE(DRM_VNPU_PLACE_ABSENT, place_of(client.fd, marked.handle));
		ASSERT_EQ(1, release(held[!first]));
		shrink();
		EXPECT_EQ(DRM_VNPU_PLACE_ABSENT, place_of(client.fd, marked.handle));
	}
}

TEST_F(paging, idle_buffers_go_to_swap_and_come_back)
{
	const char *folder = enter_cgroup(CGROUP);
	struct client client = open_client();
	struct buffer for_chip = bound_buffer(&client, MIB, 0);
	struct buffer for_cpu = create_buffer(client.fd, MIB, 0, 0);
	struct buffer exported = create_buffer(client.fd, MIB, 0, 0);
	char reclaim[PATH_MAX];

	stamp(for_chip.cpu, MIB, 1);
	stamp(for_cpu.cpu, MIB, 2);
	ASSERT_GE(try_export(client.fd, exported.handle), 0);
	enable_swap();
	shrink();
	EXPECT_EQ(DRM_VNPU_PLACE_ABSENT, place_of(client.fd, for_chip.handle));
	EXPECT_EQ(DRM_VNPU_PLACE_ABSENT, place_of(client.fd, for_cpu.handle));
	EXPECT_EQ(DRM_VNPU_PLACE_SYSTEM, place_of(client.fd, exported.handle));
	snprintf(reclaim, sizeof(reclaim), "%s/memory.reclaim", folder);
	/* It asks for more than there is, so that all goes. */
	EXPECT_EQ(-EAGAIN, write_text(reclaim, "1G swappiness=max"));
	EXPECT_GE(number_after(read_text("%s/memory.swap.current", folder), ""), 2 * MIB);
	EXPECT_TRUE(device_sees_stamp(&client, address_of(for_chip.cpu), MIB, 1));
	EXPECT_TRUE(is_stamped(for_cpu.cpu, MIB, 2));
}

TEST_F(paging, local_memory_and_its_mappings_survive_sleep)
{
	struct tenant tenant = open_tenant(0, 1);

	await_autosuspend();
	EXPECT_TRUE(is_stamped(tenant.buffer.cpu, SIZE, 1));
	await_autosuspend();
	touch(&tenant, 2);
}

/* Each process adds to its own buffer while the others evict it. */
TEST_F(paging, rivals_compute_the_right_sums)
{
	const int rounds = 8;
	pid_t rivals[3];

	for (int i = 0; i < ARRAY_SIZE(rivals); i++) {
		struct tenant tenant;
		__u32 *one;

		rivals[i] = spawn();
		if (rivals[i])
			continue;
		tenant = open_tenant(i ? 0 : DRM_VNPU_VM_FAULTING, i);
		one = allocate(&tenant.client, sizeof(*one));
		*one = 1;
		for (int round = 0; round < rounds; round++) {
			__u64 sum = tenant.address + SIZE - 8;
			struct commands list = {};

			cmd_add(&list, sum, sum, address_of(one), 1);
			MUST(try_run(&tenant.client, tenant.client.context, &list) == 0);
			/* The CPU takes its turn too, through a mapping that may be moving. */
			*(__u32 *)(tenant.buffer.cpu + SIZE - 8) += 100;
		}
		MUST(*(__u32 *)(tenant.buffer.cpu + SIZE - 8) == 101 * rounds);
		_exit(!is_stamped(tenant.buffer.cpu, SIZE, i));
	}
	for (int i = 0; i < ARRAY_SIZE(rivals); i++)
		EXPECT_EQ(0, reap(rivals[i]));
}

/* Maps a buffer at @address through a queue. The mapping then holds its only reference. */
static void hand_over(struct client *client, __u32 handle, __u64 address)
{
	struct drm_vnpu_bind_op op = map_op(handle, address, PAGE, 0);
	struct drm_vnpu_vm_bind args = {
		client->vm, DRM_VNPU_BIND_ASYNC, ARRAY_OF(&op, 1), .queue = handle % 2,
	};

	MUST(try_ioctl(client->fd, DRM_IOCTL_VNPU_VM_BIND, &args) == 0);
	MUST(try_close_handle(client->fd, handle) == 0);
}

/* Churns a VM that others churn too, and checks that its own VM keeps its data all the while. */
static void churn(struct client *common, unsigned int seed)
{
	struct tenant own = { client_from(common->fd, seed % 2 ? DRM_VNPU_VM_FAULTING : 0) };
	struct drm_vnpu_job nothing = { create_context(common, DRM_VNPU_ENGINE_COPY, 0) };
	const __u64 first = seed;

	own.buffer = bound_buffer(&own.client, SIZE / 2, DRM_VNPU_BUFFER_LOCAL);
	stamp(own.buffer.cpu, own.buffer.size, first);
	for (int step = 0; step < setting("VNPU_RACE_STEPS", 40); step++) {
		__u64 offset = rand_r(&seed) % (own.buffer.size / PAGE) * PAGE;
		__u64 slot = FAR + rand_r(&seed) % 4 * MIB;
		__u32 handle;
		int dma_buf;

		switch (rand_r(&seed) % 6) {
		case 0:
			MUST(device_read(&own.client, address_of(own.buffer.cpu) + offset) ==
			     first + offset);
			break;
		case 1:
			MUST(is_stamped(own.buffer.cpu + offset, PAGE, first + offset));
			break;
		case 2:
			MUST(!try_create_buffer(common->fd, MIB, DRM_VNPU_BUFFER_LOCAL, 0, &handle));
			MUST(try_op(&own.client, map_op(handle, slot, MIB, 0)) == 0);
			MUST(device_read(&own.client, slot + offset % MIB) == 0);
			hand_over(common, handle, slot);
			break;
		case 3:
			dma_buf = create_udmabuf(PAGE, NULL);
			MUST(try_import(common->fd, dma_buf, &handle) == 0 && close(dma_buf) == 0);
			MUST(try_op(&own.client, map_op(handle, slot, PAGE, 0)) == 0);
			hand_over(common, handle, slot);
			break;
		case 4:
			MUST(try_op(step % 2 ? common : &own.client, unmap_op(slot, 2 * MIB)) == 0);
			break;
		default:
			if (step % 8 == 0)
				shrink();
		}
		nothing.seqno = 0;
		submit(common->fd, nothing);
	}
}

TEST_F_TIMEOUT(paging, binds_imports_evictions_and_the_shrinker_race, 1200)
{
	struct client common = open_client();
	int monitor = open_device();
	pid_t children[3];

	enable_swap();
	for (int i = 0; i < ARRAY_SIZE(children); i++) {
		children[i] = spawn();
		if (!children[i]) {
			churn(&common, i);
			_exit(0);
		}
	}
	for (int i = 0; i < ARRAY_SIZE(children); i++)
		EXPECT_EQ(0, reap(children[i]));
	close_client(&common);
	EXPECT_TRUE(eventually(!query_memory(monitor).system.used &&
			       !query_memory(monitor).local.used));
}

TEST_F(paging, every_kind_of_memory_outlives_the_device)
{
	struct tenant tenant = open_tenant(DRM_VNPU_VM_FAULTING | DRM_VNPU_VM_SVA, 1);
	struct client *client = &tenant.client;
	struct buffer exported = create_buffer(client->fd, PAGE, 0, 0);
	int dma_buf = try_export(client->fd, exported.handle);
	void *memory = map_anonymous(2 * PAGE);
	__u32 pinned, imported;

	ASSERT_EQ(0, try_pin(client->fd, memory, PAGE, 0, &pinned));
	ASSERT_EQ(0, try_import(client->fd, create_udmabuf(PAGE, NULL), &imported));
	hand_over(client, pinned, FAR);
	hand_over(client, imported, FAR + PAGE);
	device_write(client, address_of(memory + PAGE), 1);
	device_write(client, tenant.address, 1);
	unbind_driver();

	stamp(tenant.buffer.cpu, SIZE, 2);
	EXPECT_TRUE(is_filled(exported.cpu, PAGE, 0));
	EXPECT_EQ(0, munmap(memory, 2 * PAGE));
	EXPECT_EQ(-ENODEV, try_op(client, unmap_op(FAR, PAGE)));
	bind_driver();
	close_client(client);
	EXPECT_FALSE(raises_sigbus(tenant.buffer.cpu));
	EXPECT_EQ(0, close(dma_buf));
}

TEST(a_chip_with_no_local_memory_ignores_the_hint)
{
	struct tenant tenant;

	use_chip("local_mb=0");
	tenant = open_tenant(0, 1);
	touch(&tenant, 1);
	EXPECT_EQ(DRM_VNPU_PLACE_SYSTEM, place(&tenant));
	EXPECT_EQ(0, query_memory(tenant.client.fd).local.size);
}

TEST(the_pci_devices_local_memory_is_write_combined)
{
	unsigned long long start;
	int fields;

	if (!is_pci())
		SKIP(return, "the soft chip's local memory is RAM");
	use_chip("local_mb=4");
	/* The third line is BAR 2. A mapping of page frames gets the type that they are reserved with. */
	fields = sscanf(read_text("%s", parent_path("resource")), "%*s%*s%*s%*s%*s%*s%llx", &start);
	ASSERT_EQ(1, fields);
	EXPECT_TRUE(run_command("grep -q '0x0*%llx-.* write-combining' %s", start,
				"/sys/kernel/debug/x86/pat_memtype_list"));
}

CONTROL_TEST_MAIN
