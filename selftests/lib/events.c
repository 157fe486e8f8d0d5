// SPDX-License-Identifier: GPL-2.0
/* Counts the kernel's trace events, in a trace buffer of the tests' own. */

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <sys/stat.h>

#include "events.h"

#define INSTANCE "/sys/kernel/tracing/instances/vnpu_selftests"

void watch_event(const char *event, const char *filter)
{
	char path[PATH_MAX];

	MUST(mkdir(INSTANCE, 0755) == 0 || errno == EEXIST);
	snprintf(path, sizeof(path), INSTANCE "/events/%s/filter", event);
	MUST(write_text(path, "%s", filter) == 0);
	snprintf(path, sizeof(path), INSTANCE "/events/%s/enable", event);
	MUST(write_text(path, "1") == 0);
}

int count_events(const char *name)
{
	FILE *trace = fopen(INSTANCE "/trace", "r");
	char line[8 * KIB];
	int count = 0;

	MUST(trace);
	while (fgets(line, sizeof(line), trace))
		count += !!strstr(line, name);
	fclose(trace);
	return count;
}

void unwatch_events(void)
{
	MUST(rmdir(INSTANCE) == 0 || errno == ENOENT);
}
