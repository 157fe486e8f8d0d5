// SPDX-License-Identifier: GPL-2.0
/* Knows which stubs are running, so as to stop them for shootdown.c. */

#include <sched.h>
#include <stdatomic.h>
#include <kern_util.h>
#include <os.h>
#include <smp.h>
#include <stub-data.h>

#include "stubs.h"

/* The stub that a processor is running, or is about to. */
static struct visit {
	/* Odd for as long as the other fields hold. */
	atomic_uint count;
	int pid;
	struct stub_data *shared;
} visits[CONFIG_NR_CPUS];

typeof(enter_turnstile) __real_enter_turnstile, __real_exit_turnstile;
typeof(fatal_sigsegv) __real_fatal_sigsegv;

/* A task stays on its processor from here to the exit, and updates the stub's mappings after this. */
void __wrap_enter_turnstile(struct mm_id *stub)
{
	struct visit *visit;

	__real_enter_turnstile(stub);
	visit = &visits[uml_curr_cpu()];
	visit->pid = stub->pid;
	visit->shared = (struct stub_data *)stub->stack;
	visit->count++;
}

void __wrap_exit_turnstile(struct mm_id *stub)
{
	check_last_batch(stub);
	visits[uml_curr_cpu()].count++;
	__real_exit_turnstile(stub);
}

/* A task whose stub has died ends here, and never comes to the exit. */
void __wrap_fatal_sigsegv(void)
{
	struct visit *visit = &visits[uml_curr_cpu()];

	visit->count += visit->count % 2;
	__real_fatal_sigsegv();
}

void stop_stubs(void)
{
	atomic_thread_fence(memory_order_seq_cst);
	for (struct visit *visit = visits; visit < visits + uml_ncpus; visit++) {
		unsigned int count = visit->count;

		if (count % 2 == 0)
			continue;
		/* A stub that is yet to be resumed takes the signal before its first instruction. */
		os_alarm_process(visit->pid);
		while (visit->count == count && visit->shared->futex == FUTEX_IN_CHILD)
			sched_yield();
	}
}
