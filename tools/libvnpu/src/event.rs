// SPDX-License-Identifier: MIT

//! Events: the end of some work, to wait for or to order other work after.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::time::{clock_gettime, ClockId};

use crate::{context::Context, fence::Fence, sys, Error, Result};

const SECOND: i64 = 1_000_000_000;

/// The end of a submission, or of the work behind a sync_file.
///
/// Its waits go on through signals, and return an error if the work failed.
#[derive(Clone, Debug)]
#[must_use = "only waiting for an event tells whether its work succeeded"]
pub struct Event(Source);

#[derive(Clone, Debug)]
enum Source {
    /// The last job of a submission, and its fence unless the VM is a faulting one.
    Job(Arc<Context>, u64, Option<Arc<Fence>>),
    SyncFile(Arc<OwnedFd>),
}

fn now_ns() -> i64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec * SECOND + now.tv_nsec
}

fn wait_for_file(file: &OwnedFd, deadline_ns: i64) -> Result<bool> {
    let status = retry_on_intr(|| {
        let left = deadline_ns.saturating_sub(now_ns()).max(0);
        let timeout = Timespec {
            tv_sec: left / SECOND,
            tv_nsec: left % SECOND,
        };
        poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&timeout))?;
        sys::sync_file_status(file)
    });
    match status.map_err(|errno| Error::os("wait for a sync_file", errno))? {
        status @ ..0 => Err(Error::Fence(io::Error::from_raw_os_error(-status))),
        status => Ok(status > 0),
    }
}

impl Event {
    /// Makes an event of a sync_file from any driver or process.
    pub fn from_sync_file(file: OwnedFd) -> Result<Self> {
        sys::sync_file_status(&file)
            .map_err(|_| Error::Invalid("the file is not a sync_file".into()))?;
        Ok(Self(Source::SyncFile(Arc::new(file))))
    }

    /// Makes a sync_file that signals with the event, and has an error if the work failed.
    pub fn sync_file(&self) -> Result<OwnedFd> {
        match &self.0 {
            Source::Job(_, _, Some(fence)) => fence.sync_file(),
            Source::Job(_, _, None) => Err(Error::Invalid(
                "work in a faulting VM has no fence, so it has no sync_file".into(),
            )),
            Source::SyncFile(file) => file
                .try_clone()
                .map_err(|e| Error::os("export an event", e)),
        }
    }

    /// Waits until the work has ended and its results are in memory.
    pub fn wait(&self) -> Result<()> {
        self.wait_until(i64::MAX).map(drop)
    }

    /// Waits for at most `timeout`, and returns whether the work has ended.
    pub fn wait_for(&self, timeout: Duration) -> Result<bool> {
        let timeout = timeout.as_nanos().try_into().unwrap_or(i64::MAX);
        self.wait_until(now_ns().saturating_add(timeout))
    }

    /// Whether the work has ended.
    pub fn is_done(&self) -> Result<bool> {
        self.wait_until(0)
    }

    fn wait_until(&self, deadline_ns: i64) -> Result<bool> {
        match &self.0 {
            Source::Job(context, seqno, _) => context.wait(*seqno, deadline_ns),
            Source::SyncFile(file) => wait_for_file(file, deadline_ns),
        }
    }

    pub(crate) fn of_job(context: Arc<Context>, seqno: u64, fence: Option<Arc<Fence>>) -> Self {
        Self(Source::Job(context, seqno, fence))
    }

    pub(crate) fn job(&self) -> Option<(&Arc<Context>, u64)> {
        match &self.0 {
            Source::Job(context, seqno, _) => Some((context, *seqno)),
            Source::SyncFile(_) => None,
        }
    }
}
