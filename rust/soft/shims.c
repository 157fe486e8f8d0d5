// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros behind thread.rs and rwlock.rs, and for code that uses the FPU. */

#include <asm/cpufeature.h>
#include <asm/fpu/api.h>
#include <linux/hrtimer.h>
#include <linux/sched.h>
#include <linux/spinlock.h>

void accel_shim_set_current_idle(void)
{
	set_current_state(TASK_IDLE);
}

void accel_shim_set_current_running(void)
{
	__set_current_state(TASK_RUNNING);
}

void accel_shim_schedule_until(ktime_t deadline)
{
	schedule_hrtimeout(&deadline, HRTIMER_MODE_ABS);
}

void accel_shim_cond_resched(void)
{
	cond_resched();
}

void accel_shim_rwlock_init(rwlock_t *lock)
{
	rwlock_init(lock);
}

void accel_shim_read_lock(rwlock_t *lock)
{
	read_lock(lock);
}

void accel_shim_read_unlock(rwlock_t *lock)
{
	read_unlock(lock);
}

void accel_shim_write_lock(rwlock_t *lock)
{
	write_lock(lock);
}

void accel_shim_write_unlock(rwlock_t *lock)
{
	write_unlock(lock);
}

bool accel_shim_cpu_has_avx2_and_fma(void)
{
	return boot_cpu_has(X86_FEATURE_AVX2) && boot_cpu_has(X86_FEATURE_FMA) &&
	       cpu_has_xfeatures(XFEATURE_MASK_SSE | XFEATURE_MASK_YMM, NULL);
}

void accel_shim_kernel_fpu_begin(void)
{
	kernel_fpu_begin();
}
