/* SPDX-License-Identifier: GPL-2.0 */
#ifndef VNPU_UML_STUBS_H
#define VNPU_UML_STUBS_H

/*
 * Returns once no stub can run on with the mappings from before the call. It waits only for the
 * stubs, never for another processor, so the caller may hold any lock.
 */
void stop_stubs(void);

struct mm_id;

/* To be called in the turnstile whenever a stub has been resumed, and has stopped again. */
void check_last_batch(struct mm_id *stub);

/* The kernel declares its function in a private header. */
void __real_wait_stub_done_seccomp(struct mm_id *stub, int running, int wait_sigsys);

#endif
