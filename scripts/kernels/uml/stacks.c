// SPDX-License-Identifier: GPL-2.0
/*
 * Saves the current stack trace by following frame pointers. The kernel's own way reads every word
 * up to the next multiple of THREAD_SIZE. KASAN would spend most of its time there, and on the
 * host's stack, where a further processor starts, it reads past the end.
 */

#include <linux/sched.h>
#include <linux/stacktrace.h>
#include <asm/stacktrace.h>

__no_sanitize_address void __wrap_save_stack_trace(struct stack_trace *trace)
{
	struct stack_frame *frame = __builtin_frame_address(0), *next;
	unsigned long end = ALIGN((unsigned long)frame, THREAD_SIZE);

	while (trace->nr_entries < trace->max_entries) {
		if (trace->skip)
			trace->skip--;
		else
			trace->entries[trace->nr_entries++] = frame->return_address;
		next = frame->next_frame;
		if (next <= frame || (unsigned long)next > end - sizeof(*next))
			break;
		frame = next;
	}
}
