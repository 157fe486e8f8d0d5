// SPDX-License-Identifier: GPL-2.0
/* Demand paging, and VMs that share the addresses of their process. */

#include <kselftest_harness.h>
#include <fcntl.h>
#include <pthread.h>

#include "lib/control.h"
#include "lib/events.h"
#include "lib/fuse.h"
#include "lib/memory.h"
#include "lib/work.h"

#define SVA (DRM_VNPU_VM_FAULTING | DRM_VNPU_VM_SVA)
#define SIZE (16 * PAGE)

TEST(a_buffer_is_mapped_when_touched_with_few_faults)
{
	struct client client = client_from(open_device(), DRM_VNPU_VM_FAULTING);
	struct buffer buffer = create_buffer(client.fd, 8 * MIB, 0, 0);
	__u64 faults;

	bind_buffer(client.fd, client.vm, buffer, FAR, 0);
	ASSERT_TRUE(context_works(&client, client.context));
	faults = query_statistics(client.fd).page_faults;
	device_fill(&client, FAR, buffer.size, 7);
	EXPECT_EQ(faults + 4, query_statistics(client.fd).page_faults);
	EXPECT_TRUE(is_filled(buffer.cpu + buffer.size - PAGE, PAGE, 7));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(&client, address_of(&faults)));
}

FIXTURE(sva) {
	struct client client;
	__u64 *memory;
	__u64 address;
	/* The job that hold() started. */
	struct gate *gate;
	__u64 seqno;
};

FIXTURE_SETUP(sva)
{
	self->client = client_from(open_device(), SVA);
	/* Between two holes, so that it is a VMA of its own. */
	self->memory = map_anonymous(SIZE + 2 * PAGE) + PAGE;
	ASSERT_EQ(0, mprotect((void *)self->memory - PAGE, PAGE, PROT_NONE));
	ASSERT_EQ(0, mprotect((void *)self->memory + SIZE, PAGE, PROT_NONE));
	self->address = address_of(self->memory);
}

FIXTURE_TEARDOWN_PARENT(sva)
{
	disable_swap();
	unwatch_events();
}

/* Starts a job that writes 1 to the first word, holds, and then writes 2 to the second. */
static void hold(FIXTURE_DATA(sva) * self)
{
	struct commands list = {};

	cmd_write(&list, self->address, 1);
	self->gate = cmd_gate(&list, &self->client);
	cmd_write(&list, self->address + 8, 2);
	self->seqno = submit_list(&self->client, self->client.context, &list);
	await_gate(self->gate);
	MUST(self->memory[0] == 1);
}

/* Lets that job go on, and returns why it failed, if it did. */
static __u32 resume(FIXTURE_DATA(sva) * self)
{
	open_gate(self->gate);
	MUST(try_wait(self->client.fd, self->client.context, self->seqno) != -ETIME);
	return query_context(self->client.fd, self->client.context).cause;
}

TEST_F(sva, heap_stack_and_constants_are_device_addresses)
{
	static const __u32 constant[] = { 1, 2, 3, 4 };
	__u32 stack[] = { 10, 20, 30, 40 }, *heap = malloc(sizeof(stack));
	__u64 words[sizeof(struct commands) / sizeof(__u64)];
	struct drm_vnpu_job job = { self->client.context, .commands = address_of(words) };
	struct commands list = {};

	cmd_add(&list, address_of(heap), address_of(stack), address_of(constant), 4);
	cmd_add(&list, address_of(stack), address_of(stack), address_of(heap), 4);
	memcpy(words, list.words, list.size);
	job.size = list.size;
	ASSERT_EQ(0, try_wait(self->client.fd, job.context, submit(self->client.fd, job)));
	EXPECT_EQ(44, heap[3]);
	EXPECT_EQ(84, stack[3]);
	EXPECT_NE(DRM_VNPU_CAUSE_NONE, cause_of_write(&self->client, address_of(constant)));
}

