// SPDX-License-Identifier: GPL-2.0
/* Fails the allocations of a probe in turn. Each must leave a working device, or none. */

#include <glob.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/work.h"

/* Only one allocation in this many is failed, unless VNPU_PROBE_STEP says otherwise. */
#define STEP 41

#define DEBUGFS "/sys/kernel/debug/"

/*
 * Spares every slab cache but kmalloc()'s, and the pages under them. If the kernel cannot make a file
 * in /proc/irq it goes on, and then warns when it removes the file.
 */
static void fail_only_kmalloc(void)
{
	glob_t caches;

	MUST(glob("/sys/kernel/slab/kmalloc-*/failslab", 0, NULL, &caches) == 0);
	for (int i = 0; i < caches.gl_pathc; i++)
		MUST(write_text(caches.gl_pathv[i], "1") == 0);
	MUST(write_text(DEBUGFS "failslab/cache-filter", "1") == 0);
	MUST(write_text(DEBUGFS "fail_page_alloc/min-order", "10") == 0);
}

FIXTURE(probe) {};

FIXTURE_SETUP(probe)
{
	use_chip(is_pci() ? "" : "local_mb=1");
}

FIXTURE_TEARDOWN_PARENT(probe)
{
	allow_failures(false);
	write_text(DEBUGFS "failslab/cache-filter", "0");
}

static bool is_bound(void)
{
	return access(parent_path("driver"), F_OK) == 0;
}

TEST_F_TIMEOUT(probe, survives_each_failed_allocation, 3600)
{
	int knob = open_fail_nth(), step = setting("VNPU_PROBE_STEP", STEP);
	int failures = 0, refusals = 0;
	bool reached = true;

	if (knob < 0)
		SKIP(return, "the kernel has no fault injection");
	expect_in_log("failed with error -12");
	expect_in_log("debugfs: out of free dentries");
	allow_failures(true);
	if (is_pci())
		fail_only_kmalloc();
	for (int nth = step; reached; nth += step) {
		int result, fd;

		if (is_bound())
			unbind_driver();
		fail_nth(knob, nth);
		result = try_bind_driver();
		reached = stop_failing(knob);
		failures += reached;
		refusals += result != 0;

		ASSERT_EQ(result == 0, is_bound());
		ASSERT_TRUE(result == 0 || reached);
		fd = try_open_device(0);
		if (result) {
			ASSERT_EQ(-1, fd);
		} else if (fd >= 0 || !reached) {
			/* The driver core goes on if devtmpfs cannot make the node. */
			struct client client = client_from(fd, 0);

			ASSERT_TRUE(context_works(&client, client.context));
			close_client(&client);
		}
	}
	EXPECT_GT(step == 1 ? refusals : failures, 0);
	EXPECT_TRUE(eventually(read_number("/sys/module/vnpu/refcnt") == 0));
	TH_LOG("%d failures, %d of them refused", failures, refusals);
}

CONTROL_TEST_MAIN
