// SPDX-License-Identifier: GPL-2.0
/*
 * Gives programs no vDSO. This one only makes system calls, and it lacks getcpu(), which some
 * libraries take for granted in any vDSO of x86-64. Rust's rustix, for one, panics.
 */

#include <linux/elf.h>

int __wrap_arch_setup_additional_pages(struct linux_binprm *program, int uses_interpreter)
{
	/* A new program is told that the vDSO is here. */
	um_vdso_addr = 0;
	return 0;
}
