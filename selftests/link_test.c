// SPDX-License-Identifier: GPL-2.0
/*
 * Errors of the link: those that the chip reports, and those that come through the kernel's PCIe
 * error recovery. VNPU_LINK_ERRORS says how many the test under load has.
 */

#include <fcntl.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/work.h"

#define AER_INJECT "/dev/aer_inject"
/* Bits of the register Uncorrectable Error Status. Only the first is fatal to the link. */
#define MALFORMED_TLP (1 << 18)
#define COMPLETION_TIMEOUT (1 << 14)
#define WORKERS 3
#define BURST 4

FIXTURE(link) {
	struct client client;
};

FIXTURE_VARIANT(link) {
	bool by_bus;
};

FIXTURE_VARIANT_ADD(link, reported_by_the_chip) { false };
FIXTURE_VARIANT_ADD(link, reported_by_the_bus) { true };

FIXTURE_SETUP(link)
{
	use_chip("");
	if (variant->by_bus && !is_pci())
		SKIP(return, "only a PCI function has PCIe errors");
	if (variant->by_bus && !access("/proc/lockdep", F_OK))
		SKIP(return, "lockdep reports aer_inject's own lock once an interrupt is freed");
	if (variant->by_bus) {
		ASSERT_TRUE(!access(AER_INJECT, F_OK) || run_command("modprobe aer_inject"));
		/* What the PCI core logs of each error. */
		expect_in_log("AER");
		expect_in_log("aer_ratelimit");
		expect_in_log("PCIe Bus Error");
		expect_in_log("error status/mask");
		expect_in_log("MalfTLP");
		expect_in_log("CmpltTO");
		expect_in_log("TLP Header");
	}
	self->client = open_client();
}

FIXTURE_TEARDOWN(link) {}

static void report_to_root_port(__u32 status)
{
	struct {
		__u8 bus, device, function;
		__u32 uncorrectable, correctable, header_log[4], domain;
	} error = { .uncorrectable = status };
	int fd = open(AER_INJECT, O_WRONLY);

	MUST(sscanf(parent_path(""), "/sys/bus/pci/devices/%x:%hhx:%hhx.%hhx",
		    &error.domain, &error.bus, &error.device, &error.function) == 4);
	MUST(write(fd, &error, sizeof(error)) == sizeof(error));
	close(fd);
}

/* Makes the link fail, and returns once the chip takes work again. */
static void break_link(struct client *client, bool by_bus)
{
	__u64 errors = query_statistics(client->fd).link_errors;
	__u32 context;

	if (by_bus) {
		report_to_root_port(errors % 2 ? COMPLETION_TIMEOUT : MALFORMED_TLP);
		MUST(eventually(query_statistics(client->fd).link_errors > errors));
	} else {
		context = copy_context(client);
		inject("link-error pid=%d", getpid());
		MUST(!context_works(client, context));
		MUST(query_context(client->fd, context).cause == DRM_VNPU_CAUSE_LINK_ERROR);
	}
	MUST(context_works(client, copy_context(client)));
	MUST(query_statistics(client->fd).link_errors == errors + 1);
}

TEST_F(link, the_running_job_fails_and_the_waiting_one_runs_afterwards)
{
	struct client *client = &self->client;
	struct buffer local = bound_buffer(client, MIB, DRM_VNPU_BUFFER_LOCAL);
	struct held running, waiting;

	stamp(local.cpu, MIB, 3);
	set_knob("quantum_us", ENDLESS_QUANTUM_US);
	running = hold_engine(client, client->context);
	waiting = submit_held(client, compute_context(client, DRM_VNPU_PRIORITY_LOW));
	break_link(client, variant->by_bus);

	EXPECT_EQ(-EIO, await_fence(running.fence));
	EXPECT_EQ(DRM_VNPU_CAUSE_LINK_ERROR, query_context(client->fd, running.context).cause);
	EXPECT_EQ(DRM_VNPU_CONTEXT_INNOCENT, query_context(client->fd, running.context).state);
	EXPECT_EQ(1, release(waiting));
	EXPECT_TRUE(is_stamped(local.cpu, MIB, 3));
	await_autosuspend();
	EXPECT_TRUE(context_works(client, waiting.context));
}

/* What the workers of the test under load share with it. */
struct load {
	__u64 done;
	__u64 succeeded[WORKERS];
	__u64 failed;
};

/* Adds to a tally in bursts. Each fence must signal, and a burst that succeeds must be right. */
static __noreturn void work(struct load *load, int index)
{
	struct client client = open_client();
	struct tally tally = create_tally(&client, 4096);
	struct commands list = {};
	struct drm_vnpu_job job;
	__u32 times = 0;

	/* One of them has its sums in local memory, which the CPU cannot reach during a reset. */
	if (index == 0)
		tally.sums = bound_buffer(&client, 4 * tally.length, DRM_VNPU_BUFFER_LOCAL).cpu;
	cmd_delay(&list, MS);
	cmd_tally(&list, tally);
	cmd_delay(&list, MS);
	job = make_job(&client, client.context, &list);
	while (!peek(&load->done)) {
		struct drm_vnpu_sync syncs[BURST];
		struct drm_vnpu_job jobs[BURST];
		bool is_sound = true;

		for (int i = 0; i < BURST; i++) {
			syncs[i] = (struct drm_vnpu_sync){ DRM_VNPU_SYNC_FILE, DRM_VNPU_SYNC_SIGNAL };
			jobs[i] = job;
			jobs[i].syncs = ARRAY_OF(&syncs[i], 1);
		}
		MUST(try_submit(client.fd, jobs, BURST) == 0);
		for (int i = 0; i < BURST; i++) {
			int status = await_fence(syncs[i].handle);

			MUST(status == (is_sound ? 1 : -ECANCELED) || (is_sound && status == -EIO));
			is_sound = status == 1;
			close(syncs[i].handle);
		}
		if (is_sound) {
			MUST(tally_is(tally, times += BURST));
			__atomic_fetch_add(&load->succeeded[index], 1, __ATOMIC_RELEASE);
			continue;
		}
		MUST(query_context(client.fd, job.context).cause == DRM_VNPU_CAUSE_LINK_ERROR);
		__atomic_fetch_add(&load->failed, 1, __ATOMIC_RELAXED);
		MUST(try_destroy_context(client.fd, job.context) == 0);
		job.context = compute_context(&client, DRM_VNPU_PRIORITY_NORMAL);
		memset(tally.sums, 0, 4 * tally.length);
		times = 0;
	}
	_exit(0);
}

TEST_F_TIMEOUT(link, under_load_no_fence_is_lost_and_no_job_succeeds_wrongly, 3600)
{
	struct load *load = allocate(&self->client, sizeof(*load));
	int errors = setting("VNPU_LINK_ERRORS", 8);
	__u64 bursts = 0;
	pid_t workers[WORKERS];

	for (int i = 0; i < WORKERS; i++) {
		workers[i] = spawn();
		if (!workers[i])
			work(load, i);
	}
	for (int error = 0; error < errors; error++) {
		for (int i = 0; i < WORKERS; i++) {
			__u64 before = peek(&load->succeeded[i]);

			ASSERT_TRUE(eventually(peek(&load->succeeded[i]) > before));
		}
		break_link(&self->client, variant->by_bus);
	}
	load->done = 1;
	for (int i = 0; i < WORKERS; i++) {
		EXPECT_EQ(0, reap(workers[i]));
		bursts += load->succeeded[i];
	}
	TH_LOG("%d errors: %llu bursts were right, and %llu failed", errors, bursts, load->failed);
}

CONTROL_TEST_MAIN