TEST_F(sva, streaming_takes_a_fault_for_many_pages)
{
	void *from = map_anonymous(2 * MIB), *to = map_anonymous(2 * MIB);
	__u64 faults = query_statistics(self->client.fd).page_faults;

	stamp(from, 2 * MIB, 1);
	device_copy(&self->client, address_of(to), address_of(from), 2 * MIB);
	EXPECT_TRUE(is_stamped(to, 2 * MIB, 1));
	EXPECT_LT(query_statistics(self->client.fd).page_faults - faults, 16);
}

TEST_F(sva, a_bad_address_fails_only_its_job)
{
	const __u64 bad[] = { 0, self->address - PAGE, FAR, (1ULL << 48) - PAGE };

	for (int i = 0; i < ARRAY_SIZE(bad); i++)
		EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(&self->client, bad[i]));
	EXPECT_TRUE(context_works(&self->client, self->client.context));
}

TEST_F(sva, a_binding_hides_the_process)
{
	struct client *client = &self->client;
	struct buffer buffer = create_buffer(client->fd, PAGE, 0, 0);

	stamp(self->memory, SIZE, 1);
	stamp(buffer.cpu, PAGE, 42);
	EXPECT_EQ(1 + PAGE, device_read(client, self->address + PAGE));
	bind_buffer(client->fd, client->vm, buffer, self->address + PAGE, 0);
	EXPECT_EQ(1, device_read(client, self->address));
	EXPECT_EQ(1 + 2 * PAGE, device_read(client, self->address + 2 * PAGE));
	EXPECT_EQ(42, device_read(client, self->address + PAGE));
	ASSERT_EQ(0, try_op(client, unmap_op(self->address, SIZE)));
	EXPECT_TRUE(device_sees_stamp(client, self->address, SIZE, 1));
}

TEST_F(sva, a_file_is_read_up_to_its_end_and_written_through)
{
	int file = memfd_create("test", 0);
	__u64 *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), value = 7;

	ASSERT_EQ(sizeof(value), write(file, &value, sizeof(value)));
	EXPECT_EQ(7, device_read(&self->client, address_of(memory)));
	device_write(&self->client, address_of(memory), 8);
	ASSERT_EQ(sizeof(value), pread(file, &value, sizeof(value), 0));
	EXPECT_EQ(8, value);
	ASSERT_EQ(0, ftruncate(file, 0));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(&self->client, address_of(memory)));
}

TEST_F(sva, munmap_during_a_job)
{
	hold(self);
	ASSERT_EQ(0, munmap(self->memory, PAGE));
	EXPECT_EQ(DRM_VNPU_CAUSE_WRITE_UNMAPPED, resume(self));
}

TEST_F(sva, mprotect_during_a_job)
{
	hold(self);
	ASSERT_EQ(0, mprotect(self->memory, PAGE, PROT_READ));
	EXPECT_EQ(DRM_VNPU_CAUSE_WRITE_UNMAPPED, resume(self));
	EXPECT_EQ(0, self->memory[1]);
}

TEST_F(sva, mremap_during_a_job)
{
	__u64 *moved = map_anonymous(SIZE);

	hold(self);
	ASSERT_EQ(moved, mremap(self->memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, moved));
	EXPECT_EQ(DRM_VNPU_CAUSE_WRITE_UNMAPPED, resume(self));
	EXPECT_EQ(1, moved[0]);
	EXPECT_EQ(0, moved[1]);
}

TEST_F(sva, madv_dontneed_during_a_job)
{
	hold(self);
	ASSERT_EQ(0, madvise(self->memory, PAGE, MADV_DONTNEED));
	EXPECT_EQ(DRM_VNPU_CAUSE_NONE, resume(self));
	EXPECT_EQ(0, self->memory[0]);
	EXPECT_EQ(2, self->memory[1]);
}

