// SPDX-License-Identifier: GPL-2.0
/* Makes the way into the kernel and back cheaper. */

#include <os.h>
#include <smp.h>

typeof(os_local_ipi_enable) __real_os_local_ipi_enable, __real_os_local_ipi_disable;

/*
 * Each change of the interrupt flag calls one of these, and each is a system call on the host. A
 * single processor gets no interrupts from others, so it need not mask them.
 */
void __wrap_os_local_ipi_enable(void)
{
	if (uml_ncpus > 1)
		__real_os_local_ipi_enable();
}

void __wrap_os_local_ipi_disable(void)
{
	if (uml_ncpus > 1)
		__real_os_local_ipi_disable();
}
