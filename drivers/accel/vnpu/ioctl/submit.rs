// SPDX-License-Identifier: GPL-2.0

//! The submit ioctl, which queues a batch of jobs on one or more contexts of one VM.
//!
//! The batch is first prepared, which has no visible effect, and then committed. The last step that
//! can fail is to make the memory resident. A failed submit may have written sequence numbers back
//! to user space, but they mean nothing.

use super::{sync::Syncs, user, File};
use crate::{
    context::Context,
    memory::Vm,
    sched::{Dependency, Extras, JobConfig, Jobs, Seqno},
};
use accel::{
    fence::{DriverFence, Fence, Signalling},
    job_queue::{self, Waits},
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
pub(super) const MAX_JOBS: u32 = 1024;
/// The most unfinished jobs of one file. It bounds how long the scheduler's mutex is held to cancel
/// them.
pub(super) const MAX_QUEUED_JOBS: u32 = 1 << 18;
/// The most dependencies in one submit.
pub(super) const MAX_DEPENDENCIES: u32 = 4096;
/// The most bytes of commands in one job.
pub(super) const MAX_COMMANDS_SIZE: u64 = 1 << 30;

const COMMANDS_ALIGNMENT: u64 = 8;

pub(super) fn submit(file: &File, args: &mut drm_vnpu_submit) -> Result {
    if args.flags != 0 || args.pad != 0 || args.jobs.count == 0 {
        return Err(EINVAL);
    }
    let mut jobs = user::elements::<drm_vnpu_job>(&args.jobs, MAX_JOBS)?;
    let mut job = jobs.next().ok_or(EINVAL)??;
    file.account.check()?;
    let vm = file.contexts.get(job.context)?.vm.clone();
    vm.check_caller()?;
    // Waking the chip may allocate, so it must come before any fence is published. It may also find
    // that the chip has died in its sleep.
    let awake = file.device().bus.power().get()?;
    file.device().status.check()?;
    vm.poison_damaged_buffers()?;

    let _submitting = file.submitting.lock()?;
    if file.account.queued_jobs().saturating_add(args.jobs.count) > MAX_QUEUED_JOBS {
        return Err(ENOSPC);
    }
    let mut batch = Batch::new(file, &vm);
    for index in 0..args.jobs.count as usize {
        let seqno = batch.prepare(&job, jobs.len() == 0)?;
        user::write_field(&args.jobs, index, offset_of!(drm_vnpu_job, seqno), seqno.0)?;
        let Some(next) = jobs.next() else { break };
        job = next?;
    }
    batch.commit(args.jobs.count, awake)
}

fn check(job: &drm_vnpu_job) -> Result {
    let end = job.commands.checked_add(job.size).ok_or(EINVAL)?;
    let aligned = (job.commands | job.size) % COMMANDS_ALIGNMENT == 0;
    if job.flags != 0 || !aligned || end > 1 << ADDRESS_BITS {
        return Err(EINVAL);
    }
    if job.size > MAX_COMMANDS_SIZE {
        return Err(E2BIG);
    }
    Ok(())
}

/// A context that the batch has jobs for.
struct Recipient {
    handle: u32,
    context: Arc<Context>,
    /// Its last job, counting those of the batch.
    last: Seqno,
}

/// The jobs that have been prepared. Dropping it leaves no trace of them.
struct Batch<'a> {
    file: &'a File,
    vm: &'a Arc<Vm>,
    /// Sorted by handle.
    recipients: KVec<Recipient>,
    jobs: Jobs,
    syncs: Syncs<'a>,
    dependencies_left: u32,
    /// The last job's fence, if that can go into the VM's reservation to keep its memory in place.
    /// Otherwise the submit needs a lease.
    holding_fence: Option<ARef<Fence>>,
}

impl<'a> Batch<'a> {
    fn new(file: &'a File, vm: &'a Arc<Vm>) -> Self {
        Self {
            file,
            vm,
            recipients: KVec::new(),
            jobs: Jobs::default(),
            syncs: Syncs::new(file),
            dependencies_left: MAX_DEPENDENCIES,
            holding_fence: None,
        }
    }