TEST_F(sva, fork_during_a_job)
{
	int done[2];
	char byte;
	pid_t child;

	ASSERT_EQ(0, pipe(done));
	hold(self);
	child = spawn();
	if (!child) {
		close(done[1]);
		_exit(read(done[0], &byte, 1) || self->memory[0] != 1 || self->memory[1] != 0);
	}
	EXPECT_EQ(DRM_VNPU_CAUSE_NONE, resume(self));
	close(done[1]);
	EXPECT_EQ(0, reap(child));
	EXPECT_EQ(2, self->memory[1]);
}

static bool is_swapped(const void *pointer)
{
	int pagemap = open("/proc/self/pagemap", O_RDONLY);
	__u64 entry;

	MUST(pread(pagemap, &entry, 8, address_of(pointer) / PAGE * 8) == 8);
	close(pagemap);
	return entry >> 62 & 1;
}

TEST_F(sva, swap_during_a_job)
{
	enable_swap();
	hold(self);
	/* The page may be on another CPU's way to the LRU, where it cannot be found yet. */
	ASSERT_TRUE(eventually(!madvise(self->memory, SIZE, MADV_PAGEOUT) &&
			       is_swapped(self->memory)));
	EXPECT_EQ(DRM_VNPU_CAUSE_NONE, resume(self));
	/* Only the chip has written the page since it came in, and that must not be lost. */
	ASSERT_TRUE(eventually(!madvise(self->memory, SIZE, MADV_PAGEOUT) &&
			       is_swapped(self->memory)));
	EXPECT_EQ(1, self->memory[0]);
	EXPECT_EQ(2, self->memory[1]);
}

/* This process keeps the file open, so the job outlives the memory that it polls. */
TEST(exit_during_a_job)
{
	int fd = open_device();
	struct client *client = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child;

	child = spawn();
	if (!child) {
		struct gate gate = {};
		struct commands list = {};

		*client = client_from(fd, SVA);
		cmd_write(&list, address_of(&gate.reached), 1);
		cmd_wait(&list, address_of(&gate.open), 1);
		submit_list(client, client->context, &list);
		await_gate(&gate);
		_exit(0);
	}
	ASSERT_EQ(0, reap(child));
	EXPECT_EQ(-ECANCELED, try_wait(fd, client->context, 1));
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, query_context(fd, client->context).cause);
}

TEST_F(sva, another_process_cannot_use_the_vm)
{
	struct drm_vnpu_context_create context = { self->client.vm };
	struct drm_vnpu_buffer_create buffer = { PAGE, .vm = self->client.vm };
	struct drm_vnpu_job job = { self->client.context };
	pid_t child;

	ASSERT_EQ(0, try_ioctl(self->client.fd, DRM_IOCTL_VNPU_BUFFER_CREATE, &buffer));
	child = spawn();
	if (!child) {
		MUST(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, self->client.fd,
			  buffer.mmap_offset) == MAP_FAILED && errno == EACCES);
		MUST(try_ioctl(self->client.fd, DRM_IOCTL_VNPU_CONTEXT_CREATE, &context) == -EACCES);
		MUST(try_submit(self->client.fd, &job, 1) == -EACCES);
		MUST(try_op(&self->client, sparse_op(FAR, PAGE)) == -EACCES);
		_exit(0);
	}
	EXPECT_EQ(0, reap(child));
	EXPECT_EQ(0, try_submit(self->client.fd, &job, 1));
}

/* Starts a job that reads the second page, and returns a userfaultfd on which that is stuck. */
static int stall(FIXTURE_DATA(sva) * self, __u64 *result)
{
	int handler = hold_pages(self->memory, SIZE);
	struct commands list = {};

	cmd_copy(&list, address_of(result), self->address + PAGE, sizeof(*result));
	self->seqno = submit_list(&self->client, self->client.context, &list);
	MUST(await_held_page(handler) == (void *)self->memory + PAGE);
	return handler;
}

