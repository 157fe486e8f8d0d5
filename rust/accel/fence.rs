// SPDX-License-Identifier: GPL-2.0

//! dma-fences.
//!
//! A [`Fence`] may come from any driver, and can only be waited for. A driver makes its own in a
//! [`FenceContext`], and holds a [`DriverFence`] for each until it signals it.
//!
//! # Examples
//!
//! A fence for one job:
//!
//! ```
//! use accel::fence::{DriverFence, Fence, FenceContext, Names, Signalling};
//! use kernel::sync::aref::ARef;
//!
//! struct Jobs;
//!
//! impl Names for Jobs {
//!     const DRIVER: &'static CStr = c"mine";
//!     const TIMELINE: &'static CStr = c"jobs";
//! }
//!
//! fn open() -> FenceContext {
//!     FenceContext::new::<Jobs>()
//! }
//!
//! /// The job keeps the first result, and user space gets the second.
//! fn submit(timeline: &FenceContext, seqno: u64) -> Result<(DriverFence, ARef<Fence>)> {
//!     let own = timeline.create(seqno)?;
//!     let public = own.fence().into();
//!     Ok((own, public))
//! }
//!
//! fn at_end_of_job(own: DriverFence, failed: bool) {
//!     let _section = Signalling::begin();
//!     own.signal(if failed { Err(EIO) } else { Ok(()) });
//! }
//! ```

use crate::{bindings, work::Worker};
use core::{
    mem::{ManuallyDrop, MaybeUninit},
    ptr::NonNull,
};
use kernel::{
    container_of,
    prelude::*,
    sync::{
        aref::{ARef, AlwaysRefCounted},
        Arc,
    },
    types::{NotThreadSafe, Opaque},
};

/// A fence of any driver.
#[repr(transparent)]
pub struct Fence(Opaque<bindings::dma_fence>);

// SAFETY: The last reference to a fence may be dropped on any thread.
unsafe impl Send for Fence {}
// SAFETY: A fence has its own lock.
unsafe impl Sync for Fence {}

// SAFETY: The C reference count keeps a fence alive.
unsafe impl AlwaysRefCounted for Fence {
    #[inline]
    fn inc_ref(&self) {
        // SAFETY: The shared reference shows that the count is not zero.
        unsafe { bindings::dma_fence_get(self.as_raw()) }
    }

    #[inline]
    unsafe fn dec_ref(fence: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::dma_fence_put(fence.cast().as_ptr()) }
    }
}

impl Fence {
    /// # Safety
    ///
    /// `raw` is null, or a fence with a reference that the caller gives up.
    pub(crate) unsafe fn adopt(raw: *mut bindings::dma_fence) -> Option<ARef<Self>> {
        // SAFETY: `Fence` is transparent, and the reference is the caller's to give.
        NonNull::new(raw).map(|raw| unsafe { ARef::from_raw(raw.cast()) })
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::dma_fence {
        self.0.get()
    }

    /// Whether the fence has signalled, with or without an error.
    #[inline]
    pub fn is_signalled(&self) -> bool {
        // SAFETY: The fence is valid.
        unsafe { bindings::dma_fence_is_signaled(self.as_raw()) }
    }

    /// The fence's context and sequence number. For a point of a timeline syncobj, they are those
    /// of the fence that the point contains.
    pub fn position(&self) -> (u64, u64) {
        // SAFETY: The fence is valid and keeps the one that it contains. These fields never change.
        unsafe {
            let fence = bindings::dma_fence_chain_contained(self.as_raw());
            ((*fence).context, (*fence).seqno)
        }
    }

    /// Whether `other` is of the same timeline, and signals no later than this.
    #[inline]
    pub fn implies(&self, other: &Self) -> bool {
        // SAFETY: Both are valid.
        unsafe { bindings::dma_fence_implies(self.as_raw(), other.as_raw()) }
    }

    /// Waits until the fence has signalled, with or without an error, unless a signal comes first.
    pub fn wait(&self) -> Result {
        // SAFETY: The fence is valid. The timeout is `MAX_SCHEDULE_TIMEOUT`.
        match unsafe { bindings::dma_fence_wait_timeout(self.as_raw(), true, c_long::MAX) } {
            ..0 => Err(ERESTARTSYS),
            _ => Ok(()),
        }
    }
}

/// The names that a driver's fences have in debugfs, traces and sync_files.
pub trait Names {
    /// The driver's name.
    const DRIVER: &'static CStr;
    /// The name of this kind of timeline.
    const TIMELINE: &'static CStr;
}

/// One timeline. Its fences must be signalled in the order of their sequence numbers.
pub struct FenceContext {
    id: u64,
    ops: &'static bindings::dma_fence_ops,
}

impl FenceContext {
    /// A new timeline.
    pub fn new<N: Names>() -> Self {
        extern "C" fn driver<N: Names>(_: *mut bindings::dma_fence) -> *const c_char {
            N::DRIVER.as_char_ptr()
        }
        extern "C" fn timeline<N: Names>(_: *mut bindings::dma_fence) -> *const c_char {
            N::TIMELINE.as_char_ptr()
        }
        Self {
            // SAFETY: This only counts.
            id: unsafe { bindings::dma_fence_context_alloc(1) },
            // If a fence uses its inline lock and has no `release` or `wait` operation, the core
            // clears its `ops` pointer when it signals. It can then outlive this module.
            ops: const {
                &bindings::dma_fence_ops {
                    get_driver_name: Some(driver::<N>),
                    get_timeline_name: Some(timeline::<N>),
                    ..pin_init::zeroed()
                }
            },
        }
    }

