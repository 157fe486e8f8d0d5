// SPDX-License-Identifier: GPL-2.0
/* The layout of the uAPI, which never changes. This is built as a 64-bit and a 32-bit program. */

#include <sys/ioctl.h>
#include <kselftest_harness.h>

#include "lib/work.h"

#define SIZE(type, size) { "size of " #type, sizeof(struct drm_vnpu_##type), size }
#define AT(type, field, at) { #type "." #field, offsetof(struct drm_vnpu_##type, field), at }
#define NUMBER(name, number) { #name, name, number }

static const struct {
	const char *name;
	__u32 seen, pinned;
} pins[] = {
	SIZE(array, 16), AT(array, stride, 0), AT(array, count, 4), AT(array, pointer, 8),

	SIZE(query, 16), AT(query, type, 0), AT(query, size, 4), AT(query, pointer, 8),

	SIZE(device, 40), AT(device, chip_version, 0), AT(device, flags, 4),
	AT(device, compute_engines, 8), AT(device, copy_engines, 12), AT(device, engine_slots, 16),
	AT(device, preempt, 20), AT(device, mmu_levels, 24), AT(device, address_bits, 28),
	AT(device, page_sizes, 32),

	SIZE(region, 16), AT(region, size, 0), AT(region, used, 8),

	SIZE(memory, 32), AT(memory, system, 0), AT(memory, local, 16),

	SIZE(limits, 88), AT(limits, buffer_size, 0), AT(limits, commands_size, 8),
	AT(limits, vms, 16), AT(limits, contexts, 20), AT(limits, bind_ops, 24),
	AT(limits, jobs, 28), AT(limits, syncs, 32), AT(limits, dependencies, 36),
	AT(limits, timeout_ms, 40), AT(limits, hangs, 44), AT(limits, bind_queues, 48),
	AT(limits, user_queues, 52), AT(limits, device_user_queues, 56),
	AT(limits, ring_entries, 60), AT(limits, buffers, 64), AT(limits, mappings, 68),
	AT(limits, queued_bind_ops, 72), AT(limits, stride, 76), AT(limits, queued_jobs, 80),

	SIZE(timestamp, 24), AT(timestamp, device_ns, 0), AT(timestamp, cpu_ns, 8),
	AT(timestamp, deviation_ns, 16),

	SIZE(statistics, 128), AT(statistics, compute_ns, 0), AT(statistics, copy_ns, 8),
	AT(statistics, jobs_completed, 16), AT(statistics, jobs_failed, 24),
	AT(statistics, preemptions, 32), AT(statistics, page_faults, 40), AT(statistics, hangs, 48),
	AT(statistics, engine_resets, 56), AT(statistics, device_resets, 64),
	AT(statistics, interrupts, 72), AT(statistics, suspends, 80),
	AT(statistics, recovery_ns, 88), AT(statistics, wedged, 96),
	AT(statistics, link_errors, 104), AT(statistics, corrected_errors, 112),
	AT(statistics, retired_pages, 120),

	SIZE(buffer_create, 32), AT(buffer_create, size, 0), AT(buffer_create, flags, 8),
	AT(buffer_create, vm, 12), AT(buffer_create, mmap_offset, 16),
	AT(buffer_create, handle, 24), AT(buffer_create, pad, 28),

	SIZE(buffer_pin, 32), AT(buffer_pin, pointer, 0), AT(buffer_pin, size, 8),
	AT(buffer_pin, flags, 16), AT(buffer_pin, vm, 20), AT(buffer_pin, handle, 24),
	AT(buffer_pin, pad, 28),

	SIZE(buffer_query, 24), AT(buffer_query, handle, 0), AT(buffer_query, place, 4),
	AT(buffer_query, size, 8), AT(buffer_query, mmap_offset, 16),

	SIZE(buffer_advise, 16), AT(buffer_advise, handle, 0), AT(buffer_advise, advice, 4),
	AT(buffer_advise, retained, 8), AT(buffer_advise, pad, 12),

	SIZE(vm_create, 8), AT(vm_create, flags, 0), AT(vm_create, vm, 4),

	SIZE(vm_destroy, 8), AT(vm_destroy, vm, 0), AT(vm_destroy, pad, 4),

	SIZE(bind_op, 40), AT(bind_op, kind, 0), AT(bind_op, flags, 4), AT(bind_op, address, 8),
	AT(bind_op, size, 16), AT(bind_op, offset, 24), AT(bind_op, buffer, 32),
	AT(bind_op, pad, 36),

	SIZE(vm_bind, 48), AT(vm_bind, vm, 0), AT(vm_bind, flags, 4), AT(vm_bind, ops, 8),
	AT(vm_bind, syncs, 24), AT(vm_bind, queue, 40), AT(vm_bind, pad, 44),

	SIZE(context_create, 24), AT(context_create, vm, 0), AT(context_create, engine, 4),
	AT(context_create, priority, 8), AT(context_create, flags, 12),
	AT(context_create, context, 16), AT(context_create, pad, 20),

	SIZE(context_destroy, 8), AT(context_destroy, context, 0), AT(context_destroy, pad, 4),

	SIZE(job_counters, 56), AT(job_counters, engine_ns, 0), AT(job_counters, commands, 8),
	AT(job_counters, bytes_read, 16), AT(job_counters, bytes_written, 24),
	AT(job_counters, tlb_misses, 32), AT(job_counters, instructions, 40),
	AT(job_counters, active_lanes, 48),

	SIZE(context_site, 32), AT(context_site, context, 0), AT(context_site, pad, 4),
	AT(context_site, valid, 8), AT(context_site, block, 12), AT(context_site, thread, 24),
	AT(context_site, instruction, 28),

	SIZE(context_query, 128), AT(context_query, context, 0), AT(context_query, pad, 4),
	AT(context_query, state, 8), AT(context_query, cause, 12), AT(context_query, address, 16),
	AT(context_query, command, 24), AT(context_query, first_failed, 32),
	AT(context_query, submitted, 40), AT(context_query, ended, 48),
	AT(context_query, engine_ns, 56), AT(context_query, preemptions, 64),
	AT(context_query, last_job, 72),

	SIZE(sync, 24), AT(sync, kind, 0), AT(sync, flags, 4), AT(sync, handle, 8),
	AT(sync, pad, 12), AT(sync, point, 16),

	SIZE(dependency, 16), AT(dependency, context, 0), AT(dependency, pad, 4),
	AT(dependency, seqno, 8),

	SIZE(job, 64), AT(job, context, 0), AT(job, flags, 4), AT(job, commands, 8),
	AT(job, size, 16), AT(job, syncs, 24), AT(job, dependencies, 40), AT(job, seqno, 56),

	SIZE(submit, 24), AT(submit, jobs, 0), AT(submit, flags, 16), AT(submit, pad, 20),

	SIZE(wait, 32), AT(wait, context, 0), AT(wait, flags, 4), AT(wait, pointer, 8),
	AT(wait, value, 16), AT(wait, deadline_ns, 24),

	SIZE(ring_entry, 16), AT(ring_entry, commands, 0), AT(ring_entry, size, 8),

	SIZE(doorbell, 80), AT(doorbell, put, 0), AT(doorbell, waiters, 8),
	AT(doorbell, wake_at, 16), AT(doorbell, pad, 24),
	AT(doorbell, get, 64), AT(doorbell, asleep, 72),

	SIZE(user_queue_create, 40), AT(user_queue_create, vm, 0), AT(user_queue_create, engine, 4),
	AT(user_queue_create, priority, 8), AT(user_queue_create, flags, 12),
	AT(user_queue_create, ring, 16), AT(user_queue_create, entries, 24),
	AT(user_queue_create, doorbell, 28), AT(user_queue_create, context, 32),
	AT(user_queue_create, pad, 36),

	SIZE(user_queue_wake, 8), AT(user_queue_wake, context, 0), AT(user_queue_wake, pad, 4),

	NUMBER(DRM_IOCTL_VNPU_QUERY, 0xc0106440),
	NUMBER(DRM_IOCTL_VNPU_BUFFER_CREATE, 0xc0206441),
	NUMBER(DRM_IOCTL_VNPU_VM_CREATE, 0xc0086442),
	NUMBER(DRM_IOCTL_VNPU_VM_DESTROY, 0xc0086443),
	NUMBER(DRM_IOCTL_VNPU_VM_BIND, 0xc0306444),
	NUMBER(DRM_IOCTL_VNPU_CONTEXT_CREATE, 0xc0186445),
	NUMBER(DRM_IOCTL_VNPU_CONTEXT_DESTROY, 0xc0086446),
	NUMBER(DRM_IOCTL_VNPU_CONTEXT_QUERY, 0xc0806447),
	NUMBER(DRM_IOCTL_VNPU_SUBMIT, 0xc0186448),
	NUMBER(DRM_IOCTL_VNPU_WAIT, 0xc0206449),
	NUMBER(DRM_IOCTL_VNPU_BUFFER_PIN, 0xc020644a),
	NUMBER(DRM_IOCTL_VNPU_BUFFER_QUERY, 0xc018644b),
	NUMBER(DRM_IOCTL_VNPU_BUFFER_ADVISE, 0xc010644c),
	NUMBER(DRM_IOCTL_VNPU_USER_QUEUE_CREATE, 0xc028644d),
	NUMBER(DRM_IOCTL_VNPU_USER_QUEUE_WAKE, 0xc008644e),
	NUMBER(DRM_IOCTL_VNPU_CONTEXT_SITE, 0xc020644f),
};

