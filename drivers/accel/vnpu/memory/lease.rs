// SPDX-License-Identifier: GPL-2.0

//! Leases: the fence that keeps a resident VM's memory in place until all the jobs of one submit
//! have ended.
//!
//! Adding a fence to a reservation takes time for each timeline that is already in it, and a VM may
//! have thousands of busy contexts. So a submit does not add its jobs' own fences. It adds one
//! lease, and all of a VM's leases are one timeline. For that, a lease ends only after the one
//! before it.
//!
//! A lease adds 6 % to the cost of an empty job, and most submits do not need one. If all the jobs
//! belong to one context, the last job's own fence serves instead. Only one context of a VM at a
//! time may do that, so that the reservation stays small: see [`Leases::admits`].

use accel::fence::{DriverFence, Fence, FenceContext, Names};
use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLock,
    },
};

struct Held {
    fence: DriverFence,
    /// How many of its jobs have not ended, plus one until the lease before it has.
    holders: usize,
    next: Option<Arc<Lease>>,
}

#[pin_data]
pub(crate) struct Lease {
    /// `None` once it has ended.
    #[pin]
    held: SpinLock<Option<Held>>,
    seqno: u64,
    fence: ARef<Fence>,
}

impl Lease {
    /// The fence for the VM's reservation.
    pub(crate) fn fence(&self) -> &Fence {
        &self.fence
    }

    /// Notes that one of its jobs has ended.
    pub(crate) fn release(&self) {
        let mut next = self.release_one();
        while let Some(lease) = next {
            next = lease.release_one();
        }
    }

    /// Takes one holder away. If that ends the lease, it returns the next.
    fn release_one(&self) -> Option<Arc<Self>> {
        let mut guard = self.held.lock();
        let held = (*guard).as_mut()?;
        held.holders = held.holders.saturating_sub(1);
        if held.holders > 0 {
            return None;
        }
        let Held { fence, next, .. } = guard.take()?;
        // Signal under the lock. Otherwise the next lease could find this one ended, and signal
        // first.
        fence.signal(Ok(()));
        next
    }
}

/// The leases of one VM. Its file's `submitting` lock is held from `prepare` to `commit`.
#[pin_data]
pub(crate) struct Leases {
    fences: FenceContext,
    /// The one timeline whose own fences may be used in place of leases.
    favourite: Atomic<u64>,
    #[pin]
    last: Mutex<Option<Arc<Lease>>>,
}

impl Names for Leases {
    const DRIVER: &'static CStr = c"vnpu";
    const TIMELINE: &'static CStr = c"vm";
}

impl Leases {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            fences: FenceContext::new::<Self>(),
            favourite: Atomic::new(u64::MAX),
            last <- new_mutex!(None, "vnpu::Leases"),
        })
    }

    /// Whether a fence of `timeline` may be used in place of a lease. The right to do so
    /// passes to any context that submits while the VM is idle.
    pub(crate) fn admits(&self, timeline: &FenceContext, is_idle: impl FnOnce() -> bool) -> bool {
        let admitted = self.favourite.load(Relaxed) == timeline.id() || is_idle();
        if admitted {
            self.favourite.store(timeline.id(), Relaxed);
        }
        admitted
    }

    /// Makes the next lease, for `jobs` jobs. Dropping it leaves no trace.
    pub(crate) fn prepare(&self, jobs: usize) -> Result<Arc<Lease>> {
        let before = (*self.last.lock()).as_ref().map_or(0, |it| it.seqno);
        let seqno = before.wrapping_add(1);
        let own = self.fences.create(seqno)?;
        let fence = own.fence().into();
        let held = Held {
            fence: own,
            holders: jobs.saturating_add(1),
            next: None,
        };
        let lease = pin_init!(Lease {
            held <- new_spinlock!(Some(held), "vnpu::Lease"),
            seqno,
            fence,
        });
        Arc::pin_init(lease, GFP_KERNEL_ACCOUNT)
    }

    /// Puts `lease` behind the others, before its jobs are queued.
    pub(crate) fn commit(&self, lease: &Arc<Lease>) {
        let before = self.last.lock().replace(lease.clone());
        if let Some(before) = before {
            if let Some(held) = &mut *before.held.lock() {
                held.next = Some(lease.clone());
                return;
            }
        }
        lease.release();
    }
}
