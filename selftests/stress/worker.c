// SPDX-License-Identifier: GPL-2.0
/* A family of workers: threads that take random steps on shared files, and their children. */

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "worker.h"

#define NOBODY 65534
#define THREADS 2
#define CHILD_STEPS 100
/* A signal comes this often, and ends any wait. */
#define SIGNAL_PERIOD (100 * MS)

static struct file *files[FILES];
/* How many more steps the process takes, if it is a child. */
static long steps_left = -1;
static __thread pid_t child;

static void start_thread(int thread);

/* Starts to use what is open as file @index. Relatives that have the old file keep the old table. */
static void adopt_file(int index)
{
	struct file *file = mmap(NULL, sizeof(*file), PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct drm_vnpu_device device = {};
	struct drm_vnpu_query args = {
		DRM_VNPU_QUERY_DEVICE, sizeof(device), to_user_pointer(&device),
	};

	MUST(file != MAP_FAILED);
	file->fd = FD_FILES + index;
	call(file, DRM_IOCTL_VNPU_QUERY, &args);
	file->has_mmu = device.mmu_levels;
	write_script(file);
	for (int i = 0; i < ARRAY_SIZE(file->syncobjs); i++)
		renew_syncobj(file, &file->syncobjs[i]);
	__atomic_store_n(&files[index], file, __ATOMIC_RELEASE);
}

static void open_file(int index)
{
	int fd;

	while ((fd = try_open_device(0)) < 0)
		pause_for(20 * MS);
	/* This closes the old file under whoever is using it. */
	MUST(dup2(fd, FD_FILES + index) >= 0);
	close(fd);
	adopt_file(index);
	count(opens);
}

static void step_reopen(struct file *file)
{
	open_file(file->fd - FD_FILES);
}

static void step_dup(struct file *file)
{
	int copy = dup(file->fd);

	read_text("/proc/self/fdinfo/%d", copy);
	close(copy);
}

static void step_exec(struct file *file)
{
	char seed[24];

	sprintf(seed, "%llu", random_word());
	count(execs);
	/* The new program would not catch it. */
	signal(SIGALRM, SIG_IGN);
	execl("/proc/self/exe", "stress_test", steps_left < 0 ? "--worker" : "--exit", seed, NULL);
	die("cannot run this program again");
}

static void step_fork(struct file *file)
{
	__u64 seed = random_word();
	int status;

	if (steps_left >= 0)
		return;
	if (child) {
		kill(child, SIGKILL);
		status = reap(child);
		MUST(status == 0 || status == 128 + SIGKILL);
		if (status)
			count(kills);
	}
	child = fork();
	MUST(child >= 0);
	if (child)
		return;
	count(forks);
	seed_random(seed);
	steps_left = below(CHILD_STEPS);
	start_thread(0);
}

/* More than half of the ioctls are to create, destroy, bind or submit. */
static const struct {
	int weight;
	void (*take)(struct file *file);
} steps[] = {
	{ 4000, step_submit },
	{ 2000, step_bind },
	{ 600, step_create_syncobj },
	{ 400, step_create_buffer },
	{ 300, step_create_context },
	{ 1500, step_wait },
	{ 700, step_query_context },
	{ 200, step_query_site },
	{ 500, step_query },
	{ 500, step_query_buffer },
	{ 900, step_use_syncobj },
	{ 600, step_advise },
	{ 600, step_launch },
	{ 200, step_touch },
	{ 100, step_map },
	{ 80, step_change_mapping },
	{ 80, step_share_syncobj },
	{ 80, step_use_dma_buf },
	{ 60, step_pin },
	{ 60, step_export },
	{ 60, step_import },
	{ 30, step_mail },
	{ 20, step_create_vm },
	{ 10, step_dup },
	{ 4, step_fork },
	{ 2, step_reopen },
	{ 1, step_exec },
};

static void take_step(void)
{
	struct file *file = peek(any_of(files));
	int total = 0, choice, i;

	for (i = 0; i < ARRAY_SIZE(steps); i++)
		total += steps[i].weight;
	choice = below(total);
	for (i = 0; choice >= steps[i].weight; i++)
		choice -= steps[i].weight;
	clear_scratch();
	if (file->is_useless && one_in(32))
		step_reopen(file);
	else
		steps[i].take(file);
	collect_coverage();
}

static __noreturn void work(void)
{
	while (steps_left) {
		if (steps_left > 0)
			steps_left--;
		take_step();
	}
	if (one_in(2))
		step_exec(NULL);
	_exit(0);
}

static void on_signal(int number)
{
}

static void start_thread(int thread)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM };
	struct itimerspec often = { { 0, SIGNAL_PERIOD }, { 0, SIGNAL_PERIOD } };
	timer_t timer;

	start_calls(thread);
	start_coverage();
	event._sigev_un._tid = gettid();
	MUST(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
	MUST(timer_settime(timer, 0, &often, NULL) == 0);
}

static __u64 seeds[THREADS];

static void *run_thread(void *thread)
{
	seed_random(seeds[(long)thread]);
	start_thread((long)thread);
	work();
}

static __noreturn void lead(__u64 seed, bool has_files)
{
	pthread_t thread;

	seed_random(seed);
	catch_faults();
	MUST(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_signal }, NULL) == 0);
	MUST(mmap((void *)ARENA, ARENA_SIZE, PROT_READ | PROT_WRITE,
		  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED);
	for (int i = 0; i < FILES; i++)
		(has_files ? adopt_file : open_file)(i);
	for (long i = 0; i < THREADS; i++)
		seeds[i] = random_word();
	for (long i = 1; i < THREADS; i++)
		MUST(pthread_create(&thread, NULL, run_thread, (void *)i) == 0);
	run_thread(0);
	__builtin_unreachable();
}

void found_family(__u64 seed)
{
	MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MIB, MIB }) == 0);
	for (int i = 0; i < PLACES; i++) {
		int fd = eventfd(0, EFD_NONBLOCK);

		MUST(dup2(fd, FD_EVENTFDS + i) >= 0 && close(fd) == 0);
	}
	/* One dma-buf is another driver's. */
	if (!access("/dev/udmabuf", F_OK))
		keep_descriptor(FD_DMA_BUFS, create_udmabuf(4 * PAGE, NULL));
	MUST(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
	/* Changing the user has given its files in /proc to root. */
	MUST(prctl(PR_SET_DUMPABLE, 1) == 0);
	lead(seed, false);
}

void resume_family(__u64 seed)
{
	lead(seed, true);
}