TEST(layout_is_as_pinned)
{
	for (int i = 0; i < ARRAY_SIZE(pins); i++) {
		EXPECT_EQ(pins[i].pinned, pins[i].seen)
			TH_LOG("%s has changed", pins[i].name);
	}
}

TEST(every_ioctl_refuses_a_bad_argument_pointer)
{
	int fd = open_device();

	for (int i = 0; i < ARRAY_SIZE(pins); i++) {
		if (_IOC_TYPE(pins[i].pinned) != DRM_IOCTL_BASE)
			continue;
		EXPECT_EQ(-EFAULT, try_ioctl(fd, pins[i].pinned, bad_pointer()))
			TH_LOG("for %s", pins[i].name);
	}
}

TEST(an_unknown_ioctl_is_refused)
{
	int fd = open_device();
	__u64 argument = 0;

	EXPECT_EQ(-EINVAL, try_ioctl(fd, DRM_IOWR(DRM_COMMAND_END - 1, __u64), &argument));
}

TEST(a_program_with_a_shorter_struct_gets_no_more_than_it_has)
{
	const size_t known = offsetof(struct drm_vnpu_context_query, ended);
	struct client client = open_client();
	struct drm_vnpu_context_query seen = { client.context, .ended = 0xa5 };
	unsigned long request = _IOC(_IOC_READ | _IOC_WRITE, DRM_IOCTL_BASE,
				     DRM_COMMAND_BASE + DRM_VNPU_CONTEXT_QUERY, known);

	ASSERT_TRUE(context_works(&client, client.context));
	ASSERT_EQ(0, try_ioctl(client.fd, request, &seen));
	EXPECT_EQ(1, seen.submitted);
	EXPECT_EQ(0xa5, seen.ended);
}

