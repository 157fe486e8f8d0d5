// SPDX-License-Identifier: GPL-2.0
/*
 * Seeded stress: unprivileged workers make valid and nearly valid ioctls while root upsets the
 * device and a bystander checks its results. Documentation/robustness.rst describes it.
 *
 * It runs one short round, or with $VNPU_SECONDS long ones on chips of every kind until that time
 * has passed. $VNPU_SEED fixes each thread's choices, though not how the threads interleave.
 */

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "stress/stress.h"

#define FAMILIES 2
#define MAX_FENCES 256
/* The ioctls between two upsets. */
#define SHORT_STRETCH 300
#define LONG_STRETCH 8000

static const char * const chips[] = {
	"local_mb=4",
	"local_mb=4 hw_sched=1 compute_engines=2",
	"local_mb=4 fault=stall coherent=0",
	"local_mb=0 copy_engines=2 hw_sched=1 fault=stall",
	"local_mb=4 preempt=command",
	"local_mb=8 preempt=packet coherent=0 compute_engines=2",
	"local_mb=16 mmu=none",
};

#define IOCTL(name) { #name, DRM_COMMAND_BASE + DRM_VNPU_##name }

static const struct {
	const char *name;
	int number;
} ioctls[] = {
	IOCTL(QUERY), IOCTL(BUFFER_CREATE), IOCTL(BUFFER_PIN), IOCTL(BUFFER_QUERY),
	IOCTL(BUFFER_ADVISE), IOCTL(VM_CREATE), IOCTL(VM_DESTROY), IOCTL(VM_BIND),
	IOCTL(CONTEXT_CREATE), IOCTL(CONTEXT_DESTROY), IOCTL(CONTEXT_QUERY), IOCTL(SUBMIT),
	IOCTL(WAIT), IOCTL(USER_QUEUE_CREATE), IOCTL(USER_QUEUE_WAKE), IOCTL(CONTEXT_SITE),
};

/* Those that create, destroy, bind or submit. */
static const unsigned long changing[] = {
	DRM_IOCTL_VNPU_BUFFER_CREATE, DRM_IOCTL_VNPU_BUFFER_PIN, DRM_IOCTL_GEM_CLOSE,
	DRM_IOCTL_VNPU_VM_CREATE, DRM_IOCTL_VNPU_VM_DESTROY, DRM_IOCTL_VNPU_VM_BIND,
	DRM_IOCTL_VNPU_CONTEXT_CREATE, DRM_IOCTL_VNPU_USER_QUEUE_CREATE,
	DRM_IOCTL_VNPU_CONTEXT_DESTROY, DRM_IOCTL_VNPU_SUBMIT,
	DRM_IOCTL_SYNCOBJ_CREATE, DRM_IOCTL_SYNCOBJ_DESTROY,
};

struct shared *shared;

/* The leaders of the families' process groups. */
static pid_t families[FAMILIES];
static pid_t bystander;
/* When a long run ends, even in mid-round. */
static __u64 end = ~0ULL;
/* The workers' fences that have not been seen to signal. */
static int fences[MAX_FENCES], fence_count;

static void map_shared(void)
{
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, FD_SHARED, 0);
	MUST(shared != MAP_FAILED);
}

static void share(void)
{
	int fd = memfd_create("stress", 0);
	pthread_mutexattr_t across;

	MUST(ftruncate(fd, sizeof(*shared)) == 0 && dup2(fd, FD_SHARED) >= 0 && close(fd) == 0);
	map_shared();
	pthread_mutexattr_init(&across);
	pthread_mutexattr_setpshared(&across, PTHREAD_PROCESS_SHARED);
	pthread_mutex_init(&shared->knobs, &across);
	open_mailbox(FD_FENCES_IN, FD_FENCES_OUT);
	open_mailbox(FD_MAIL_IN, FD_MAIL_OUT);
}

