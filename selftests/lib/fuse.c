// SPDX-License-Identifier: GPL-2.0
/* A FUSE server with one file, which speaks to /dev/fuse itself. */

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <linux/fuse.h>

#include "fuse.h"

#define MOUNT_POINT "/dev/shm"
#define FILE_NODE 2
#define VALID_SECONDS 1000

static void reply(int fuse, __u64 unique, int error, void *body, size_t size)
{
	struct fuse_out_header header = { sizeof(header) + size, error, unique };
	struct iovec parts[] = { { &header, sizeof(header) }, { body, size } };

	MUST(writev(fuse, parts, 2) == header.len);
}

static void answer(int fuse, struct fuse_in_header *request, int socket, __u64 word)
{
	struct fuse_init_out init = { FUSE_KERNEL_VERSION, FUSE_KERNEL_MINOR_VERSION };
	struct fuse_entry_out entry = {
		.nodeid = FILE_NODE,
		.entry_valid = VALID_SECONDS,
		.attr_valid = VALID_SECONDS,
		.attr = { .ino = FILE_NODE, .size = PAGE, .mode = S_IFREG | 0444, .nlink = 1 },
	};
	__u64 page[PAGE / sizeof(word)] = { word };
	struct fuse_open_out opened = {};
	char byte = 0;

	switch (request->opcode) {
	case FUSE_INIT:
		reply(fuse, request->unique, 0, &init, sizeof(init));
		break;
	case FUSE_LOOKUP:
		reply(fuse, request->unique, 0, &entry, sizeof(entry));
		break;
	case FUSE_OPEN:
		reply(fuse, request->unique, 0, &opened, sizeof(opened));
		break;
	case FUSE_FLUSH:
	case FUSE_RELEASE:
		reply(fuse, request->unique, 0, NULL, 0);
		break;
	case FUSE_READ:
		MUST(write(socket, &byte, 1) == 1 && read(socket, &byte, 1) == 1);
		reply(fuse, request->unique, 0, page, sizeof(page));
		break;
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
	case FUSE_INTERRUPT:
		break;
	default:
		reply(fuse, request->unique, -EOPNOTSUPP, NULL, 0);
	}
}

struct slow_file map_slow_file(__u64 word)
{
	int fuse = open("/dev/fuse", O_RDWR), sockets[2], file;
	char options[80];
	void *page;

	MUST(fuse >= 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
	MUST(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0", fuse);
	MUST(mount("slow", MOUNT_POINT, "fuse", 0, options) == 0);
	if (!spawn()) {
		static __u64 request[2 * FUSE_MIN_READ_BUFFER / sizeof(__u64)];

		while (read(fuse, request, sizeof(request)) > 0)
			answer(fuse, (void *)request, sockets[1], word);
		_exit(0);
	}
	close(fuse);

	file = open(MOUNT_POINT "/file", O_RDONLY);
	page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0);
	MUST(page != MAP_FAILED && close(file) == 0);
	return (struct slow_file){ page, sockets[0] };
}
