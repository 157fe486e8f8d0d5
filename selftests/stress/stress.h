/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the processes of a stress run share.
 *
 * The supervisor (stress_test.c) is root. It keeps some families of unprivileged workers alive
 * (worker.c) and one bystander (bystander.c), and upsets the device under them (upsets.c).
 */
#ifndef VNPU_SELFTESTS_STRESS_H
#define VNPU_SELFTESTS_STRESS_H

#include <pthread.h>

#include "../lib/control.h"
#include "../lib/memory.h"
#include "../lib/work.h"

/* Descriptors that survive an exec, above all that a worker opens and closes. */
enum {
	FD_SHARED = 900,
	/* Workers send the supervisor fences, which must signal. */
	FD_FENCES_IN,
	FD_FENCES_OUT,
	/* Workers send each other what they have exported. */
	FD_MAIL_IN,
	FD_MAIL_OUT,
};

#define CGROUP_NAME "vnpu_stress"
/* The engine time of a worker's job. Some never end, and must not hold the others up for long. */
#define SHORT_TIMEOUT_MS 100
/* Only the bystander's memory holds this. */
#define SECRET 0x5ec2e75ec2e75ec2ULL
/* The most bytes of the module's code that coverage is kept for. */
#define MAX_TEXT (16 * MIB)

struct shared {
	__u64 ioctls;
	/* By the ioctl's number. */
	__u64 taken[256], refused[256];
	/* What the workers have done besides. A starved ioctl has had an allocation fail. */
	__u64 forks, execs, opens, mappings, launches, starved;
	/* The fences seen to signal, and the bystander's results seen to be right. */
	__u64 fences, checks;
	__u64 kills, suspends, unbinds, wedges, reclaims;
	/* Held from a change of the timeouts until they are put back. */
	pthread_mutex_t knobs;
	/* Odd while the device may be wedged or gone. */
	__u64 outages;
	bool bystander_must_leave;
	/* Where the module's code is, or zero if no coverage is wanted. */
	__u64 text;
	bool covered[MAX_TEXT];
};

extern struct shared *shared;

#define count(counter) __atomic_add_fetch(&shared->counter, 1, __ATOMIC_SEQ_CST)

/* random.c: one stream for each thread. */

void seed_random(__u64 seed);
__u64 random_word(void);
#define below(limit) (random_word() % (limit))
#define one_in(times) (below(times) == 0)
#define any_of(array) (&(array)[below(ARRAY_SIZE(array))])
#define pick(...) ({ const __u64 __among[] = { __VA_ARGS__ }; *any_of(__among); })

/* mail.c. Neither call blocks. */

void open_mailbox(int in, int out);
void send_descriptor(int mailbox, int fd);
/* Returns -1 if there is none. */
int receive_descriptor(int mailbox);

/* coverage.c. These do nothing unless $VNPU_COVERAGE names a file. */

void locate_module(void);
void start_coverage(void);
void collect_coverage(void);
void save_coverage(void);

/* worker.c */

/* Makes the caller an unprivileged worker, which goes on until it is killed. */
__noreturn void found_family(__u64 seed);
/* What a worker's exec leads to. */
__noreturn void resume_family(__u64 seed);

/* bystander.c */

__noreturn void stand_by(void);

/* upsets.c */

struct upset {
	const char *name;
	/* @victim leads a family. */
	void (*cause)(pid_t victim);
};

extern const struct upset upsets[];
extern const int upset_count;

/* Sets a newly bound device up for the workers. */
void prepare_device(void);
/* Adds the statistics of a binding that is about to end to @totals. */
void note_statistics(void);
extern struct drm_vnpu_statistics totals;

#endif
