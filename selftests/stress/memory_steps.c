// SPDX-License-Identifier: GPL-2.0
/* A worker's steps with buffers, VMs and its own mappings. */

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include "worker.h"

/* Most ranges are in this many pages, so that they meet. They span two page tables. */
#define CROWDED_PAGES 32
#define CROWD (ARENA + 2 * MIB - CROWDED_PAGES / 2 * PAGE)

static __thread sigjmp_buf after_fault;
static __thread bool may_fault;

static void on_fault(int number)
{
	if (may_fault)
		siglongjmp(after_fault, 1);
	signal(number, SIG_DFL);
}

void catch_faults(void)
{
	struct sigaction action = { .sa_handler = on_fault, .sa_flags = SA_NODEFER };

	MUST(sigaction(SIGSEGV, &action, NULL) == 0 && sigaction(SIGBUS, &action, NULL) == 0);
}

static void try_access(__u64 *address, __u64 *value, bool is_store)
{
	if (!sigsetjmp(after_fault, 0)) {
		__atomic_store_n(&may_fault, true, __ATOMIC_SEQ_CST);
		if (is_store)
			__atomic_store_n(address, *value, __ATOMIC_SEQ_CST);
		else
			*value = __atomic_load_n(address, __ATOMIC_SEQ_CST);
	}
	__atomic_store_n(&may_fault, false, __ATOMIC_SEQ_CST);
}

void try_store(__u64 address, __u64 value)
{
	try_access((__u64 *)address, &value, true);
}

__u64 try_load(__u64 address)
{
	__u64 value = 0;

	try_access((__u64 *)address, &value, false);
	return value;
}

struct range any_range(void)
{
	if (one_in(64))
		return (struct range){ ARENA + below(2) * 2 * MIB, 2 * MIB };
	return (struct range){ CROWD + below(CROWDED_PAGES) * PAGE, (1 + below(8)) * PAGE };
}

static void replace_buffer(struct file *file, struct known_buffer buffer)
{
	struct known_buffer *place = any_of(file->buffers);
	struct drm_gem_close old = { place->handle };

	*place = buffer;
	/* Importing a buffer again gives the handle that it has. */
	if (old.handle && old.handle != buffer.handle)
		call(file, DRM_IOCTL_GEM_CLOSE, &old);
}

static __u32 any_owner(struct file *file)
{
	return one_in(3) ? any_of(file->vms)->handle : 0;
}

void step_create_buffer(struct file *file)
{
	__u32 flags = one_in(2) ? DRM_VNPU_BUFFER_LOCAL : 0;
	__u64 size = one_in(flags ? 8 : 64) ? pick(MIB / 2, MIB, 2 * MIB) : 1 + below(8 * PAGE);
	struct drm_vnpu_buffer_create *args =
		argument(drm_vnpu_buffer_create, size, flags, any_owner(file));

	if (!attempt(file, DRM_IOCTL_VNPU_BUFFER_CREATE, args))
		replace_buffer(file, (struct known_buffer){
			args->handle, args->vm, args->size, args->mmap_offset });
}

void step_pin(struct file *file)
{
	struct range range = any_range();
	struct drm_vnpu_buffer_pin *args =
		argument(drm_vnpu_buffer_pin, range.start, range.size,
			 one_in(4) ? DRM_VNPU_PIN_READ_ONLY : 0, any_owner(file));

	if (!attempt(file, DRM_IOCTL_VNPU_BUFFER_PIN, args))
		replace_buffer(file, (struct known_buffer){ args->handle, args->vm, args->size });
}

void step_query_buffer(struct file *file)
{
	attempt(file, DRM_IOCTL_VNPU_BUFFER_QUERY,
		argument(drm_vnpu_buffer_query, any_of(file->buffers)->handle));
}

void step_advise(struct file *file)
{
	attempt(file, DRM_IOCTL_VNPU_BUFFER_ADVISE,
		argument(drm_vnpu_buffer_advise, any_of(file->buffers)->handle,
			 one_in(3) ? DRM_VNPU_ADVICE_PURGEABLE : DRM_VNPU_ADVICE_NEEDED));
}

void step_export(struct file *file)
{
	struct drm_prime_handle *args =
		argument(drm_prime_handle, any_of(file->buffers)->handle, DRM_RDWR);

	if (!attempt(file, DRM_IOCTL_PRIME_HANDLE_TO_FD, args))
		keep_descriptor(FD_DMA_BUFS, args->fd);
}

void step_import(struct file *file)
{
	struct drm_prime_handle *args =
		argument(drm_prime_handle, .fd = any_descriptor(FD_DMA_BUFS));
	struct drm_vnpu_buffer_query found = {};

	if (attempt(file, DRM_IOCTL_PRIME_FD_TO_HANDLE, args))
		return;
	found.handle = args->handle;
	call(file, DRM_IOCTL_VNPU_BUFFER_QUERY, &found);
	replace_buffer(file, (struct known_buffer){
		found.handle, 0, found.size, found.mmap_offset });
}