TEST_F(sva, a_stalled_fault_delays_only_its_own_job)
{
	static const __u64 page[PAGE / 8] = { 42 };
	struct client resident = open_client(), mirror = client_from(open_device(), SVA);
	__u64 *result = allocate(&self->client, sizeof(*result));
	int handler = stall(self, result);

	EXPECT_TRUE(context_works(&resident, resident.context));
	EXPECT_EQ(42, device_read(&mirror, address_of(page)));
	EXPECT_EQ(-ETIME, try_wait_for(self->client.fd, self->client.context, self->seqno, 0));
	supply_page(handler, (void *)self->memory + PAGE, page);
	EXPECT_EQ(0, try_wait(self->client.fd, self->client.context, self->seqno));
	EXPECT_EQ(42, *result);
}

TEST_F(sva, a_read_that_fuse_stalls_delays_only_its_own_job)
{
	static const __u64 word = 7;
	struct slow_file file = map_slow_file(42);
	struct client resident = open_client(), mirror = client_from(open_device(), SVA);
	struct client *client = &self->client;
	__u64 *result = allocate(client, sizeof(*result)), seqno;
	struct commands list = {};
	char byte;

	cmd_copy(&list, address_of(result), address_of(file.page), sizeof(*result));
	seqno = submit_list(client, client->context, &list);
	ASSERT_EQ(1, read(file.socket, &byte, 1));

	EXPECT_TRUE(context_works(&resident, resident.context));
	EXPECT_EQ(word, device_read(&mirror, address_of(&word)));
	EXPECT_EQ(-ETIME, try_wait_for(client->fd, client->context, seqno, 0));
	ASSERT_EQ(1, write(file.socket, &byte, 1));
	EXPECT_EQ(0, try_wait(client->fd, client->context, seqno));
	EXPECT_EQ(42, *result);
}

TEST_F(sva, closing_does_not_wait_for_a_stalled_fault)
{
	int monitor = open_device();
	int handler = stall(self, allocate(&self->client, 8));

	close_client(&self->client);
	EXPECT_TRUE(eventually(query_memory(monitor).system.used == 0));

	/* Unloading would wait for the fault, so that alone keeps the module in use. */
	close(monitor);
	EXPECT_TRUE(eventually(read_number("/sys/module/vnpu/refcnt") == 1));
	close(handler);
	EXPECT_TRUE(eventually(read_number("/sys/module/vnpu/refcnt") == 0));
}

/* The faults that the driver serves at once, for one client and for one user. */
#define PER_CLIENT 32
#define PER_USER 256
#define NOBODY 65534

/* Has @count new contexts read the word at @page, and returns them once each has faulted on it. */
static __u32 *crowd(struct client *client, int count, const void *page)
{
	__u32 *contexts = calloc(count, sizeof(*contexts));
	__u64 *result = allocate(client, sizeof(*result)), faults;
	struct commands list = {};
	struct drm_vnpu_job job;

	cmd_copy(&list, address_of(result), address_of(page), sizeof(*result));
	job = make_job(client, 0, &list);
	/* This maps the commands and the result, so that each job faults only on @page. */
	device_write(client, address_of(result), 0);
	faults = query_statistics(client->fd).page_faults;
	for (int i = 0; i < count; i++) {
		job.context = contexts[i] = copy_context(client);
		submit(client->fd, job);
	}
	MUST(eventually(query_statistics(client->fd).page_faults >= faults + count));
	return contexts;
}

/* How many kernel threads wait for a page of some process. */
static __u64 stalled_threads(void)
{
	FILE *count = popen("grep -ls hmm_range_fault /proc/[0-9]*/stack | wc -l", "r");
	unsigned int threads;

	MUST(fscanf(count, "%u", &threads) == 1 && pclose(count) == 0);
	return threads;
}

/* VNPU_CROWD=2100 makes them more than a workqueue can run at once. */
TEST_F_TIMEOUT(sva, a_crowd_on_a_stalled_page_takes_few_threads_and_stops_no_other_file, 300)
{
	static const __u64 word = 7;
	const int count = setting("VNPU_CROWD", 3 * PER_CLIENT);
	struct slow_file file = map_slow_file(42);
	struct client other = client_from(open_device(), SVA);
	__u32 *contexts = crowd(&self->client, count, file.page);
	char byte;

	ASSERT_EQ(1, read(file.socket, &byte, 1));
	EXPECT_EQ(word, device_read(&other, address_of(&word)));
	EXPECT_TRUE(eventually(stalled_threads() == PER_CLIENT));
	ASSERT_EQ(1, write(file.socket, &byte, 1));
	for (int i = 0; i < count; i++)
		ASSERT_EQ(0, try_wait(self->client.fd, contexts[i], 1));
}

