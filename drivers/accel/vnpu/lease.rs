// SPDX-License-Identifier: GPL-2.0

//! What the jobs of one submit hold until they have all ended: the chip's power, and a fence in the
//! VM's reservation that keeps its memory in place.
//!
//! The jobs' own fences could do the latter, but adding a fence to a reservation looks at one for
//! each timeline that is in it, and a VM may have thousands of busy contexts. So a VM's leases are
//! one timeline, and a lease ends only after the one before it. A job then needs a fence of its own
//! only if user space asks for one.

use accel::{
    fence::{DriverFence, Fence, FenceContext, Names},
    pm::Awake,
};
use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    sync::{aref::ARef, Arc, Mutex, SpinLock},
};

struct Held {
    /// A faulting VM has no fences.
    fence: Option<DriverFence>,
    _awake: Awake,
    /// The unfinished jobs, and one for the lease before.
    holders: usize,
    next: Option<Arc<Lease>>,
}

#[pin_data]
pub(crate) struct Lease {
    /// `None` once it has ended.
    #[pin]
    held: SpinLock<Option<Held>>,
    seqno: u64,
    fence: Option<ARef<Fence>>,
}

impl Lease {
    /// The fence for the VM's reservation.
    pub(crate) fn fence(&self) -> Option<&Fence> {
        self.fence.as_deref()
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
        // Under the lock, or the next lease could find this one ended, and signal first.
        if let Some(fence) = held.fence.take() {
            fence.signal(Ok(()));
        }
        let held = guard.take();
        drop(guard);
        held?.next
    }
}

/// The leases of one VM. Its file's `submitting` lock is held from `prepare` to `commit`.
#[pin_data]
pub(crate) struct Leases {
    fences: Option<FenceContext>,
    #[pin]
    last: Mutex<Option<Arc<Lease>>>,
}

impl Names for Leases {
    const DRIVER: &'static CStr = c"vnpu";
    const TIMELINE: &'static CStr = c"vm";
}

impl Leases {
    pub(crate) fn new(fenced: bool) -> impl PinInit<Self> {
        pin_init!(Self {
            fences: fenced.then(FenceContext::new::<Self>),
            last <- new_mutex!(None, "vnpu::Leases"),
        })
    }

    /// Makes the next lease, for `jobs` jobs. Dropping it leaves no trace.
    pub(crate) fn prepare(&self, jobs: usize, awake: Awake) -> Result<Arc<Lease>> {
        let seqno = (*self.last.lock())
            .as_ref()
            .map_or(1, |last| last.seqno.wrapping_add(1));
        let own = self
            .fences
            .as_ref()
            .map(|it| it.create(seqno))
            .transpose()?;
        let fence = own.as_ref().map(|own| own.fence().into());
        let held = Held {
            fence: own,
            _awake: awake,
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
        if let Some(before) = before.filter(|_| self.fences.is_some()) {
            if let Some(held) = &mut *before.held.lock() {
                held.next = Some(lease.clone());
                return;
            }
        }
        lease.release();
    }
}
