// SPDX-License-Identifier: GPL-2.0
/* The module and its buses: parameters, identity, and coming and going many times. */

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <linux/dma-buf.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/work.h"

/* How often a test repeats itself, unless VNPU_CYCLES says otherwise. */
#define CYCLES 2

#define SOFT_DEVICES "/sys/bus/platform/devices/vnpu.*"

static size_t count_paths(const char *pattern)
{
	glob_t found;
	size_t count;

	if (glob(pattern, 0, NULL, &found))
		return 0;
	count = found.gl_pathc;
	globfree(&found);
	return count;
}

static int try_load(const char *parameters)
{
	const char *path = getenv("VNPU_MODULE");
	int fd, result;

	if (!path)
		die("VNPU_MODULE must be the path of vnpu.ko, as it is under \"vnpu vm\"");
	fd = open(path, O_RDONLY | O_CLOEXEC);
	MUST(fd >= 0);
	result = syscall(SYS_finit_module, fd, parameters, 0) ? -errno : 0;
	close(fd);
	return result;
}

static void unload(void)
{
	/* A closed file gives up its reference to the module a moment later. */
	MUST(eventually(syscall(SYS_delete_module, "vnpu", O_NONBLOCK) == 0 ||
			errno == ENOENT));
}

static bool device_works(int index)
{
	struct client client = client_from(try_open_device(index), 0);
	bool works = context_works(&client, client.context);

	close_client(&client);
	return works;
}

/* Runtimes find an NPU by these two files. */
TEST(the_parent_has_pci_ids)
{
	use_chip("");
	EXPECT_STREQ("0x1234\n", read_text("%s", parent_path("vendor")));
	EXPECT_STREQ("0x4e50\n", read_text("%s", parent_path("device")));
}

/* A power reference that is lost or returned twice would keep the next binding awake, or warn. */
TEST(a_new_binding_sleeps_while_files_of_old_ones_are_open)
{
	use_chip("");
	for (int cycle = 0; cycle < 2; cycle++) {
		struct client old = open_client();

		hold_engine(&old, old.context);
		unbind_driver();
		bind_driver();
		ASSERT_TRUE(device_works(0));
		ASSERT_EQ(0, write_text(parent_path("power/autosuspend_delay_ms"), "0"));
		ASSERT_TRUE(eventually(!strcmp(read_text("%s", parent_path("power/runtime_status")),
					       "suspended\n")));
	}
}

TEST(a_soft_chip_takes_its_parameters_when_it_is_bound)
{
	if (is_pci())
		SKIP(return, "the PCI device has its own settings");
	use_chip("copy_engines=3");
	EXPECT_EQ(3, query_device(open_device()).copy_engines);

	expect_in_log("copy_engines=many");
	expect_in_log("failed with error -22");
	unbind_driver();
	ASSERT_EQ(0, write_text("/sys/module/vnpu/parameters/copy_engines", "many"));
	EXPECT_EQ(-EINVAL, try_bind_driver());
	use_chip("");
}

FIXTURE(unloaded) {};

/* These tests come last, and leave the module unloaded for the program's end to load. */
FIXTURE_SETUP(unloaded)
{
	unload();
}

FIXTURE_TEARDOWN_PARENT(unloaded)
{
	unload();
}

TEST_F_TIMEOUT(unloaded, a_bad_parameter_fails_the_load, 120)
{
	static const char * const bad[][2] = {
		{ "devices=17", "the value must be 0 to 16" },
		{ "preempt=never", "the value must be tile, command or packet" },
		{ "mmu=none local_mb=0", "mmu=none needs local memory" },
	};

	for (int i = 0; i < ARRAY_SIZE(bad); i++) {
		expect_in_log(bad[i][1]);
		EXPECT_EQ(-EINVAL, try_load(bad[i][0]));
		EXPECT_TRUE(is_in_log(bad[i][1]));
		EXPECT_EQ(0, count_paths(SOFT_DEVICES));
		EXPECT_EQ(0, count_paths("/dev/accel/*"));
	}
}

TEST_F_TIMEOUT(unloaded, soft_chips_work_beside_any_other, 120)
{
	size_t nodes;

	ASSERT_EQ(0, try_load("devices=2 local_mb=4 copy_engines=3"));
	ASSERT_EQ(2, count_paths(SOFT_DEVICES));
	nodes = count_paths("/dev/accel/*");
	ASSERT_EQ(2 + count_paths("/sys/bus/pci/drivers/vnpu/0000:*"), nodes);
	for (int index = 0; index < nodes; index++)
		EXPECT_TRUE(device_works(index));
}

TEST_F_TIMEOUT(unloaded, the_module_comes_and_goes_under_held_fences_and_dma_bufs, 3600)
{
	/* Another driver's buffer, whose reservation keeps a fence of each load. */
	int foreign = create_udmabuf(PAGE, NULL);
	glob_t tasks;

	for (int cycle = setting("VNPU_CYCLES", CYCLES); cycle > 0; cycle--) {
		struct dma_buf_import_sync_file attach = { DMA_BUF_SYNC_WRITE };
		struct client client;
		struct buffer buffer;
		struct held held;
		__u32 imported;
		int dma_buf;

		ASSERT_EQ(0, try_load(is_pci() ? "devices=0" : "local_mb=4"));
		client = open_client();
		held = hold_engine(&client, client.context);
		attach.fd = held.fence;
		ASSERT_EQ(0, try_import(client.fd, foreign, &imported));
		ASSERT_EQ(0, try_op(&client, map_op(imported, FAR, PAGE, 0)));
		ASSERT_EQ(0, try_ioctl(foreign, DMA_BUF_IOCTL_IMPORT_SYNC_FILE, &attach));
		buffer = create_buffer(client.fd, PAGE, DRM_VNPU_BUFFER_LOCAL, 0);
		stamp(buffer.cpu, PAGE, cycle);
		dma_buf = try_export(client.fd, buffer.handle);
		close_buffer(client.fd, buffer);
		close_client(&client);

		/* A dma-buf needs the module's code, and keeps it. A fence does not. */
		ASSERT_EQ(-1, syscall(SYS_delete_module, "vnpu", O_NONBLOCK));
		buffer.cpu = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, dma_buf, 0);
		ASSERT_TRUE(buffer.cpu != MAP_FAILED && is_stamped(buffer.cpu, PAGE, cycle));
		munmap(buffer.cpu, PAGE);
		close(dma_buf);
		unload();
		ASSERT_EQ(-ECANCELED, fence_status(held.fence));
		close(held.fence);
	}
	EXPECT_EQ(0, count_paths(SOFT_DEVICES));
	ASSERT_EQ(0, glob("/proc/[0-9]*/comm", 0, NULL, &tasks));
	for (int i = 0; i < tasks.gl_pathc; i++)
		EXPECT_NE(0, fnmatch("vnpu[.-]*", read_text("%s", tasks.gl_pathv[i]) ?: "", 0));
}

TEST(a_probe_without_msi_says_so)
{
	use_chip("");
	if (!is_pci())
		SKIP(return, "only the PCI device interrupts by MSI");
	expect_in_log("cannot get an MSI vector");
	expect_in_log("probe with driver vnpu failed");
	unbind_driver();
	ASSERT_EQ(0, write_text(parent_path("msi_bus"), "0"));
	EXPECT_LT(try_bind_driver(), 0);
	ASSERT_EQ(0, write_text(parent_path("msi_bus"), "1"));
	bind_driver();
	EXPECT_TRUE(is_in_log("cannot get an MSI vector, the chip's only kind of interrupt"));
}

CONTROL_TEST_MAIN
