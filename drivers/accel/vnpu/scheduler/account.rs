// SPDX-License-Identifier: GPL-2.0

//! A client as the scheduler sees it: the unit of fairness, of accounting and of blame.

use super::{Kind, Policy, Scheduler};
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

/// One file's standing. Its counters change under the scheduler's lock.
pub(crate) struct Account {
    pub(super) scheduler: Arc<Scheduler>,
    /// Its name in each kind's policy.
    ids: [SetOnce<ClientId>; 2],
    engine_ns: [Atomic<u64>; 2],
    queued_jobs: Atomic<u32>,
    hangs: Atomic<u64>,
    shut_out: AtomicFlag,
    /// Its `drm-client-id`, which tells it from every other.
    pub(crate) number: u64,
    /// The process that opened the file, for dumps and the log.
    pub(super) pid: Pid,
    pub(super) name: [u8; task::NAME_SIZE],
}

impl Account {
    pub(crate) fn new(scheduler: &Arc<Scheduler>, number: u64) -> Result<Arc<Self>> {
        let account = Self {
            scheduler: scheduler.clone(),
            ids: Default::default(),
            engine_ns: [Atomic::new(0), Atomic::new(0)],
            queued_jobs: Atomic::new(0),
            hangs: Atomic::new(0),
            shut_out: AtomicFlag::new(false),
            number,
            pid: current!().tgid(),
            name: task::name(),
        };
        for kind in Kind::ALL {
            let (wanted, grow) = (Policy::clients_wanted, Policy::grow_clients);
            let id = scheduler.with_room(kind, wanted, grow, |state| {
                state.policy(kind).add_client().map_err(|_| ENOSPC)
            })?;
            kind.of(&account.ids).populate(id);
        }
        Ok(Arc::new(account, GFP_KERNEL_ACCOUNT)?)
    }

    /// Whether the client may add work.
    pub(crate) fn check(&self) -> Result {
        self.scheduler.check()?;
        match self.shut_out.load(Relaxed) {
            true => Err(EPERM),
            false => Ok(()),
        }
    }

    /// The nanoseconds that have been booked to the client.
    pub(super) fn engine_time(&self, kind: Kind) -> u64 {
        kind.of(&self.engine_ns).load(Relaxed)
    }

    /// How many of the client's jobs have not ended.
    pub(crate) fn queued_jobs(&self) -> u32 {
        self.queued_jobs.load(Relaxed)
    }

    pub(super) fn add_queued_jobs(&self, change: i32) {
        let jobs = self.queued_jobs().saturating_add_signed(change);
        self.queued_jobs.store(jobs, Relaxed);
    }

    pub(super) fn id(&self, kind: Kind) -> Option<ClientId> {
        kind.of(&self.ids).copy()
    }

    pub(super) fn charge(&self, kind: Kind, time: u64) {
        let total = self.engine_time(kind).saturating_add(time);
        kind.of(&self.engine_ns).store(total, Relaxed);
    }

    /// Counts a hang, and says whether it has shut the client out.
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
            if let Some(id) = self.id(kind) {
                // Each of its queues held a reference to the account, so none is left.
                let _ = state.policy(kind).remove_client(id);
            }
        }
    }
}

impl Scheduler {
    /// Calls `add` under the lock, at a time when one of a policy's tables has a vacant record.
    /// Tables are allocated and freed outside the lock.
    pub(super) fn with_room<T: Default, R>(
        &self,
        kind: Kind,
        wanted: impl Fn(&Policy) -> Option<usize>,
        grow: impl Fn(&mut Policy, KVVec<T>) -> KVVec<T>,
        add: impl FnOnce(&mut super::State) -> Result<R>,
    ) -> Result<R> {
        loop {
            let mut state = self.state.lock();
            let Some(len) = wanted(state.policy(kind)) else {
                return add(&mut state);
            };
            drop(state);

            let mut table = KVVec::with_capacity(len, GFP_KERNEL)?;
            for _ in 0..len {
                table.push(T::default(), GFP_KERNEL)?;
            }
            let old = grow(self.state.lock().policy(kind), table);
            drop(old);
        }
    }
}