    /// Its fence context number, which is unique in the system.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Makes a fence, charged to the caller's cgroup. If it is dropped before anyone else has seen
    /// it, its sequence number can be used again.
    pub fn create(&self, seqno: u64) -> Result<DriverFence> {
        let memory = KBox::<bindings::dma_fence>::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let raw = KBox::<MaybeUninit<_>>::into_raw(memory).cast();
        // SAFETY: `raw` comes from kmalloc, as the default release needs. Initialising it leaves
        // one reference, which is ours.
        let fence = unsafe {
            bindings::dma_fence_init64(raw, self.ops, core::ptr::null_mut(), self.id, seqno);
            Fence::adopt(raw)
        };
        fence.map(DriverFence).ok_or(ENOMEM)
    }
}

/// The only handle through which a fence can be signalled. Dropping it signals `ECANCELED`, so no
/// fence is left unsignalled by mistake.
///
/// # Invariants
///
/// The fence has not signalled.
pub struct DriverFence(ARef<Fence>);

impl DriverFence {
    /// The fence, to hand to others.
    #[inline]
    pub fn fence(&self) -> &Fence {
        &self.0
    }

    /// Signals the fence.
    #[inline]
    pub fn signal(self, result: Result) {
        let this = ManuallyDrop::new(self);
        let error = result.err().map_or(0, Error::to_errno);
        // SAFETY: By the type invariant the fence can still take an error. `this` is never used or
        // dropped again, so its reference can be given up.
        unsafe {
            bindings::dma_fence_finish(this.0.as_raw(), error);
            Fence::dec_ref(NonNull::from(&*this.0));
        }
    }
}

impl Drop for DriverFence {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the fence can still take an error.
        unsafe { bindings::dma_fence_finish(self.0.as_raw(), ECANCELED.to_errno()) }
    }
}

/// Tells lockdep that a fence may be waiting for this thread. Until this is dropped, the thread may
/// not allocate, or take a reservation lock or any lock that is held around those.
#[must_use]
pub struct Signalling {
    cookie: bool,
    _thread: NotThreadSafe,
}

impl Signalling {
    /// Starts the section.
    #[inline]
    pub fn begin() -> Self {
        Self {
            // SAFETY: This only informs lockdep.
            cookie: unsafe { bindings::dma_fence_begin_signalling() },
            _thread: NotThreadSafe,
        }
    }
}

impl Drop for Signalling {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: This thread began the section.
        unsafe { bindings::dma_fence_end_signalling(self.cookie) }
    }
}

struct Callback {
    raw: Opaque<bindings::dma_fence_cb>,
    worker: Arc<Worker>,
}

/// Queues a worker when a fence signals. It watches one fence at a time.
///
/// # Invariants
///
/// `callback` is on no fence's list but that of `fence`, to which it was added.
pub struct Watch {
    callback: Pin<KBox<Callback>>,
    fence: Option<ARef<Fence>>,
}

// SAFETY: The C callback is protected by its fence's lock, and can be removed on any thread.
unsafe impl Send for Watch {}

impl Watch {
    /// A watch on no fence.
    pub fn new(worker: Arc<Worker>) -> Result<Self> {
        let raw = Opaque::zeroed();
        Ok(Self {
            callback: KBox::pin(Callback { raw, worker }, GFP_KERNEL_ACCOUNT)?,
            fence: None,
        })
    }

    /// Returns whether `fence` has signalled. If it has not, the worker is queued when it does, and
    /// the fence that was watched before is forgotten.
    pub fn poll(&mut self, fence: &Fence) -> bool {
        if fence.is_signalled() {
            return true;
        }
        if (self.fence.as_deref()).is_some_and(|watched| core::ptr::eq(watched, fence)) {
            return false;
        }
        self.cancel();
        let callback = Opaque::cast_into(self.raw());
        // SAFETY: The callback is pinned and on no list, and `cancel` removes it before it is
        // freed.
        let error = unsafe {
            bindings::dma_fence_add_callback(fence.as_raw(), callback, Some(Self::callback))
        };
        self.fence = (error == 0).then(|| fence.into());
        self.fence.is_none()
    }

    /// Stops watching. The callback is not running afterwards.
    pub fn cancel(&mut self) {
        if let Some(fence) = self.fence.take() {
            // SAFETY: By the type invariant the callback was added to this fence.
            unsafe { bindings::dma_fence_remove_callback(fence.as_raw(), self.callback.raw.get()) };
        }
    }

    /// A pointer to the C callback from which the whole [`Callback`] can be reached.
    fn raw(&self) -> *const Opaque<bindings::dma_fence_cb> {
        let whole = core::ptr::from_ref::<Callback>(&self.callback);
        whole
            .wrapping_byte_add(core::mem::offset_of!(Callback, raw))
            .cast()
    }

    /// # Safety
    ///
    /// `raw` is the C part of a [`Callback`] that [`Watch::poll`] added to a fence.
    unsafe extern "C" fn callback(_: *mut bindings::dma_fence, raw: *mut bindings::dma_fence_cb) {
        // SAFETY: This runs under the fence's lock, which `cancel` takes before the box is freed.
        let callback = unsafe { &*container_of!(Opaque::cast_from(raw), Callback, raw) };
        Worker::queue(&callback.worker);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.cancel();
    }
}
