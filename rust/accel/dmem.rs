// SPDX-License-Identifier: GPL-2.0

//! The dmem cgroup controller, which shares a device's local memory out among cgroups.
//!
//! A driver registers a [`Region`], keeps a [`Charge`] with each allocation, and evicts under an
//! [`Arbiter`]. In a kernel without the controller every charge succeeds, and anything may be
//! evicted.
//!
//! # Examples
//!
//! Charging the caller, and evicting from its own cgroup while that is over its `dmem.max`:
//!
//! ```
//! use accel::dmem::{Arbiter, Charge, Reclaim, Region};
//!
//! /// `scan` evicts what [`Arbiter::may_evict`] allows, and says whether there was anything.
//! fn charge<T: Reclaim>(
//!     region: &Region<T>,
//!     arbiter: &Arbiter,
//!     bytes: u64,
//!     scan: impl Fn() -> bool,
//! ) -> Result<Charge> {
//!     loop {
//!         match region.try_charge(bytes)? {
//!             Ok(charge) => return Ok(charge),
//!             Err(limit) if arbiter.evict(Some(&limit), &scan)? => {}
//!             Err(_) => return Err(ENOSPC),
//!         }
//!     }
//! }
//! ```

use crate::{bindings, mutex::Killable, new_killable, raw_device};
use core::{
    ops::Deref,
    ptr::{self, NonNull},
};
use kernel::{
    device::Device,
    error::{from_err_ptr, from_result, to_result},
    new_mutex,
    prelude::*,
    sync::Mutex,
    types::Opaque,
};

type RawPool = *mut bindings::dmem_cgroup_pool_state;

/// One cgroup's account in one region.
#[repr(transparent)]
pub struct Pool(Opaque<bindings::dmem_cgroup_pool_state>);

/// A reference to the pool whose `dmem.max` has refused a charge.
pub struct Limit(NonNull<Pool>);

impl Deref for Limit {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        // SAFETY: `self` owns a reference to the pool.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        // SAFETY: `self` owns a reference to the pool.
        unsafe { bindings::dmem_put(self.0.as_ptr().cast()) }
    }
}

/// Bytes that count against a cgroup until this is dropped. It may outlive its [`Region`].
///
/// # Invariants
///
/// `pool` is null, or has been charged `bytes`, which keeps it alive.
pub struct Charge {
    pool: RawPool,
    bytes: u64,
}

// SAFETY: Any thread may uncharge.
unsafe impl Send for Charge {}
// SAFETY: A shared reference only reads the pool's counters, which are atomic.
unsafe impl Sync for Charge {}

impl Charge {
    /// A charge to no cgroup, for memory that is allocated once its region has gone.
    pub const NONE: Self = Self {
        pool: ptr::null_mut(),
        bytes: 0,
    };

    /// Whether both count against the same cgroup.
    pub fn has_payer_of(&self, other: &Self) -> bool {
        self.pool == other.pool
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. The callee accepts null.
        unsafe { bindings::dmem_uncharge(self.pool, self.bytes) }
    }
}

/// What a driver does when `dmem.max` is lowered below `dmem.current`.
pub trait Reclaim: Send + Sync + 'static {
    /// Evicts up to about `bytes` from `pool` and its descendants. Returns whether there were any.
    fn reclaim(&self, pool: &Pool, bytes: u64) -> Result<bool>;
}

/// A device's memory, as cgroups see it. Drop it at unbind, so that the next binding can have its
/// name.
///
/// # Invariants
///
/// `raw` is what `dmem_register` returned, and its private data points to `_data`.
pub struct Region<T: Reclaim> {
    raw: *mut bindings::dmem_cgroup_region,
    _data: KBox<T>,
}

// SAFETY: Any thread may unregister a region, and `T` is `Send`.
unsafe impl<T: Reclaim> Send for Region<T> {}
// SAFETY: The controller does its own locking.
unsafe impl<T: Reclaim> Sync for Region<T> {}

impl<T: Reclaim> Region<T> {
    const OPS: bindings::dmem_cgroup_ops = bindings::dmem_cgroup_ops {
        reclaim: Some(Self::reclaim_callback),
    };

