// SPDX-License-Identifier: GPL-2.0
/* What DRM_IOCTL_VNPU_QUERY answers, and what it refuses. */

#include <kselftest_harness.h>

#include "lib/vnpu.h"

static int try_query(int fd, __u32 type, void *answer, __u32 *size)
{
	struct drm_vnpu_query args = { type, *size, to_user_pointer(answer) };
	int result = try_ioctl(fd, DRM_IOCTL_VNPU_QUERY, &args);

	*size = args.size;
	return result;
}

TEST(device_describes_the_chip)
{
	struct drm_vnpu_device device = query_device(open_device());

	EXPECT_EQ(1, device.chip_version >> 16);
	EXPECT_TRUE(device.compute_engines >= 1 && device.compute_engines <= 8);
	EXPECT_TRUE(device.copy_engines >= 1 && device.copy_engines <= 8);
	EXPECT_EQ(2, device.engine_slots);
	EXPECT_LE(device.preempt, DRM_VNPU_PREEMPT_PACKET);
	EXPECT_EQ(4, device.mmu_levels);
	EXPECT_EQ(48, device.address_bits);
	EXPECT_EQ(PAGE | 2 * MIB, device.page_sizes);
}

TEST(drm_reports_syncobjs_and_timelines)
{
	struct drm_get_cap binary = { DRM_CAP_SYNCOBJ }, timeline = { DRM_CAP_SYNCOBJ_TIMELINE };
	int fd = open_device();

	ASSERT_EQ(0, try_ioctl(fd, DRM_IOCTL_GET_CAP, &binary));
	ASSERT_EQ(0, try_ioctl(fd, DRM_IOCTL_GET_CAP, &timeline));
	EXPECT_EQ(1, binary.value);
	EXPECT_EQ(1, timeline.value);
}

TEST(answers_fit_old_and_new_programs)
{
	static const __u32 sizes[] = {
		[DRM_VNPU_QUERY_DEVICE] = sizeof(struct drm_vnpu_device),
		[DRM_VNPU_QUERY_MEMORY] = sizeof(struct drm_vnpu_memory),
		[DRM_VNPU_QUERY_LIMITS] = sizeof(struct drm_vnpu_limits),
		[DRM_VNPU_QUERY_TIMESTAMP] = sizeof(struct drm_vnpu_timestamp),
		[DRM_VNPU_QUERY_STATISTICS] = sizeof(struct drm_vnpu_statistics),
	};
	const __u64 untouched = 0xa5a5a5a5a5a5a5a5;
	int fd = open_device();

	for (__u32 type = 0; type < ARRAY_SIZE(sizes); type++) {
		const __u32 offered[] = { 0, 8, sizes[type], sizes[type] + 64 };

		for (int i = 0; i < ARRAY_SIZE(offered); i++) {
			__u32 size = offered[i];
			__u32 written = size < sizes[type] ? size : sizes[type];
			__u64 answer[64];

			memset(answer, 0xa5, sizeof(answer));
			ASSERT_EQ(0, try_query(fd, type, size ? answer : NULL, &size));
			EXPECT_EQ(sizes[type], size);
			for (int word = 0; word < ARRAY_SIZE(answer); word++)
				ASSERT_EQ(word * 8 >= written, answer[word] == untouched);
		}
	}
}

TEST(bad_arguments_are_refused)
{
	int fd = open_device();
	char answer[64];
	__u32 size = sizeof(answer);

	EXPECT_EQ(-EINVAL, try_query(fd, 0x1000, answer, &size));
	EXPECT_EQ(-EINVAL, try_query(fd, ~0U, answer, &size));
	EXPECT_EQ(-EFAULT, try_query(fd, DRM_VNPU_QUERY_DEVICE, bad_pointer(), &size));
	EXPECT_EQ(-EFAULT, try_query(fd, DRM_VNPU_QUERY_DEVICE, NULL, &size));
	EXPECT_EQ(-EFAULT, try_query(fd, DRM_VNPU_QUERY_DEVICE, (void *)-8L, &size));
}

TEST(timestamps_bracket_a_job)
{
	struct client client = open_client();
	__u64 *stamp = allocate(&client, sizeof(*stamp));
	struct drm_vnpu_timestamp before, after;
	struct commands list = {};
	__u64 start = now();

	cmd_timestamp(&list, address_of(stamp));
	query(client.fd, DRM_VNPU_QUERY_TIMESTAMP, &before, sizeof(before));
	ASSERT_EQ(0, try_run(&client, client.context, &list));
	query(client.fd, DRM_VNPU_QUERY_TIMESTAMP, &after, sizeof(after));

	EXPECT_LT(before.device_ns, *stamp);
	EXPECT_LT(*stamp, after.device_ns);
	EXPECT_LE(start, before.cpu_ns);
	EXPECT_LE(before.cpu_ns + before.deviation_ns, after.cpu_ns);
	EXPECT_LE(after.cpu_ns + after.deviation_ns, now());
}

TEST(statistics_count_jobs_and_time_by_engine_kind)
{
	struct client client = open_client();
	__u32 copy = create_context(&client, DRM_VNPU_ENGINE_COPY, DRM_VNPU_PRIORITY_NORMAL);
	struct drm_vnpu_statistics before = query_statistics(client.fd), after;
	struct commands list = {}, bad = {};

	cmd_delay(&list, 5 * MS);
	cmd_invalid(&bad);
	ASSERT_EQ(0, try_run(&client, copy, &list));
	after = query_statistics(client.fd);
	EXPECT_GE(after.copy_ns - before.copy_ns, 5 * MS);
	EXPECT_EQ(before.compute_ns, after.compute_ns);

	ASSERT_EQ(0, try_run(&client, client.context, &list));
	ASSERT_EQ(-ECANCELED, try_run(&client, client.context, &bad));
	after = query_statistics(client.fd);
	EXPECT_GE(after.compute_ns - before.compute_ns, 5 * MS);
	EXPECT_EQ(2, after.jobs_completed - before.jobs_completed);
	EXPECT_EQ(1, after.jobs_failed - before.jobs_failed);
	EXPECT_GT(after.interrupts, before.interrupts);
	EXPECT_EQ(0, after.wedged);
}

TEST_HARNESS_MAIN
