// SPDX-License-Identifier: GPL-2.0
/*
 * Masks interrupts between processors without asking the host. They are signals, and the kernel
 * blocks and unblocks them at each change of its interrupt flag, which takes half of a busy guest's
 * time. Here one that comes at the wrong moment is noted, and sent again when interrupts are on.
 */

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <os.h>
#include <smp.h>

/* As the kernel's os-Linux/internal.h has it. */
#define IPI_SIGNAL SIGRTMIN

typeof(sigaction) __real_sigaction;
typeof(os_local_ipi_enable) __real_os_local_ipi_enable, __real_os_local_ipi_disable;
typeof(os_idle_sleep) __real_os_idle_sleep;

static void (*kernels_handler)(int signal, siginfo_t *info, void *context);
/* A bit for each vector that this processor has put off. */
static __thread atomic_uint deferred;

static void handle_or_defer(int signal, siginfo_t *info, void *context)
{
	if (um_get_signals())
		kernels_handler(signal, info, context);
	else
		deferred |= 1U << info->si_value.sival_int;
}

int __wrap_sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	struct sigaction ours;

	if (signal != IPI_SIGNAL || !action)
		return __real_sigaction(signal, action, old);
	ours = *action;
	kernels_handler = action->sa_sigaction;
	ours.sa_sigaction = handle_or_defer;
	return __real_sigaction(signal, &ours, old);
}

void __wrap_os_local_ipi_disable(void)
{
}

void __wrap_os_local_ipi_enable(void)
{
	static __thread bool is_unblocked;

	/* A further processor starts with the signal blocked. */
	if (!is_unblocked) {
		is_unblocked = true;
		__real_os_local_ipi_enable();
	}
	if (!deferred)
		return;
	for (unsigned int vectors = atomic_exchange(&deferred, 0); vectors; vectors &= vectors - 1)
		os_send_ipi(uml_curr_cpu(), __builtin_ctz(vectors));
}

/* The sleep ends when a signal is pending, so for its length the signal is really blocked. */
void __wrap_os_idle_sleep(void)
{
	__real_os_local_ipi_disable();
	if (!deferred)
		__real_os_idle_sleep();
	__real_os_local_ipi_enable();
}
