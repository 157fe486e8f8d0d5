// SPDX-License-Identifier: GPL-2.0
/* Sharing buffers as dma-bufs: between files, processes, devices and drivers. */

#include <kselftest_harness.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/dma-buf.h>

#include "lib/events.h"
#include "lib/memory.h"

/* No more, or DMA debugging warns of the segment size that udmabuf has left at its default. */
#define SIZE (16 * PAGE)

static void *map_dma_buf(int dma_buf, __u64 size, __u64 offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, dma_buf, offset);

	MUST(memory != MAP_FAILED);
	return memory;
}

static __u32 import_at(struct client *client, int dma_buf, __u64 address)
{
	__u32 handle;

	MUST(try_import(client->fd, dma_buf, &handle) == 0);
	MUST(try_op(client, map_op(handle, address, SIZE, 0)) == 0);
	return handle;
}

/* Checks that the client's chip and @memory, a mapping of @dma_buf, see each other's writes. */
static void check_shared(struct client *client, int dma_buf, void *memory)
{
	__u32 handle = import_at(client, dma_buf, FAR);

	MUST(close(dma_buf) == 0 && try_close_handle(client->fd, handle) == 0);
	stamp(memory, SIZE, 1);
	MUST(device_sees_stamp(client, FAR, SIZE, 1));
	device_fill(client, FAR, SIZE, 2);
	MUST(is_filled(memory, SIZE, 2));
}

TEST(an_export_outlives_its_file_and_maps_at_an_offset)
{
	int fd = open_device();
	struct buffer buffer = create_buffer(fd, SIZE, 0, 0);
	int dma_buf = try_export(fd, buffer.handle);
	__u32 again;

	ASSERT_GE(dma_buf, 0);
	ASSERT_EQ(0, try_import(fd, dma_buf, &again));
	EXPECT_EQ(buffer.handle, again);
	EXPECT_EQ(-EINVAL, try_advise(fd, buffer.handle, DRM_VNPU_ADVICE_PURGEABLE));
	stamp(buffer.cpu, SIZE, 0);
	close_buffer(fd, buffer);
	close(fd);
	EXPECT_TRUE(is_stamped(map_dma_buf(dma_buf, 4 * PAGE, 3 * PAGE), 4 * PAGE, 3 * PAGE));
}

TEST(exporting_moves_a_local_buffer_to_system_memory_once_it_is_idle)
{
	struct client client = open_client();
	struct buffer buffer = create_buffer(client.fd, SIZE, DRM_VNPU_BUFFER_LOCAL, 0);
	struct commands list = {};
	struct gate *gate = cmd_gate(&list, &client);
	int job = submit_fenced(client.fd, make_job(&client, client.context, &list)), dma_buf;

	/* The job came before the binding, and can reach it all the same. */
	bind_buffer(client.fd, client.vm, buffer, FAR, 0);
	stamp(buffer.cpu, SIZE, 1);
	EXPECT_EQ(-EBUSY, try_export(client.fd, buffer.handle));
	open_gate(gate);
	ASSERT_EQ(1, await_fence(job));
	dma_buf = try_export(client.fd, buffer.handle);
	ASSERT_GE(dma_buf, 0);
	EXPECT_TRUE(is_stamped(map_dma_buf(dma_buf, SIZE, 0), SIZE, 1));
	device_fill(&client, FAR, SIZE, 2);
	EXPECT_TRUE(is_filled(buffer.cpu, SIZE, 2));
	EXPECT_EQ(DRM_VNPU_PLACE_SYSTEM, place_of(client.fd, buffer.handle));
}

TEST(private_buffers_and_other_files_are_refused)
{
	int fd = open_device();
	__u32 handle = create_buffer(fd, PAGE, 0, create_vm(fd, 0)).handle;

	EXPECT_EQ(-EINVAL, try_export(fd, handle));
	EXPECT_EQ(-ENOENT, try_export(fd, handle + 1));
	EXPECT_EQ(-EINVAL, try_import(fd, fd, &handle));
}

/* The producer's fence travels on the dma-buf, and the consumer's job waits for it. */
static void check_handover(int consumer_device)
{
	struct client producer = open_client();
	struct buffer buffer = create_buffer(producer.fd, SIZE, 0, 0);
	struct dma_buf_import_sync_file attach = { .flags = DMA_BUF_SYNC_WRITE };
	int dma_buf = try_export(producer.fd, buffer.handle), submitted[2];
	struct commands list = {};
	struct gate *gate = cmd_gate(&list, &producer);
	char byte = 0;
	pid_t child;

	bind_buffer(producer.fd, producer.vm, buffer, FAR, 0);
	cmd_fill(&list, FAR, SIZE, 7);
	attach.fd = submit_fenced(producer.fd, make_job(&producer, producer.context, &list));
	MUST(try_ioctl(dma_buf, DMA_BUF_IOCTL_IMPORT_SYNC_FILE, &attach) == 0);
	MUST(pipe(submitted) == 0);
	child = spawn();
	if (!child) {
		struct client consumer = client_from(try_open_device(consumer_device), 0);
		struct dma_buf_export_sync_file ready = { .flags = DMA_BUF_SYNC_READ };
		struct drm_vnpu_sync wait = { .kind = DRM_VNPU_SYNC_FILE };
		void *copy = allocate(&consumer, SIZE);
		struct drm_vnpu_job job;

		import_at(&consumer, dma_buf, FAR + MIB);
		MUST(try_ioctl(dma_buf, DMA_BUF_IOCTL_EXPORT_SYNC_FILE, &ready) == 0);
		wait.handle = ready.fd;
		list.size = 0;
		cmd_copy(&list, address_of(copy), FAR + MIB, SIZE);
		job = make_job(&consumer, consumer.context, &list);
		job.syncs = ARRAY_OF(&wait, 1);
		job.seqno = submit(consumer.fd, job);
		MUST(fence_status(ready.fd) == 0 && write(submitted[1], &byte, 1) == 1);
		MUST(try_wait(consumer.fd, consumer.context, job.seqno) == 0);
		_exit(!is_filled(copy, SIZE, 7));
	}
	close(submitted[1]);
	MUST(read(submitted[0], &byte, 1) == 1);
	open_gate(gate);
	MUST(reap(child) == 0);
}

