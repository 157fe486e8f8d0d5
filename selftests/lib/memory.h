/* SPDX-License-Identifier: GPL-2.0 */
/* Helpers for the tests of buffers, VMs and paging. */
#ifndef VNPU_SELFTESTS_MEMORY_H
#define VNPU_SELFTESTS_MEMORY_H

#include "vnpu.h"

/* A device address that no process has, so that it never meets what allocate() binds. */
#define FAR (1ULL << 47)

struct drm_vnpu_bind_op map_op(__u32 buffer, __u64 address, __u64 size, __u64 offset);
struct drm_vnpu_bind_op unmap_op(__u64 address, __u64 size);
struct drm_vnpu_bind_op sparse_op(__u64 address, __u64 size);
int try_op(struct client *client, struct drm_vnpu_bind_op op);
/* Makes a buffer that is private to the client's VM, and binds it at its CPU address. */
struct buffer bound_buffer(struct client *client, __u64 size, __u32 flags);

int try_create_buffer(int fd, __u64 size, __u32 flags, __u32 vm, __u32 *handle);
int try_create_vm(int fd, __u32 flags);
int try_close_handle(int fd, __u32 handle);
int try_pin(int fd, const void *pointer, __u64 size, __u32 flags, __u32 *handle);
/* An enum drm_vnpu_place. */
__u32 place_of(int fd, __u32 handle);
/* Returns whether the contents were retained, or a negative errno. */
int try_advise(int fd, __u32 handle, __u32 advice);
/* Returns the dma-buf, or a negative errno. */
int try_export(int fd, __u32 handle);
int try_import(int fd, int dma_buf, __u32 *handle);
/* Returns another driver's dma-buf. If @memory is not NULL, it gets a mapping of the contents. */
int create_udmabuf(__u64 size, void **memory);

/* Makes the first word of each page hold @seed plus the page's offset. */
void stamp(void *memory, __u64 size, __u64 seed);
bool is_stamped(const void *memory, __u64 size, __u64 seed);
bool is_filled(const void *memory, __u64 size, __u64 word);
void *map_anonymous(__u64 size);
/* Whether reading @pointer raises SIGBUS. */
bool raises_sigbus(const void *pointer);

/* Each of these runs one job on the client's context, and fails the test if the job fails. */
__u64 device_read(struct client *client, __u64 address);
void device_write(struct client *client, __u64 address, __u64 value);
void device_copy(struct client *client, __u64 dst, __u64 src, __u64 size);
void device_fill(struct client *client, __u64 dst, __u64 size, __u64 word);
/* Whether the chip sees at @address what stamp() wrote. */
bool device_sees_stamp(struct client *client, __u64 address, __u64 size, __u64 seed);

/* These try one access on a context of its own, and return an enum drm_vnpu_cause. */
__u32 cause_of_read(struct client *client, __u64 address);
__u32 cause_of_write(struct client *client, __u64 address);

/* Moves the caller into a new cgroup, and returns that cgroup's folder. */
const char *enter_cgroup(const char *name);
/* Removes what enter_cgroup() made, once its processes have exited. */
void remove_cgroup(const char *name);
void enable_swap(void);
void disable_swap(void);
/* Returns once the chip has gone to sleep. It needs lib/control.h's use_chip(). */
void await_autosuspend(void);
/* Calls every shrinker until it has no more to give. */
void shrink(void);
/* Marks an idle buffer in system memory purgeable, and has its contents thrown away. */
void purge(int fd, __u32 handle);

/* Returns a userfaultfd on which each first access to a page of @memory waits until it is closed. */
int hold_pages(void *memory, __u64 size);
/* Returns the next page that something waits for. */
void *await_held_page(int handler);
void supply_page(int handler, void *page, const void *contents);

#endif
