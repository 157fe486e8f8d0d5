// SPDX-License-Identifier: GPL-2.0

//! The submit ioctl. A batch is first prepared, which may fail and shows nobody anything, and then
//! committed, which cannot fail.

use crate::{
    context::Context,
    device::Npu,
    lease::Lease,
    memory::Vm,
    scheduler::{Dependency, Extras, Job, JobConfig},
    sync::Syncs,
    timeline::Seqno,
    user,
};
use accel::{
    drm,
    fence::{DriverFence, Signalling},
    fifo::Fifo,
    job_queue,
};
use core::mem::offset_of;
use kernel::{prelude::*, sync::Arc};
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
    let vm = file.contexts.get(requests[0].context)?.vm.clone();
    vm.check_caller()?;
    // Before any fence is published, since waking the chip may allocate.
    let awake = file.device().bus.power().get()?;

    let _submitting = file.submitting.lock();
    let mut batch = Batch {
        file,
        lease: vm.leases.prepare(requests.len(), awake)?,
        vm,
        targets: KVec::new(),
        jobs: Fifo::default(),
        syncs: Syncs::new(file),
        dependencies_left: MAX_DEPENDENCIES,
    };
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
}

struct Batch<'a> {
    file: &'a drm::File<Npu>,
    vm: Arc<Vm>,
    lease: Arc<Lease>,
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
        let seqno = self.targets[index].seqno.next();
        let mut config = JobConfig {
            seqno,
            commands: DeviceAddress(request.commands),
            size: request.size,
            extras: None,
            lease: self.lease.clone(),
        };
        let (mut waits, mut own) = (None, None);
        if request.syncs.count > 0 {
            let fences = self.targets[index].context.fences.as_ref();
            own = fences.map(|it| it.create(seqno.0)).transpose()?;
            let found = (self.syncs).add(&request.syncs, own.as_ref().map(DriverFence::fence))?;
            waits = found.fences;
            if let Some(eventfds) = found.eventfds {
                Extras::of(&mut config.extras)?.eventfds = eventfds;
            }
        }
        if request.dependencies.count > 0 {
            let dependencies = self.dependencies(&request.dependencies, index)?;
            Extras::of(&mut config.extras)?.dependencies = dependencies;
        }

        let target = &mut self.targets[index];
        target.seqno = seqno;
        let job = target.context.queue.job(config);
        self.jobs.push(job_queue::Job::new(job, waits, own)?);
        Ok(seqno)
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
        if context.is_user_queue || !Arc::ptr_eq(&context.vm, &self.vm) {
            return Err(EINVAL);
        }
        if context.queue.timeline().read(|it| it.failure.is_some()) {
            return Err(ECANCELED);
        }
        let target = Target {
            handle,
            seqno: context.submitted(),
            context,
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
        let resident = self
            .lease
            .fence()
            .map(|fence| Ok::<_, Error>((self.vm.prepare()?, fence)));
        let mut resident = resident.transpose()?;

        let signalling = Signalling::begin();
        if let Some((reservations, fence)) = &mut resident {
            reservations.add_fence(fence);
        }
        self.vm.leases.commit(&self.lease);
        for target in &self.targets {
            target.context.set_submitted(target.seqno);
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
