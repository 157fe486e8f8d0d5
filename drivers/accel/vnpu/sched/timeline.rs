// SPDX-License-Identifier: GPL-2.0

//! A context's status: which of its jobs have ended, and why it was banned if it was. The scheduler
//! writes it. Queries, waits and the jobs that depend on the context read it.

use crate::{chip::Trap, clock::Span};
use accel::alarm;
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, CondVarTimeoutResult, Mutex},
    time::{msecs_to_jiffies, NSEC_PER_MSEC},
};
use vnpu_hw::slot::{self, Site};
use vnpu_uapi::*;

/// A job's sequence number in its context. The first job has 1, so 0 stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seqno(pub(crate) u64);

impl Seqno {
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

/// Why a context was banned. The uAPI header describes each.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Cause {
    ReadUnmapped = DRM_VNPU_CAUSE_READ_UNMAPPED,
    WriteUnmapped = DRM_VNPU_CAUSE_WRITE_UNMAPPED,
    WriteReadOnly = DRM_VNPU_CAUSE_WRITE_READ_ONLY,
    BadCommand = DRM_VNPU_CAUSE_BAD_COMMAND,
    BadKernel = DRM_VNPU_CAUSE_BAD_KERNEL,
    Timeout = DRM_VNPU_CAUSE_TIMEOUT,
    Unresponsive = DRM_VNPU_CAUSE_UNRESPONSIVE,
    Dependency = DRM_VNPU_CAUSE_DEPENDENCY,
    Reset = DRM_VNPU_CAUSE_RESET,
    DeviceError = DRM_VNPU_CAUSE_DEVICE_ERROR,
    Wedged = DRM_VNPU_CAUSE_WEDGED,
    Unplugged = DRM_VNPU_CAUSE_UNPLUGGED,
    Cancelled = DRM_VNPU_CAUSE_CANCELLED,
    NoMemory = DRM_VNPU_CAUSE_NO_MEMORY,
    MemoryError = DRM_VNPU_CAUSE_MEMORY_ERROR,
    LinkError = DRM_VNPU_CAUSE_LINK_ERROR,
}

impl Cause {
    /// The cause for a code that the chip reported, which may be anything.
    fn from_chip(code: u32) -> Self {
        match slot::Cause::decode(code) {
            Some(slot::Cause::ReadUnmapped) => Self::ReadUnmapped,
            Some(slot::Cause::WriteUnmapped) => Self::WriteUnmapped,
            Some(slot::Cause::WriteReadOnly) => Self::WriteReadOnly,
            Some(slot::Cause::BadCommand) => Self::BadCommand,
            Some(slot::Cause::BadKernel) => Self::BadKernel,
            Some(slot::Cause::BadPage) => Self::MemoryError,
            Some(slot::Cause::Link) => Self::LinkError,
            _ => Self::DeviceError,
        }
    }

    /// The error on the failed job's fence.
    fn error(self) -> Error {
        match self {
            Self::ReadUnmapped | Self::WriteUnmapped | Self::WriteReadOnly => EFAULT,
            Self::BadCommand | Self::BadKernel => EINVAL,
            Self::Timeout | Self::Unresponsive => ETIMEDOUT,
            Self::Dependency | Self::Cancelled => ECANCELED,
            Self::Reset | Self::DeviceError | Self::Wedged => EIO,
            Self::MemoryError | Self::LinkError => EIO,
            Self::Unplugged => ENODEV,
            Self::NoMemory => ENOMEM,
        }
    }

    pub(super) fn is_page_fault(self) -> bool {
        self.error() == EFAULT
    }

    /// For a page fault: whether the access was a write.
    pub(super) fn is_write(self) -> bool {
        self != Self::ReadUnmapped
    }

    /// Whether the context's own job is to blame.
    pub(crate) fn is_guilty(self) -> bool {
        matches!(self.error(), EFAULT | EINVAL | ETIMEDOUT)
    }
}

/// What banned a context.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    /// The device address of the access, or zero.
    pub(crate) address: u64,
    /// The device address of the command, or zero.
    pub(crate) command: u64,
    /// The kernel's thread that failed, if one did.
    pub(crate) site: Site,
}

impl Failure {
    /// A failure in the command at device address `command`.
    pub(super) fn at(cause: Cause, command: u64) -> Self {
        Self {
            cause,
            address: 0,
            command,
            site: Site::default(),
        }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self::at(cause, 0)
    }
}

