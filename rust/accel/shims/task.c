// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros that deal with fatal signals. */

#include <linux/mutex.h>
#include <linux/sched/signal.h>

int accel_shim_mutex_lock_unless_killed(struct mutex *lock)
{
	return mutex_lock_killable(lock);
}

bool accel_shim_current_is_killed(void)
{
	return fatal_signal_pending(current);
}
