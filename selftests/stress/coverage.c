// SPDX-License-Identifier: GPL-2.0
/* Notes through KCOV which parts of the module the workers' threads run. */

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <linux/kcov.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "stress.h"

#define DEBUGFS "/sys/kernel/debug"
#define TRACE_WORDS (32 * KIB)

/* The number of addresses, and then the addresses. */
static __thread __u64 *trace;

void locate_module(void)
{
	if (!getenv("VNPU_COVERAGE"))
		return;
	shared->text = read_number("/sys/module/vnpu/sections/.text");
	MUST(chmod(DEBUGFS, 0711) == 0 && chmod(DEBUGFS "/kcov", 0666) == 0);
}

void start_coverage(void)
{
	int fd;

	if (!shared->text)
		return;
	fd = open(DEBUGFS "/kcov", O_RDWR | O_CLOEXEC);
	MUST(ioctl(fd, KCOV_INIT_TRACE, TRACE_WORDS) == 0);
	trace = mmap(NULL, 8 * TRACE_WORDS, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	MUST(trace != MAP_FAILED);
	/* A thread that has called exec is still traced, into a buffer that it has lost. */
	if (ioctl(fd, KCOV_ENABLE, KCOV_TRACE_PC))
		trace = NULL;
	close(fd);
}

void collect_coverage(void)
{
	if (!trace)
		return;
	for (__u64 i = peek(trace); i > 0; i--)
		if (trace[i] - shared->text < MAX_TEXT)
			shared->covered[trace[i] - shared->text] = true;
	__atomic_store_n(trace, 0, __ATOMIC_RELAXED);
}

void save_coverage(void)
{
	const char *path = getenv("VNPU_COVERAGE");
	FILE *file;

	if (!path)
		return;
	file = fopen(path, "a");
	MUST(file);
	for (int offset = 0; offset < MAX_TEXT; offset++)
		if (shared->covered[offset])
			fprintf(file, "%x\n", offset);
	MUST(fclose(file) == 0);
}