TEST_F_TIMEOUT(sva, closed_files_count_against_their_user_and_stop_no_other, 300)
{
	int handler = hold_pages(self->memory, SIZE);
	struct client late;
	__u32 *waiting;

	ASSERT_EQ(0, setresuid(NOBODY, 0, 0));
	late = client_from(open_device(), SVA);
	ASSERT_TRUE(context_works(&late, late.context));
	for (int i = 0; i < PER_USER / PER_CLIENT; i++) {
		struct client client = client_from(open_device(), SVA);

		crowd(&client, PER_CLIENT, self->memory);
		/* A fault whose context has gone is not served, so let each get stuck first. */
		for (int j = 0; j < PER_CLIENT; j++)
			await_held_page(handler);
		close_client(&client);
	}
	waiting = crowd(&late, 1, map_anonymous(PAGE));
	ASSERT_EQ(0, setresuid(0, 0, 0));

	EXPECT_EQ(0, device_read(&self->client, address_of(map_anonymous(PAGE))));
	EXPECT_TRUE(stays_pending(late.fd, *waiting, 1));
	close(handler);
	EXPECT_EQ(0, try_wait(late.fd, *waiting, 1));
}

/* What one fault maps. */
#define CHUNK (2 * MIB)
#define CHUNKS 16

/* Memory that starts a chunk and is present, in small pages. */
static void *map_chunks(void)
{
	void *memory = map_anonymous((CHUNKS + 1) * CHUNK);

	memory += -address_of(memory) % CHUNK;
	MUST(!has_huge_pages() || madvise(memory, CHUNKS * CHUNK, MADV_NOHUGEPAGE) == 0);
	stamp(memory, CHUNKS * CHUNK, 1);
	return memory;
}

/* Each context reads a word of every chunk. Two start at each place, and so want the same chunks. */
TEST_F(sva, contexts_that_fault_together_map_each_chunk_once)
{
	struct client *client = &self->client;
	struct drm_vnpu_job jobs[8];
	__u64 (*words)[CHUNKS] = allocate(client, ARRAY_SIZE(jobs) * sizeof(*words));
	void *memory;

	if (!is_pci())
		SKIP(return, "only the DMA API has an event for each mapping");
	memory = map_chunks();
	for (int i = 0; i < ARRAY_SIZE(jobs); i++) {
		struct commands list = {};

		for (int step = 0; step < CHUNKS; step++) {
			int chunk = (step + i / 2 * 4) % CHUNKS;

			cmd_copy(&list, address_of(&words[i][chunk]),
				 address_of(memory + chunk * CHUNK), sizeof(__u64));
		}
		jobs[i] = make_job(client, copy_context(client), &list);
	}
	/* This is DMA_TO_DEVICE, which leaves out the page tables. */
	watch_event("dma/dma_map_sg", "dir == 1");
	ASSERT_EQ(0, try_submit(client->fd, jobs, ARRAY_SIZE(jobs)));
	for (int i = 0; i < ARRAY_SIZE(jobs); i++) {
		ASSERT_EQ(0, try_wait(client->fd, jobs[i].context, jobs[i].seqno));
		for (int chunk = 0; chunk < CHUNKS; chunk++)
			EXPECT_EQ(1 + chunk * CHUNK, words[i][chunk]);
	}
	EXPECT_EQ(CHUNKS, count_events("dma_map_sg"));
}

static void *keep_changing(void *page)
{
	for (;;) {
		*(char *)page = 1;
		MUST(madvise(page, PAGE, MADV_DONTNEED) == 0);
		pthread_testcancel();
	}
}

