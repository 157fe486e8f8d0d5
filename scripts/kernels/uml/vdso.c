// SPDX-License-Identifier: GPL-2.0
/*
 * Gives programs no vDSO. This one only makes system calls, and it lacks getcpu(), which some
 * libraries take for granted in any vDSO of x86-64. Rust's rustix, for one, panics.
 */

/* What a new program is told of its place. */
extern unsigned long um_vdso_addr;

int __wrap_arch_setup_additional_pages(void *program, int uses_interpreter)
{
	um_vdso_addr = 0;
	return 0;
}
