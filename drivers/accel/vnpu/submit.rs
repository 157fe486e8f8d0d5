// SPDX-License-Identifier: GPL-2.0

//! The submit ioctl. A batch is first prepared, which may fail and shows nobody anything, and then
//! committed, which cannot fail.

use crate::{
    context::Context,
    device::Npu,
    scheduler::{Dependency, Job, JobConfig},
    sync::Syncs,
    timeline::Seqno,
    user,
};
use accel::{
    drm,
    fence::{Fence, Signalling},
    fifo::Fifo,
    job_queue,
    pm::Awake,
};
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use vnpu_hw::address::{DeviceAddress, ADDRESS_BITS};
use vnpu_uapi::*;

/// The most jobs in one submit.
pub(crate) const MAX_JOBS: u32 = 1024;
/// The most dependencies in one submit.
pub(crate) const MAX_DEPENDENCIES: u32 = 4096;
/// The most bytes of commands in one job.
pub(crate) const MAX_COMMANDS_SIZE: u64 = 1 << 30;

const COMMANDS_ALIGNMENT: u64 = 8;

pub(crate) fn submit(file: &drm::File<Npu>, args: &mut drm_vnpu_submit) -> Result {
    if args.flags != 0 || args.pad != 0 || args.jobs.count == 0 {
        return Err(EINVAL);
    }
    let requests = user::read_array::<drm_vnpu_job>(&args.jobs, MAX_JOBS)?;
    file.account.check()?;

    let mut batch = Batch {
        file,
        awake: file.device().bus.power().get()?,
        targets: KVec::new(),
        jobs: Fifo::default(),
        syncs: Syncs::new(file),
        dependencies_left: MAX_DEPENDENCIES,
    };
    let _submitting = file.submitting.lock();
    for (index, request) in requests.iter().enumerate() {
        let seqno = batch.prepare(request)?;
        user::write_field(&args.jobs, index, offset_of!(drm_vnpu_job, seqno), seqno.0)?;
    }
    batch.commit()
}

/// A context that the batch has jobs for, and the last of them.
struct Target {
    handle: u32,
    context: Arc<Context>,
    seqno: Seqno,
    fence: Option<ARef<Fence>>,
}

struct Batch<'a> {
    file: &'a drm::File<Npu>,
    /// Taken before any fence is published, since waking the chip may allocate.
    awake: Awake,
    targets: KVec<Target>,
    jobs: Fifo<job_queue::Job<Job>>,
    syncs: Syncs<'a>,
    dependencies_left: u32,
}

impl Batch<'_> {
    /// Checks one job and allocates all that it needs.
    fn prepare(&mut self, request: &drm_vnpu_job) -> Result<Seqno> {
        let end = request.commands.checked_add(request.size).ok_or(EINVAL)?;
        if request.flags != 0
            || (request.commands | request.size) % COMMANDS_ALIGNMENT != 0
            || request.size > MAX_COMMANDS_SIZE
            || end > 1 << ADDRESS_BITS
        {
            return Err(EINVAL);
        }
        let index = self.target(request.context)?;
        let dependencies = self.dependencies(&request.dependencies, index)?;

        let target = &mut self.targets[index];
        target.seqno = target.seqno.next();
        let fences = target.context.fences.as_ref();
        let own = fences.map(|it| it.create(target.seqno.0)).transpose()?;
        target.fence = own.as_ref().map(|own| own.fence().into());
        let waits = self.syncs.add(&request.syncs, target.fence.as_deref())?;

        let job = target.context.queue.job(JobConfig {
            seqno: target.seqno,
            commands: DeviceAddress(request.commands),
            size: request.size,
            dependencies,
            eventfds: waits.eventfds,
            awake: self.awake.clone(),
        });
        self.jobs.push(job_queue::Job::new(job, waits.fences, own)?);
        Ok(target.seqno)
    }

    fn find(&self, handle: u32) -> Option<usize> {
        self.targets.iter().rposition(|it| it.handle == handle)
    }

    /// The place of context `handle` in `targets`.
    fn target(&mut self, handle: u32) -> Result<usize> {
        if let Some(index) = self.find(handle) {
            return Ok(index);
        }
        let context = self.file.contexts.get(handle)?;
        match self.targets.first() {
            _ if context.is_user_queue => return Err(EINVAL),
            Some(first) if !Arc::ptr_eq(&first.context.vm, &context.vm) => return Err(EINVAL),
            Some(_) => {}
            None => context.vm.check_caller()?,
        }
        if context.queue.timeline().read(|it| it.failure.is_some()) {
            return Err(ECANCELED);
        }
        let target = Target {
            handle,
            seqno: context.submitted(),
            context,
            fence: None,
        };
        self.targets.push(target, GFP_KERNEL_ACCOUNT)?;
        Ok(self.targets.len() - 1)
    }

    /// Reads the dependencies of the next job of `targets[index]`. Each names a job that is already
    /// submitted or prepared, so they cannot form a cycle.
    fn dependencies(&mut self, array: &drm_vnpu_array, index: usize) -> Result<KVVec<Dependency>> {
        let mut dependencies = KVVec::new();
        let requests = user::read_array::<drm_vnpu_dependency>(array, self.dependencies_left)?;
        self.dependencies_left -= array.count;
        let own = &self.targets[index].context;

        for request in requests {
            if request.pad != 0 {
                return Err(EINVAL);
            }
            let (other, last) = match self.find(request.context) {
                Some(at) => (self.targets[at].context.clone(), self.targets[at].seqno),
                None => {
                    let other = self.file.contexts.get(request.context)?;
                    let last = other.submitted();
                    (other, last)
                }
            };
            // A fence must signal in bounded time, which a job that may fault cannot promise.
            let unbounded = own.fences.is_some() && other.fences.is_none();
            if unbounded || !(1..=last.0).contains(&request.seqno) {
                return Err(EINVAL);
            }
            // A context's own jobs run in order, and fail together, anyway.
            if !Arc::ptr_eq(own, &other) {
                let dependency = other.queue.dependency(Seqno(request.seqno));
                dependencies.push(dependency, GFP_KERNEL_ACCOUNT)?;
            }
        }
        Ok(dependencies)
    }

    /// Makes the VM's memory resident, which is the last thing that can fail, and queues the jobs.
    fn commit(self) -> Result {
        let vm = &self.targets.first().ok_or(EINVAL)?.context.vm;
        let resident = (!vm.is_faulting()).then(|| vm.prepare(self.targets.len() as u32));
        let mut resident = resident.transpose()?;

        let signalling = Signalling::begin();
        for target in &self.targets {
            target.context.set_submitted(target.seqno);
            if let (Some(resident), Some(fence)) = (&mut resident, &target.fence) {
                resident.add_fence(fence);
            }
        }
        let ended = self.file.device().scheduler.submit(self.jobs);
        drop(signalling);

        drop(resident);
        self.syncs.publish();
        // Freeing old jobs here saves waking a worker for it.
        drop(ended);
        Ok(())
    }
}