TEST(a_job_runs_with_every_kind_of_argument)
{
	struct client client = open_client();
	struct tally tally = create_tally(&client, 100);
	struct held first = submit_held(&client, copy_context(&client));
	struct drm_vnpu_dependency needed = { first.context, .seqno = first.seqno };
	__u32 timeline = create_syncobj(client.fd, 0);
	struct drm_vnpu_sync syncs[] = {
		{ DRM_VNPU_SYNC_FILE, 0, first.fence },
		{ DRM_VNPU_SYNC_TIMELINE, DRM_VNPU_SYNC_SIGNAL, timeline, .point = 1ULL << 33 },
		{ DRM_VNPU_SYNC_FILE, DRM_VNPU_SYNC_SIGNAL },
	};
	struct commands list = {};
	struct drm_vnpu_job job;

	cmd_tally(&list, tally);
	job = make_job(&client, client.context, &list);
	job.syncs = ARRAY_OF(syncs, ARRAY_SIZE(syncs));
	job.dependencies = ARRAY_OF(&needed, 1);
	EXPECT_TRUE(stays_pending(client.fd, client.context, submit(client.fd, job)));
	open_gate(first.gate);
	EXPECT_EQ(0, try_wait_syncobj(client.fd, timeline, 1ULL << 33, PATIENCE));
	EXPECT_EQ(1, await_fence(syncs[2].handle));
	EXPECT_TRUE(tally_is(tally, 1));
	EXPECT_EQ(48, query_device(client.fd).address_bits);
}

TEST_HARNESS_MAIN
