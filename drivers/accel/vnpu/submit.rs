// SPDX-License-Identifier: GPL-2.0

//! The submit ioctl. A batch is first prepared, which may fail and shows nobody anything, and then
//! committed, which cannot fail.

use crate::{
    context::Context,
    device::Npu,
    few::Few,
    lease::Lease,
    memory::Vm,
    scheduler::{Dependency, Extras, Job, JobConfig},
    sync::Syncs,
    timeline::Seqno,
    user,
};
use accel::{
    drm,
    fence::{DriverFence, Fence, Signalling},
    fifo::{Fifo, Item, Room},
    job_queue::{self, Waits},
    pm::Awake,
};
use core::{cell::Cell, mem::offset_of};
use kernel::{
    prelude::*,
    sync::{aref::ARef, atomic::Relaxed, Arc},
};
use vnpu_hw::address::{DeviceAddress, ADDRESS_BITS};
use vnpu_uapi::*;

/// The most jobs in one submit.
pub(crate) const MAX_JOBS: u32 = 1024;
/// The most unfinished jobs of one file. It bounds how long cancelling them holds the scheduler.
pub(crate) const MAX_QUEUED_JOBS: u32 = 1 << 18;
/// The most dependencies in one submit.
pub(crate) const MAX_DEPENDENCIES: u32 = 4096;
/// The most bytes of commands in one job.
pub(crate) const MAX_COMMANDS_SIZE: u64 = 1 << 30;

const COMMANDS_ALIGNMENT: u64 = 8;

pub(crate) fn submit(file: &drm::File<Npu>, args: &mut drm_vnpu_submit) -> Result {
    if args.flags != 0 || args.pad != 0 || args.jobs.count == 0 {
        return Err(EINVAL);
    }
    let mut requests = user::elements::<drm_vnpu_job>(&args.jobs, MAX_JOBS)?;
    let mut request = requests.next().ok_or(EINVAL)??;
    file.account.check()?;
    let context = file.contexts.get(request.context)?;
    context.vm.check_caller()?;
    // Before any fence is published, since waking the chip may allocate.
    let awake = file.device().bus.power().get()?;

    let mut spare = file.submitting.lock()?;
    if file.account.queued_jobs().saturating_add(args.jobs.count) > MAX_QUEUED_JOBS {
        return Err(ENOSPC);
    }
    let mut batch = Batch {
        file,
        vm: &context.vm,
        targets: Few::new(),
        current: 0,
        jobs: Fifo::default(),
        spare: &mut spare,
        syncs: Syncs::new(file),
        dependencies_left: MAX_DEPENDENCIES,
        own_fence: None,
    };
    batch.turn_to(request.context, context.clone())?;
    for index in 0..args.jobs.count as usize {
        let seqno = batch.prepare(&request, requests.len() == 0)?;
        user::write_field(&args.jobs, index, offset_of!(drm_vnpu_job, seqno), seqno.0)?;
        let Some(next) = requests.next() else { break };
        request = next?;
    }
    batch.commit(args.jobs.count, awake)
}

/// A context that the batch has jobs for, and the last of them.
struct Target {
    handle: u32,
    context: Arc<Context>,
    seqno: Cell<Seqno>,
}

/// What keeps a resident VM's memory in place for the batch.
enum Hold {
    Own(ARef<Fence>),
    Lease(Arc<Lease>),
}

struct Batch<'a> {
    file: &'a drm::File<Npu>,
    vm: &'a Arc<Vm>,
    targets: Few<Target>,
    /// The place of the last job's target.
    current: usize,
    jobs: Fifo<job_queue::Job<Job>>,
    spare: &'a mut Option<Room<job_queue::Job<Job>>>,
    syncs: Syncs<'a>,
    dependencies_left: u32,
    /// The last job's fence, if that can be used in place of a lease.
    own_fence: Option<ARef<Fence>>,
}