    /// Checks one job and allocates all that it needs. Returns its sequence number.
    fn prepare(&mut self, job: &drm_vnpu_job, is_last: bool) -> Result<Seqno> {
        check(job)?;
        let position = self.add_recipient(job.context)?;
        let recipient = self.recipients.get(position).ok_or(ENOENT)?;
        let (context, seqno) = (&recipient.context, recipient.last.next());

        // A job gets a fence only if something will use it.
        let mut fence = None;
        if let Some(fences) = &context.fences {
            let ends_last = is_last && self.recipients.len() == 1;
            let holds_memory = ends_last && self.vm.leases.admits(fences, || self.vm.is_idle());
            if holds_memory || job.syncs.count > 0 {
                let fence = fence.insert(fences.create(seqno.0)?).fence();
                self.holding_fence = holds_memory.then(|| fence.into());
            }
        }
        let (mut waits, mut extras) = (Waits::default(), None);
        if job.syncs.count > 0 || job.dependencies.count > 0 {
            let syncs = (self.syncs).add(&job.syncs, fence.as_ref().map(DriverFence::fence))?;
            extras = Extras::new(self.dependencies(job, context)?, syncs.eventfds)?;
            waits = syncs.waits;
            self.dependencies_left =
                (self.dependencies_left).saturating_sub(job.dependencies.count);
        }

        let prepared = context.queue.job(JobConfig {
            seqno,
            commands: DeviceAddress(job.commands),
            size: job.size,
            extras,
        });
        (self.jobs).push(job_queue::Job::new(prepared, waits, fence)?);
        self.recipients.get_mut(position).ok_or(ENOENT)?.last = seqno;
        Ok(seqno)
    }

    /// Where context `handle` is among the recipients, or else where it belongs.
    fn find(&self, handle: u32) -> Result<usize, usize> {
        (self.recipients).binary_search_by_key(&handle, |recipient| recipient.handle)
    }

    /// Makes context `handle` a recipient if it is none yet, and returns its position.
    fn add_recipient(&mut self, handle: u32) -> Result<usize> {
        let position = match self.find(handle) {
            Ok(position) => return Ok(position),
            Err(position) => position,
        };
        let context = self.file.contexts.get(handle)?;
        if context.is_user_queue || !Arc::ptr_eq(&context.vm, self.vm) {
            return Err(EINVAL);
        }
        if context.queue.timeline().read(|it| it.failure.is_some()) {
            return Err(ECANCELED);
        }
        let recipient = Recipient {
            handle,
            last: context.submitted(),
            context,
        };
        self.recipients.reserve(1, GFP_KERNEL_ACCOUNT)?;
        (self.recipients).insert_within_capacity(position, recipient)?;
        Ok(position)
    }

    /// Reads the dependencies of `job`, which is for context `own`. Each must name a job that is
    /// already submitted or prepared, so they cannot form a cycle.
    fn dependencies(&self, job: &drm_vnpu_job, own: &Context) -> Result<KVVec<Dependency>> {
        let mut dependencies = KVVec::new();
        let most = self.dependencies_left;
        for wanted in user::elements::<drm_vnpu_dependency>(&job.dependencies, most)? {
            let wanted = wanted?;
            if wanted.pad != 0 {
                return Err(EINVAL);
            }
            let other = self.file.contexts.get(wanted.context)?;
            let recipient = self.find(wanted.context).ok();
            let recipient = recipient.and_then(|position| self.recipients.get(position));
            let last = recipient.map_or(other.submitted(), |it| it.last);
            // A fence must signal in bounded time, which a job that may fault cannot promise.
            let unbounded = own.fences.is_some() && other.fences.is_none();
            if unbounded || !(1..=last.0).contains(&wanted.seqno) {
                return Err(EINVAL);
            }
            // A dependency on the job's own context need not be recorded: its jobs run in order,
            // and one that fails cancels the rest.
            if wanted.context != job.context {
                let dependency = other.queue.dependency(Seqno(wanted.seqno));
                dependencies.push(dependency, GFP_KERNEL_ACCOUNT)?;
            }
        }
        Ok(dependencies)
    }

    /// Makes the VM's memory resident, which is the last thing that can fail, and queues the jobs.
    fn commit(mut self, count: u32, awake: Awake) -> Result {
        let (vm, is_resident) = (self.vm, !self.vm.is_faulting());
        let needs_lease = is_resident && self.holding_fence.is_none();
        let lease = (needs_lease.then(|| vm.leases.prepare(count as usize))).transpose()?;
        let mut resident = is_resident.then(|| vm.prepare()).transpose()?;

        // From here on others can wait for these jobs' fences, so nothing may allocate.
        let signalling = Signalling::begin();
        let fence = (self.holding_fence.as_deref()).or(lease.as_ref().map(|it| it.fence()));
        if let (Some(resident), Some(fence)) = (&mut resident, fence) {
            resident.add_fence(fence);
        }
        if let Some(lease) = &lease {
            vm.leases.commit(lease);
            (self.jobs.iter_mut()).for_each(|job| job.data.hold(lease.clone()));
        }
        for recipient in &self.recipients {
            recipient.context.set_submitted(recipient.last);
        }
        let ended = self.file.device().scheduler.submit(self.jobs, awake);
        drop(signalling);

        drop(resident);
        self.syncs.publish();
        drop(ended);
        Ok(())
    }
}
