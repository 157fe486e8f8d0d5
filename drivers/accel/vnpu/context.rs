// SPDX-License-Identifier: GPL-2.0

//! Contexts as a file sees them, and the ioctls that create, destroy, query and wait on one.

use crate::{
    device::Npu,
    memory::Vm,
    scheduler::{Kind, QueueConfig, QueueHandle, Ring},
    timeline::{Cause, Seqno, Status},
};
use accel::{
    drm,
    fence::{FenceContext, Names},
    task,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use vnpu_hw::slot::{LAUNCH_SAVE_AREA_SIZE, SAVE_AREA_SIZE};
use vnpu_sched::Priority;
use vnpu_uapi::*;

/// The most contexts that one file may have.
pub(crate) const MAX_CONTEXTS: u32 = 16384;

/// Runs jobs in order, in one VM, on the engines of one kind.
pub(crate) struct Context {
    pub(crate) queue: QueueHandle,
    pub(crate) vm: Arc<Vm>,
    /// A context in a faulting VM makes no fences.
    pub(crate) fences: Option<FenceContext>,
    pub(crate) is_user_queue: bool,
    /// The last job submitted. It changes under the file's `submitting` lock.
    submitted: Atomic<u64>,
    /// Its place among the targets of the last batch that had it, under the same lock.
    pub(crate) place: Atomic<usize>,
}

impl Names for Context {
    const DRIVER: &'static CStr = c"vnpu";
    const TIMELINE: &'static CStr = c"context";
}

impl Context {
    pub(crate) fn submitted(&self) -> Seqno {
        Seqno(self.submitted.load(Relaxed))
    }

    pub(crate) fn set_submitted(&self, seqno: Seqno) {
        self.submitted.store(seqno.0, Relaxed);
    }
}

/// What a new context is to be, checked.
pub(crate) struct Request {
    vm: Arc<Vm>,
    kind: Kind,
    priority: Priority,
    save_area_size: usize,
}

impl Request {
    pub(crate) fn new(
        file: &drm::File<Npu>,
        vm: u32,
        engine: u32,
        priority: u32,
        flags: u32,
    ) -> Result<Self> {
        let kind = match engine {
            DRM_VNPU_ENGINE_COMPUTE => Kind::Compute,
            DRM_VNPU_ENGINE_COPY => Kind::Copy,
            _ => return Err(EINVAL),
        };
        let priority = match priority {
            DRM_VNPU_PRIORITY_LOW => Priority::Low,
            DRM_VNPU_PRIORITY_NORMAL => Priority::Normal,
            DRM_VNPU_PRIORITY_HIGH => Priority::High,
            DRM_VNPU_PRIORITY_REALTIME => Priority::Realtime,
            _ => return Err(EINVAL),
        };
        let save_area_size = match (flags, kind) {
            (0, _) => SAVE_AREA_SIZE,
            (DRM_VNPU_CONTEXT_KERNELS, Kind::Compute) => LAUNCH_SAVE_AREA_SIZE,
            _ => return Err(EINVAL),
        };
        if priority > Priority::Normal && !task::may_raise_priority() {
            return Err(EACCES);
        }
        let vm = file.vms.get(vm)?;
        vm.check_caller()?;
        file.account.check()?;
        Ok(Self {
            vm,
            kind,
            priority,
            save_area_size,
        })
    }

    pub(crate) fn is_faulting(&self) -> bool {
        self.vm.is_faulting()
    }
}

/// Makes a context, which with a ring is a user queue, and returns its handle.
pub(crate) fn add(file: &drm::File<Npu>, request: Request, ring: Option<Ring>) -> Result<u32> {
    let is_user_queue = ring.is_some();
    let config = QueueConfig {
        kind: request.kind,
        priority: request.priority,
        vm: request.vm.clone(),
        save_area: file.device().bus.dma().alloc(request.save_area_size)?,
        ring,
    };
    let context = Context {
        queue: QueueHandle::new(&file.account, config)?,
        fences: (!request.is_faulting()).then(FenceContext::new::<Context>),
        vm: request.vm,
        is_user_queue,
        submitted: Atomic::new(0),
        place: Atomic::new(0),
    };
    let context = Arc::new(context, GFP_KERNEL_ACCOUNT)?;
    let handle = file.contexts.insert(context.clone())?;
    context.queue.set_name(handle);
    Ok(handle)
}

pub(crate) fn create(file: &drm::File<Npu>, args: &mut drm_vnpu_context_create) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    let request = Request::new(file, args.vm, args.engine, args.priority, args.flags)?;
    args.context = add(file, request, None)?;
    Ok(())
}

pub(crate) fn destroy(file: &drm::File<Npu>, args: &mut drm_vnpu_context_destroy) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    // A thread that waits on the context keeps it alive, so dropping it would not be enough.
    file.contexts.remove(args.context)?.queue.cancel();
    Ok(())
}

pub(crate) fn query(file: &drm::File<Npu>, args: &mut drm_vnpu_context_query) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    let context = file.contexts.get(args.context)?;
    let status = context.queue.timeline().read(|status| *status);
    *args = drm_vnpu_context_query {
        context: args.context,
        submitted: context.submitted().0,
        ended: status.ended.0,
        engine_ns: status.engine_ns,
        preemptions: status.preemptions,
        last_job: status.last_job,
        ..Default::default()
    };
    if let Some((first, failure)) = status.failure {
        args.state = match failure.cause.is_guilty() {
            true => DRM_VNPU_CONTEXT_GUILTY,
            false => DRM_VNPU_CONTEXT_INNOCENT,
        };
        args.cause = failure.cause as u32;
        args.address = failure.address;
        args.command = failure.command;
        args.first_failed = first.0;
    }
    Ok(())
}

pub(crate) fn wait(file: &drm::File<Npu>, args: &mut drm_vnpu_wait) -> Result {
    if args.flags != 0 || args.pointer % 8 != 0 {
        return Err(EINVAL);
    }
    let context = file.contexts.get(args.context)?;
    let deadline = u64::try_from(args.deadline_ns).unwrap_or(0);
    let outcome = match args.pointer {
        0 if Seqno(args.value) > context.submitted() => return Err(EINVAL),
        0 => (context.queue.timeline()).wait(deadline, |now| now.outcome(Seqno(args.value)))?,
        pointer => wait_for_value(&context, pointer, args.value, deadline)?,
    };
    outcome.map_err(|cause| match cause {
        Cause::Unplugged => ENODEV,
        _ => ECANCELED,
    })
}

fn wait_for_value(
    context: &Context,
    pointer: u64,
    wanted: u64,
    deadline: u64,
) -> Result<Result<(), Cause>> {
    let timeline = context.queue.timeline();
    let summary = |status: &Status| {
        // Until a banned context has stopped, it may still write.
        let failure = status.failure.filter(|_| status.stopped);
        let cause = failure.map(|(_, failure)| failure.cause);
        (status.ended, cause, status.rounds)
    };
    // User memory is read with no lock held, and after the status, so that no change is missed.
    let mut seen = timeline.read(summary);
    loop {
        if task::load(pointer)? >= wanted {
            return Ok(Ok(()));
        }
        if let (_, Some(cause), _) = seen {
            return Ok(Err(cause));
        }
        seen = timeline.wait(deadline, |now| {
            Some(summary(now)).filter(|now| *now != seen)
        })?;
    }
}