impl Batch<'_> {
    /// Checks one job and allocates all that it needs.
    fn prepare(&mut self, request: &drm_vnpu_job, is_last: bool) -> Result<Seqno> {
        let end = request.commands.checked_add(request.size).ok_or(EINVAL)?;
        if request.flags != 0
            || (request.commands | request.size) % COMMANDS_ALIGNMENT != 0
            || end > 1 << ADDRESS_BITS
        {
            return Err(EINVAL);
        }
        if request.size > MAX_COMMANDS_SIZE {
            return Err(E2BIG);
        }
        if self
            .targets
            .get(self.current)
            .is_none_or(|it| it.handle != request.context)
        {
            self.turn_to(request.context, self.file.contexts.get(request.context)?)?;
        }
        let target = self.targets.get(self.current).ok_or(ENOENT)?;
        let (context, seqno) = (&target.context, target.seqno.get().next());

        let mut own = None;
        if let Some(fences) = &context.fences {
            let holds = is_last
                && self.targets.len() == 1
                && self.vm.leases.admits(fences, || self.vm.is_idle());
            if holds || request.syncs.count > 0 {
                let fence = own.insert(fences.create(seqno.0)?).fence();
                self.own_fence = holds.then(|| fence.into());
            }
        }
        let (mut waits, mut extras) = (Waits::default(), None);
        if request.syncs.count > 0 {
            let found = (self.syncs).add(&request.syncs, own.as_ref().map(DriverFence::fence))?;
            waits = found.waits;
            if let Some(eventfds) = found.eventfds {
                Extras::of(&mut extras)?.eventfds = eventfds;
            }
        }
        if request.dependencies.count > 0 {
            let dependencies = self.dependencies(&request.dependencies, context)?;
            self.dependencies_left =
                (self.dependencies_left).saturating_sub(request.dependencies.count);
            Extras::of(&mut extras)?.dependencies = dependencies;
        }

        let room = self.spare.take().map_or_else(Room::new, Ok)?;
        target.seqno.set(seqno);
        let job = context.queue.job(JobConfig {
            seqno,
            commands: DeviceAddress(request.commands),
            size: request.size,
            extras,
        });
        self.jobs
            .push(job_queue::Job::new_in(room, job, waits, own));
        Ok(seqno)
    }

    fn find(&self, context: &Arc<Context>) -> Option<&Target> {
        let target = self.targets.get(context.place.load(Relaxed));
        target.filter(|target| Arc::ptr_eq(&target.context, context))
    }

    /// Makes `context` the current target.
    #[inline]
    fn turn_to(&mut self, handle: u32, context: Arc<Context>) -> Result {
        if self.find(&context).is_some() {
            self.current = context.place.load(Relaxed);
            return Ok(());
        }
        if context.is_user_queue || !Arc::ptr_eq(&context.vm, self.vm) {
            return Err(EINVAL);
        }
        if context.queue.timeline().read(|it| it.failure.is_some()) {
            return Err(ECANCELED);
        }
        self.current = self.targets.len();
        context.place.store(self.current, Relaxed);
        self.targets.push(Target {
            handle,
            seqno: Cell::new(context.submitted()),
            context,
        })
    }

    /// Reads the dependencies of the next job of `own`. Each names a job that is already submitted
    /// or prepared, so they cannot form a cycle.
    fn dependencies(
        &self,
        array: &drm_vnpu_array,
        own: &Arc<Context>,
    ) -> Result<KVVec<Dependency>> {
        let mut dependencies = KVVec::new();
        for request in user::elements::<drm_vnpu_dependency>(array, self.dependencies_left)? {
            let request = request?;
            if request.pad != 0 {
                return Err(EINVAL);
            }
            let other = self.file.contexts.get(request.context)?;
            let last = (self.find(&other)).map_or(other.submitted(), |it| it.seqno.get());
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
    fn commit(&mut self, count: u32, awake: Awake) -> Result {
        let leases = &self.vm.leases;
        let hold = match self.own_fence.take() {
            _ if self.vm.is_faulting() => None,
            Some(fence) => Some(Hold::Own(fence)),
            None => Some(Hold::Lease(leases.prepare(count as usize)?)),
        };
        let mut resident = hold.is_some().then(|| self.vm.prepare()).transpose()?;

        let signalling = Signalling::begin();
        match hold.zip(resident.as_mut()) {
            None => {}
            Some((Hold::Own(fence), resident)) => resident.add_fence(&fence),
            Some((Hold::Lease(lease), resident)) => {
                resident.add_fence(lease.fence());
                leases.commit(&lease);
                (self.jobs.iter_mut()).for_each(|job| job.data.lease = Some(lease.clone()));
            }
        }
        for target in self.targets.iter() {
            target.context.set_submitted(target.seqno.get());
        }
        let jobs = core::mem::take(&mut self.jobs);
        let mut ended = self.file.device().scheduler.submit(jobs, awake);
        drop(signalling);

        drop(resident);
        self.syncs.publish();
        // Freeing old jobs here saves waking a worker for it. Another client's memory is not kept,
        // since its cgroup pays for it.
        let queue = self.targets.get(self.current).map(|it| &it.context.queue);
        let is_own = |job: &Item<job_queue::Job<Job>>| queue.is_some_and(|it| it.owns(&job.data));
        *self.spare = ended.pop().filter(is_own).map(Item::vacate);
        drop(ended);
        Ok(())
    }
}
