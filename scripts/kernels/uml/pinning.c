// SPDX-License-Identifier: GPL-2.0
/* Keeps each processor on the same host core as the process that it runs. */

#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <os.h>
#include <skas.h>
#include <sysdep/mcontext.h>

/* How long a processor stays on one of the host's before the host may move it. */
#define STAY_NS 100000000

/* The host's processors that the guest may use. */
static cpu_set_t allowed;

/* The C library's functions for affinity are hidden by the kernel's, which have their names. */
static void __attribute__((constructor)) find_allowed(void)
{
	syscall(SYS_sched_getaffinity, 0, sizeof(allowed), &allowed);
}

/* Only speed depends on this, so a failure is ignored. */
static void pin(int pid, int host_cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(host_cpu, &only);
	syscall(SYS_sched_setaffinity, pid, sizeof(only), &only);
}

typeof(set_stub_state) __real_set_stub_state;

/*
 * This is called just before a process's stub is resumed. A processor and the stub then take turns,
 * and left alone the host would wake each on an idle core, which makes a system call five times
 * dearer. So both are pinned to one core. Now and then the processor is let go for one turn, and
 * stays where the host wakes it, so that guests which share a core come apart.
 */
int __wrap_set_stub_state(struct uml_pt_regs *regs, struct stub_data *data, int single_stepping)
{
	static __thread long long stay_until;
	static __thread int host_cpu = -1;
	/* Where some recent stubs are pinned. */
	static struct { int pid, host_cpu; } stubs[64];
	int pid = current_mm_id()->pid, slot = pid % ARRAY_SIZE(stubs);

	if (host_cpu < 0) {
		host_cpu = sched_getcpu();
		pin(0, host_cpu);
		stay_until = os_nsecs() + STAY_NS;
	}
	if (stubs[slot].pid != pid || stubs[slot].host_cpu != host_cpu) {
		pin(pid, host_cpu);
		stubs[slot].pid = pid;
		stubs[slot].host_cpu = host_cpu;
	}
	if (os_nsecs() > stay_until) {
		syscall(SYS_sched_setaffinity, 0, sizeof(allowed), &allowed);
		host_cpu = -1;
	}
	return __real_set_stub_state(regs, data, single_stepping);
}
