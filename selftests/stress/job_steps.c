// SPDX-License-Identifier: GPL-2.0
/* A worker's steps with contexts, jobs and user queues. */

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "worker.h"

#define MAX_JOBS 4

/* Most programs stay at home, and so succeed. */
static __u64 any_data(bool roams)
{
	return roams ? any_range().start : HOME + below(HOME_SIZE / PAGE) * PAGE;
}

static void add_command(struct commands *list, bool roams)
{
	__u64 to = any_data(roams), from = any_data(roams), size = 8 * (1 + below(PAGE / 8));

	switch (below(roams ? 9 : 6)) {
	case 0:
		cmd_fill(list, to, size, below(4));
		break;
	case 1:
		cmd_copy(list, to, from, size);
		break;
	case 2:
		cmd_write(list, to, below(4));
		break;
	case 3:
		cmd_timestamp(list, to);
		break;
	case 4:
		cmd_barrier(list, below(2), below(2));
		break;
	case 5:
		cmd_delay(list, below(pick(US, US, MS)));
		break;
	case 6:
		cmd_add(list, to, to, from, size / 4);
		break;
	case 7:
		/* It may never end. */
		cmd_wait(list, from, one_in(4));
		break;
	default:
		cmd_write(list, to, 1);
		list->words[below(list->size / 4)] ^= 1U << below(32);
	}
}

void write_script(struct file *file)
{
	struct drm_vnpu_buffer_create create = { SCRIPT_SIZE };
	struct drm_vnpu_ring_entry *ring;
	char *script;

	if (call(file, DRM_IOCTL_VNPU_BUFFER_CREATE, &create))
		return;
	file->script = create.handle;
	script = mmap(NULL, SCRIPT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd,
		      create.mmap_offset);
	if (script == MAP_FAILED)
		return;
	ring = (void *)(script + (RING - SCRIPT));
	for (int i = 0; i < PROGRAMS; i++) {
		__u64 program = to_user_pointer(script) + i * PROGRAM_SIZE;
		struct commands list;
		bool roams = one_in(8);

		list.size = 0;
		for (int commands = below(3) + roams; commands > 0; commands--)
			add_command(&list, roams);
		/* A relative can have guessed the buffer's handle, and made it purgeable. */
		for (int at = 0; at < list.size / 4; at += 2)
			try_store(program + 4 * at, list.words[at] | (__u64)list.words[at + 1] << 32);
		try_store(to_user_pointer(&ring[i].commands), SCRIPT + i * PROGRAM_SIZE);
		try_store(to_user_pointer(&ring[i].size), list.size);
		file->program_sizes[i] = list.size;
	}
	munmap(script, SCRIPT_SIZE);
}

void step_query(struct file *file)
{
	__u32 type = pick(DRM_VNPU_QUERY_DEVICE, DRM_VNPU_QUERY_MEMORY, DRM_VNPU_QUERY_LIMITS,
			  DRM_VNPU_QUERY_STATISTICS);
	struct drm_vnpu_query *args = argument(drm_vnpu_query, type, pick(0, 8, 256, 256));

	if (one_in(32))
		args->type = DRM_VNPU_QUERY_TIMESTAMP;
	/* The answer goes where there is nothing to spoil. */
	args->pointer = one_in(64) ? any_range().start : to_user_pointer(args) + PAGE;
	attempt(file, DRM_IOCTL_VNPU_QUERY, args);
}

static struct drm_vnpu_doorbell *doorbell_of(struct file *file, struct known_context *context)
{
	int index = (file->fd - FD_FILES) * CONTEXTS + (context - file->contexts);

	return (void *)(DOORBELLS + index * PAGE);
}

static __u32 create_user_queue(struct file *file, struct known_context *context,
			       struct drm_vnpu_context_create like)
{
	struct drm_vnpu_buffer_create page = { PAGE, below(2) };
	struct drm_vnpu_user_queue_create *args;
	int result;

	if (call(file, DRM_IOCTL_VNPU_BUFFER_CREATE, &page))
		return 0;
	mmap(doorbell_of(file, context), PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
	     file->fd, page.mmap_offset);
	args = argument(drm_vnpu_user_queue_create, like.vm, like.engine, like.priority, like.flags,
			RING, PROGRAMS, one_in(8) ? any_of(file->buffers)->handle : page.handle);
	result = attempt(file, DRM_IOCTL_VNPU_USER_QUEUE_CREATE, args);
	call(file, DRM_IOCTL_GEM_CLOSE, &(struct drm_gem_close){ page.handle });
	return result ? 0 : args->context;
}

