// SPDX-License-Identifier: GPL-2.0
/*
 * Fails the allocations of a probe in turn. Each must leave a working device, or none.
 *
 * Two faults of Linux 7.3 itself are avoided, so this needs a guest with no other DRM device:
 *
 * - If it cannot make a file in /proc/irq, it goes on, and warns when it removes the file.
 * - If drm_minor_alloc() cannot make the minor's device, it releases an error pointer.
 */

#include <fcntl.h>
#include <glob.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/work.h"

#define DEBUGFS "/sys/kernel/debug/"
/* From DRM's first complaint, as it mounts its file system, to beyond drm_minor_alloc(). */
#define DRM_ALLOCATIONS 28

/* The driver's own objects come from kmalloc(), and the files of /proc do not. */
static void spare_other_caches(void)
{
	glob_t caches;

	MUST(glob("/sys/kernel/slab/kmalloc-*/failslab", 0, NULL, &caches) == 0);
	for (int i = 0; i < caches.gl_pathc; i++)
		MUST(write_text(caches.gl_pathv[i], "1") == 0);
	MUST(write_text(DEBUGFS "failslab/cache-filter", "1") == 0);
	/* A cache that is spared may need a page. */
	if (is_pci())
		MUST(write_text(DEBUGFS "fail_page_alloc/min-order", "10") == 0);
}

static bool drm_has_complained(int log)
{
	char line[1024] = "";
	bool found = false;

	while (read(log, memset(line, 0, sizeof(line)), sizeof(line) - 1) > 0)
		found |= strstr(line, "drm_dev_init") != NULL;
	return found;
}

static bool is_bound(void)
{
	return access(parent_path("driver"), F_OK) == 0;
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

TEST_F_TIMEOUT(probe, survives_each_failed_allocation, 3600)
{
	int knob = open_fail_nth(), log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK);
	int failures = 0, refusals = 0;
	bool reached = true;

	if (knob < 0)
		SKIP(return, "the kernel has no fault injection");
	if (!access("/sys/module/vgem", F_OK))
		SKIP(return, "another DRM device keeps DRM's file system mounted");
	lseek(log, 0, SEEK_END);
	allow_failures(true);
	spare_other_caches();
	for (int nth = 1; reached; nth++) {
		int result, fd;

		if (is_bound())
			unbind_driver();
		fail_nth(knob, nth);
		result = try_bind_driver();
		reached = stop_failing(knob);
		failures += reached;
		refusals += result != 0;
		if (drm_has_complained(log))
			nth += DRM_ALLOCATIONS;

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
	EXPECT_GT(refusals, 0);
	EXPECT_TRUE(eventually(read_number("/sys/module/vnpu/refcnt") == 0));
	TH_LOG("%d failures, %d of them refused", failures, refusals);
}

CONTROL_TEST_MAIN
