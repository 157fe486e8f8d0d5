// SPDX-License-Identifier: GPL-2.0

//! The ioctls that create, destroy, query and wait on a context.

use super::File;
use crate::{
    chip::Kind,
    context::Context,
    memory::Vm,
    sched::{Cause, QueueConfig, Ring, Seqno, Status},
};
use accel::task;
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::slot::{LAUNCH_SAVE_AREA_SIZE, SAVE_AREA_SIZE};
use vnpu_sched::Priority;
use vnpu_uapi::*;

/// The arguments that describe a new context or user queue, once they have been checked.
pub(super) struct ContextArgs {
    vm: Arc<Vm>,
    kind: Kind,
    priority: Priority,
    save_area_size: usize,
}

impl ContextArgs {
    pub(super) fn check(
        file: &File,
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
        vm.poison_damaged_buffers()?;
        Ok(Self {
            vm,
            kind,
            priority,
            save_area_size,
        })
    }

    pub(super) fn is_faulting(&self) -> bool {
        self.vm.is_faulting()
    }

    /// Makes the context, which with a ring is a user queue, and returns its handle.
    pub(super) fn create(self, file: &File, ring: Option<Ring>) -> Result<u32> {
        let config = QueueConfig {
            kind: self.kind,
            priority: self.priority,
            vm: self.vm,
            save_area: file.device().bus.dma().alloc(self.save_area_size)?,
            ring,
        };
        let context = Context::new(&file.account, config)?;
        let handle = file.contexts.insert(context.clone())?;
        context.queue.set_handle(handle);
        Ok(handle)
    }
}

pub(super) fn create(file: &File, args: &mut drm_vnpu_context_create) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    let checked = ContextArgs::check(file, args.vm, args.engine, args.priority, args.flags)?;
    args.context = checked.create(file, None)?;
    Ok(())
}

pub(super) fn destroy(file: &File, args: &mut drm_vnpu_context_destroy) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    // Cancel the jobs explicitly. A thread that waits on the context holds a reference to it, so
    // dropping ours might not destroy it.
    file.contexts.remove(args.context)?.queue.cancel();
    Ok(())
}

pub(super) fn query(file: &File, args: &mut drm_vnpu_context_query) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    let context = file.contexts.get(args.context)?;
    let status = context.queue.timeline().read(|status| *status);
    *args = drm_vnpu_context_query {
        context: args.context,
        submitted: context.submitted().0,
        ended: status.ended.0,
        engine_ns: status.engine_time.as_nanos(),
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

pub(super) fn site(file: &File, args: &mut drm_vnpu_context_site) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    let context = file.contexts.get(args.context)?;
    let failure = context.queue.timeline().read(|status| status.failure);
    let site = failure.map(|(_, failure)| failure.site);
    let site = site.filter(|site| site.valid != 0).unwrap_or_default();
    args.valid = (site.valid != 0).into();
    args.block = site.block;
    args.thread = site.thread;
    args.instruction = site.instruction;
    Ok(())
}

pub(super) fn wait(file: &File, args: &mut drm_vnpu_wait) -> Result {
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

/// Waits until the word at the user address `pointer` is at least `wanted`, or the context fails.
fn wait_for_value(
    context: &Context,
    pointer: u64,
    wanted: u64,
    deadline: u64,
) -> Result<Result<(), Cause>> {
    let timeline = context.queue.timeline();
    let summary = |status: &Status| {
        // Report a failure only once the context is off its engine. Until then it may still write
        // to memory that the caller would free.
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
