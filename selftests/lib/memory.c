// SPDX-License-Identifier: GPL-2.0
/* Helpers for the tests of buffers, VMs and paging. */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <linux/udmabuf.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/swap.h>
#include <sys/syscall.h>

#include "control.h"
#include "memory.h"

#define CGROUPS "/sys/fs/cgroup"
#define SWAP_DEVICE "/dev/zram0"
#define SWAP_SIZE (64 * MIB)

struct drm_vnpu_bind_op map_op(__u32 buffer, __u64 address, __u64 size, __u64 offset)
{
	return (struct drm_vnpu_bind_op){ DRM_VNPU_BIND_MAP, 0, address, size, offset, buffer };
}

struct drm_vnpu_bind_op unmap_op(__u64 address, __u64 size)
{
	return (struct drm_vnpu_bind_op){ DRM_VNPU_BIND_UNMAP, 0, address, size };
}

struct drm_vnpu_bind_op sparse_op(__u64 address, __u64 size)
{
	return (struct drm_vnpu_bind_op){ DRM_VNPU_BIND_SPARSE, 0, address, size };
}

int try_op(struct client *client, struct drm_vnpu_bind_op op)
{
	return try_bind(client->fd, client->vm, &op, 1);
}

struct buffer bound_buffer(struct client *client, __u64 size, __u32 flags)
{
	struct buffer buffer = create_buffer(client->fd, size, flags, client->vm);

	bind_buffer(client->fd, client->vm, buffer, address_of(buffer.cpu), 0);
	return buffer;
}

int try_create_buffer(int fd, __u64 size, __u32 flags, __u32 vm, __u32 *handle)
{
	struct drm_vnpu_buffer_create args = { .size = size, .flags = flags, .vm = vm };
	int result = try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_CREATE, &args);

	*handle = args.handle;
	return result;
}

int try_create_vm(int fd, __u32 flags)
{
	return try_ioctl(fd, DRM_IOCTL_VNPU_VM_CREATE, &(struct drm_vnpu_vm_create){ flags });
}

int try_close_handle(int fd, __u32 handle)
{
	return try_ioctl(fd, DRM_IOCTL_GEM_CLOSE, &(struct drm_gem_close){ .handle = handle });
}

int try_pin(int fd, const void *pointer, __u64 size, __u32 flags, __u32 *handle)
{
	struct drm_vnpu_buffer_pin args = { to_user_pointer(pointer), size, flags };
	int result = try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_PIN, &args);

	*handle = args.handle;
	return result;
}

__u32 place_of(int fd, __u32 handle)
{
	struct drm_vnpu_buffer_query args = { .handle = handle };

	MUST(try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_QUERY, &args) == 0);
	return args.place;
}

int try_advise(int fd, __u32 handle, __u32 advice)
{
	struct drm_vnpu_buffer_advise args = { handle, advice };

	return try_ioctl(fd, DRM_IOCTL_VNPU_BUFFER_ADVISE, &args) ?: (int)args.retained;
}

int try_export(int fd, __u32 handle)
{
	struct drm_prime_handle args = { .handle = handle, .flags = DRM_CLOEXEC | DRM_RDWR };

	return try_ioctl(fd, DRM_IOCTL_PRIME_HANDLE_TO_FD, &args) ?: args.fd;
}

int try_import(int fd, int dma_buf, __u32 *handle)
{
	struct drm_prime_handle args = { .fd = dma_buf };
	int result = try_ioctl(fd, DRM_IOCTL_PRIME_FD_TO_HANDLE, &args);

	*handle = args.handle;
	return result;
}

