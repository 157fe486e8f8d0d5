/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The driver's tracepoints. Documentation/monitoring.rst says when each fires.
 *
 * No field holds text that user space chose: a process's name is printed in hex.
 */

#ifndef VNPU_TRACE_TYPES
#define VNPU_TRACE_TYPES

#include <linux/device.h>
#include <linux/sched.h>

/* Names a job. All numbers are zero for the driver's own, and @seqno is for a user queue. */
struct vnpu_trace_job {
	const struct device *dev;
	u64 client;
	u64 seqno;
	u32 context;
	pid_t pid;
	u8 name[TASK_COMM_LEN];
};

#endif

#undef TRACE_SYSTEM
#define TRACE_SYSTEM vnpu

#if !defined(VNPU_TRACE_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define VNPU_TRACE_EVENTS_H

#include <linux/tracepoint.h>

#define JOB_ENTRY(fields...)					\
	TP_STRUCT__entry(__string(dev, dev_name(job->dev))	\
			 __field(u64, client)			\
			 __field(u64, seqno)			\
			 __field(u32, context)			\
			 fields)

#define ASSIGN_JOB()					\
	do {						\
		__assign_str(dev);			\
		__entry->client = job->client;		\
		__entry->seqno = job->seqno;		\
		__entry->context = job->context;	\
	} while (0)

#define JOB_PRINTK(format, values...)						\
	TP_printk("dev=%s client=%llu context=%u seqno=%llu" format, __get_str(dev),	\
		  __entry->client, __entry->context, __entry->seqno, ##values)

TRACE_EVENT(vnpu_submit,
	TP_PROTO(const struct vnpu_trace_job *job, const char *priority, u64 fence),
	TP_ARGS(job, priority, fence),
	JOB_ENTRY(
		__string(priority, priority)
		__field(u64, fence)
		__field(pid_t, pid)
		__array(u8, name, TASK_COMM_LEN)
	),
	TP_fast_assign(
		ASSIGN_JOB();
		__assign_str(priority);
		__entry->fence = fence;
		__entry->pid = job->pid;
		memcpy(__entry->name, job->name, TASK_COMM_LEN);
	),
	JOB_PRINTK(" priority=%s fence=%llu pid=%d name=%s",
		   __get_str(priority), __entry->fence, __entry->pid,
		   __print_hex_str(__entry->name, TASK_COMM_LEN))
);

DECLARE_EVENT_CLASS(vnpu_wait,
	TP_PROTO(const struct vnpu_trace_job *job, u64 timeline, u64 point),
	TP_ARGS(job, timeline, point),
	JOB_ENTRY(
		__field(u64, timeline)
		__field(u64, point)
	),
	TP_fast_assign(
		ASSIGN_JOB();
		__entry->timeline = timeline;
		__entry->point = point;
	),
	JOB_PRINTK(" on=%llu:%llu", __entry->timeline, __entry->point)
);

DEFINE_EVENT(vnpu_wait, vnpu_wait_job,
	TP_PROTO(const struct vnpu_trace_job *job, u64 timeline, u64 point),
	TP_ARGS(job, timeline, point)
);

DEFINE_EVENT(vnpu_wait, vnpu_wait_fence,
	TP_PROTO(const struct vnpu_trace_job *job, u64 timeline, u64 point),
	TP_ARGS(job, timeline, point)
);

TRACE_EVENT(vnpu_ready,
	TP_PROTO(const struct vnpu_trace_job *job),
	TP_ARGS(job),
	JOB_ENTRY(),
	TP_fast_assign(ASSIGN_JOB();),
	JOB_PRINTK("")
);

DECLARE_EVENT_CLASS(vnpu_entry,
	TP_PROTO(const struct vnpu_trace_job *job, u32 engine, const char *kind),
	TP_ARGS(job, engine, kind),
	JOB_ENTRY(
		__field(u32, engine)
		__string(kind, kind)
		__field(pid_t, pid)
		__array(u8, name, TASK_COMM_LEN)
	),
	TP_fast_assign(
		ASSIGN_JOB();
		__entry->engine = engine;
		__assign_str(kind);
		__entry->pid = job->pid;
		memcpy(__entry->name, job->name, TASK_COMM_LEN);
	),
	JOB_PRINTK(" engine=%u kind=%s pid=%d name=%s", __entry->engine,
		   __get_str(kind), __entry->pid, __print_hex_str(__entry->name, TASK_COMM_LEN))
);

DEFINE_EVENT(vnpu_entry, vnpu_run,
	TP_PROTO(const struct vnpu_trace_job *job, u32 engine, const char *kind),
	TP_ARGS(job, engine, kind)
);

DEFINE_EVENT(vnpu_entry, vnpu_resume,
	TP_PROTO(const struct vnpu_trace_job *job, u32 engine, const char *kind),
	TP_ARGS(job, engine, kind)
);

DEFINE_EVENT(vnpu_entry, vnpu_preempt,
	TP_PROTO(const struct vnpu_trace_job *job, u32 engine, const char *kind),
	TP_ARGS(job, engine, kind)
);

TRACE_EVENT(vnpu_retire,
	TP_PROTO(const struct vnpu_trace_job *job, u32 engine, const char *outcome, u64 used),
	TP_ARGS(job, engine, outcome, used),
	JOB_ENTRY(
		__field(u32, engine)
		__string(outcome, outcome)
		__field(u64, used)
	),
	TP_fast_assign(
		ASSIGN_JOB();
		__entry->engine = engine;
		__assign_str(outcome);
		__entry->used = used;
	),
	JOB_PRINTK(" engine=%u outcome=%s used_ns=%llu", __entry->engine,
		   __get_str(outcome), __entry->used)
);

TRACE_EVENT(vnpu_fault,
	TP_PROTO(const struct vnpu_trace_job *job, u64 address, bool write),
	TP_ARGS(job, address, write),
	JOB_ENTRY(
		__field(u64, address)
		__field(bool, write)
	),
	TP_fast_assign(
		ASSIGN_JOB();
		__entry->address = address;
		__entry->write = write;
	),
	JOB_PRINTK(" address=0x%llx write=%d", __entry->address,
		   __entry->write)
);

TRACE_EVENT(vnpu_signal,
	TP_PROTO(const struct vnpu_trace_job *job, int error),
	TP_ARGS(job, error),
	JOB_ENTRY(
		__field(int, error)
	),
	TP_fast_assign(
		ASSIGN_JOB();
		__entry->error = error;
	),
	JOB_PRINTK(" error=%d", __entry->error)
);

TRACE_EVENT(vnpu_evict,
	TP_PROTO(const struct device *parent, u64 size, const char *to),
	TP_ARGS(parent, size, to),
	TP_STRUCT__entry(
		__string(dev, dev_name(parent))
		__field(u64, size)
		__string(to, to)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->size = size;
		__assign_str(to);
	),
	TP_printk("dev=%s size=%llu to=%s", __get_str(dev), __entry->size, __get_str(to))
);

TRACE_EVENT(vnpu_reset,
	TP_PROTO(const struct device *parent, int engine),
	TP_ARGS(parent, engine),
	TP_STRUCT__entry(
		__string(dev, dev_name(parent))
		__field(int, engine)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->engine = engine;
	),
	TP_printk("dev=%s engine=%d", __get_str(dev), __entry->engine)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
