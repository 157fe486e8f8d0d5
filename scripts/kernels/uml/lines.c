// SPDX-License-Identifier: GPL-2.0
/* Makes the serial lines fit to carry bulk data, and the console to carry priorities. */

#include <linux/moduleparam.h>
#include <linux/sizes.h>
#include <linux/tty_flip.h>
#include <os.h>

#include "chan_user.h"
#include "line.h"

typeof(line_open) __real_line_open;
typeof(generic_read) __real_generic_read;
typeof(parameqn) __real_parameqn;

/*
 * A throttled line gives up its interrupt and never takes it again, and an unthrottled or full one
 * is read outside its interrupt, with no lock. So lines take in all that comes. The launcher sends
 * little that the guest has not asked for, and never this much.
 */
int __wrap_line_open(struct tty_struct *tty, struct file *file)
{
	tty_buffer_set_limit(tty->port, SZ_256M);
	return __real_line_open(tty, file);
}

void __wrap_line_throttle(struct tty_struct *tty)
{
}

void __wrap_line_unthrottle(struct tty_struct *tty)
{
}

/* For each descriptor, what its interrupt handler has read and not yet taken. */
static struct pending {
	u8 bytes[4096];
	int next, end;
} pending[64];

/*
 * The kernel asks the host for each byte by itself. The handler calls this until there are no
 * more, so no byte is left behind here.
 */
int __wrap_generic_read(int fd, u8 *byte, void *unused)
{
	struct pending *line;

	if (fd >= ARRAY_SIZE(pending))
		return __real_generic_read(fd, byte, unused);
	line = &pending[fd];
	if (line->next >= line->end) {
		int count = os_read_file(fd, line->bytes, sizeof(line->bytes));

		/* The kernel's own function says why there is nothing. */
		if (count <= 0)
			return __real_generic_read(fd, byte, unused);
		line->next = 0;
		line->end = count;
	}
	*byte = line->bytes[line->next++];
	return 1;
}

/* The console driver takes each argument that starts with "con", and so console_msg_format= too. */
bool __wrap_parameqn(const char *word, const char *name, size_t length)
{
	if (!strcmp(name, "con") && str_has_prefix(word, "console_"))
		return false;
	return __real_parameqn(word, name, length);
}
