// SPDX-License-Identifier: GPL-2.0
/* Passes descriptors between processes. */

#include <string.h>
#include <unistd.h>
#include <sys/socket.h>

#include "stress.h"

union envelope {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

void open_mailbox(int in, int out)
{
	int ends[2];

	MUST(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends) == 0);
	MUST(dup2(ends[0], in) == in && dup2(ends[1], out) == out);
	close(ends[0]);
	close(ends[1]);
}

void send_descriptor(int mailbox, int fd)
{
	union envelope envelope = { { CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_control = &envelope, .msg_controllen = sizeof(envelope) };

	memcpy(CMSG_DATA(&envelope.header), &fd, sizeof(fd));
	/* If the mailbox is full, there is enough in it. */
	sendmsg(mailbox, &message, 0);
}

int receive_descriptor(int mailbox)
{
	union envelope envelope;
	struct msghdr message = { .msg_control = &envelope, .msg_controllen = sizeof(envelope) };
	int fd = -1;

	if (recvmsg(mailbox, &message, MSG_CMSG_CLOEXEC) == 0 && message.msg_controllen)
		memcpy(&fd, CMSG_DATA(&envelope.header), sizeof(fd));
	return fd;
}
