// SPDX-License-Identifier: GPL-2.0
/* What root does to the device and the machine while the workers run. */

#include <errno.h>
#include <glob.h>
#include <unistd.h>
#include <sys/stat.h>

#include "stress.h"

struct drm_vnpu_statistics totals;

void prepare_device(void)
{
	glob_t nodes;

	set_knob("timeout_ms", SHORT_TIMEOUT_MS);
	MUST(write_text(parent_path("power/autosuspend_delay_ms"), "%llu", pick(0, 1, 100)) == 0);
	MUST(glob("/dev/accel/accel*", 0, NULL, &nodes) == 0);
	MUST(chmod(nodes.gl_pathv[0], 0666) == 0);
	globfree(&nodes);
}

void note_statistics(void)
{
	int fd = open_device();
	struct drm_vnpu_statistics seen = query_statistics(fd);

	close(fd);
	totals.jobs_completed += seen.jobs_completed;
	totals.jobs_failed += seen.jobs_failed;
	totals.preemptions += seen.preemptions;
	totals.page_faults += seen.page_faults;
	totals.hangs += seen.hangs;
	totals.engine_resets += seen.engine_resets;
	totals.device_resets += seen.device_resets;
}

static void spoil_jobs(pid_t victim)
{
	inject("clear");
	inject("hang pid=%d job=%llu", victim, 1 + below(8));
	inject("page-fault pid=%d job=%llu", victim, 1 + below(8));
	inject("slow pid=%d job=%llu count=4", victim, 1 + below(8));
	inject("lose-interrupt count=4");
	inject("spurious-interrupt");
	inject("no-memory pid=%d nth=%llu", victim, 1 + below(8));
	inject("ecc count=4");
}

/* Runs a job that will not stop, and so has its engine reset. */
static void hang_engine(void)
{
	__u64 patience = read_number(debugfs_path("preempt_timeout_ms"));
	struct client client = { open_device() };
	struct drm_vnpu_vm_create vm = {};
	int fence;

	/* With no MMU, a worker may have the only VM. */
	if (try_ioctl(client.fd, DRM_IOCTL_VNPU_VM_CREATE, &vm) == -EBUSY) {
		close(client.fd);
		return;
	}
	client.vm = vm.vm;
	client.context = create_context(&client, below(2), DRM_VNPU_PRIORITY_REALTIME);
	inject("ignore-preemption pid=%d", getpid());
	pthread_mutex_lock(&shared->knobs);
	set_knob("preempt_timeout_ms", SHORT_TIMEOUT_MS);
	fence = submit_fenced(client.fd, (struct drm_vnpu_job){ client.context });
	set_knob("preempt_timeout_ms", patience);
	pthread_mutex_unlock(&shared->knobs);
	MUST(await_fence(fence) < 0);
	close(fence);
	close(client.fd);
}

static void reset_engine(pid_t victim)
{
	inject("clear");
	hang_engine();
}

static void reset_chip(pid_t victim)
{
	inject("clear");
	inject("fail-engine-reset");
	hang_engine();
}

static void break_link(pid_t victim)
{
	inject("clear");
	inject("link-error job=%llu count=2", 1 + below(8));
}

static void reclaim(pid_t victim)
{
	/* It fails if it finds less than it was asked for. */
	write_text("/sys/fs/cgroup/" CGROUP_NAME "/memory.reclaim", "4M");
	shrink();
	count(reclaims);
}

static void change_quantum(pid_t victim)
{
	set_knob("quantum_us", pick(500, 2000, 10000));
}

static void suspend(pid_t victim)
{
	if (why_no_suspend())
		return;
	ask_host("suspend");
	count(suspends);
}

static void rebind(pid_t victim)
{
	count(outages);
	if (one_in(2)) {
		inject("clear");
		inject("fail-engine-reset");
		inject("fail-device-reset");
		expect_in_log("wedged: unbind and bind the driver");
		hang_engine();
		count(wedges);
	}
	note_statistics();
	unbind_driver();
	bind_driver();
	/* Not in the middle of the bystander's submit, whose job would get the short timeout. */
	pthread_mutex_lock(&shared->knobs);
	prepare_device();
	pthread_mutex_unlock(&shared->knobs);
	count(unbinds);
	count(outages);
}

const struct upset upsets[] = {
	{ "spoilt jobs", spoil_jobs },
	{ "an engine reset", reset_engine },
	{ "a reset of the chip", reset_chip },
	{ "an error of the link", break_link },
	{ "memory pressure", reclaim },
	{ "a new quantum", change_quantum },
	{ "a suspend", suspend },
	{ "an unbind", rebind },
};

const int upset_count = ARRAY_SIZE(upsets);