impl From<Trap> for Failure {
    fn from(trap: Trap) -> Self {
        let cause = Cause::from_chip(trap.cause);
        // If the failure was not in a memory access, the chip reports the command's address in both
        // fields. The uAPI promises an address of zero then.
        let is_access = cause.is_page_fault() || trap.address != trap.command;
        Self {
            cause,
            address: if is_access { trap.address } else { 0 },
            command: trap.command,
            site: trap.site,
        }
    }
}

/// All that user space can learn of a context.
#[derive(Clone, Copy, Default)]
pub(crate) struct Status {
    /// The last job that has succeeded or failed, and so touches no memory any more.
    pub(crate) ended: Seqno,
    /// The first job that fails, and why. All later ones fail too.
    pub(crate) failure: Option<(Seqno, Failure)>,
    /// For a user queue: changes whenever entries of its ring are seen to have completed.
    pub(crate) rounds: u64,
    /// The context is banned, and nothing of it is on an engine any more.
    pub(crate) stopped: bool,
    pub(crate) engine_time: Span,
    pub(crate) preemptions: u64,
    pub(crate) last_job: drm_vnpu_job_counters,
}

impl Status {
    /// How job `seqno` ended, if it has.
    pub(crate) fn outcome(&self, seqno: Seqno) -> Option<Result<(), Cause>> {
        (seqno <= self.ended).then_some(match self.failure {
            Some((first, failure)) if seqno >= first => Err(failure.cause),
            _ => Ok(()),
        })
    }

    /// What the fence of job `seqno` carries, for a job that ends now.
    #[inline]
    pub(super) fn fence_result(&self, seqno: Seqno) -> Result {
        match self.failure {
            None => Ok(()),
            Some((first, failure)) if first == seqno => Err(failure.cause.error()),
            Some((_, failure)) if failure.cause == Cause::Unplugged => Err(ENODEV),
            Some(_) => Err(ECANCELED),
        }
    }
}

#[derive(Default)]
struct Inner {
    status: Status,
    /// How many threads wait on `Timeline::changed`.
    sleepers: usize,
}

/// A context's [`Status`], which can be waited on. It may outlive the context.
#[pin_data]
pub(crate) struct Timeline {
    #[pin]
    inner: Mutex<Inner>,
    #[pin]
    changed: CondVar,
}

impl Timeline {
    pub(super) fn new() -> Result<Arc<Self>> {
        let timeline = pin_init!(Self {
            inner <- new_mutex!(Inner::default(), "vnpu::Timeline"),
            changed <- new_condvar!(),
        });
        Arc::pin_init(timeline, GFP_KERNEL_ACCOUNT)
    }

    pub(crate) fn read<R>(&self, read: impl FnOnce(&Status) -> R) -> R {
        read(&self.inner.lock().status)
    }

    /// Makes a change that nobody waits for, such as to a counter.
    pub(super) fn record(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.inner.lock().status);
    }

    /// Makes a change that a thread may be waiting for, such as the end of a job, and wakes the
    /// waiters.
    pub(super) fn announce(&self, change: impl FnOnce(&mut Status)) {
        let mut inner = self.inner.lock();
        change(&mut inner.status);
        let has_sleepers = inner.sleepers > 0;
        drop(inner);
        if has_sleepers {
            self.changed.notify_all();
        }
    }

    /// Sleeps until `test` has an answer, a signal comes, or `CLOCK_MONOTONIC` reaches `deadline`,
    /// which is in nanoseconds as user space gave it.
    pub(crate) fn wait<R>(
        &self,
        deadline: u64,
        mut test: impl FnMut(&Status) -> Option<R>,
    ) -> Result<R> {
        let mut inner = self.inner.lock();
        loop {
            if let Some(answer) = test(&inner.status) {
                return Ok(answer);
            }
            let left = (deadline < i64::MAX as u64).then(|| deadline.saturating_sub(alarm::now()));
            if left == Some(0) {
                return Err(ETIME);
            }
            inner.sleepers = inner.sleepers.wrapping_add(1);
            let interrupted = match left {
                None => self.changed.wait_interruptible(&mut inner),
                Some(left) => {
                    let millis = left.div_ceil(NSEC_PER_MSEC as u64).min(i32::MAX as u64);
                    let jiffies = msecs_to_jiffies(millis as u32);
                    let woken = self.changed.wait_interruptible_timeout(&mut inner, jiffies);
                    matches!(woken, CondVarTimeoutResult::Signal { .. })
                }
            };
            inner.sleepers = inner.sleepers.wrapping_sub(1);
            if interrupted {
                return Err(ERESTARTSYS);
            }
        }
    }
}
