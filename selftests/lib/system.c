// SPDX-License-Identifier: GPL-2.0
/* Helpers that know nothing of vnpu: failing, time, small files and other programs. */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <linux/capability.h>
#include <sys/ioctl.h>
#include <sys/klog.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "system.h"

#define DEBUGFS "/sys/kernel/debug/"
#define SYSLOG_ACTION_READ_ALL 3
#define SYSLOG_ACTION_SIZE_BUFFER 10

#define format_into(buffer, format) do {			\
	va_list arguments;					\
								\
	va_start(arguments, format);				\
	vsnprintf(buffer, sizeof(buffer), format, arguments);	\
	va_end(arguments);					\
} while (0)

void die(const char *format, ...)
{
	int error = errno;
	char reason[512];

	format_into(reason, format);
	fprintf(stderr, "# %s (last error: %s)\n", reason, strerror(error));
	abort();
}

__u64 now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

void pause_for(__u64 time)
{
	struct timespec left = { time / SECOND, time % SECOND };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

int try_ioctl(int fd, unsigned long request, void *argument)
{
	return TEMP_FAILURE_RETRY(ioctl(fd, request, argument)) < 0 ? -errno : 0;
}

void *bad_pointer(void)
{
	static void *page;

	if (!page)
		page = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(page != MAP_FAILED);
	return page;
}

const char *read_text(const char *path_format, ...)
{
	static __thread char text[16 * KIB];
	char path[PATH_MAX];
	size_t length = 0;
	ssize_t count;
	int fd;

	format_into(path, path_format);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	while ((count = read(fd, text + length, sizeof(text) - 1 - length)) > 0)
		length += count;
	close(fd);
	text[length] = '\0';
	return count < 0 ? NULL : text;
}

int write_text(const char *path, const char *format, ...)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	char text[256];
	int result;

	if (fd < 0)
		return -errno;
	format_into(text, format);
	result = write(fd, text, strlen(text)) < 0 ? -errno : 0;
	close(fd);
	return result;
}

__u64 number_after(const char *text, const char *key)
{
	const char *at = text ? strstr(text, key) : NULL;

	if (!at)
		die("no \"%s\" in: %s", key, text ?: "a file that cannot be read");
	return strtoull(at + strlen(key), NULL, 0);
}

__u64 read_number(const char *path)
{
	return number_after(read_text("%s", path), "");
}

__u64 setting(const char *name, __u64 otherwise)
{
	return getenv(name) ? strtoull(getenv(name), NULL, 0) : otherwise;
}

bool run_command(const char *format, ...)
{
	char command[1024];

	format_into(command, format);
	return system(command) == 0;
}

pid_t spawn(void)
{
	pid_t child = fork();

	MUST(child >= 0);
	if (!child)
		MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
	return child;
}

int reap(pid_t child)
{
	int status;

	MUST(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void drop_capability(int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	MUST(syscall(SYS_capget, &header, sets) == 0);
	sets[CAP_TO_INDEX(capability)].effective &= ~CAP_TO_MASK(capability);
	sets[CAP_TO_INDEX(capability)].permitted &= ~CAP_TO_MASK(capability);
	MUST(syscall(SYS_capset, &header, sets) == 0);
}

/* By default the kernel spares every allocation that may sleep, and logs each failure. */
void allow_failures(bool allow)
{
	write_text(DEBUGFS "failslab/ignore-gfp-wait", "%d", !allow);
	write_text(DEBUGFS "fail_page_alloc/ignore-gfp-wait", "%d", !allow);
	write_text(DEBUGFS "fail_page_alloc/min-order", "%d", !allow);
	write_text(DEBUGFS "failslab/verbose", "%d", allow ? 0 : 2);
	write_text(DEBUGFS "fail_page_alloc/verbose", "%d", allow ? 0 : 2);
	write_text(DEBUGFS "fail_usercopy/verbose", "%d", allow ? 0 : 2);
}

int open_fail_nth(void)
{
	return open("/proc/thread-self/fail-nth", O_RDWR | O_CLOEXEC);
}

void fail_nth(int knob, int nth)
{
	char text[16];
	int length = snprintf(text, sizeof(text), "%d", nth);

	MUST(write(knob, text, length) == length);
}

bool stop_failing(int knob)
{
	char left;
	bool reached = pread(knob, &left, 1, 0) == 1 && left == '0';

	/* If this copy is itself the one that fails, no failure is left to cancel. */
	MUST(reached || write(knob, "0", 1) == 1 || errno == EFAULT);
	return reached;
}

bool has_huge_pages(void)
{
	return !access("/sys/kernel/mm/transparent_hugepage", F_OK);
}

bool is_in_log(const char *text)
{
	int size = klogctl(SYSLOG_ACTION_SIZE_BUFFER, NULL, 0), length;
	char *log = calloc(size + 1, 1), *rest = log, *line;
	bool found = false;

	length = klogctl(SYSLOG_ACTION_READ_ALL, log, size);
	MUST(length >= 0);
	while (!found && (line = strsep(&rest, "\n")))
		found = strstr(line, text) && !strstr(line, "vnpu-expect");
	free(log);
	return found;
}

void expect_in_log(const char *text)
{
	MUST(write_text("/dev/kmsg", "<4>vnpu-expect: %s\n", text) == 0);
}
