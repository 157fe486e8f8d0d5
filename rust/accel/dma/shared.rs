// SPDX-License-Identifier: GPL-2.0

//! One mapping of each dma-buf for a device, however many files import it.
//!
//! With a mapping for each import, a user could use up the device's bus addresses by importing one
//! buffer into many files. `CONFIG_DMA_API_DEBUG` would also report the eighth mapping of a page as
//! a leak.

use super::{Attachment, DmaBuf, Mapping};
use core::ops::Deref;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

struct Entry {
    mapping: Arc<Mapping<Attachment>>,
    /// How many [`Import`]s there are of it.
    users: usize,
}

impl Entry {
    fn share(&mut self) -> Import {
        self.users = self.users.saturating_add(1);
        Import(self.mapping.clone())
    }
}

/// A buffer's key is its address. An entry holds its buffer, so the address cannot be reused while
/// the entry exists.
fn key(buffer: &DmaBuf) -> usize {
    buffer.as_raw().addr()
}

/// The dma-bufs that one domain has mapped.
#[pin_data]
pub(super) struct Imports {
    /// Nothing is mapped or unmapped under this lock, so that a slow exporter delays no other
    /// import.
    #[pin]
    entries: Mutex<RBTree<usize, Entry>>,
}

impl Imports {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            entries <- new_mutex!(RBTree::new(), "dma::Imports::entries"),
        })
    }

    /// Shares the mapping of `buffer`. If there is none, `map` makes it in the domain of `self`.
    pub(super) fn get_or_map(
        &self,
        buffer: &DmaBuf,
        map: impl FnOnce() -> Result<Mapping<Attachment>>,
    ) -> Result<Import> {
        let key = key(buffer);
        if let Some(entry) = self.entries.lock().get_mut(&key) {
            return Ok(entry.share());
        }
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mapping = Arc::new(map()?, GFP_KERNEL_ACCOUNT)?;
        let mut made = Entry { mapping, users: 0 };

        let mut entries = self.entries.lock();
        if let Some(earlier) = entries.get_mut(&key) {
            return Ok(earlier.share());
        }
        let import = made.share();
        entries.insert(node.into_node(key, made));
        Ok(import)
    }
}

/// A reference to a device's mapping of a dma-buf. Dropping the last one unmaps it.
pub struct Import(Arc<Mapping<Attachment>>);

impl Deref for Import {
    type Target = Mapping<Attachment>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        let key = key(self.owner().buffer());
        let mut entries = self.tracked.domain.shared.entries.lock();
        if let Some(entry) = entries.get_mut(&key) {
            entry.users = entry.users.saturating_sub(1);
            if entry.users == 0 {
                // `self.0` keeps the mapping until the lock has been released.
                entries.remove(&key);
            }
        }
    }
}
