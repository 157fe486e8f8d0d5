// SPDX-License-Identifier: MIT

//! The kernel's context behind a queue: submits its jobs, waits for them, and learns why one failed.

use std::collections::VecDeque;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::Mutex;

use drm_ffi::syncobj;
use rustix::io::Errno;

use crate::device::lock;
use crate::ring::Ring;
use crate::sys::{self, drm_vnpu_array, drm_vnpu_dependency, drm_vnpu_job, drm_vnpu_sync};
use crate::{profile, Cause, CommandList, Device, Error, Failure, QueueOptions, Result, Vm};

/// A queue that is never waited on asks which jobs have ended each time it holds this many more
/// lists.
const COLLECT_EVERY: usize = 32;

#[derive(Debug)]
pub(crate) struct Context {
    pub vm: Vm,
    pub handle: u32,
    /// For a user queue. Its sequence numbers count the entries.
    pub ring: Option<Ring>,
    /// A syncobj whose points are the sequence numbers of events. A faulting VM has no fences.
    timeline: Option<u32>,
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
        let mut context = Self {
            vm: vm.clone(),
            handle,
            ring,
            timeline: None,
            jobs_per_submit: if profile::is_on() {
                1
            } else {
                limits.jobs.max(1) as usize
            },
            submitted: Mutex::default(),
            progress: Mutex::default(),
        };
        if !vm.space.faulting {
            let timeline = syncobj::create(device.as_fd(), false);
            let timeline = timeline.map_err(|error| Error::drm("create a queue", error, &[]))?;
            context.timeline = Some(timeline.handle);
        }
        Ok(context)
    }

    pub fn device(&self) -> &Device {
        self.vm.device()
    }

    pub fn submitted(&self) -> u64 {
        *lock(&self.submitted)
    }

    /// Submits the jobs of `lists`, or an empty one if there are no lists. Returns the last job's
    /// sequence number.
    pub fn submit(&self, lists: &[&CommandList], mut order: Order) -> Result<u64> {
        if let Some(ring) = &self.ring {
            return self.push(ring, lists, &order);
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

        let mut submitted = lock(&self.submitted);
        let last = *submitted + jobs.len() as u64;
        order
            .signals
            .extend(self.timeline.map(|handle| drm_vnpu_sync {
                kind: sys::DRM_VNPU_SYNC_TIMELINE,
                flags: sys::DRM_VNPU_SYNC_SIGNAL,
                handle,
                point: last,
                pad: 0,
            }));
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
        let meanings = [(Errno::ACCESS, "the VM mirrors another process")];
        match result {
            Ok(()) => Ok(last),
            Err(Errno::CANCELED) => Err(self.failure()),
            Err(errno) => Err(Error::driver("submit work", errno, &meanings)),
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
        let collect = progress.running.len() / COLLECT_EVERY > before / COLLECT_EVERY;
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
        let progress = lock(&self.progress);
        let mut lists = progress.running.iter();
        Error::Failed(Box::new(Failure {
            cause: Cause::decode(status.cause),
            guilty: status.state == sys::DRM_VNPU_CONTEXT_GUILTY,
            seqno: self
                .ring
                .as_ref()
                .map_or(status.first_failed, |ring| ring.get() + 1),
            address: status.address,
            command: lists.find_map(|(_, list)| list.command_at(status.command)),
        }))
    }

    /// A sync_file that signals when job `seqno`, the last of a submission, has ended.
    pub fn sync_file(&self, seqno: u64) -> Result<OwnedFd> {
        let reason = "work in a faulting VM has no fence, so it has no sync_file";
        let timeline = self.timeline.ok_or_else(|| Error::Invalid(reason.into()))?;
        let file = self.device().as_fd();
        let exported = syncobj::create(file, false).and_then(|binary| {
            let exported = syncobj::transfer(file, timeline, binary.handle, seqno, 0)
                .and_then(|_| syncobj::handle_to_fd(file, binary.handle, true));
            _ = syncobj::destroy(file, binary.handle);
            exported
        });
        let exported = exported.map_err(|error| Error::drm("export an event", error, &[]))?;
        // SAFETY: The ioctl made this descriptor, and nothing else knows of it.
        Ok(unsafe { OwnedFd::from_raw_fd(exported.fd) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let device = self.vm.device();
        if device.is_inherited() {
            return;
        }
        // These fail only once the device is gone, and closing the file then frees both.
        let context = self.handle;
        _ = device.call(sys::drm_vnpu_context_destroy { context, pad: 0 });
        if let Some(timeline) = self.timeline {
            _ = syncobj::destroy(device.as_fd(), timeline);
        }
        // A cancelled job takes a moment to stop, and must not find another list's commands.
        for (_, list) in &lock(&self.progress).running {
            list.never_reuse();
        }
    }
}
