/* SPDX-License-Identifier: MIT */
/*
 * libvnpu, the user-mode driver of vnpu. Build with `pkg-config --cflags --libs vnpu`.
 *
 * A device makes VMs. A VM holds buffers and command lists, and has queues that run the lists. Each
 * submission gives an event. An object keeps alive what it was made from, so objects can be released
 * in any order. Any thread may use any object that has not been released. A forked child can only
 * release its parent's objects, and has none of their mappings or files.
 *
 * A function that returns int returns VNPU_OK, or a negative enum vnpu_status with its outputs
 * unset. No function takes over a file descriptor, and those it makes have O_CLOEXEC.
 */
#ifndef VNPU_H
#define VNPU_H

#include <stddef.h>
#include <stdint.h>

#include <vnpu_commands.h>

#ifdef __cplusplus
extern "C" {
#endif

struct vnpu_device;
struct vnpu_vm;
struct vnpu_buffer;
struct vnpu_list;
struct vnpu_module;
struct vnpu_queue;
struct vnpu_event;
struct vnpu_transfers;

enum vnpu_status {
	VNPU_OK = 0,
	/* An argument or a command makes no sense. */
	VNPU_INVALID = -1,
	/* There is no such device, or it cannot be opened. */
	VNPU_NO_DEVICE = -2,
	/* A job failed. Its queue takes no more work, but a new queue does. */
	VNPU_JOB_FAILED = -3,
	/* The device is gone, wedged or the parent's, or has shut this client out. Open it again. */
	VNPU_DEVICE_LOST = -4,
	/* The kernel refused for another reason, which vnpu_error_errno() gives. */
	VNPU_REFUSED = -5,
	/* The work had not ended when the wait's time was up. */
	VNPU_NOT_READY = -6,
	/* The library has a bug. */
	VNPU_INTERNAL = -7,
};

/* The calling thread's last error. The message lasts until that thread's next error. */
const char *vnpu_error_message(void);
int vnpu_error_errno(void);
/* If a job failed: its enum drm_vnpu_cause, and the address that it accessed. Otherwise zero. */
uint32_t vnpu_error_cause(void);
uint64_t vnpu_error_address(void);

/* Stores the number of devices in *count, and the N of the first `capacity` accelN in `indices`. */
int vnpu_device_list(uint32_t *indices, size_t capacity, size_t *count);
/* `name` is "N", "accelN", a path or a bus address. NULL opens $VNPU_DEVICE, or else the first. */
int vnpu_device_open(const char *name, struct vnpu_device **device);
/* The device's own descriptor, for the queries of vnpu_accel.h; -1 for NULL. */
int vnpu_device_fd(const struct vnpu_device *device);
/* Like all release functions, this ignores NULL. */
void vnpu_device_release(struct vnpu_device *device);

enum vnpu_vm_kind {
	/* Buffers are present before a job starts. Jobs have fences and a time limit. */
	VNPU_VM_RESIDENT = 0,
	/* Buffers are mapped when a job touches them. Jobs have no fences and no time limit. */
	VNPU_VM_FAULTING = 1,
	/* Faulting, and every pointer of the process is a device address. */
	VNPU_VM_SVA = 2,
};

int vnpu_vm_create(const struct vnpu_device *device, uint32_t kind, struct vnpu_vm **vm);
void vnpu_vm_release(struct vnpu_vm *vm);

enum vnpu_buffer_flags {
	/* For vnpu_buffer_create(): in the chip's own memory, if there is room. */
	VNPU_BUFFER_LOCAL = 1 << 0,
	/* For vnpu_buffer_create(): it can be exported. */
	VNPU_BUFFER_SHAREABLE = 1 << 1,
	/* For vnpu_buffer_pin(): the chip only reads it. */
	VNPU_BUFFER_READ_ONLY = 1 << 2,
};

/* A zeroed buffer. */
int vnpu_buffer_create(const struct vnpu_vm *vm, size_t size, uint32_t flags,
		       struct vnpu_buffer **buffer);
/*
 * A buffer of the caller's pages, which count against RLIMIT_MEMLOCK. The CPU goes on using them
 * through `memory`, which is aligned to 4 KiB, with no sync calls.
 */
int vnpu_buffer_pin(const struct vnpu_vm *vm, void *memory, size_t size, uint32_t flags,
		    struct vnpu_buffer **buffer);
int vnpu_buffer_import(const struct vnpu_vm *vm, int dma_buf, struct vnpu_buffer **buffer);
int vnpu_buffer_export(const struct vnpu_buffer *buffer, int *dma_buf);
/* What commands name it by, and its size; zero for NULL. */
uint64_t vnpu_buffer_address(const struct vnpu_buffer *buffer);
size_t vnpu_buffer_size(const struct vnpu_buffer *buffer);
/* These three include the sync calls, and wait for no job. All fail once the device is gone. */
int vnpu_buffer_write(const struct vnpu_buffer *buffer, size_t offset, const void *data,
		      size_t size);
int vnpu_buffer_read(const struct vnpu_buffer *buffer, size_t offset, void *data, size_t size);
int vnpu_buffer_read_file(const struct vnpu_buffer *buffer, size_t offset, int file,
			  uint64_t position, size_t size);
/* The CPU's view, or NULL. Sync for the CPU before reading it, and for the device after writing. */
void *vnpu_buffer_pointer(const struct vnpu_buffer *buffer);
int vnpu_buffer_sync_for_cpu(const struct vnpu_buffer *buffer, size_t offset, size_t size);
int vnpu_buffer_sync_for_device(const struct vnpu_buffer *buffer, size_t offset, size_t size);
/* The buffer lives on while a list names it, but not for a pointer to it that is in memory. */
void vnpu_buffer_release(struct vnpu_buffer *buffer);

enum vnpu_list_flags {
	/* Do not cut the work into jobs, even if it will time out. */
	VNPU_LIST_WHOLE = 1 << 0,
};

/*
 * Checks and copies `size` bytes of the structs of vnpu_commands.h, back to back. The list can run
 * on any queue of the VM, any number of times, and keeps alive the buffers that it names.
 */
int vnpu_list_record(const struct vnpu_vm *vm, const void *commands, size_t size, uint32_t flags,
		     struct vnpu_list **list);
/* A queue keeps the list alive while it runs. */
void vnpu_list_release(struct vnpu_list *list);

/* The shape of a launch. Unused dimensions of `grid` and `block` are 1. */
struct vnpu_geometry {
	uint32_t grid[3];
	uint32_t block[3];
	/* The size of the kernel's extern __shared__ array. */
	uint32_t shared_bytes;
	/* What OpenCL C reads as get_work_dim() and get_global_offset(). */
	uint32_t dimensions;
	uint64_t offset[3];
	/* Where printf() of OpenCL C leaves its records. With zero it fails. */
	uint64_t log;
};

/* The bytes of a number, struct or address. With a NULL `value`, `size` bytes of shared memory. */
struct vnpu_argument {
	const void *value;
	size_t size;
};

/* `image` is a bundle from `vnpu cc`, or PTX. A kernel is loaded when it is first launched. */
int vnpu_module_load(const struct vnpu_vm *vm, const void *image, size_t size,
		     struct vnpu_module **module);
/*
 * Records a launch, for a queue with VNPU_QUEUE_KERNELS. The list keeps alive each buffer that an
 * argument points into.
 */
int vnpu_module_record(const struct vnpu_module *module, const char *name,
		       const struct vnpu_geometry *geometry, const struct vnpu_argument *arguments,
		       size_t count, struct vnpu_list **list);

/*
 * A launch, in a struct that later versions may extend at its end. Clear all of it first: zero is
 * the default of each new field. The fields mean what they do for vnpu_module_record().
 */
struct vnpu_launch_info {
	const char *name;
	const struct vnpu_argument *arguments;
	size_t count;
	uint32_t grid[3];
	uint32_t block[3];
	uint32_t shared_bytes;
	uint32_t dimensions;
	uint64_t offset[3];
	uint64_t log;
};

/*
 * Records a launch as vnpu_module_record() does. `size` is sizeof(*info). The library takes fields
 * beyond that size as zero, and refuses one that it does not know unless it is zero.
 */
int vnpu_module_launch(const struct vnpu_module *module, const struct vnpu_launch_info *info,
		       size_t size, struct vnpu_list **list);

/* Where one parameter is in a kernel's argument bank, in bytes. */
struct vnpu_parameter {
	uint32_t offset;
	uint32_t size;
	/* Whether its argument is a size of shared memory, as for a `local` pointer of OpenCL C. */
	uint32_t is_shared;
};

/* Gives the number of a kernel's parameters, and describes the first `room` of them. */
int vnpu_module_parameters(const struct vnpu_module *module, const char *name,
			   struct vnpu_parameter *parameters, size_t room, size_t *count);
/* The buffer that holds a __device__ or __constant__ variable, to be released, and its offset. */
int vnpu_module_variable(const struct vnpu_module *module, const char *name,
			 struct vnpu_buffer **buffer, size_t *offset);
void vnpu_module_release(struct vnpu_module *module);

enum vnpu_engine {
	VNPU_ENGINE_COMPUTE = 0,
	VNPU_ENGINE_COPY = 1,
};

/* The two above normal need CAP_SYS_NICE. */
enum vnpu_priority {
	VNPU_PRIORITY_NORMAL = 0,
	VNPU_PRIORITY_LOW = 1,
	VNPU_PRIORITY_HIGH = 2,
	VNPU_PRIORITY_REALTIME = 3,
};

enum vnpu_queue_flags {
	/* It may launch kernels, which takes a larger save area. */
	VNPU_QUEUE_KERNELS = 1 << 0,
	/*
	 * A user queue, which needs a faulting or SVA VM. A submit is stores to a ring and a doorbell.
	 * Only waits report its failure, and the WriteValue and WaitValue commands order it against
	 * other queues: `after` and vnpu_queue_notify() do not.
	 */
	VNPU_QUEUE_USER = 1 << 1,
};

int vnpu_queue_create(const struct vnpu_vm *vm, uint32_t engine, uint32_t priority, uint32_t flags,
		      struct vnpu_queue **queue);
/*
 * Starts `list` after the queue's earlier work and after the events in `after`. If an event of the
 * same device fails, so does the list. With a NULL list it only marks this place in the queue.
 * `event`, here and below, may be NULL.
 */
int vnpu_queue_submit(const struct vnpu_queue *queue, const struct vnpu_list *list,
		      struct vnpu_event *const *after, size_t count, struct vnpu_event **event);
/* Adds one to an eventfd when the work submitted so far has ended. */
int vnpu_queue_notify(const struct vnpu_queue *queue, int eventfd, struct vnpu_event **event);
int vnpu_queue_finish(const struct vnpu_queue *queue);
/* Unfinished work is cancelled once the queue and all its events are released. */
void vnpu_queue_release(struct vnpu_queue *queue);

#define VNPU_FOREVER UINT64_MAX

/* Signals do not end the wait. A timeout of zero polls. */
int vnpu_event_wait(const struct vnpu_event *event, uint64_t timeout_ns);
int vnpu_event_import(int sync_file, struct vnpu_event **event);
/* The sync_file has an error if the work failed. */
int vnpu_event_export(const struct vnpu_event *event, int *sync_file);
void vnpu_event_release(struct vnpu_event *event);

/* A copy queue with a ring of staging buffers. Its transfers run in order. */
int vnpu_transfers_create(const struct vnpu_vm *vm, struct vnpu_transfers **transfers);
/* Returns once `data` is staged and can be reused. */
int vnpu_transfers_upload(const struct vnpu_transfers *transfers, const struct vnpu_buffer *buffer,
			  size_t offset, const void *data, size_t size,
			  struct vnpu_event *const *after, size_t count, struct vnpu_event **event);
/* Returns once `data` is filled. */
int vnpu_transfers_download(const struct vnpu_transfers *transfers,
			    const struct vnpu_buffer *buffer, size_t offset, void *data,
			    size_t size, struct vnpu_event *const *after, size_t count);
int vnpu_transfers_copy(const struct vnpu_transfers *transfers, const struct vnpu_buffer *to,
			size_t to_offset, const struct vnpu_buffer *from, size_t from_offset,
			size_t size, struct vnpu_event *const *after, size_t count,
			struct vnpu_event **event);
/* As for a queue, this cancels the transfers that are unfinished and have no event. */
void vnpu_transfers_release(struct vnpu_transfers *transfers);

#ifdef __cplusplus
}
#endif

#endif