    /// Registers `size` bytes, which is not zero, as `drm/PARENT/NAME`.
    pub fn register(parent: &Device, name: &CStr, size: u64, data: T) -> Result<Self> {
        if size == 0 {
            return Err(EINVAL);
        }
        let data = KBox::new(data, GFP_KERNEL)?;
        let init = bindings::dmem_cgroup_init {
            size,
            ops: const { &Self::OPS },
            reclaim_priv: ptr::from_ref::<T>(&data).cast_mut().cast(),
        };
        // SAFETY: The callee copies the names and `init`. The operations are static, and `data` is
        // freed only after the region has been unregistered.
        let raw = unsafe { bindings::dmem_register(&init, raw_device(parent), name.as_char_ptr()) };
        Ok(Self {
            raw: from_err_ptr(raw)?,
            _data: data,
        })
    }

    /// Charges `bytes` to the cgroup of the calling task, or says whose limit is in the way.
    pub fn try_charge(&self, bytes: u64) -> Result<Result<Charge, Limit>> {
        let (mut pool, mut limit) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: By the type invariant the region is registered, if there is a controller.
        let status = unsafe { bindings::dmem_try_charge(self.raw, bytes, &mut pool, &mut limit) };
        match NonNull::new(limit) {
            Some(limit) => Ok(Err(Limit(limit.cast()))),
            // INVARIANT: The callee has charged the pool.
            None => to_result(status).map(|()| Ok(Charge { pool, bytes })),
        }
    }

    /// # Safety
    ///
    /// `pool` is valid for the call, and `data` is the private data of a `Region<T>`.
    unsafe extern "C" fn reclaim_callback(pool: RawPool, bytes: u64, data: *mut c_void) -> c_int {
        // SAFETY: By the function's contract. `Pool` is transparent.
        let (pool, data) = unsafe { (&*pool.cast::<Pool>(), &*data.cast::<T>()) };
        from_result(|| data.reclaim(pool, bytes)?.then_some(0).ok_or(ENOSPC))
    }
}

impl<T: Reclaim> Drop for Region<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. No callback runs once this returns.
        unsafe { bindings::dmem_unregister(self.raw) }
    }
}

/// What the eviction in progress may take.
struct Terms {
    /// The pool that must shrink, or null if the region itself is full.
    limit: RawPool,
    ignore_low: bool,
    /// Something has been spared only because of `dmem.low`.
    hit_low: bool,
}

// SAFETY: The pointer is used only to read the pool's atomic counters, while by the invariant of
// `Arbiter` it is alive.
unsafe impl Send for Terms {}

impl Terms {
    const fn new(limit: RawPool) -> Self {
        Self {
            limit,
            ignore_low: false,
            hit_low: false,
        }
    }
}

/// Decides what may be evicted, by `dmem.min` and `dmem.low`.
///
/// An LRU scan can pass nothing to its callback, so the terms of an eviction are kept here, and
/// evictions take turns.
///
/// # Invariants
///
/// `terms.limit` is null, or a pool that the holder of `turn` has borrowed.
#[pin_data]
pub struct Arbiter {
    #[pin]
    turn: Killable<()>,
    #[pin]
    terms: Mutex<Terms>,
}

impl Arbiter {
    /// Makes an arbiter for one region.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            turn <- new_killable!((), "dmem::Arbiter::turn"),
            terms <- new_mutex!(Terms::new(ptr::null_mut()), "dmem::Arbiter::terms"),
        })
    }

    /// Makes room under `limit`, or with `None` in the region, and returns whether it could.
    ///
    /// `scan` evicts some of what [`Arbiter::may_evict`] allows, and returns whether there was
    /// anything. If only `dmem.low` prevented an eviction, `scan` runs again and ignores that.
    pub fn evict(&self, limit: Option<&Pool>, scan: impl Fn() -> bool) -> Result<bool> {
        let _turn = self.turn.lock()?;
        // INVARIANT: The pointer is taken back below, before the borrow ends.
        *self.terms.lock() = Terms::new(limit.map_or(ptr::null_mut(), |pool| pool.0.get()));
        let give_up_low = || {
            let mut terms = self.terms.lock();
            terms.ignore_low = true;
            terms.hit_low
        };
        let evicted = scan() || (give_up_low() && scan());
        *self.terms.lock() = Terms::new(ptr::null_mut());
        Ok(evicted)
    }

    /// Whether the eviction in progress may take the memory that `charge` is for.
    pub fn may_evict(&self, charge: &Charge) -> bool {
        let terms = &mut *self.terms.lock();
        if charge.pool.is_null() {
            return terms.limit.is_null();
        }
        // SAFETY: Both pools are alive, by the invariants of the two types.
        unsafe {
            bindings::dmem_may_evict(
                terms.limit,
                charge.pool,
                terms.ignore_low,
                &mut terms.hit_low,
            )
        }
    }
}
