// SPDX-License-Identifier: MIT

//! The kernel's context behind a queue: submits its jobs, waits for them, and learns why one failed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use crate::device::lock;
use crate::fence::Fence;
use crate::launch::LocalMemory;
use crate::ring::Ring;
use crate::sys::{self, drm_vnpu_array, drm_vnpu_dependency, drm_vnpu_job, drm_vnpu_sync};
use crate::{profile, CommandList, Device, Error, Event, Failure, Preempt};
use crate::{QueueOptions, Result, Vm};

/// A queue that is never waited on asks which jobs have ended each time it holds this many more
/// lists.
const COLLECT_EVERY: usize = 32;
/// It asks with each new list while the oldest keeps a buffer this large, which the program may
/// have released.
const LARGE_BUFFER: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Context {
    pub vm: Vm,
    pub handle: u32,
    /// For a user queue. Its sequence numbers count the entries.
    pub ring: Option<Ring>,
    pub local: LocalMemory,
    /// What the checker reads memory through, for the queue's launches.
    pub stage: Mutex<Option<crate::check::Stage>>,
    jobs_per_submit: usize,
    /// The last job's sequence number. The lock keeps the jobs of one submission together.
    submitted: Mutex<u64>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    /// All jobs up to this one are known to have succeeded.
    succeeded: u64,
    /// The lists that may be running, each with its last job.
    running: VecDeque<(u64, CommandList)>,
    /// The fence of the latest submission.
    fence: Option<Arc<Fence>>,
}

/// What a submission waits for before its first job, and signals after its last.
#[derive(Default)]
pub(crate) struct Order {
    pub dependencies: Vec<drm_vnpu_dependency>,
    pub waits: Vec<drm_vnpu_sync>,
    pub signals: Vec<drm_vnpu_sync>,
}

pub(crate) fn no_events() -> Error {
    let reason = "the driver does not see a user queue's work, so it cannot order or announce it; \
                  use WriteValue and WaitValue, or wait for the event first";
    Error::Invalid(reason.into())
}

impl Context {
    pub fn new(vm: &Vm, options: QueueOptions) -> Result<Self> {
        let device = vm.device();
        let limits = device.limits()?;
        let meanings = [
            (Errno::ACCESS, "a priority above normal needs CAP_SYS_NICE"),
            (Errno::INVAL, "only a compute engine runs kernels"),
        ];
        let create = sys::drm_vnpu_context_create {
            vm: vm.handle(),
            engine: options.engine as u32,
            priority: options.priority as u32,
            flags: if options.kernels {
                sys::DRM_VNPU_CONTEXT_KERNELS
            } else {
                0
            },
            ..Default::default()
        };
        if options.user && !vm.space.faulting {
            return Err(Error::Invalid("a user queue needs a faulting VM".into()));
        }
        // Only submitted jobs have counters, so a profile runs a user queue's work as such.
        let ring = (options.user && !profile::is_on())
            .then(|| Ring::new(vm))
            .transpose()?;
        let created = match &ring {
            Some(ring) => ring.create(device, create),
            None => device.call(create).map(|created| created.context),
        };
        let handle = created.map_err(|errno| Error::driver("create a queue", errno, &meanings))?;
        Ok(Self {
            vm: vm.clone(),
            handle,
            ring,
            local: LocalMemory::default(),
            stage: Mutex::default(),
            jobs_per_submit: if profile::is_on() {
                1
            } else {
                limits.jobs.max(1) as usize
            },
            submitted: Mutex::default(),
            progress: Mutex::default(),
        })
    }

    pub fn device(&self) -> &Device {
        self.vm.device()
    }

    pub fn submitted(&self) -> u64 {
        *lock(&self.submitted)
    }

    /// Submits the jobs of `lists`, or an empty one if there are no lists. Returns the last job's
    /// sequence number, and in a resident VM its fence.
    pub fn submit(
        &self,
        lists: &[&CommandList],
        mut order: Order,
    ) -> Result<(u64, Option<Arc<Fence>>)> {
        if let Some(ring) = &self.ring {
            return Ok((self.push(ring, lists, &order)?, None));
        }
        let job = |commands: std::ops::Range<u64>| drm_vnpu_job {
            context: self.handle,
            commands: commands.start,
            size: commands.end - commands.start,
            ..Default::default()
        };
        let mut jobs: Vec<_> = lists.iter().flat_map(|list| list.jobs()).map(job).collect();
        if jobs.is_empty() {
            jobs.push(job(0..0));
        }

        let fence = (!self.vm.space.faulting).then(|| Fence::new(self.device()));
        let fence = fence.transpose()?.map(Arc::new);
        order.signals.extend(fence.as_deref().map(Fence::signal));

        let mut submitted = lock(&self.submitted);
        let last = *submitted + jobs.len() as u64;
        match &mut jobs[..] {
            [_, .., last] => last.syncs = drm_vnpu_array::new(&mut order.signals),
            _ => order.waits.append(&mut order.signals),
        }
        jobs[0].syncs = drm_vnpu_array::new(&mut order.waits);
        jobs[0].dependencies = drm_vnpu_array::new(&mut order.dependencies);

        let before = *submitted;
        let result = jobs.chunks_mut(self.jobs_per_submit).try_for_each(|jobs| {
            let mut submit = sys::drm_vnpu_submit {
                jobs: drm_vnpu_array::new(jobs),
                ..Default::default()
            };
            // SAFETY: The pointers lead to `jobs` and to the arrays of `order`, which are unchanged.
            unsafe { sys::ioctl(self.device(), &mut submit) }?;
            *submitted += jobs.len() as u64;
            profile::record(self, lists, &jobs[0], *submitted);
            Ok(())
        });
        if *submitted > before {
            self.hold(lists, *submitted);
        }
        match result {
            Ok(()) => {
                lock(&self.progress).fence.clone_from(&fence);
                Ok((last, fence))
            }
            Err(Errno::CANCELED) => Err(self.failure()),
            Err(errno) => Err(Error::driver("submit work", errno, &[])),
        }
    }

