// SPDX-License-Identifier: GPL-2.0
/*
 * Lets a process have more pages than the host allows it mappings.
 *
 * A guest process runs in a host process, its stub, where each scattered page takes a mapping. At
 * vm.max_map_count the host refuses the next. The kernel would not notice, and would drop the rest
 * of that batch of changes. But the mappings are only a TLB, so this empties it, and faults.c maps
 * the pages again as they are touched. A read of a page that is only PROT_WRITE then fails, as it
 * does here for any that was not written first.
 */

#include <stdbool.h>
#include <as-layout.h>
#include <os.h>
#include <skas.h>
#include <smp.h>
#include <stub-data.h>

#include "stubs.h"

/* Nothing preempts a task, so it stays on its processor from setting these to their use. */

/* A batch has failed during this sync. */
static bool must_empty[CONFIG_NR_CPUS];
/* The last batch has failed, so the program was not resumed. */
static bool has_not_run[CONFIG_NR_CPUS];

typeof(current_mm_sync) __real_current_mm_sync;
typeof(handle_syscall) __real_handle_syscall;

/* Whether the stub's last batch has failed. This tells of each failure once. */
static bool has_failed(struct mm_id *stub)
{
	struct stub_data *shared = (struct stub_data *)stub->stack;
	bool failed = shared->err < 0;

	shared->err = 0;
	return failed;
}

/* Makes the stub unmap everything before it runs again, in place of its other changes. */
static void empty(struct mm_id *stub)
{
	stub->syscall_data_len = 0;
	stub->syscall_fd_num = 0;
	unmap(stub, 0, STUB_START);
}

/*
 * Only the call for a batch that has filled up during a sync comes here. The one that resumes the
 * program is in the function's own file, and check_last_batch() sees its failure.
 */
void __wrap_wait_stub_done_seccomp(struct mm_id *stub, int running, int wait_sigsys)
{
	__real_wait_stub_done_seccomp(stub, running, wait_sigsys);
	must_empty[uml_curr_cpu()] |= has_failed(stub);
}

void __wrap_current_mm_sync(void)
{
	__real_current_mm_sync();
	if (must_empty[uml_curr_cpu()])
		empty(current_mm_id());
	must_empty[uml_curr_cpu()] = false;
}

void check_last_batch(struct mm_id *stub)
{
	has_not_run[uml_curr_cpu()] = has_failed(stub);
	if (has_not_run[uml_curr_cpu()])
		empty(stub);
}

/* A stub whose last batch fails stops with SIGSYS, though the program has made no call. */
void __wrap_handle_syscall(struct uml_pt_regs *regs)
{
	if (!has_not_run[uml_curr_cpu()])
		__real_handle_syscall(regs);
}
