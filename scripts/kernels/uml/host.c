// SPDX-License-Identifier: GPL-2.0
/* Corrects what the kernel asks of the host. */

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

/*
 * The kernel turns address randomisation off and runs itself again, until it finds that off. For a
 * root who has dropped capabilities the host turns it back on each time. So skip that step:
 * the kernel works with randomisation on.
 */
int __wrap_personality(unsigned long persona)
{
	errno = EPERM;
	return -1;
}

typeof(open64) __real_open64;

/*
 * The guest's memory is the only file that is opened with O_TMPFILE. The kernel would put it in
 * /dev/shm, which in a container is small and cannot hold code.
 */
int __wrap_open64(const char *path, int flags, mode_t mode)
{
	if ((flags & O_TMPFILE) == O_TMPFILE)
		return memfd_create("memory", MFD_CLOEXEC);
	return __real_open64(path, flags, mode);
}

/*
 * The guest has followed whatever links it meant to follow. Without these two, hostfs would give
 * a symbolic link's new owner or times to the file that it points at.
 */
int __wrap_chown(const char *path, uid_t user, gid_t group)
{
	return lchown(path, user, group);
}

int __wrap_utimes(const char *path, const struct timeval times[2])
{
	return lutimes(path, times);
}
