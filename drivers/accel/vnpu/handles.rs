// SPDX-License-Identifier: GPL-2.0

//! A table of handles: the numbers by which user space names one file's contexts, or its VMs.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, LockClassKey, Mutex},
};

struct Table<T> {
    objects: RBTree<u32, Arc<T>>,
    count: u32,
    /// The handle given out last. Handles are allocated cyclically, so that a stale one does not
    /// soon name a new object.
    last: u32,
}

/// The lockdep class of all handle tables. Lockdep expects a class's name to have one address, so
/// this function is neither generic nor inlined.
#[inline(never)]
fn lock_class() -> (&'static CStr, Pin<&'static LockClassKey>) {
    (c"vnpu::Handles", kernel::static_lock_class!())
}

/// Maps handles to objects. No object is dropped under the table's lock, because dropping one can
/// take other locks.
#[pin_data]
pub(crate) struct Handles<T> {
    #[pin]
    table: Mutex<Table<T>>,
    most: u32,
}

impl<T> Handles<T> {
    /// Makes a table for at most `most` objects. That must be less than `u32::MAX`, so that the
    /// search for a free handle ends.
    pub(crate) fn new(most: u32) -> impl PinInit<Self> {
        let table = Table {
            objects: RBTree::new(),
            count: 0,
            last: 0,
        };
        let (name, key) = lock_class();
        pin_init!(Self {
            table <- Mutex::new(table, name, key),
            most,
        })
    }

    /// Gives `object` a handle, which is not zero.
    pub(crate) fn insert(&self, object: Arc<T>) -> Result<u32> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut table = self.table.lock();
        if table.count >= self.most {
            return Err(ENOSPC);
        }
        let mut handle = table.last.wrapping_add(1);
        while handle == 0 || table.objects.get(&handle).is_some() {
            handle = handle.wrapping_add(1);
        }
        table.objects.insert(node.into_node(handle, object));
        table.count = table.count.saturating_add(1);
        table.last = handle;
        Ok(handle)
    }

    pub(crate) fn get(&self, handle: u32) -> Result<Arc<T>> {
        let table = self.table.lock();
        table.objects.get(&handle).cloned().ok_or(ENOENT)
    }

    pub(crate) fn remove(&self, handle: u32) -> Result<Arc<T>> {
        let mut table = self.table.lock();
        let object = table.objects.remove(&handle).ok_or(ENOENT)?;
        table.count = table.count.saturating_sub(1);
        Ok(object)
    }

    /// Calls `visit` on each object, under the table's lock.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(u32, &T)) {
        let table = self.table.lock();
        (table.objects.iter()).for_each(|(&handle, object)| visit(handle, object));
    }

    /// Takes every object out, and calls `visit` on each with no lock held.
    pub(crate) fn drain(&self, visit: impl FnMut(&Arc<T>)) {
        let objects = {
            let mut table = self.table.lock();
            table.count = 0;
            core::mem::take(&mut table.objects)
        };
        objects.values().for_each(visit);
    }
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(vnpu_handles)]
mod tests {
    use super::*;

    #[test]
    fn handles_wrap_past_zero_and_those_in_use() -> Result {
        let handles = KBox::pin_init(Handles::new(3), GFP_KERNEL)?;
        let insert = |value| handles.insert(Arc::new(value, GFP_KERNEL)?);
        assert_eq!(insert(10)?, 1);
        handles.table.lock().last = u32::MAX - 1;
        assert_eq!(insert(20)?, u32::MAX);
        assert_eq!(insert(30)?, 2);
        assert_eq!(insert(40), Err(ENOSPC));

        assert_eq!(*handles.remove(1)?, 10);
        assert_eq!(insert(40)?, 3);
        assert!(handles.get(1).is_err());
        Ok(())
    }
}
