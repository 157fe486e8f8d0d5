// SPDX-License-Identifier: GPL-2.0

//! Charging memory to a client's memory cgroup, even when another task allocates it.
//!
//! # Examples
//!
//! The ioctl notes who is calling, and a worker later allocates on that caller's behalf:
//!
//! ```
//! use accel::cgroup::Cgroup;
//!
//! fn in_ioctl() -> Cgroup {
//!     Cgroup::current()
//! }
//!
//! fn in_worker(client: &Cgroup) -> Result<KBox<[u64; 64]>> {
//!     Ok(client.charge(|| KBox::new([0; 64], GFP_KERNEL_ACCOUNT))?)
//! }
//! ```

use crate::bindings;

/// A memory cgroup.
///
/// # Invariants
///
/// We own a reference on the pointer, which is null without the controller.
pub struct Cgroup(*mut bindings::mem_cgroup);

// SAFETY: Any thread may drop the reference.
unsafe impl Send for Cgroup {}
// SAFETY: Any number of threads may charge to one cgroup.
unsafe impl Sync for Cgroup {}

impl Cgroup {
    /// The cgroup of the calling process.
    pub fn current() -> Self {
        // SAFETY: Any task may call this.
        Self(unsafe { bindings::mem_cgroup_get_current() })
    }

    /// The root cgroup, which has no limit. What is charged to it counts against nobody.
    pub fn root() -> Self {
        // SAFETY: Any task may call this.
        Self(unsafe { bindings::mem_cgroup_get_root() })
    }

    /// Identifies the outermost ancestor that has a `memory.max`, or this cgroup if none has.
    ///
    /// Use it as the key of a quota, which a process then cannot multiply by making child cgroups.
    /// It is never zero and never reused. The root cgroup has none.
    pub fn limit_id(&self) -> Option<u64> {
        // SAFETY: We hold the cgroup, which holds its ancestors, and the shim accepts null.
        Some(unsafe { bindings::mem_cgroup_limit_id(self.0) }).filter(|&id| id != 0)
    }

    /// Runs `f`, whose accounted allocations and new shmem pages are charged to this cgroup.
    pub fn charge<R>(&self, f: impl FnOnce() -> R) -> R {
        // SAFETY: `self` holds the cgroup for as long as it is the task's active one.
        let previous = unsafe { bindings::set_active_memcg(self.0) };
        let result = f();
        // SAFETY: Whoever made `previous` active is further up this stack, and still holds it.
        unsafe { bindings::set_active_memcg(previous) };
        result
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::mem_cgroup_put(self.0) }
    }
}
