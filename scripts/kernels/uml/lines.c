// SPDX-License-Identifier: GPL-2.0
/* Makes the serial lines fit to carry bulk data, and the console to carry priorities. */

#include <stdbool.h>
#include <string.h>
#include <unistd.h>
#include <linux/types.h>
#include <os.h>
#include <../../drivers/chan_user.h>

struct chan;

/*
 * A line whose reader falls behind gives up its interrupt here, and never takes it again. It can
 * keep it: the handler stops reading anyway once the terminal's buffer is full.
 */
void __wrap_deactivate_chan(struct chan *chan, int irq)
{
}

/* What has been read from a line and not yet taken. Only that line's handler uses it. */
static struct pending {
	__u8 bytes[4096];
	int next, end;
} pending[64];

typeof(generic_read) __real_generic_read;

/*
 * The kernel asks the host for each byte by itself. The handler calls this until there are no
 * more, or else sets a timer to go on, so no byte is left behind here.
 */
int __wrap_generic_read(int fd, __u8 *byte, void *unused)
{
	struct pending *line;

	if (fd >= ARRAY_SIZE(pending))
		return __real_generic_read(fd, byte, unused);
	line = &pending[fd];
	if (line->next == line->end) {
		int count = read(fd, line->bytes, sizeof(line->bytes));

		/* The kernel's own function says why there is nothing. */
		if (count <= 0)
			return __real_generic_read(fd, byte, unused);
		line->next = 0;
		line->end = count;
	}
	*byte = line->bytes[line->next++];
	return 1;
}

bool __real_parameqn(const char *word, const char *name, size_t length);

/* The console driver takes each argument that starts with "con", and so console_msg_format= too. */
bool __wrap_parameqn(const char *word, const char *name, size_t length)
{
	if (!strcmp(name, "con") && !strncmp(word, "console_", strlen("console_")))
		return false;
	return __real_parameqn(word, name, length);
}