static void renew_context(struct file *file, struct known_context *context)
{
	struct drm_vnpu_context_create like = { .engine = one_in(3) }, *args;
	struct known_vm *vm = any_of(file->vms);
	struct known_context new = {};

	clear_scratch();
	if (context->handle)
		attempt(file, DRM_IOCTL_VNPU_CONTEXT_DESTROY,
			argument(drm_vnpu_context_destroy, context->handle));
	if (!vm->handle)
		renew_vm(file, vm);
	clear_scratch();
	new.vm = *vm;
	new.is_user_queue = new.vm.flags && one_in(3);
	like.vm = new.vm.handle;
	like.priority = below(one_in(16) ? 4 : 2);
	like.flags = one_in(32) ? DRM_VNPU_CONTEXT_KERNELS : 0;
	if (new.is_user_queue) {
		new.handle = create_user_queue(file, context, like);
	} else {
		args = memcpy(scratch(sizeof(like)), &like, sizeof(like));
		if (!attempt(file, DRM_IOCTL_VNPU_CONTEXT_CREATE, args))
			new.handle = args->context;
	}
	*context = new;
}

void step_create_context(struct file *file)
{
	renew_context(file, any_of(file->contexts));
}

void step_query_context(struct file *file)
{
	struct drm_vnpu_context_query *args =
		argument(drm_vnpu_context_query, any_of(file->contexts)->handle);

	if (attempt(file, DRM_IOCTL_VNPU_CONTEXT_QUERY, args))
		return;
	MUST(args->ended <= args->submitted);
	MUST((args->state == DRM_VNPU_CONTEXT_ACTIVE) == (args->cause == DRM_VNPU_CAUSE_NONE));
}

void step_query_site(struct file *file)
{
	struct drm_vnpu_context_site *args =
		argument(drm_vnpu_context_site, any_of(file->contexts)->handle);

	if (attempt(file, DRM_IOCTL_VNPU_CONTEXT_SITE, args) || args->valid == 1)
		return;
	MUST(!args->valid && !args->thread && !args->instruction);
	MUST(!args->block[0] && !args->block[1] && !args->block[2]);
}

static struct drm_vnpu_array any_dependencies(struct file *file, bool has_fence)
{
	struct drm_vnpu_dependency *list = scratch(0);
	__u32 number = 0;

	for (int tries = pick(0, 0, 0, 1, 3); tries > 0; tries--) {
		struct known_context other = *any_of(file->contexts);

		if (one_in(16) || (other.seqno && !(has_fence && other.vm.flags))) {
			argument(drm_vnpu_dependency, other.handle, .seqno = other.seqno);
			number++;
		}
	}
	return ARRAY_OF(list, number);
}

/* As a rule, not a user queue. */
static struct known_context *any_plain_context(struct file *file)
{
	struct known_context *context = any_of(file->contexts);

	return context->is_user_queue ? any_of(file->contexts) : context;
}

void step_submit(struct file *file)
{
	struct known_context *contexts[MAX_JOBS] = { any_plain_context(file) };
	__u32 number = pick(1, 1, 1, 2, MAX_JOBS);
	struct drm_vnpu_job *jobs = scratch(number * sizeof(*jobs));
	struct known_vm vm = contexts[0]->vm;
	struct drm_vnpu_array syncs[MAX_JOBS];
	int result;

	for (int i = 0; i < number; i++) {
		struct known_context *other = any_plain_context(file);
		int program = below(PROGRAMS);

		contexts[i] = i && other->vm.handle == vm.handle ? other : contexts[0];
		syncs[i] = any_syncs(file, !vm.flags);
		jobs[i] = (struct drm_vnpu_job){
			.context = contexts[i]->handle,
			.commands = vm.script + program * PROGRAM_SIZE,
			.size = file->program_sizes[program],
			.syncs = syncs[i],
			.dependencies = any_dependencies(file, !vm.flags),
		};
	}
	result = attempt(file, DRM_IOCTL_VNPU_SUBMIT,
			 argument(drm_vnpu_submit, ARRAY_OF(jobs, number)));
	for (int i = 0; !result && i < number; i++) {
		contexts[i]->seqno = jobs[i].seqno;
		keep_fences((void *)syncs[i].pointer, syncs[i].count);
	}
	if ((result == -ECANCELED || result == -ENOENT) && one_in(2))
		renew_context(file, contexts[0]);
}

void step_wait(struct file *file)
{
	struct known_context *context = any_of(file->contexts);
	struct drm_vnpu_wait *args = argument(drm_vnpu_wait, context->handle,
					      .value = context->seqno, .deadline_ns = any_deadline());

	if (context->is_user_queue)
		args->pointer = to_user_pointer(&doorbell_of(file, context)->get);
	else if (one_in(16))
		args->pointer = any_range().start;
	attempt(file, DRM_IOCTL_VNPU_WAIT, args);
}

void step_launch(struct file *file)
{
	struct known_context *context = any_of(file->contexts);
	struct drm_vnpu_doorbell *doorbell = doorbell_of(file, context);

	if (context->is_user_queue) {
		context->seqno += 1 + below(4);
		try_store(to_user_pointer(&doorbell->waiters), below(2));
		try_store(to_user_pointer(&doorbell->put), context->seqno);
		if (one_in(64))
			try_store(to_user_pointer(doorbell) + 8 * below(10), random_word());
		count(launches);
	} else if (!one_in(8)) {
		return;
	}
	if (attempt(file, DRM_IOCTL_VNPU_USER_QUEUE_WAKE,
		    argument(drm_vnpu_user_queue_wake, context->handle)) == -ECANCELED)
		renew_context(file, context);
}
