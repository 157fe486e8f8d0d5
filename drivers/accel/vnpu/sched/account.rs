// SPDX-License-Identifier: GPL-2.0

//! A client as the scheduler sees it: the unit of fairness, of accounting and of blame.

use super::{timeline::Seqno, Scheduler};
use crate::{
    chip::{Kind, PerKind},
    clock::Span,
    invariant::OrWarn,
};
use accel::task;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc, SetOnce,
    },
    task::Pid,
};
use vnpu_sched::ClientId;

/// The scheduler's record of one open file. Each of the file's queues holds a reference to it.
///
/// Its counters change only under the scheduler's mutex. They are atomic so that ioctls can read
/// them without it.
pub(crate) struct Account {
    scheduler: Arc<Scheduler>,
    policy_ids: PerKind<SetOnce<ClientId>>,
    engine_nanos: PerKind<Atomic<u64>>,
    queued_jobs: Atomic<u32>,
    hangs: Atomic<u64>,
    shut_out: AtomicFlag,
    /// The file's `drm-client-id`.
    number: u64,
    /// The process that opened the file, and the name of the thread that did.
    pid: Pid,
    name: [u8; task::NAME_SIZE],
}

impl Account {
    pub(crate) fn new(scheduler: &Arc<Scheduler>, number: u64) -> Result<Arc<Self>> {
        let account = Self {
            scheduler: scheduler.clone(),
            policy_ids: PerKind::default(),
            engine_nanos: PerKind::new(|_| Atomic::new(0)),
            queued_jobs: Atomic::new(0),
            hangs: Atomic::new(0),
            shut_out: AtomicFlag::new(false),
            number,
            pid: current!().tgid(),
            name: task::name(),
        };
        for kind in Kind::ALL {
            let id = scheduler.update_with_room(kind, |it| it.queues.policy(kind).add_client())?;
            account.policy_ids[kind].populate(id);
        }
        Ok(Arc::new(account, GFP_KERNEL_ACCOUNT)?)
    }

    /// Succeeds if the client may add work.
    pub(crate) fn check(&self) -> Result {
        self.scheduler.status.check()?;
        match self.shut_out.load(Relaxed) {
            true => Err(EPERM),
            false => Ok(()),
        }
    }

    /// How many of the client's jobs have not ended.
    pub(crate) fn queued_jobs(&self) -> u32 {
        self.queued_jobs.load(Relaxed)
    }

    /// The engine time that the client has used up to now.
    pub(crate) fn usage(&self) -> PerKind<Span> {
        let read = |kind| Span::from_nanos(self.engine_nanos[kind].load(Relaxed));
        self.scheduler.read_usage(|_| PerKind::new(read))
    }

    pub(super) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.scheduler
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    /// The client's name in the policy of `kind`.
    pub(super) fn policy_id(&self, kind: Kind) -> Option<ClientId> {
        self.policy_ids[kind].copy()
    }

    /// Names one of the client's jobs for a tracepoint.
    pub(super) fn identify(&self, context: u32, seqno: Seqno) -> trace::Job<'_> {
        trace::Job {
            dev: &self.scheduler.parent,
            client: self.number,
            context,
            seqno: seqno.0,
            pid: self.pid,
            name: self.name,
        }
    }

    pub(super) fn add_queued_jobs(&self, change: i32) {
        let jobs = self.queued_jobs().saturating_add_signed(change);
        self.queued_jobs.store(jobs, Relaxed);
    }

    pub(super) fn book(&self, kind: Kind, time: Span) {
        let total = &self.engine_nanos[kind];
        total.store(total.load(Relaxed).saturating_add(time.as_nanos()), Relaxed);
    }

    /// Counts a hang, and returns true if this one has shut the client out.
    pub(super) fn count_hang(&self, limit: u64) -> bool {
        let hangs = self.hangs.load(Relaxed).saturating_add(1);
        self.hangs.store(hangs, Relaxed);
        limit != 0 && hangs >= limit && !self.shut_out.xchg(true, Relaxed)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut state = self.scheduler.state.lock();
        for kind in Kind::ALL {
            if let Some(id) = self.policy_id(kind) {
                (state.queues.policy(kind).remove_client(id).ok())
                    .or_warn("an account outlives its queues");
            }
        }
    }
}