TEST_F(sva, changes_to_other_pages_do_not_disturb_a_fault)
{
	struct client *client = &self->client;
	void *memory = map_chunks();
	struct commands list = {};
	const int chunks = 4;
	struct drm_vnpu_job job;
	pthread_t thread;
	__u64 faults;

	for (int half = 0; half < 2 * chunks; half++)
		cmd_write(&list, address_of(memory + half * CHUNK / 2), 1);
	job = make_job(client, client->context, &list);
	/* The first run maps the commands, so that the second faults only on the chunks. */
	ASSERT_EQ(0, try_wait(client->fd, job.context, submit(client->fd, job)));
	ASSERT_EQ(0, madvise(memory, chunks * CHUNK, MADV_DONTNEED));
	ASSERT_EQ(0, pthread_create(&thread, NULL, keep_changing, self->memory));
	faults = query_statistics(client->fd).page_faults;
	ASSERT_EQ(0, try_wait(client->fd, job.context, submit(client->fd, job)));
	EXPECT_EQ(faults + chunks, query_statistics(client->fd).page_faults);
	ASSERT_EQ(0, pthread_cancel(thread));
	ASSERT_EQ(0, pthread_join(thread, NULL));
}

/* A chip whose engine waits on a fault, and leaves it only when it is preempted. */
FIXTURE(stall) {
	FIXTURE_DATA(sva) sva;
};

FIXTURE_SETUP(stall)
{
	use_chip("fault=stall");
	self->sva.client = client_from(open_device(), SVA);
	self->sva.memory = map_anonymous(SIZE);
	self->sva.address = address_of(self->sva.memory);
}

FIXTURE_TEARDOWN(stall)
{
}

TEST_F(stall, a_job_goes_on_after_each_fault)
{
	hold(&self->sva);
	ASSERT_EQ(0, madvise(self->sva.memory, PAGE, MADV_DONTNEED));
	EXPECT_EQ(DRM_VNPU_CAUSE_NONE, resume(&self->sva));
	EXPECT_EQ(2, self->sva.memory[1]);
	EXPECT_EQ(DRM_VNPU_CAUSE_READ_UNMAPPED, cause_of_read(&self->sva.client, FAR));
}

TEST_F(stall, the_engine_waits_until_its_quantum_ends)
{
	struct client *client = &self->sva.client, bystander = open_client();
	__u64 seqno;

	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	stall(&self->sva, allocate(client, 8));
	seqno = submit_list(&bystander, bystander.context, &(struct commands){});
	EXPECT_EQ(-ETIME, try_wait_for(bystander.fd, bystander.context, seqno, 50 * MS));
	set_knob("quantum_us", 1000);
	EXPECT_TRUE(context_works(&bystander, bystander.context));
}

TEST_F(stall, a_fault_that_the_job_has_got_past_fails_nothing)
{
	struct client *client = &self->sva.client;
	__u32 other = compute_context(client, DRM_VNPU_PRIORITY_NORMAL);
	__u64 *result = allocate(client, 8), *fresh = map_anonymous(PAGE);
	int handler = stall(&self->sva, result);
	struct commands list = {};

	/* Another context preempts the job, and maps the page that it then finishes with. */
	ASSERT_NE(MAP_FAILED, mmap(self->sva.memory, SIZE, PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	cmd_copy(&list, address_of(result), self->sva.address + PAGE, sizeof(*result));
	ASSERT_EQ(0, try_run(client, other, &list));
	ASSERT_EQ(0, try_wait(client->fd, client->context, self->sva.seqno));

	/* The job's own fault ends only now, when the page has gone. The next one waits for it. */
	ASSERT_EQ(0, mprotect(self->sva.memory, SIZE, PROT_NONE));
	close(handler);
	*fresh = 42;
	list = (struct commands){};
	cmd_copy(&list, address_of(result), address_of(fresh), sizeof(*result));
	EXPECT_EQ(0, try_run(client, client->context, &list));
	EXPECT_EQ(42, *result);
}

CONTROL_TEST_MAIN
