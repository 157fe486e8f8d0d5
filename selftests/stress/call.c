// SPDX-License-Identifier: GPL-2.0
/* Makes a worker's ioctls: spoils some, starves some of memory, and judges and counts them all. */

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "worker.h"

#define SCRATCH_SIZE (2 * PAGE)
/* No single bit of an address leads from one thread's scratch to another's. */
#define SCRATCH_SPACING 0x330000

static __thread char *scratch_start;
static __thread size_t scratch_used;
static __thread int fail_knob;

void start_calls(int thread)
{
	scratch_start = mmap((void *)SCRATCH + thread * SCRATCH_SPACING, SCRATCH_SIZE,
			     PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	MUST(scratch_start != MAP_FAILED);
	fail_knob = open_fail_nth();
}

void clear_scratch(void)
{
	scratch_used = 0;
}

void *scratch(size_t size)
{
	scratch_used += size;
	MUST(size % 4 == 0 && scratch_used <= SCRATCH_SIZE);
	return memset(scratch_start + scratch_used - size, 0, size);
}

static bool is_documented(int error)
{
	switch (error) {
	case E2BIG: case EACCES: case EBUSY: case ECANCELED: case EDQUOT: case EFAULT: case EINTR:
	case EINVAL: case EIO: case ENODEV: case ENOENT: case ENOMEM: case ENOSPC: case EOPNOTSUPP:
	case EPERM: case ETIME:
		return true;
	default:
		return false;
	}
}

static int judge(struct file *file, unsigned long request, int error)
{
	int number = _IOC_NR(request);

	count(ioctls);
	if (!error) {
		count(taken[number]);
		return 0;
	}
	count(refused[number]);
	if (number >= DRM_COMMAND_BASE && number < DRM_COMMAND_END) {
		if (!is_documented(error))
			die("ioctl %#x failed with the undocumented error %d", number, error);
		if (error == ENODEV || error == EIO || error == EPERM)
			file->is_useless = true;
	}
	return -error;
}

int call(struct file *file, unsigned long request, void *args)
{
	return judge(file, request, ioctl(file->fd, request, args) ? errno : 0);
}

/* Fails one of the call's allocations or user copies. A signal's frame would be such a copy. */
static int starve(struct file *file, unsigned long request, void *args)
{
	sigset_t all, before;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	fail_nth(fail_knob, 1 + below(pick(4, 16, 64)));
	error = ioctl(file->fd, request, args) ? errno : 0;
	if (stop_failing(fail_knob))
		count(starved);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return judge(file, request, error);
}

static void spoil(void)
{
	__u32 *word = (__u32 *)scratch_start + below(scratch_used / 4);

	*word = pick(0, 1, 2, 3, 8, PAGE, 0xffff, 0x10000, 0x10001, 0x7fffffff, 0x80000000,
		     -PAGE, -8, -1, *word + 1, *word - 1, *word + 8, *word + PAGE, *word * 2,
		     *word ^ 1U << below(32));
}

/* A buffer of gigabytes is no error, and would only use up the guest's time and memory. */
static void tame(unsigned long request, void *args)
{
	struct drm_vnpu_buffer_create *create = args;

	if (request == DRM_IOCTL_VNPU_BUFFER_CREATE && create->size > ARENA_SIZE)
		create->size |= 1ULL << 62;
}

int attempt(struct file *file, unsigned long request, void *args)
{
	/* The soft chip's import calls dma_buf_vmap(), which warns of any failure. */
	bool may_starve = fail_knob >= 0 && request != DRM_IOCTL_PRIME_FD_TO_HANDLE;

	if (one_in(8)) {
		spoil();
		tame(request, args);
	} else if (may_starve && one_in(64)) {
		return starve(file, request, args);
	}
	return call(file, request, args);
}

void keep_descriptor(int kind, int fd)
{
	if (fd <= STDERR_FILENO || fd >= FD_FILES)
		return;
	dup2(fd, any_descriptor(kind));
	close(fd);
}

__s64 any_deadline(void)
{
	return one_in(16) ? now() + below(2 * MS) : pick(0, 1, -1, INT64_MIN);
}
