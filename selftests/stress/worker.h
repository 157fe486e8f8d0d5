/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a worker knows, and the steps that it can take.
 *
 * The threads and processes of a family share their files and their tables of handles, with no
 * lock. So any handle may be stale or somebody else's by the time it is used, and any call may fail.
 */
#ifndef VNPU_SELFTESTS_WORKER_H
#define VNPU_SELFTESTS_WORKER_H

#include "stress.h"

/*
 * Addresses, the same for the CPU and the chip. They are far from the program's own memory, and
 * stay so when one half is spoilt, since a job in an SVA VM can write wherever the process can.
 */
/* A file's programs and a ring of them, bound in each of its VMs. */
#define SCRIPT 0x200080000000ULL
#define PROGRAMS 64
#define PROGRAM_SIZE 512
#define RING (SCRIPT + PROGRAMS * PROGRAM_SIZE)
/* The end of the same buffer, where most programs keep their data. */
#define HOME (RING + PAGE)
#define HOME_SIZE (4 * PAGE)
#define SCRIPT_SIZE (HOME + HOME_SIZE - SCRIPT)
/* Where things are bound, mapped, pinned and unmapped at random. */
#define ARENA 0x2000b3000000ULL
#define ARENA_SIZE (4 * MIB)
#define DOORBELLS 0x2000d5000000ULL
/* Where each thread builds its arguments. */
#define SCRATCH 0x2000e9000000ULL

#define FILES 2
#define CONTEXTS 6
/* A worker keeps each kind of descriptor in this many places, from the number below on. */
#define PLACES 4

enum {
	FD_FILES = 800,
	FD_SYNC_FILES = 810,
	FD_DMA_BUFS = 820,
	FD_EVENTFDS = 830,
	FD_SYNCOBJS = 840,
};

#define any_descriptor(kind) ((kind) + (int)below(PLACES))

struct known_vm {
	__u32 handle, flags;
	/* Where the script is: at SCRIPT, unless the chip has no MMU. */
	__u64 script;
};

struct known_buffer {
	__u32 handle, vm;
	__u64 size, mmap_offset;
};

struct known_context {
	__u32 handle;
	struct known_vm vm;
	bool is_user_queue;
	__u64 seqno;
};

struct known_syncobj {
	__u32 handle;
	__u64 point;
};

struct file {
	int fd;
	bool has_mmu;
	/* It is shut out, or its device is wedged or gone. */
	bool is_useless;
	__u32 script;
	__u32 program_sizes[PROGRAMS];
	struct known_vm vms[3];
	struct known_buffer buffers[12];
	struct known_context contexts[CONTEXTS];
	struct known_syncobj syncobjs[4];
};

/* call.c */

void start_calls(int thread);
/* Forgets the arguments of the last step. */
void clear_scratch(void);
/* Zeroed room for arguments. Whatever is here may be spoilt by attempt(). */
void *scratch(size_t size);
#define argument(type, ...) ({					\
	struct type *__argument = scratch(sizeof(*__argument));	\
								\
	*__argument = (struct type){ __VA_ARGS__ };		\
	__argument;						\
})
/* Makes and counts an ioctl. Returns 0 or a negative errno. */
int call(struct file *file, unsigned long request, void *args);
/* As call(), but at times a word in the scratch is spoilt first, or an allocation fails. */
int attempt(struct file *file, unsigned long request, void *args);
/* Moves a new descriptor to one of the places of its @kind. */
void keep_descriptor(int kind, int fd);
/* A time soon, or one that has passed. */
__s64 any_deadline(void);

/* memory_steps.c */

struct range {
	__u64 start, size;
};

struct range any_range(void);
/* Access memory that may be unmapped or purged. */
void try_store(__u64 address, __u64 value);
__u64 try_load(__u64 address);
void catch_faults(void);
void renew_vm(struct file *file, struct known_vm *vm);

void step_create_buffer(struct file *file);
void step_pin(struct file *file);
void step_query_buffer(struct file *file);
void step_advise(struct file *file);
void step_export(struct file *file);
void step_import(struct file *file);
void step_create_vm(struct file *file);
void step_bind(struct file *file);
void step_map(struct file *file);
void step_change_mapping(struct file *file);
void step_touch(struct file *file);

/* sync_steps.c */

/* Makes a few syncs. Those of a job with no fence signal only eventfds, as a rule. */
struct drm_vnpu_array any_syncs(struct file *file, bool has_fence);
/* Takes the sync_files that a successful ioctl has put in @syncs. */
void keep_fences(const struct drm_vnpu_sync *syncs, __u32 count);
void renew_syncobj(struct file *file, struct known_syncobj *syncobj);

void step_create_syncobj(struct file *file);
void step_use_syncobj(struct file *file);
void step_share_syncobj(struct file *file);
void step_use_dma_buf(struct file *file);
void step_mail(struct file *file);

/* job_steps.c */

void write_script(struct file *file);

void step_query(struct file *file);
void step_create_context(struct file *file);
void step_query_context(struct file *file);
void step_query_site(struct file *file);
void step_submit(struct file *file);
void step_wait(struct file *file);
void step_launch(struct file *file);

#endif