    /// Does [`Context::submit`] for a user queue.
    fn push(&self, ring: &Ring, lists: &[&CommandList], order: &Order) -> Result<u64> {
        if order.dependencies.len() + order.waits.len() + order.signals.len() > 0 {
            return Err(no_events());
        }
        let mut put = lock(&self.submitted);
        for list in lists {
            // Before any of it runs, since a later step may fail.
            self.hold(&[list], *put + list.jobs().len() as u64);
            for commands in list.jobs() {
                if let Some(count) = ring.must_await(*put) {
                    self.wait(count, i64::MAX)?;
                }
                let is_asleep = ring.push(*put, commands)?;
                *put += 1;
                let wake = sys::drm_vnpu_user_queue_wake {
                    context: self.handle,
                    pad: 0,
                };
                match is_asleep.then(|| self.device().call(wake)) {
                    None | Some(Ok(_) | Err(Errno::CANCELED)) => {}
                    Some(Err(errno)) => return Err(Error::driver("wake a user queue", errno, &[])),
                }
            }
        }
        Ok(*put)
    }

    /// Keeps `lists` alive until job `seqno` has succeeded.
    fn hold(&self, lists: &[&CommandList], seqno: u64) {
        let mut progress = lock(&self.progress);
        let before = progress.running.len();
        for &list in lists {
            match progress.running.back_mut() {
                Some((last, held)) if held.is(list) => *last = seqno,
                _ => progress.running.push_back((seqno, list.clone())),
            }
        }
        let after = progress.running.len();
        let kept = progress.running.front().map_or(&[][..], |it| it.1.kept());
        let collect = after / COLLECT_EVERY > before / COLLECT_EVERY
            || (1..after).contains(&before) && kept.iter().any(|it| it.size() >= LARGE_BUFFER);
        drop(progress);
        if let Some(ring) = self.ring.as_ref() {
            return self.note_success(ring.get());
        }
        match collect.then(|| self.query()) {
            Some(Ok(status)) if status.first_failed == 0 => self.note_success(status.ended),
            _ => {}
        }
    }

    fn note_success(&self, seqno: u64) {
        let mut progress = lock(&self.progress);
        progress.succeeded = progress.succeeded.max(seqno);
        let ended = progress
            .running
            .partition_point(|(last, _)| *last <= progress.succeeded);
        progress.running.drain(..ended);
    }

    /// Whether job `seqno` is known to have succeeded, without asking the driver.
    pub fn has_succeeded(&self, seqno: u64) -> bool {
        seqno <= lock(&self.progress).succeeded
    }

    /// Waits until job `seqno` has succeeded, or returns false at the deadline.
    pub fn wait(&self, seqno: u64, deadline_ns: i64) -> Result<bool> {
        self.device().check_process()?;
        if self.has_succeeded(seqno) {
            return Ok(true);
        }
        let mut wait = sys::drm_vnpu_wait {
            context: self.handle,
            value: seqno,
            deadline_ns,
            ..Default::default()
        };
        let waited = match &self.ring {
            Some(ring) => ring.wait(self.device(), wait),
            // SAFETY: The pointer is zero.
            None => unsafe { sys::ioctl(self.device(), &mut wait) },
        };
        match waited {
            Ok(()) => {
                self.note_success(seqno);
                Ok(true)
            }
            Err(Errno::TIME) => Ok(false),
            Err(Errno::CANCELED) => Err(self.failure()),
            Err(errno) => Err(Error::driver("wait for a job", errno, &[])),
        }
    }

    pub fn query(&self) -> Result<sys::drm_vnpu_context_query> {
        self.device().check_process()?;
        let query = sys::drm_vnpu_context_query {
            context: self.handle,
            ..Default::default()
        };
        let answer = self.device().call(query);
        answer.map_err(|errno| Error::driver("query a queue", errno, &[]))
    }

    /// Why the context is banned.
    fn failure(&self) -> Error {
        let status = match self.query() {
            Ok(status) => status,
            Err(error) => return error,
        };
        let site = self.device().call(sys::drm_vnpu_context_site {
            context: self.handle,
            ..Default::default()
        });
        let site = site.ok().filter(|site| site.valid != 0);
        let progress = lock(&self.progress);
        let seqno = (self.ring.as_ref()).map_or(status.first_failed, |ring| ring.get() + 1);
        let mut lists = progress.running.iter().map(|(_, list)| list);
        let list = lists.find(|list| list.jobs().any(|job| job.contains(&status.command)));
        Error::Failed(Box::new(Failure::new(&status, site, seqno, list)))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let device = self.vm.device();
        if device.is_inherited() {
            return;
        }
        // It fails only once the device is gone, and closing the file then frees the context.
        let context = self.handle;
        _ = device.call(sys::drm_vnpu_context_destroy { context, pad: 0 });

        // A cancelled job takes a moment to stop, and must not find another list's commands.
        let progress = lock(&self.progress);
        for (_, list) in &progress.running {
            list.never_reuse();
        }
        // Nor may it find another buffer where its own was. An unbind waits for the end of a tile,
        // so only a job that cannot stop there can.
        if !progress.running.is_empty() && device.properties().preempt != Preempt::Tile {
            let file = progress.fence.as_deref().map(Fence::sync_file);
            if let Some(Ok(job)) = file.map(|file| Event::from_sync_file(file?)) {
                self.vm.space.note_stopping(job);
            }
        }
    }
}
