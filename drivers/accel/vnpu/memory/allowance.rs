// SPDX-License-Identifier: GPL-2.0

//! Which local buffers are charged to a memory cgroup.
//!
//! Other clients decide whether a local buffer is in local or in system memory, so its charge must
//! not depend on that: an eviction could otherwise get its owner killed. Each buffer is therefore
//! either always charged or never. Never charging any would let a cgroup take all system memory, by
//! evicting its own buffers. So each cgroup has an allowance of the size of local memory. The
//! buffers that fit in it are exempt, and the others are charged like ordinary buffers.

use accel::cgroup::Cgroup;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

/// How much of its allowance each cgroup has used on one device.
#[pin_data]
pub(super) struct Allowances {
    /// The bytes of each allowance.
    size: u64,
    /// The bytes in use, by [`Cgroup::limit_id`]. The shrinker can free a buffer and so take this
    /// lock, which is why nothing is allocated under it.
    #[pin]
    used: Mutex<RBTree<u64, u64>>,
}

/// One buffer's part of an allowance, which is given back when this is dropped.
pub(super) struct Exemption {
    allowances: Arc<Allowances>,
    cgroup: u64,
    bytes: u64,
}

impl Allowances {
    pub(super) fn new(size: u64) -> Result<Arc<Self>> {
        let allowances = pin_init!(Self {
            size,
            used <- new_mutex!(RBTree::new(), "vnpu allowances"),
        });
        Arc::pin_init(allowances, GFP_KERNEL)
    }

    /// Takes `bytes` from the calling process's allowance. `None` if too little is left.
    pub(super) fn take(self: &Arc<Self>, bytes: u64) -> Result<Option<Exemption>> {
        // Nothing is ever charged to the root cgroup, so its buffers use up no allowance.
        let (cgroup, bytes) = Cgroup::current()
            .limit_id()
            .map_or((0, 0), |id| (id, bytes));
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut used = self.used.lock();
        let total = used.get(&cgroup).map_or(0, |it| *it).saturating_add(bytes);
        if total > self.size {
            return Ok(None);
        }
        used.insert(node.into_node(cgroup, total));
        Ok(Some(Exemption {
            allowances: self.clone(),
            cgroup,
            bytes,
        }))
    }
}

impl Drop for Exemption {
    fn drop(&mut self) {
        let mut used = self.allowances.used.lock();
        if let Some(total) = used.get_mut(&self.cgroup) {
            *total = total.saturating_sub(self.bytes);
            if *total == 0 {
                used.remove(&self.cgroup);
            }
        }
    }
}