int create_udmabuf(__u64 size, void **memory)
{
	struct udmabuf_create args = { memfd_create("test", MFD_ALLOW_SEALING), .size = size };
	int udmabuf = open("/dev/udmabuf", O_RDWR), dma_buf;

	MUST(ftruncate(args.memfd, size) == 0);
	MUST(fcntl(args.memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
	dma_buf = ioctl(udmabuf, UDMABUF_CREATE, &args);
	MUST(dma_buf >= 0);
	if (memory)
		*memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, args.memfd, 0);
	close(args.memfd);
	close(udmabuf);
	return dma_buf;
}

void stamp(void *memory, __u64 size, __u64 seed)
{
	for (__u64 offset = 0; offset < size; offset += PAGE)
		*(__u64 *)(memory + offset) = seed + offset;
}

bool is_stamped(const void *memory, __u64 size, __u64 seed)
{
	for (__u64 offset = 0; offset < size; offset += PAGE)
		if (*(const __u64 *)(memory + offset) != seed + offset)
			return false;
	return true;
}

bool is_filled(const void *memory, __u64 size, __u64 word)
{
	for (const __u64 *next = memory; (const void *)next < memory + size; next++)
		if (*next != word)
			return false;
	return true;
}

void *map_anonymous(__u64 size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

static sigjmp_buf after_sigbus;

static void on_sigbus(int number)
{
	siglongjmp(after_sigbus, number);
}

bool raises_sigbus(const void *pointer)
{
	signal(SIGBUS, on_sigbus);
	if (sigsetjmp(after_sigbus, 1)) {
		signal(SIGBUS, SIG_DFL);
		return true;
	}
	peek((const char *)pointer);
	signal(SIGBUS, SIG_DFL);
	return false;
}

static void run(struct client *client, const struct commands *list)
{
	struct drm_vnpu_context_query state;

	if (!try_run(client, client->context, list))
		return;
	state = query_context(client->fd, client->context);
	die("the job did not succeed: cause %u at %#llx", state.cause, state.address);
}

__u64 device_read(struct client *client, __u64 address)
{
	__u64 *value = allocate(client, sizeof(*value));

	*value = ~0ULL;
	device_copy(client, address_of(value), address, sizeof(*value));
	return *value;
}

void device_write(struct client *client, __u64 address, __u64 value)
{
	struct commands list = {};

	cmd_write(&list, address, value);
	run(client, &list);
}

void device_copy(struct client *client, __u64 dst, __u64 src, __u64 size)
{
	struct commands list = {};

	cmd_copy(&list, dst, src, size);
	run(client, &list);
}

void device_fill(struct client *client, __u64 dst, __u64 size, __u64 word)
{
	struct commands list = {};

	cmd_fill(&list, dst, size, word);
	run(client, &list);
}

bool device_sees_stamp(struct client *client, __u64 address, __u64 size, __u64 seed)
{
	struct buffer copy = bound_buffer(client, size, 0);
	bool stamped;

	device_copy(client, address_of(copy.cpu), address, size);
	stamped = is_stamped(copy.cpu, size, seed);
	MUST(try_op(client, unmap_op(address_of(copy.cpu), size)) == 0);
	close_buffer(client->fd, copy);
	return stamped;
}

static __u32 cause_of(struct client *client, const struct commands *list, __u64 address)
{
	__u32 context = create_context(client, DRM_VNPU_ENGINE_COPY, DRM_VNPU_PRIORITY_NORMAL);
	int result = try_run(client, context, list);
	struct drm_vnpu_context_query state = query_context(client->fd, context);

	MUST(result == (state.cause ? -ECANCELED : 0));
	MUST(!state.cause || state.address == address);
	MUST(try_destroy_context(client->fd, context) == 0);
	return state.cause;
}

__u32 cause_of_read(struct client *client, __u64 address)
{
	struct commands list = {};

	cmd_copy(&list, address_of(allocate(client, 8)), address, 8);
	return cause_of(client, &list, address);
}

__u32 cause_of_write(struct client *client, __u64 address)
{
	struct commands list = {};

	cmd_write(&list, address, 0xbad);
	return cause_of(client, &list, address);
}

const char *enter_cgroup(const char *name)
{
	static char folder[NAME_MAX];
	char path[PATH_MAX];

	MUST(write_text(CGROUPS "/cgroup.subtree_control", "+memory") == 0);
	snprintf(folder, sizeof(folder), CGROUPS "/%s", name);
	snprintf(path, sizeof(path), "%s/cgroup.procs", folder);
	MUST(mkdir(folder, 0755) == 0 || errno == EEXIST);
	MUST(write_text(path, "0") == 0);
	return folder;
}

void remove_cgroup(const char *name)
{
	char folder[NAME_MAX];

	snprintf(folder, sizeof(folder), CGROUPS "/%s", name);
	MUST(eventually(rmdir(folder) == 0 || errno == ENOENT));
}

void enable_swap(void)
{
	/* The version and the last page, as mkswap writes them. */
	const __u32 header[] = { 1, SWAP_SIZE / PAGE - 1 };
	static const char magic[] = "SWAPSPACE2";
	int fd;

	MUST(access(SWAP_DEVICE, F_OK) == 0 || run_command("modprobe zram"));
	MUST(write_text("/sys/block/zram0/disksize", "%llu", SWAP_SIZE) == 0);
	fd = open(SWAP_DEVICE, O_WRONLY);
	MUST(pwrite(fd, header, sizeof(header), KIB) == sizeof(header));
	MUST(pwrite(fd, magic, strlen(magic), PAGE - strlen(magic)) == strlen(magic));
	MUST(fsync(fd) == 0 && close(fd) == 0);
	MUST(swapon(SWAP_DEVICE, 0) == 0);
}

void disable_swap(void)
{
	if (swapoff(SWAP_DEVICE) == 0)
		MUST(write_text("/sys/block/zram0/reset", "1") == 0);
}

void await_autosuspend(void)
{
	MUST(write_text(parent_path("power/autosuspend_delay_ms"), "10") == 0);
	MUST(eventually(!strcmp(read_text("%s", parent_path("power/runtime_status")),
				"suspended\n")));
}

void shrink(void)
{
	MUST(write_text("/proc/sys/vm/drop_caches", "2") == 0);
}

void purge(int fd, __u32 handle)
{
	MUST(try_advise(fd, handle, DRM_VNPU_ADVICE_PURGEABLE) == 1);
	shrink();
	MUST(place_of(fd, handle) == DRM_VNPU_PLACE_ABSENT);
}

int hold_pages(void *memory, __u64 size)
{
	struct uffdio_register range = { { address_of(memory), size }, UFFDIO_REGISTER_MODE_MISSING };
	int handler = syscall(SYS_userfaultfd, 0);

	MUST(try_ioctl(handler, UFFDIO_API, &(struct uffdio_api){ UFFD_API }) == 0);
	MUST(try_ioctl(handler, UFFDIO_REGISTER, &range) == 0);
	return handler;
}

void *await_held_page(int handler)
{
	struct uffd_msg message;

	MUST(read(handler, &message, sizeof(message)) == sizeof(message));
	return (void *)(uintptr_t)message.arg.pagefault.address;
}

void supply_page(int handler, void *page, const void *contents)
{
	struct uffdio_copy copy = { address_of(page), address_of(contents), PAGE };

	MUST(try_ioctl(handler, UFFDIO_COPY, &copy) == 0);
}