TEST(a_buffer_and_its_fence_cross_to_another_process)
{
	check_handover(0);
}

TEST(a_buffer_and_its_fence_cross_to_another_device)
{
	if (try_open_device(1) < 0)
		SKIP(return, "there is one device; boot with --devices 2");
	check_handover(1);
}

TEST(udmabuf_can_be_imported)
{
	struct client client = open_client();
	void *memory;
	int dma_buf = create_udmabuf(SIZE, &memory);

	check_shared(&client, dma_buf, memory);
}

FIXTURE(cpu_access) {};

FIXTURE_SETUP(cpu_access)
{
}

FIXTURE_TEARDOWN_PARENT(cpu_access)
{
	unwatch_events();
}

/* udmabuf maps a buffer for itself when CPU access first begins, and syncs at each begin and end. */
TEST_F(cpu_access, is_announced_by_the_soft_chip_without_waiting_for_fences)
{
	struct dma_buf_import_sync_file attach = { .flags = DMA_BUF_SYNC_WRITE };
	const char *by_udmabuf = "device == \"udmabuf\"";
	struct client client = open_client();
	int dma_buf = create_udmabuf(SIZE, NULL);
	struct commands list = {};
	__u32 handle;

	if (access("/sys/bus/platform/devices/vnpu.0", F_OK))
		SKIP(return, "the PCI device does not use the CPU");
	cmd_gate(&list, &client);
	attach.fd = submit_fenced(client.fd, make_job(&client, client.context, &list));
	ASSERT_EQ(0, try_ioctl(dma_buf, DMA_BUF_IOCTL_IMPORT_SYNC_FILE, &attach));
	watch_event("dma/dma_map_sg", by_udmabuf);
	watch_event("dma/dma_sync_sg_for_cpu", by_udmabuf);
	watch_event("dma/dma_sync_sg_for_device", by_udmabuf);

	ASSERT_EQ(0, try_import(client.fd, dma_buf, &handle));
	EXPECT_EQ(0, fence_status(attach.fd));
	EXPECT_EQ(1, count_events("dma_map_sg"));
	EXPECT_EQ(0, count_events("dma_sync_sg_for_device"));
	ASSERT_EQ(0, try_close_handle(client.fd, handle));
	/* Only a kernel with CONFIG_DMA_API_DEBUG has these syncs. Others leave out both. */
	EXPECT_EQ(count_events("dma_sync_sg_for_cpu"), count_events("dma_sync_sg_for_device"));
}

static __u64 attachments_of(const char *name)
{
	return number_after(strstr(read_text("/sys/kernel/debug/dma_buf/bufinfo"), name), "Total ");
}

TEST(files_share_one_mapping_of_an_import)
{
	char name[] = "imported by many";
	struct client clients[10];
	void *memory;
	int dma_buf = create_udmabuf(SIZE, &memory), last = ARRAY_SIZE(clients) - 1;

	ASSERT_EQ(0, try_ioctl(dma_buf, DMA_BUF_SET_NAME, name));
	for (int i = 0; i <= last; i++) {
		clients[i] = open_client();
		import_at(&clients[i], dma_buf, FAR);
	}
	EXPECT_EQ(1, attachments_of(name));
	for (int i = 0; i < last; i++)
		close_client(&clients[i]);
	device_fill(&clients[last], FAR, SIZE, 2);
	EXPECT_TRUE(is_filled(memory, SIZE, 2));
	close_client(&clients[last]);
	EXPECT_TRUE(eventually(attachments_of(name) == 0));
}

static int open_vgem(void)
{
	glob_t nodes;

	MUST(run_command("modprobe vgem"));
	MUST(glob("/dev/dri/card*", 0, NULL, &nodes) == 0);
	for (size_t i = 0; i < nodes.gl_pathc; i++) {
		char name[8] = "";
		struct drm_version version = { .name = name, .name_len = sizeof(name) - 1 };
		int fd = open(nodes.gl_pathv[i], O_RDWR);

		if (!try_ioctl(fd, DRM_IOCTL_VERSION, &version) && !strcmp(name, "vgem"))
			return fd;
	}
	die("vgem has no node in /dev/dri");
}

TEST(vgem_shares_both_ways)
{
	struct drm_mode_create_dumb dumb = { .width = PAGE, .height = SIZE / PAGE, .bpp = 8 };
	struct client client = open_client();
	struct buffer ours = create_buffer(client.fd, SIZE, 0, 0);
	int vgem = open_vgem(), dma_buf;
	__u32 handle;

	ASSERT_EQ(0, try_ioctl(vgem, DRM_IOCTL_MODE_CREATE_DUMB, &dumb));
	dma_buf = try_export(vgem, dumb.handle);
	check_shared(&client, dma_buf, map_dma_buf(dma_buf, SIZE, 0));

	stamp(ours.cpu, SIZE, 3);
	dma_buf = try_export(client.fd, ours.handle);
	ASSERT_EQ(0, try_import(vgem, dma_buf, &handle));
	close(dma_buf);
	close_buffer(client.fd, ours);
	EXPECT_TRUE(is_stamped(map_dma_buf(try_export(vgem, handle), SIZE, 0), SIZE, 3));
}

TEST_HARNESS_MAIN
