// SPDX-License-Identifier: GPL-2.0
/* The inline functions and macros that the soft bus calls, as functions that Rust can link to. */

#include <asm/cpufeature.h>
#include <asm/fpu/api.h>
#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/hrtimer.h>
#include <linux/mm.h>
#include <linux/sched.h>
#include <linux/spinlock.h>
#include <linux/uaccess.h>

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

#ifdef CONFIG_UML
/* User-Mode Linux copies its features from the host, which hides those whose state it cannot save. */
#define cpu_has_xfeatures(...) true
#endif

bool accel_shim_cpu_has_avx2_and_fma(void)
{
	return boot_cpu_has(X86_FEATURE_AVX2) && boot_cpu_has(X86_FEATURE_FMA) &&
	       cpu_has_xfeatures(XFEATURE_MASK_SSE | XFEATURE_MASK_YMM, NULL);
}

/* All the parts of it that rust/math uses. */
bool accel_shim_cpu_has_avx512(void)
{
	return boot_cpu_has(X86_FEATURE_AVX512F) && boot_cpu_has(X86_FEATURE_AVX512BW) &&
	       boot_cpu_has(X86_FEATURE_AVX512DQ) && boot_cpu_has(X86_FEATURE_AVX512VL) &&
	       boot_cpu_has(X86_FEATURE_AVX512_VNNI) &&
	       cpu_has_xfeatures(XFEATURE_MASK_AVX512, NULL);
}

void accel_shim_kernel_fpu_begin(void)
{
	kernel_fpu_begin();
}

void accel_shim_kernel_fpu_end(void)
{
	kernel_fpu_end();
}

/* NULL for a page that the kernel has taken out of its own map, as memfd_secret() does. */
void *accel_shim_reachable_page_address(struct page *page)
{
	void *address = page_address(page);
	u8 byte;

	return copy_from_kernel_nofault(&byte, address, sizeof(byte)) ? NULL : address;
}

/*
 * dma_buf_begin_cpu_access() without its wait for the buffer's implicit fences, which an importer
 * that synchronises explicitly must not make. Pair it with dma_buf_end_cpu_access().
 */
int accel_shim_dma_buf_begin_cpu_access_explicit(struct dma_buf *dmabuf,
						 enum dma_data_direction direction)
{
	might_lock(&dmabuf->resv->lock.base);
	return dmabuf->ops->begin_cpu_access ? dmabuf->ops->begin_cpu_access(dmabuf, direction) : 0;
}