void renew_vm(struct file *file, struct known_vm *vm)
{
	struct drm_vnpu_bind_op op = map_op(file->script, file->has_mmu ? SCRIPT : 0, SCRIPT_SIZE, 0);
	struct drm_vnpu_vm_bind bind = { .ops = ARRAY_OF(&op, 1) };
	struct drm_vnpu_vm_create *args;

	if (vm->handle)
		attempt(file, DRM_IOCTL_VNPU_VM_DESTROY, argument(drm_vnpu_vm_destroy, vm->handle));
	vm->handle = 0;
	clear_scratch();
	args = argument(drm_vnpu_vm_create,
			pick(0, 0, DRM_VNPU_VM_FAULTING, DRM_VNPU_VM_FAULTING | DRM_VNPU_VM_SVA));
	if (attempt(file, DRM_IOCTL_VNPU_VM_CREATE, args))
		return;
	bind.vm = args->vm;
	call(file, DRM_IOCTL_VNPU_VM_BIND, &bind);
	*vm = (struct known_vm){ args->vm, args->flags, op.address };
}

void step_create_vm(struct file *file)
{
	renew_vm(file, any_of(file->vms));
}

static struct drm_vnpu_bind_op any_op(struct file *file, __u32 vm)
{
	struct known_buffer buffer = *any_of(file->buffers);
	struct range range = any_range();
	struct drm_vnpu_bind_op op;

	if (one_in(10))
		return sparse_op(range.start, range.size);
	if (one_in(8) || !buffer.size || (buffer.vm && buffer.vm != vm && !one_in(8)))
		return one_in(64) ? unmap_op(ARENA, 1ULL << 40) : unmap_op(range.start, range.size);
	op = map_op(buffer.handle, file->has_mmu ? range.start : 0, buffer.size, 0);
	if (one_in(2))
		op.offset = below(buffer.size / PAGE) * PAGE;
	op.size = range.size < buffer.size - op.offset ? range.size : buffer.size - op.offset;
	op.flags = one_in(8) ? DRM_VNPU_BIND_READ_ONLY : 0;
	return op;
}

void step_bind(struct file *file)
{
	__u32 vm = any_of(file->vms)->handle, number = pick(0, 1, 1, 1, 2, 4);
	struct drm_vnpu_bind_op *ops = scratch(number * sizeof(*ops));
	struct drm_vnpu_vm_bind *args =
		argument(drm_vnpu_vm_bind, vm, .ops = ARRAY_OF(ops, number), .queue = below(4));
	struct drm_vnpu_array syncs = {};

	for (int i = 0; i < number; i++)
		ops[i] = any_op(file, vm);
	if (one_in(2)) {
		args->flags = DRM_VNPU_BIND_ASYNC;
		syncs = any_syncs(file, true);
		args->syncs = syncs;
	}
	if (!attempt(file, DRM_IOCTL_VNPU_VM_BIND, args))
		keep_fences((void *)syncs.pointer, syncs.count);
}

void step_map(struct file *file)
{
	struct known_buffer buffer = *any_of(file->buffers);
	struct range range = any_range();
	int protection = PROT_READ | PROT_WRITE, flags = MAP_SHARED | MAP_FIXED;
	void *start = (void *)range.start;

	if (one_in(2))
		mmap(start, range.size, protection,
		     pick(MAP_SHARED, MAP_PRIVATE) | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	else if (one_in(3))
		mmap(start, PAGE, protection, flags, any_descriptor(FD_DMA_BUFS), below(2) * PAGE);
	else
		mmap(start, range.size < buffer.size ? range.size : buffer.size, protection, flags,
		     file->fd, buffer.mmap_offset);
	count(mappings);
}

void step_change_mapping(struct file *file)
{
	struct range range = any_range();
	void *start = (void *)range.start;

	switch (below(5)) {
	case 0:
		munmap(start, range.size);
		break;
	case 1:
		mprotect(start, range.size, pick(PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE,
						 PROT_READ | PROT_WRITE));
		break;
	case 2:
		mremap(start, PAGE, pick(PAGE, 2 * PAGE), MREMAP_MAYMOVE | MREMAP_FIXED,
		       any_range().start);
		break;
	default:
		madvise(start, range.size, pick(MADV_DONTNEED, MADV_PAGEOUT, MADV_FREE,
						MADV_POPULATE_WRITE, MADV_REMOVE));
	}
	count(mappings);
}

void step_touch(struct file *file)
{
	__u64 address = any_range().start;

	if (try_load(address) == SECRET)
		die("a worker has read the bystander's data");
	if (one_in(2))
		try_store(address, below(4));
}