static void start_family(pid_t *family)
{
	__u64 seed = random_word();

	*family = fork();
	MUST(*family >= 0);
	setpgid(*family, 0);
	if (*family)
		return;
	signal(SIGABRT, SIG_DFL);
	while (fence_count)
		close(fences[--fence_count]);
	MUST(setpriority(PRIO_PROCESS, 0, 0) == 0);
	enter_cgroup(CGROUP_NAME);
	found_family(seed);
}

/* Reaps what has ended of a family, and returns whether that was all of it. */
static bool reap_family(pid_t family)
{
	pid_t pid;
	int status;

	while ((pid = waitpid(-family, &status, WNOHANG)) > 0)
		if (status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
			die("a worker ended with status %#x", status);
	return pid < 0;
}

static void kill_family(pid_t *family)
{
	MUST(kill(-*family, SIGKILL) == 0);
	if (!eventually(reap_family(*family))) {
		write_text("/proc/sysrq-trigger", "w");
		die("a worker outlived SIGKILL");
	}
	*family = 0;
	count(kills);
}

/* Leaves no worker behind when a check fails. */
static void on_abort(int number)
{
	for (int i = 0; i < FAMILIES; i++)
		if (families[i])
			kill(-families[i], SIGKILL);
}

/* Takes the fences that have been sent, and returns whether all have signalled. */
static bool sift_fences(void)
{
	int fd;

	while (fence_count < MAX_FENCES && (fd = receive_descriptor(FD_FENCES_OUT)) >= 0)
		fences[fence_count++] = fd;
	if (!fence_count)
		return true;
	for (int i = fence_count - 1; i >= 0; i--) {
		if (fence_status(fences[i])) {
			close(fences[i]);
			fences[i] = fences[--fence_count];
			count(fences);
		}
	}
	return false;
}

static void let_them_work(__u64 stretch, const char *since)
{
	__u64 goal = peek(&shared->ioctls) + stretch, checks = peek(&shared->checks);
	__u64 seen = 0, deadline = now() + PATIENCE;

	while ((seen < goal && now() < end) || (bystander && peek(&shared->checks) == checks)) {
		if (peek(&shared->ioctls) != seen)
			deadline = now() + PATIENCE;
		seen = peek(&shared->ioctls);
		if (now() > deadline) {
			write_text("/proc/sysrq-trigger", "w");
			die("the workers have stood still since %s", since);
		}
		for (int i = 0; i < FAMILIES; i++)
			MUST(!reap_family(families[i]));
		if (bystander && waitpid(bystander, NULL, WNOHANG))
			die("the bystander has failed since %s", since);
		sift_fences();
		pause_for(100 * MS);
	}
}

static bool is_asleep(void)
{
	return !strcmp(read_text("%s", parent_path("power/runtime_status")), "suspended\n");
}

/* With every client gone, nothing of theirs may be left. */
static void check_remains(void)
{
	int fd;

	while ((fd = receive_descriptor(FD_MAIL_OUT)) >= 0)
		close(fd);
	if (!eventually(sift_fences()))
		die("%d fences have not signalled", fence_count);
	fd = open_device();
	MUST(eventually(query_memory(fd).system.used == 0));
	MUST(eventually(query_memory(fd).local.used == 0));
	close(fd);
	MUST(eventually(is_asleep()));
	MUST(eventually(read_number("/sys/module/vnpu/refcnt") == 0));
}

static void run_round(const char *chip, __u64 stretch)
{
	int first = below(upset_count), step = 1 + below(upset_count - 1);
	const char *since = "the start";

	use_chip(chip);
	prepare_device();
	locate_module();
	shared->bystander_must_leave = false;
	/* A chip with no MMU has one client at a time. */
	bystander = 0;
	if (!strstr(chip, "mmu=none")) {
		bystander = spawn();
		if (!bystander)
			stand_by();
	}
	for (int i = 0; i < FAMILIES; i++)
		start_family(&families[i]);

	/* The number of upsets is prime, so each comes once. */
	for (int i = 0; i < upset_count && now() < end; i++) {
		const struct upset *upset = &upsets[(first + i * step) % upset_count];
		pid_t *victim = any_of(families);

		let_them_work(stretch, since);
		if (one_in(3)) {
			kill_family(victim);
			start_family(victim);
		}
		upset->cause(*victim);
		since = upset->name;
	}
	let_them_work(stretch, since);

	for (int i = 0; i < FAMILIES; i++)
		kill_family(&families[i]);
	__atomic_store_n(&shared->bystander_must_leave, true, __ATOMIC_RELEASE);
	MUST(!bystander || reap(bystander) == 0);
	check_remains();
	note_statistics();
}

static void print_counts(void)
{
	__u64 taken = 0, refused = 0;

	for (int i = 0; i < ARRAY_SIZE(changing); i++) {
		taken += shared->taken[_IOC_NR(changing[i])];
		refused += shared->refused[_IOC_NR(changing[i])];
	}
	for (int i = 0; i < ARRAY_SIZE(ioctls); i++)
		ksft_print_msg("%-18s %8llu taken %8llu refused\n", ioctls[i].name,
			       shared->taken[ioctls[i].number], shared->refused[ioctls[i].number]);
	ksft_print_msg("%llu forks, %llu execs, %llu kills, %llu opens, %llu changes of mappings\n",
		       shared->forks, shared->execs, shared->kills, shared->opens, shared->mappings);
	ksft_print_msg("%llu jobs done, %llu failed, %llu launches, %llu preemptions, %llu faults\n",
		       totals.jobs_completed, totals.jobs_failed, shared->launches,
		       totals.preemptions, totals.page_faults);
	ksft_print_msg("%llu hangs, %llu engine resets, %llu chip resets, %llu wedges\n",
		       totals.hangs, totals.engine_resets, totals.device_resets, shared->wedges);
	ksft_print_msg("%llu unbinds, %llu suspends, %llu reclaims, %llu failed allocations\n",
		       shared->unbinds, shared->suspends, shared->reclaims, shared->starved);
	ksft_print_msg("%llu fences signalled, %llu right results of the bystander\n",
		       shared->fences, shared->checks);
	ksft_print_msg("%llu to create, destroy, bind or submit, of which %llu refused\n",
		       taken + refused, refused);
	ksft_print_msg("%llu ioctls\n", shared->ioctls);
}

int main(int argc, char **argv)
{
	__u64 seconds = setting("VNPU_SECONDS", 0), seed = setting("VNPU_SEED", 1);
	int round = 0;

	if (argc == 3 && !strcmp(argv[1], "--exit"))
		return 0;
	if (argc == 3 && !strcmp(argv[1], "--worker")) {
		map_shared();
		resume_family(strtoull(argv[2], NULL, 0));
	}

	ksft_print_header();
	ksft_print_msg("seed %llu\n", seed);
	take_control();
	share();
	signal(SIGABRT, on_abort);
	MUST(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && setpriority(PRIO_PROCESS, 0, -10) == 0);
	/* A worker can take a page fault between asking for a failure and its ioctl. */
	expect_in_log("VM_FAULT_OOM leaked out");
	allow_failures(true);
	if (seconds) {
		enable_swap();
		end = now() + seconds * SECOND;
	}
	do {
		const char *chip = seconds ? chips[(seed + round) % ARRAY_SIZE(chips)] : "";

		seed_random(seed + round);
		run_round(chip, seconds ? LONG_STRETCH : SHORT_STRETCH);
		ksft_test_result_pass("seed %llu %s\n", seed + round++, chip);
	} while (seconds && now() < end);
	allow_failures(false);
	disable_swap();
	remove_cgroup(CGROUP_NAME);
	save_coverage();
	print_counts();
	ksft_set_plan(round);
	ksft_finished();
}
