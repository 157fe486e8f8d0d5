// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros that deal with the current task. */

#include <linux/cred.h>
#include <linux/mutex.h>
#include <linux/sched/signal.h>
#include <linux/user_namespace.h>

int accel_shim_mutex_lock_unless_killed(struct mutex *lock)
{
	return mutex_lock_killable(lock);
}

bool accel_shim_current_is_killed(void)
{
	return fatal_signal_pending(current);
}

uid_t accel_shim_current_outermost_uid(void)
{
	struct user_namespace *ns = current_user_ns();
	kuid_t uid = current_uid();

	/* Containers that root has made hold users of their own, who do not share root's limits. */
	for (; ns->parent && !uid_eq(ns->owner, GLOBAL_ROOT_UID); ns = ns->parent)
		uid = ns->owner;
	return __kuid_val(uid);
}
