/* SPDX-License-Identifier: GPL-2.0 */
/* A file whose contents arrive only when the test says so. */
#ifndef VNPU_SELFTESTS_FUSE_H
#define VNPU_SELFTESTS_FUSE_H

#include "system.h"

struct slow_file {
	/* A mapping of its one page, which has not been read. */
	void *page;
	/* A byte comes from here when the page is asked for, and one written back releases it. */
	int socket;
};

/* Serves the file by FUSE, in a mount namespace of the caller's own. Its first word is @word. */
struct slow_file map_slow_file(__u64 word);

#endif
