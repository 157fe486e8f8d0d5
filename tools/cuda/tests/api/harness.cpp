// SPDX-License-Identifier: MIT
// Runs the tests whose names hold the argument, or all, and reports in KTAP.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <string>

#include "harness.h"

// Only a hang should reach it, on the slowest host.
static const int DEADLINE_SECONDS = 600;

static int report = dup(STDOUT_FILENO), capture_file;

static std::map<std::string, void (*)()> &tests()
{
	static std::map<std::string, void (*)()> all;

	return all;
}

void add_test(const char *name, void (*test)())
{
	tests()[name] = test;
}

void check_equal(long long actual, long long expected, const char *text, const char *file, int line)
{
	if (actual == expected)
		return;
	dprintf(report, "# %s:%d: %s is %lld, not %lld\n", file, line, text, actual, expected);
	if (capture_file)
		dprintf(report, "# captured: %s\n", captured());
	_exit(1);
}

void shell(const char *command)
{
	check_equal(system(command), 0, command, __FILE__, __LINE__);
}

void capture(int descriptor)
{
	capture_file = memfd_create("captured", 0);
	dup2(capture_file, descriptor);
}

const char *captured()
{
	static char text[1 << 16];
	ssize_t size = pread(capture_file, text, sizeof(text) - 1, 0);

	text[size < 0 ? 0 : size] = 0;
	return text;
}

int main(int argc, char **argv)
{
	int number = 0, failed = 0;

	for (auto test = tests().begin(); test != tests().end();)
		test = argc < 2 || strstr(test->first.c_str(), argv[1]) ? ++test : tests().erase(test);
	dprintf(report, "KTAP version 1\n1..%zu\n", tests().size());
	for (auto &[name, test] : tests()) {
		int status = -1;

		if (!fork()) {
			alarm(DEADLINE_SECONDS);
			test();
			exit(0);
		}
		wait(&status);
		if (WIFSIGNALED(status))
			dprintf(report, "# %s\n", strsignal(WTERMSIG(status)));
		dprintf(report, "%s %d %s\n", status ? "not ok" : "ok", ++number, name.c_str());
		failed |= status;
	}
	return failed != 0;
}
