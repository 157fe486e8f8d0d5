/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
#ifndef _UAPI_VNPU_ACCEL_H_
#define _UAPI_VNPU_ACCEL_H_

#include <drm/drm.h>

#if defined(__cplusplus)
extern "C" {
#endif

/**
 * DOC: Rules
 *
 * The interface only grows, and these rules keep old and new programs and drivers working together:
 *
 * - A struct has the same layout in 32-bit and 64-bit programs, and no hidden padding. It grows
 *   only at its end, by fields whose zero value asks for the old behaviour. DRM does not show a
 *   driver the part of an ioctl's argument that it does not know, so a new input there comes with
 *   a new flag.
 * - Fields named pad and flags that are not defined must be zero.
 * - An array carries its stride. If that is larger than the struct that the driver knows, the
 *   extra bytes must be zero.
 * - Numbers of ioctls, flags and enumerators never change. New ones raise the driver's minor
 *   version.
 * - Flags and enumerators in an answer may gain values. Ignore a flag that you do not know, and
 *   take an unknown cause for a failure like any other.
 *
 * Buffers, VMs and contexts are named by handles, which belong to one open file and are never zero.
 */

/**
 * DOC: Errors
 *
 * An ioctl that fails has changed nothing. These errors mean the same for all of them:
 *
 * - EINVAL: an unknown flag or value, padding that is not zero, a stride that is too small, or a
 *   range that is misaligned or overflows.
 * - ENOENT: a handle that this file does not have.
 * - EFAULT: a bad pointer.
 * - E2BIG: more array elements, longer commands or a larger stride than &struct drm_vnpu_limits
 *   allows, or extra bytes that are not zero.
 * - ENOSPC: the file, the VM or the device has as many of something as it may.
 * - ENOMEM: no memory, in the system or in the caller's cgroup.
 * - EIO: the device is wedged, and takes no work until its driver is bound again.
 * - ENODEV: the device is gone.
 */

/**
 * struct drm_vnpu_array - An array of structs in the caller's memory.
 */
struct drm_vnpu_array {
	/** @stride: The size of one element. Ignored if @count is zero. */
	__u32 stride;
	/** @count: The number of elements. */
	__u32 count;
	/** @pointer: The first element. */
	__u64 pointer;
};

/**
 * enum drm_vnpu_query_type - What &struct drm_vnpu_query asks for.
 */
enum drm_vnpu_query_type {
	/** @DRM_VNPU_QUERY_DEVICE: &struct drm_vnpu_device. */
	DRM_VNPU_QUERY_DEVICE = 0,
	/** @DRM_VNPU_QUERY_MEMORY: &struct drm_vnpu_memory. */
	DRM_VNPU_QUERY_MEMORY = 1,
	/** @DRM_VNPU_QUERY_LIMITS: &struct drm_vnpu_limits. */
	DRM_VNPU_QUERY_LIMITS = 2,
	/** @DRM_VNPU_QUERY_TIMESTAMP: &struct drm_vnpu_timestamp. The only query that wakes the chip. */
	DRM_VNPU_QUERY_TIMESTAMP = 3,
	/** @DRM_VNPU_QUERY_STATISTICS: &struct drm_vnpu_statistics. */
	DRM_VNPU_QUERY_STATISTICS = 4,
};

/**
 * struct drm_vnpu_query - Argument of DRM_IOCTL_VNPU_QUERY.
 */
struct drm_vnpu_query {
	/** @type: An &enum drm_vnpu_query_type. */
	__u32 type;
	/**
	 * @size: In, the bytes at @pointer; zero asks only for the size. Out, the size of the whole
	 * answer. The smaller of the two is written.
	 */
	__u32 size;
	/** @pointer: Where the answer goes. */
	__u64 pointer;
};

/**
 * enum drm_vnpu_engine_kind - What an engine can do.
 */
enum drm_vnpu_engine_kind {
	/** @DRM_VNPU_ENGINE_COMPUTE: Runs every command. */
	DRM_VNPU_ENGINE_COMPUTE = 0,
	/** @DRM_VNPU_ENGINE_COPY: Runs the commands that only move bytes. */
	DRM_VNPU_ENGINE_COPY = 1,
};

/**
 * enum drm_vnpu_preempt - Where a running job can be stopped, to go on later.
 */
enum drm_vnpu_preempt {
	/** @DRM_VNPU_PREEMPT_TILE: Inside a command. */
	DRM_VNPU_PREEMPT_TILE = 0,
	/** @DRM_VNPU_PREEMPT_COMMAND: Between commands. */
	DRM_VNPU_PREEMPT_COMMAND = 1,
	/** @DRM_VNPU_PREEMPT_PACKET: Only between jobs. */
	DRM_VNPU_PREEMPT_PACKET = 2,
};

/**
 * enum drm_vnpu_device_flags - Properties of the chip.
 */
enum drm_vnpu_device_flags {
	/** @DRM_VNPU_DEVICE_COHERENT: The engines have no caches that can hold stale data. */
	DRM_VNPU_DEVICE_COHERENT = 1 << 0,
	/** @DRM_VNPU_DEVICE_FAULT_STALLS: An engine waits while a page fault is served. */
	DRM_VNPU_DEVICE_FAULT_STALLS = 1 << 1,
	/** @DRM_VNPU_DEVICE_HW_SCHED: The chip switches between user queues by itself. */
	DRM_VNPU_DEVICE_HW_SCHED = 1 << 2,
	/**
	 * @DRM_VNPU_DEVICE_F16: A runtime should round the weights and the results of an f32 model
	 * to f16. The commands work as on any chip.
	 */
	DRM_VNPU_DEVICE_F16 = 1 << 3,
	/**
	 * @DRM_VNPU_DEVICE_STATIC_SHAPES: A runtime should give the chip only operators whose shapes
	 * are fixed when the model is loaded.
	 */
	DRM_VNPU_DEVICE_STATIC_SHAPES = 1 << 4,
};

/**
 * struct drm_vnpu_device - How the chip is built.
 */
struct drm_vnpu_device {
	/** @chip_version: The major version in the upper half, and the minor in the lower. */
	__u32 chip_version;
	/** @flags: &enum drm_vnpu_device_flags. */
	__u32 flags;
	/** @compute_engines: The number of compute engines. */
	__u32 compute_engines;
	/** @copy_engines: The number of copy engines. */
	__u32 copy_engines;
	/** @engine_slots: How many jobs an engine holds at once. */
	__u32 engine_slots;
	/** @preempt: An &enum drm_vnpu_preempt. */
	__u32 preempt;
	/** @mmu_levels: The levels of a page table, or zero if the chip has no MMU. */
	__u32 mmu_levels;
	/** @address_bits: The width of a device address. */
	__u32 address_bits;
	/** @page_sizes: The page sizes in bytes, ORed together. */
	__u64 page_sizes;
};

/**
 * struct drm_vnpu_region - One region of memory.
 */
struct drm_vnpu_region {
	/** @size: Its size in bytes; zero if the chip lacks it. */
	__u64 size;
	/** @used: The bytes that the buffers of all clients take of it. */
	__u64 used;
};

/**
 * struct drm_vnpu_memory - The regions that buffers live in.
 */
struct drm_vnpu_memory {
	/** @system: The machine's memory. */
	struct drm_vnpu_region system;
	/** @local: The chip's own memory. */
	struct drm_vnpu_region local;
};

/**
 * struct drm_vnpu_limits - The most that a client may ask for.
 */
struct drm_vnpu_limits {
	/** @buffer_size: The size of a buffer in bytes. */
	__u64 buffer_size;
	/** @commands_size: The size of a job's commands in bytes. */
	__u64 commands_size;
	/** @vms: VMs of one file. */
	__u32 vms;
	/** @contexts: Contexts of one file. */
	__u32 contexts;
	/** @bind_ops: Operations in one bind. */
	__u32 bind_ops;
	/** @jobs: Jobs in one submit. */
	__u32 jobs;
	/** @syncs: Syncs in one submit or bind, over all its jobs. */
	__u32 syncs;
	/** @dependencies: Dependencies in one submit, over all its jobs. */
	__u32 dependencies;
	/** @timeout_ms: The engine time that a job in a resident VM may use. */
	__u32 timeout_ms;
	/** @hangs: The hangs after which a file is shut out; zero if it never is. */
	__u32 hangs;
	/** @bind_queues: Bind queues of one VM. */
	__u32 bind_queues;
	/** @user_queues: User queues of one file. */
	__u32 user_queues;
	/** @device_user_queues: User queues of all files together. */
	__u32 device_user_queues;
	/** @ring_entries: Entries in a user queue's ring. */
	__u32 ring_entries;
	/** @buffers: Handles of buffers in one file, whether created, pinned or imported. */
	__u32 buffers;
	/** @mappings: Mappings of one VM, with one for each operation in its bind queues. */
	__u32 mappings;
	/** @queued_bind_ops: Operations in one VM's bind queues. An empty bind counts as one. */
	__u32 queued_bind_ops;
	/** @stride: The stride of an array in bytes. */
	__u32 stride;
	/** @queued_jobs: Jobs of one file that have been submitted and have not ended. */
	__u64 queued_jobs;
};

/**
 * struct drm_vnpu_timestamp - The chip's clock and the CPU's, read together.
 */
struct drm_vnpu_timestamp {
	/** @device_ns: The clock that timestamp commands read. */
	__u64 device_ns;
	/** @cpu_ns: CLOCK_MONOTONIC just before. */
	__u64 cpu_ns;
	/** @deviation_ns: How long after @cpu_ns the chip's clock may have been read. */
	__u64 deviation_ns;
};

/**
 * struct drm_vnpu_statistics - What the device has done for all clients since its driver was bound.
 */
struct drm_vnpu_statistics {
	/** @compute_ns: Time that compute engines have spent on jobs, up to now. */
	__u64 compute_ns;
	/** @copy_ns: The same for copy engines. */
	__u64 copy_ns;
	/** @jobs_completed: Jobs that succeeded. */
	__u64 jobs_completed;
	/** @jobs_failed: Jobs that failed or were cancelled. */
	__u64 jobs_failed;
	/** @preemptions: Times that a running job was stopped. */
	__u64 preemptions;
	/** @page_faults: Page faults of jobs in faulting VMs. */
	__u64 page_faults;
	/** @hangs: Jobs that a watchdog caught. */
	__u64 hangs;
	/** @engine_resets: Resets of one engine, whether they worked or not. */
	__u64 engine_resets;
	/** @device_resets: Resets of the chip, whether they worked or not. */
	__u64 device_resets;
	/** @interrupts: Interrupts handled. */
	__u64 interrupts;
	/** @suspends: Times that the chip lost its power. */
	__u64 suspends;
	/** @recovery_ns: The time from the last hang's detection until its engine took work again. */
	__u64 recovery_ns;
	/** @wedged: 1 if recovery has given up, and otherwise 0. */
	__u64 wedged;
	/** @link_errors: Errors of the link between the chip and the machine. */
	__u64 link_errors;
	/** @corrected_errors: Errors in local memory that ECC has corrected. */
	__u64 corrected_errors;
	/** @retired_pages: Pages of local memory that an uncorrectable error has put out of use. */
	__u64 retired_pages;
};

/**
 * enum drm_vnpu_buffer_flags - Flags of &struct drm_vnpu_buffer_create.
 */
enum drm_vnpu_buffer_flags {
	/**
	 * @DRM_VNPU_BUFFER_LOCAL: The chip uses the buffer more than the CPU does. It goes in local
	 * memory if there is room or idle buffers can make some, and otherwise in system memory.
	 */
	DRM_VNPU_BUFFER_LOCAL = 1 << 0,
};

/**
 * struct drm_vnpu_buffer_create - Argument of DRM_IOCTL_VNPU_BUFFER_CREATE.
 *
 * A new buffer holds zeros. DRM_IOCTL_GEM_CLOSE drops its handle, and it lives on while it is
 * mapped or bound.
 *
 * On a chip with no MMU every buffer is in local memory for good, and ENOSPC says that it is full.
 * One file at a time can have a VM or buffers there, and the others get EBUSY.
 */
struct drm_vnpu_buffer_create {
	/** @size: In, the bytes needed, not zero. Out, that rounded up to whole pages. */
	__u64 size;
	/** @flags: &enum drm_vnpu_buffer_flags. */
	__u32 flags;
	/** @vm: The only VM that the buffer can be bound in, or zero for any. */
	__u32 vm;
	/** @mmap_offset: Out, the offset at which mmap() of the file maps the buffer. */
	__u64 mmap_offset;
	/** @handle: Out, the buffer. */
	__u32 handle;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * enum drm_vnpu_pin_flags - Flags of &struct drm_vnpu_buffer_pin.
 */
enum drm_vnpu_pin_flags {
	/**
	 * @DRM_VNPU_PIN_READ_ONLY: The chip only reads the memory, so it need not be writable. Binding
	 * the buffer without DRM_VNPU_BIND_READ_ONLY fails with EACCES.
	 */
	DRM_VNPU_PIN_READ_ONLY = 1 << 0,
};

/**
 * struct drm_vnpu_buffer_pin - Argument of DRM_IOCTL_VNPU_BUFFER_PIN.
 *
 * Makes a buffer of the pages that the caller has at an address now. It cannot be mapped or
 * exported. Fails with EDQUOT if the process would pin more than its RLIMIT_MEMLOCK, counting what
 * its user's exited processes left pinned, with EFAULT if the memory cannot be pinned for the
 * access, and with EOPNOTSUPP on a chip with no MMU.
 */
struct drm_vnpu_buffer_pin {
	/** @pointer: Where the memory starts, a multiple of 4 KiB. */
	__u64 pointer;
	/** @size: Its size in bytes, a multiple of 4 KiB and not zero. */
	__u64 size;
	/** @flags: &enum drm_vnpu_pin_flags. */
	__u32 flags;
	/** @vm: The only VM that the buffer can be bound in, or zero for any. */
	__u32 vm;
	/** @handle: Out, the buffer. */
	__u32 handle;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * enum drm_vnpu_place - Where a buffer's contents are.
 */
enum drm_vnpu_place {
	/** @DRM_VNPU_PLACE_ABSENT: Released for swapping, or purged. */
	DRM_VNPU_PLACE_ABSENT = 0,
	/** @DRM_VNPU_PLACE_SYSTEM: In system memory. Pinned and imported buffers count as here. */
	DRM_VNPU_PLACE_SYSTEM = 1,
	/** @DRM_VNPU_PLACE_LOCAL: In local memory. */
	DRM_VNPU_PLACE_LOCAL = 2,
};

/**
 * struct drm_vnpu_buffer_query - Argument of DRM_IOCTL_VNPU_BUFFER_QUERY.
 */
struct drm_vnpu_buffer_query {
	/** @handle: The buffer. */
	__u32 handle;
	/** @place: Out, an &enum drm_vnpu_place. It can change at any time. */
	__u32 place;
	/** @size: Out, the size in bytes. */
	__u64 size;
	/**
	 * @mmap_offset: Out, the offset at which mmap() of the file maps the buffer. Zero for pinned
	 * memory, and for another device's buffer, which is mapped through its dma-buf.
	 */
	__u64 mmap_offset;
};

/**
 * enum drm_vnpu_advice - Whether a buffer's contents matter.
 */
enum drm_vnpu_advice {
	/** @DRM_VNPU_ADVICE_NEEDED: They must be kept. If they were purged, the buffer holds zeros. */
	DRM_VNPU_ADVICE_NEEDED = 0,
	/**
	 * @DRM_VNPU_ADVICE_PURGEABLE: They may be thrown away when memory is short and the buffer is
	 * idle. From then until it is needed again, an access fails the job or raises SIGBUS.
	 */
	DRM_VNPU_ADVICE_PURGEABLE = 1,
};

/**
 * struct drm_vnpu_buffer_advise - Argument of DRM_IOCTL_VNPU_BUFFER_ADVISE.
 *
 * Fails with EINVAL for a buffer that is pinned, imported or exported. On a chip with no MMU
 * nothing is ever purged, and this fails with EOPNOTSUPP.
 */
struct drm_vnpu_buffer_advise {
	/** @handle: The buffer. */
	__u32 handle;
	/** @advice: An &enum drm_vnpu_advice. */
	__u32 advice;
	/** @retained: Out, 1 if the contents are still there, and 0 if they were purged. */
	__u32 retained;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * enum drm_vnpu_vm_flags - Flags of &struct drm_vnpu_vm_create.
 */
enum drm_vnpu_vm_flags {
	/**
	 * @DRM_VNPU_VM_FAULTING: Memory is mapped when a job touches it. The jobs have no time limit
	 * and no fences. Without this flag the VM is resident: all that is bound is present before a
	 * job starts.
	 */
	DRM_VNPU_VM_FAULTING = 1 << 0,
	/**
	 * @DRM_VNPU_VM_SVA: Where nothing is bound, a device address is the same address in the
	 * calling process. Any other process gets EACCES if it submits to the VM, binds in it or maps
	 * a buffer that is private to it. Only with DRM_VNPU_VM_FAULTING.
	 */
	DRM_VNPU_VM_SVA = 1 << 1,
};

/**
 * struct drm_vnpu_vm_create - Argument of DRM_IOCTL_VNPU_VM_CREATE.
 *
 * A faulting VM needs a chip that has an MMU and preempts between tiles: EOPNOTSUPP otherwise. A
 * chip with no MMU has one VM at most, and a second gets EBUSY.
 */
struct drm_vnpu_vm_create {
	/** @flags: &enum drm_vnpu_vm_flags. */
	__u32 flags;
	/** @vm: Out, the VM. */
	__u32 vm;
};

/**
 * struct drm_vnpu_vm_destroy - Argument of DRM_IOCTL_VNPU_VM_DESTROY.
 *
 * All that is bound is unbound, so the jobs that still use the VM fail. Queued binds are cancelled.
 */
struct drm_vnpu_vm_destroy {
	/** @vm: The VM. */
	__u32 vm;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * enum drm_vnpu_bind_kind - What a &struct drm_vnpu_bind_op does to its range.
 */
enum drm_vnpu_bind_kind {
	/** @DRM_VNPU_BIND_MAP: Maps a buffer there, in place of what was. */
	DRM_VNPU_BIND_MAP = 0,
	/** @DRM_VNPU_BIND_UNMAP: Leaves nothing mapped there. */
	DRM_VNPU_BIND_UNMAP = 1,
	/**
	 * @DRM_VNPU_BIND_SPARSE: Reads there give zero, and writes are dropped. The size has the same
	 * limit as a buffer's.
	 */
	DRM_VNPU_BIND_SPARSE = 2,
};

/**
 * enum drm_vnpu_bind_op_flags - Flags of DRM_VNPU_BIND_MAP.
 */
enum drm_vnpu_bind_op_flags {
	/** @DRM_VNPU_BIND_READ_ONLY: A write to the range fails the job. */
	DRM_VNPU_BIND_READ_ONLY = 1 << 0,
};

/**
 * struct drm_vnpu_bind_op - One change to a VM.
 *
 * Mappings that the range covers only in part are split. The address, size and offset are
 * multiples of 4 KiB.
 *
 * A chip with no MMU cannot choose addresses: DRM_VNPU_BIND_MAP takes an @address of zero and
 * writes back where the range is. Read-only and sparse ranges fail with EOPNOTSUPP there.
 */
struct drm_vnpu_bind_op {
	/** @kind: An &enum drm_vnpu_bind_kind. */
	__u32 kind;
	/** @flags: &enum drm_vnpu_bind_op_flags. */
	__u32 flags;
	/** @address: The device address at which the range starts. */
	__u64 address;
	/** @size: Its size in bytes, not zero. */
	__u64 size;
	/** @offset: Where in the buffer it starts; zero with no buffer. */
	__u64 offset;
	/** @buffer: The buffer to map, and otherwise zero. */
	__u32 buffer;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * enum drm_vnpu_bind_flags - Flags of &struct drm_vnpu_vm_bind.
 */
enum drm_vnpu_bind_flags {
	/** @DRM_VNPU_BIND_ASYNC: Queue the bind, and return without waiting for it. */
	DRM_VNPU_BIND_ASYNC = 1 << 0,
};

/**
 * struct drm_vnpu_vm_bind - Argument of DRM_IOCTL_VNPU_VM_BIND.
 *
 * The binds of one queue take effect in order. They wait for no job unless @syncs says so, and one
 * that has been queued cannot fail. A job that uses a range while it is unbound fails by itself.
 *
 * Fails with E2BIG if the operations together map more than &drm_vnpu_limits.buffer_size, and with
 * ENOSPC beyond &drm_vnpu_limits.queued_bind_ops or &drm_vnpu_limits.mappings. For the latter, an
 * operation needs room for one mapping if it maps, and for one more if it cuts a mapping in two.
 */
struct drm_vnpu_vm_bind {
	/** @vm: The VM. */
	__u32 vm;
	/** @flags: &enum drm_vnpu_bind_flags. */
	__u32 flags;
	/** @ops: &struct drm_vnpu_bind_op, applied in order: all of them or none. It may be empty. */
	struct drm_vnpu_array ops;
	/** @syncs: &struct drm_vnpu_sync. Empty without DRM_VNPU_BIND_ASYNC. */
	struct drm_vnpu_array syncs;
	/** @queue: Which of the VM's queues, below &drm_vnpu_limits.bind_queues. */
	__u32 queue;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * enum drm_vnpu_priority - How a context competes for the engines.
 *
 * A higher priority preempts a lower one, which keeps a small share of engine time.
 */
enum drm_vnpu_priority {
	/** @DRM_VNPU_PRIORITY_NORMAL: The default. */
	DRM_VNPU_PRIORITY_NORMAL = 0,
	/** @DRM_VNPU_PRIORITY_LOW: Below normal. */
	DRM_VNPU_PRIORITY_LOW = 1,
	/** @DRM_VNPU_PRIORITY_HIGH: Above normal. It needs CAP_SYS_NICE. */
	DRM_VNPU_PRIORITY_HIGH = 2,
	/** @DRM_VNPU_PRIORITY_REALTIME: Above all others. It needs CAP_SYS_NICE. */
	DRM_VNPU_PRIORITY_REALTIME = 3,
};

/**
 * enum drm_vnpu_context_flags - Flags of &struct drm_vnpu_context_create.
 */
enum drm_vnpu_context_flags {
	/**
	 * @DRM_VNPU_CONTEXT_KERNELS: The context may launch kernels, for which it gets a larger save
	 * area. Only for compute engines.
	 */
	DRM_VNPU_CONTEXT_KERNELS = 1 << 0,
};

/**
 * struct drm_vnpu_context_create - Argument of DRM_IOCTL_VNPU_CONTEXT_CREATE.
 *
 * A context runs its jobs one after another, on any engine of one kind. Fails with EACCES if the
 * caller may not have the priority, and with EPERM if the file is shut out for hanging the device.
 */
struct drm_vnpu_context_create {
	/** @vm: The VM that the jobs' addresses are in. */
	__u32 vm;
	/** @engine: An &enum drm_vnpu_engine_kind. */
	__u32 engine;
	/** @priority: An &enum drm_vnpu_priority. */
	__u32 priority;
	/** @flags: &enum drm_vnpu_context_flags. */
	__u32 flags;
	/** @context: Out, the context. */
	__u32 context;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * struct drm_vnpu_context_destroy - Argument of DRM_IOCTL_VNPU_CONTEXT_DESTROY.
 *
 * Unfinished jobs are cancelled, as they are when the file is closed. The ioctl does not wait for
 * them.
 */
struct drm_vnpu_context_destroy {
	/** @context: The context. */
	__u32 context;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * enum drm_vnpu_context_state - Whether a context still runs jobs.
 *
 * The first job that fails bans its context: the later ones are cancelled with ECANCELED, and
 * submit refuses new ones. Other contexts go on, and the file can create new ones.
 */
enum drm_vnpu_context_state {
	/** @DRM_VNPU_CONTEXT_ACTIVE: No job has failed. */
	DRM_VNPU_CONTEXT_ACTIVE = 0,
	/** @DRM_VNPU_CONTEXT_GUILTY: Banned for what its own job did. */
	DRM_VNPU_CONTEXT_GUILTY = 1,
	/** @DRM_VNPU_CONTEXT_INNOCENT: Banned for what happened elsewhere. */
	DRM_VNPU_CONTEXT_INNOCENT = 2,
};

/**
 * enum drm_vnpu_cause - Why a context was banned, and the error on the failed job's fence.
 */
enum drm_vnpu_cause {
	/** @DRM_VNPU_CAUSE_NONE: It was not. */
	DRM_VNPU_CAUSE_NONE = 0,
	/** @DRM_VNPU_CAUSE_READ_UNMAPPED: The job read an unmapped address. EFAULT. */
	DRM_VNPU_CAUSE_READ_UNMAPPED = 1,
	/** @DRM_VNPU_CAUSE_WRITE_UNMAPPED: The job wrote to an unmapped address. EFAULT. */
	DRM_VNPU_CAUSE_WRITE_UNMAPPED = 2,
	/** @DRM_VNPU_CAUSE_WRITE_READ_ONLY: The job wrote to a read-only address. EFAULT. */
	DRM_VNPU_CAUSE_WRITE_READ_ONLY = 3,
	/** @DRM_VNPU_CAUSE_BAD_COMMAND: A command is malformed, or not for this engine. EINVAL. */
	DRM_VNPU_CAUSE_BAD_COMMAND = 4,
	/** @DRM_VNPU_CAUSE_BAD_KERNEL: A kernel's code is malformed or did the forbidden. EINVAL. */
	DRM_VNPU_CAUSE_BAD_KERNEL = 5,
	/** @DRM_VNPU_CAUSE_TIMEOUT: The job used up its engine time. ETIMEDOUT. */
	DRM_VNPU_CAUSE_TIMEOUT = 6,
	/** @DRM_VNPU_CAUSE_UNRESPONSIVE: The job did not stop when it was asked to. ETIMEDOUT. */
	DRM_VNPU_CAUSE_UNRESPONSIVE = 7,
	/** @DRM_VNPU_CAUSE_DEPENDENCY: A job that it depends on failed. ECANCELED. */
	DRM_VNPU_CAUSE_DEPENDENCY = 8,
	/** @DRM_VNPU_CAUSE_RESET: A reset lost the job's state when it was partly done. EIO. */
	DRM_VNPU_CAUSE_RESET = 9,
	/** @DRM_VNPU_CAUSE_DEVICE_ERROR: The chip reported an error of its own. EIO. */
	DRM_VNPU_CAUSE_DEVICE_ERROR = 10,
	/** @DRM_VNPU_CAUSE_WEDGED: Recovery gave up on the device. EIO. */
	DRM_VNPU_CAUSE_WEDGED = 11,
	/** @DRM_VNPU_CAUSE_UNPLUGGED: The device is gone. ENODEV. */
	DRM_VNPU_CAUSE_UNPLUGGED = 12,
	/** @DRM_VNPU_CAUSE_CANCELLED: The context was destroyed, or its file shut out. ECANCELED. */
	DRM_VNPU_CAUSE_CANCELLED = 13,
	/** @DRM_VNPU_CAUSE_NO_MEMORY: There was no memory to serve a page fault. ENOMEM. */
	DRM_VNPU_CAUSE_NO_MEMORY = 14,
	/**
	 * @DRM_VNPU_CAUSE_MEMORY_ERROR: The job touched a buffer that has an uncorrectable error. So
	 * does every later job that touches it: make a new buffer. EIO.
	 */
	DRM_VNPU_CAUSE_MEMORY_ERROR = 15,
	/** @DRM_VNPU_CAUSE_LINK_ERROR: The link to the chip failed while the job ran. EIO. */
	DRM_VNPU_CAUSE_LINK_ERROR = 16,
};

/**
 * struct drm_vnpu_job_counters - What one job did.
 */
struct drm_vnpu_job_counters {
	/** @engine_ns: The engine time that it used. */
	__u64 engine_ns;
	/** @commands: Commands completed. */
	__u64 commands;
	/** @bytes_read: Bytes of operands read. */
	__u64 bytes_read;
	/** @bytes_written: Bytes of results written. */
	__u64 bytes_written;
	/** @tlb_misses: Page-table walks. */
	__u64 tlb_misses;
	/** @instructions: Kernel instructions, counted once a warp. */
	__u64 instructions;
	/** @active_lanes: Kernel instructions, counted once an active lane. */
	__u64 active_lanes;
};

/**
 * struct drm_vnpu_context_query - Argument of DRM_IOCTL_VNPU_CONTEXT_QUERY.
 *
 * Syncobjs and sync_files can lose a fence's error, so this is the way to learn that a job worked:
 * its sequence number is at most @ended, and below @first_failed unless that is zero. The answer
 * covers a job before its fence signals. All fields after @pad are output.
 */
struct drm_vnpu_context_query {
	/** @context: The context. */
	__u32 context;
	/** @pad: Zero. */
	__u32 pad;
	/** @state: An &enum drm_vnpu_context_state. */
	__u32 state;
	/** @cause: An &enum drm_vnpu_cause. */
	__u32 cause;
	/** @address: The device address of the access that failed, or zero. */
	__u64 address;
	/** @command: The device address of the command at which the job failed, or zero. */
	__u64 command;
	/** @first_failed: The sequence number from which on all jobs fail, or zero. */
	__u64 first_failed;
	/** @submitted: The sequence number of the last job submitted. The first has 1. */
	__u64 submitted;
	/** @ended: The sequence number of the last job that has succeeded or failed. */
	__u64 ended;
	/** @engine_ns: The context's engine time. That of a running entry may be missing. */
	__u64 engine_ns;
	/** @preemptions: Times that one of its jobs was stopped while running. */
	__u64 preemptions;
	/** @last_job: The counters of the last job that succeeded. */
	struct drm_vnpu_job_counters last_job;
};

/**
 * struct drm_vnpu_context_site - Argument of DRM_IOCTL_VNPU_CONTEXT_SITE.
 *
 * Names the thread of a kernel launch that made the context's first failed job fail. This is no
 * part of the context query, because DRM allocates for an argument of more than 128 bytes, and
 * learning of a failure must need no memory.
 */
struct drm_vnpu_context_site {
	/** @context: The context. */
	__u32 context;
	/** @pad: Zero. */
	__u32 pad;
	/** @valid: 1, or 0 if no thread was the cause. The fields below are then zero too. */
	__u32 valid;
	/** @block: The place of the thread's block in the grid, in x, y and z. */
	__u32 block[3];
	/** @thread: The thread's number in its block, counted along x, then y, then z. */
	__u32 thread;
	/** @instruction: The number of the instruction in the kernel's code. */
	__u32 instruction;
};

/**
 * enum drm_vnpu_sync_kind - What a &struct drm_vnpu_sync names.
 */
enum drm_vnpu_sync_kind {
	/** @DRM_VNPU_SYNC_BINARY: A syncobj. */
	DRM_VNPU_SYNC_BINARY = 0,
	/** @DRM_VNPU_SYNC_TIMELINE: A point on a timeline syncobj. */
	DRM_VNPU_SYNC_TIMELINE = 1,
	/** @DRM_VNPU_SYNC_FILE: A sync_file. To signal one is to get a new one, with O_CLOEXEC. */
	DRM_VNPU_SYNC_FILE = 2,
	/**
	 * @DRM_VNPU_SYNC_EVENTFD: An eventfd, which goes up by one when the job has succeeded or
	 * failed. It can only be signalled, and only by submit.
	 */
	DRM_VNPU_SYNC_EVENTFD = 3,
};

/**
 * enum drm_vnpu_sync_flags - Flags of &struct drm_vnpu_sync.
 */
enum drm_vnpu_sync_flags {
	/** @DRM_VNPU_SYNC_SIGNAL: The job signals it. Without this flag, the job waits for it. */
	DRM_VNPU_SYNC_SIGNAL = 1 << 0,
};

/**
 * struct drm_vnpu_sync - Something that a job waits for or signals.
 *
 * A wait only orders work: the job runs even if the fence has an error. The fence must exist, or
 * come from an earlier job of the same submit; if not, or if a descriptor is not of the right kind,
 * the ioctl fails with EINVAL. A job in a faulting VM has no fence, and can signal only eventfds.
 */
struct drm_vnpu_sync {
	/** @kind: An &enum drm_vnpu_sync_kind. */
	__u32 kind;
	/** @flags: &enum drm_vnpu_sync_flags. */
	__u32 flags;
	/**
	 * @handle: The syncobj or the file descriptor. To signal a sync_file it is ignored going in,
	 * and is the new descriptor coming out.
	 */
	__u32 handle;
	/** @pad: Zero. */
	__u32 pad;
	/** @point: The point on a timeline, not zero. For other kinds, zero. */
	__u64 point;
};

/**
 * struct drm_vnpu_dependency - An earlier job of the same file, whose result a job needs.
 *
 * If that job fails, this one fails without running. Once it is the first of its context to wait,
 * it lends its priority. A job in a resident VM cannot depend on one in a faulting VM.
 */
struct drm_vnpu_dependency {
	/** @context: The earlier job's context. */
	__u32 context;
	/** @pad: Zero. */
	__u32 pad;
	/** @seqno: Its sequence number. It may come earlier in the same submit. */
	__u64 seqno;
};

/**
 * struct drm_vnpu_job - Commands to run on a context.
 */
struct drm_vnpu_job {
	/** @context: The context. */
	__u32 context;
	/** @flags: Zero. */
	__u32 flags;
	/** @commands: The device address of the commands, a multiple of 8. */
	__u64 commands;
	/** @size: Their size in bytes, a multiple of 8. It may be zero. */
	__u64 size;
	/** @syncs: &struct drm_vnpu_sync. The waits are taken before the signals. */
	struct drm_vnpu_array syncs;
	/** @dependencies: &struct drm_vnpu_dependency. */
	struct drm_vnpu_array dependencies;
	/** @seqno: Out, the job's sequence number: one more than the context's last. */
	__u64 seqno;
};

/**
 * struct drm_vnpu_submit - Argument of DRM_IOCTL_VNPU_SUBMIT.
 *
 * Queues all the jobs or none. Fails with ECANCELED if a context is banned, and with EPERM if the
 * file is shut out.
 */
struct drm_vnpu_submit {
	/** @jobs: &struct drm_vnpu_job, at least one. Their contexts must have the same VM. */
	struct drm_vnpu_array jobs;
	/** @flags: Zero. */
	__u32 flags;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * struct drm_vnpu_wait - Argument of DRM_IOCTL_VNPU_WAIT.
 *
 * Waits for a job, or for a value in memory that one of the context's jobs writes. The value is
 * read whenever a job of the context ends. Fails with ETIME at the deadline, with EINTR on a
 * signal, and with ECANCELED if the job has failed, or if the context is banned and the value is
 * short.
 */
struct drm_vnpu_wait {
	/** @context: The context. */
	__u32 context;
	/** @flags: Zero. */
	__u32 flags;
	/** @pointer: A 64-bit value in the caller's memory, aligned; or zero to wait for a job. */
	__u64 pointer;
	/** @value: What that value must reach; or the sequence number of a job already submitted. */
	__u64 value;
	/** @deadline_ns: On CLOCK_MONOTONIC. One that has passed polls; INT64_MAX waits for ever. */
	__s64 deadline_ns;
};

/**
 * struct drm_vnpu_ring_entry - One element of a user queue's ring.
 *
 * It runs as a job does. One that is misaligned fails the queue.
 */
struct drm_vnpu_ring_entry {
	/** @commands: The device address of the commands, a multiple of 8. */
	__u64 commands;
	/** @size: Their size in bytes, a multiple of 8. It may be zero. */
	__u64 size;
};

/**
 * struct drm_vnpu_doorbell - The start of a user queue's doorbell page.
 *
 * To launch: write entry ``put % entries`` of the ring, store ``put + 1`` to @put, issue a full
 * barrier, and load @asleep. If that is set, clear it and call DRM_IOCTL_VNPU_USER_QUEUE_WAKE.
 *
 * To wait without spinning: add one to @waiters, call DRM_IOCTL_VNPU_WAIT on @get or on any value
 * that the commands write, and take the one away again. A process that knows which entry it waits
 * for sets @wake_at first.
 */
struct drm_vnpu_doorbell {
	/**
	 * @put: How many entries the process has put in the ring. To get more than the ring's size
	 * ahead of @get fails the queue.
	 */
	__u64 put;
	/** @waiters: While this is not zero, the chip interrupts for entries that complete. */
	__u64 waiters;
	/**
	 * @wake_at: The least value of @get that a waiter needs, or zero. The chip does not interrupt
	 * before it. It does so at once when @get reaches it or the ring runs empty, and for other
	 * entries within 2 ms.
	 */
	__u64 wake_at;
	/** @pad: Unused. It keeps the two sides in different cache lines. */
	__u64 pad[5];
	/** @get: How many entries are complete, with their results visible. The chip writes it. */
	__u64 get;
	/** @asleep: The chip sets this when it no longer looks at @put. The PCI device never does. */
	__u64 asleep;
};

/**
 * struct drm_vnpu_user_queue_create - Argument of DRM_IOCTL_VNPU_USER_QUEUE_CREATE.
 *
 * A user queue is a context that takes its work from a ring, and none from submit. It is destroyed,
 * queried and waited on as a context, and keeps the chip awake until it is destroyed or banned.
 * The errors are those of &struct drm_vnpu_context_create.
 */
struct drm_vnpu_user_queue_create {
	/** @vm: A faulting VM. */
	__u32 vm;
	/** @engine: An &enum drm_vnpu_engine_kind. */
	__u32 engine;
	/** @priority: An &enum drm_vnpu_priority. */
	__u32 priority;
	/** @flags: &enum drm_vnpu_context_flags. */
	__u32 flags;
	/** @ring: The device address of the &struct drm_vnpu_ring_entry, a multiple of 16. */
	__u64 ring;
	/** @entries: Their number: a power of two, at most &drm_vnpu_limits.ring_entries. */
	__u32 entries;
	/**
	 * @doorbell: A buffer of 4 KiB from DRM_IOCTL_VNPU_BUFFER_CREATE, for a
	 * &struct drm_vnpu_doorbell. It need not be bound, and stays in system memory from now on.
	 */
	__u32 doorbell;
	/** @context: Out, the context. */
	__u32 context;
	/** @pad: Zero. */
	__u32 pad;
};

/**
 * struct drm_vnpu_user_queue_wake - Argument of DRM_IOCTL_VNPU_USER_QUEUE_WAKE.
 *
 * Has the chip look at the doorbell again. Fails with ECANCELED if the queue is banned.
 */
struct drm_vnpu_user_queue_wake {
	/** @context: The user queue. */
	__u32 context;
	/** @pad: Zero. */
	__u32 pad;
};

#define DRM_VNPU_QUERY			0x00
#define DRM_VNPU_BUFFER_CREATE		0x01
#define DRM_VNPU_VM_CREATE		0x02
#define DRM_VNPU_VM_DESTROY		0x03
#define DRM_VNPU_VM_BIND		0x04
#define DRM_VNPU_CONTEXT_CREATE		0x05
#define DRM_VNPU_CONTEXT_DESTROY	0x06
#define DRM_VNPU_CONTEXT_QUERY		0x07
#define DRM_VNPU_SUBMIT			0x08
#define DRM_VNPU_WAIT			0x09
#define DRM_VNPU_BUFFER_PIN		0x0a
#define DRM_VNPU_BUFFER_QUERY		0x0b
#define DRM_VNPU_BUFFER_ADVISE		0x0c
#define DRM_VNPU_USER_QUEUE_CREATE	0x0d
#define DRM_VNPU_USER_QUEUE_WAKE	0x0e
#define DRM_VNPU_CONTEXT_SITE		0x0f

#define DRM_IOCTL_VNPU(name, type) \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_VNPU_##name, struct drm_vnpu_##type)

/* An enum, so that tools which cannot expand macros see the numbers. */
enum {
	DRM_IOCTL_VNPU_QUERY = DRM_IOCTL_VNPU(QUERY, query),
	DRM_IOCTL_VNPU_BUFFER_CREATE = DRM_IOCTL_VNPU(BUFFER_CREATE, buffer_create),
	DRM_IOCTL_VNPU_VM_CREATE = DRM_IOCTL_VNPU(VM_CREATE, vm_create),
	DRM_IOCTL_VNPU_VM_DESTROY = DRM_IOCTL_VNPU(VM_DESTROY, vm_destroy),
	DRM_IOCTL_VNPU_VM_BIND = DRM_IOCTL_VNPU(VM_BIND, vm_bind),
	DRM_IOCTL_VNPU_CONTEXT_CREATE = DRM_IOCTL_VNPU(CONTEXT_CREATE, context_create),
	DRM_IOCTL_VNPU_CONTEXT_DESTROY = DRM_IOCTL_VNPU(CONTEXT_DESTROY, context_destroy),
	DRM_IOCTL_VNPU_CONTEXT_QUERY = DRM_IOCTL_VNPU(CONTEXT_QUERY, context_query),
	DRM_IOCTL_VNPU_SUBMIT = DRM_IOCTL_VNPU(SUBMIT, submit),
	DRM_IOCTL_VNPU_WAIT = DRM_IOCTL_VNPU(WAIT, wait),
	DRM_IOCTL_VNPU_BUFFER_PIN = DRM_IOCTL_VNPU(BUFFER_PIN, buffer_pin),
	DRM_IOCTL_VNPU_BUFFER_QUERY = DRM_IOCTL_VNPU(BUFFER_QUERY, buffer_query),
	DRM_IOCTL_VNPU_BUFFER_ADVISE = DRM_IOCTL_VNPU(BUFFER_ADVISE, buffer_advise),
	DRM_IOCTL_VNPU_USER_QUEUE_CREATE = DRM_IOCTL_VNPU(USER_QUEUE_CREATE, user_queue_create),
	DRM_IOCTL_VNPU_USER_QUEUE_WAKE = DRM_IOCTL_VNPU(USER_QUEUE_WAKE, user_queue_wake),
	DRM_IOCTL_VNPU_CONTEXT_SITE = DRM_IOCTL_VNPU(CONTEXT_SITE, context_site),
};

#if defined(__cplusplus)
}
#endif

#endif /* _UAPI_VNPU_ACCEL_H_ */
