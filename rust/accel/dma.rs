// SPDX-License-Identifier: GPL-2.0

//! Memory mapped for a device, in mappings that may outlive its driver's binding.
//!
//! Open files keep their buffers after the driver is unbound, but the DMA API may not be used after
//! that. So a [`Mapping`] owns the memory, while its [`Domain`] keeps a list of all that is mapped.
//! The memory is unmapped when the `Mapping` is dropped or when the driver is unbound, whichever
//! comes first. It is freed only when the `Mapping` is dropped.
//!
//! # Examples
//!
//! A descriptor that points the device at a buffer. The domain comes from `accel::pci::enable`.
//!
//! ```
//! use accel::{
//!     dma::{Block, Domain, Mapping},
//!     gem::Shmem,
//! };
//! use kernel::sync::Arc;
//!
//! /// Both results must be kept until the device has finished with them.
//! fn describe(dma: &Arc<Domain>, pages: Arc<Shmem>) -> Result<(Block, Mapping<Arc<Shmem>>)> {
//!     let mapping = dma.map(pages)?;
//!     let first = mapping.segment_at(0).ok_or(EINVAL)?;
//!     let descriptor = dma.alloc(16)?;
//!     descriptor.write(0, &[first.address, first.len as u64])?;
//!     // Now write `descriptor.address()` to a register.
//!     Ok((descriptor, mapping))
//! }
//! ```

mod block;
mod copy;
mod import;
mod shared;
mod streaming;
#[cfg(CONFIG_KUNIT)]
mod tests;

pub use block::Block;
pub use copy::copy_shared;
pub use import::{Attachment, DmaBuf};
pub use shared::Import;

use crate::bindings;
use kernel::{
    device::{Bound, Device},
    devres, new_condvar, new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{aref::ARef, Arc, CondVar, Mutex},
};

/// What a device may do with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it.
    ReadOnly,
    /// Read and write it.
    ReadWrite,
}

/// An owner of pages that a device may be given.
///
/// # Safety
///
/// The pages that [`Pages::pages`] returns must be system memory that stays allocated until `self`
/// is dropped. Nothing may rely on their contents if [`Pages::access`] allows writes.
pub unsafe trait Pages: Send + Sync + 'static {
    /// The pages, in order.
    fn pages(&self) -> &[*mut bindings::page];

    /// What the device may do with them.
    fn access(&self) -> Access;
}

// SAFETY: The `Arc` keeps `P`, and so its pages, alive.
unsafe impl<P: Pages> Pages for Arc<P> {
    fn pages(&self) -> &[*mut bindings::page] {
        P::pages(self)
    }

    fn access(&self) -> Access {
        P::access(self)
    }
}

/// A run of a mapping that is contiguous on the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where it starts in the mapping, in bytes.
    pub offset: usize,
    /// The bus address of its first byte.
    pub address: u64,
    /// Its length in bytes.
    pub len: usize,
}

impl Segment {
    /// Where it ends in the mapping.
    fn end(&self) -> usize {
        self.offset.saturating_add(self.len)
    }
}

/// The result of a [`Mapper`]: the bus addresses, and the means to take them away again.
pub struct Mapped {
    /// The segments, in order and without gaps in their offsets.
    pub segments: KVVec<Segment>,
    /// Unmaps when dropped. For a mapping of pages that can happen in reclaim, and must not
    /// allocate.
    pub unmap: KBox<dyn Send>,
}

/// How a bus gives system memory a bus address: the DMA API, or a software IOMMU.
pub trait Mapper: Send + Sync {
    /// Maps `pages`.
    ///
    /// # Safety
    ///
    /// Until [`Mapped::unmap`] is dropped, the device must stay bound and `pages` must stay
    /// allocated and fit for `access`.
    unsafe fn map_pages(&self, pages: &[*mut bindings::page], access: Access) -> Result<Mapped>;

    /// Maps all of an imported buffer, for reading and writing.
    ///
    /// # Safety
    ///
    /// Until [`Mapped::unmap`] is dropped, the device must stay bound and `attachment` alive.
    unsafe fn map_import(&self, attachment: &Attachment) -> Result<Mapped>;
}

/// The mappings of one kind that are still mapped.
#[derive(Default)]
struct Live {
    unmaps: RBTree<u64, KBox<dyn Send>>,
    next_key: u64,
    /// How many calls of the mapper are in progress. They allocate, so they run outside the lock,
    /// and an unbind waits for them.
    pending: usize,
    /// The driver has been unbound, and nothing more may be mapped.
    revoked: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Pages,
    Import,
}

/// Makes the DMA mappings of one device, and undoes those that are left when it is unbound.
#[pin_data]
pub struct Domain {
    dev: ARef<Device>,
    mapper: KBox<dyn Mapper>,
    /// The mappings of pages. This lock is taken in reclaim and under reservation locks.
    #[pin]
    pages: Mutex<Live>,
    /// The mappings of dma-bufs. They need a lock of their own, because unmapping one takes its
    /// reservation lock, and that must not happen under `pages`.
    #[pin]
    imports: Mutex<Live>,
    /// Notified during an unbind, whenever a call of the mapper ends.
    #[pin]
    settled: CondVar,
    #[pin]
    shared: shared::Imports,
}

impl Domain {
    /// A domain that maps through the DMA API. The device must be cache coherent.
    pub(crate) fn new(dev: &Device<Bound>) -> Result<Arc<Self>> {
        Self::with_mapper(dev, KBox::new(streaming::Streaming::new(dev), GFP_KERNEL)?)
    }

    /// A domain that maps through `mapper`, until `dev` is unbound.
    pub fn with_mapper(dev: &Device<Bound>, mapper: KBox<dyn Mapper>) -> Result<Arc<Self>> {
        struct RevokeOnUnbind(Arc<Domain>);

        impl Drop for RevokeOnUnbind {
            fn drop(&mut self) {
                self.0.revoke(Kind::Pages);
                self.0.revoke(Kind::Import);
            }
        }

        let domain = Arc::pin_init(
            pin_init!(Self {
                dev: dev.into(),
                mapper,
                pages <- new_mutex!(Live::default(), "dma::Domain::pages"),
                imports <- new_mutex!(Live::default(), "dma::Domain::imports"),
                settled <- new_condvar!(),
                shared <- shared::Imports::new(),
            }),
            GFP_KERNEL,
        )?;
        devres::register(dev, RevokeOnUnbind(domain.clone()), GFP_KERNEL)?;
        Ok(domain)
    }

    /// Maps the pages of `owner`. Fails with `ENODEV` once the device is unbound.
    pub fn map<P: Pages>(self: &Arc<Self>, owner: P) -> Result<Mapping<P>> {
        if owner.pages().is_empty() {
            return Err(EINVAL);
        }
        // SAFETY: `track` calls this only while the device is bound, and unmaps before it is
        // unbound. The `Mapping` drops `owner` after the unmap, and `Pages` promises the rest.
        let tracked = self.track(Kind::Pages, || unsafe {
            self.mapper.map_pages(owner.pages(), owner.access())
        })?;
        Ok(Mapping { tracked, owner })
    }

    /// Maps `buffer` for reading and writing, unless it is mapped already. This takes the buffer's
    /// reservation lock, and so does dropping the result.
    pub fn import(self: &Arc<Self>, buffer: &DmaBuf) -> Result<Import> {
        self.shared.get_or_map(buffer, || {
            let owner = Attachment::new(buffer, &self.dev)?;
            // SAFETY: As in `map`.
            let tracked = self.track(Kind::Import, || unsafe { self.mapper.map_import(&owner) })?;
            Ok(Mapping { tracked, owner })
        })
    }

    fn live(&self, kind: Kind) -> &Mutex<Live> {
        match kind {
            Kind::Pages => &self.pages,
            Kind::Import => &self.imports,
        }
    }

    /// Calls `map` and records its result, or fails with `ENODEV` if the device is unbound. An
    /// unbind that starts meanwhile waits.
    fn track(
        self: &Arc<Self>,
        kind: Kind,
        map: impl FnOnce() -> Result<Mapped>,
    ) -> Result<Tracked> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        {
            let mut live = self.live(kind).lock();
            if live.revoked {
                return Err(ENODEV);
            }
            live.pending = live.pending.saturating_add(1);
        }
        let mapped = map();

        let mut live = self.live(kind).lock();
        live.pending = live.pending.saturating_sub(1);
        if live.revoked {
            self.settled.notify_all();
        }
        let Mapped { segments, unmap } = mapped?;
        let key = live.next_key;
        live.next_key = key.wrapping_add(1);
        live.unmaps.insert(node.into_node(key, unmap));
        Ok(Tracked {
            domain: self.clone(),
            kind,
            key,
            segments,
        })
    }

    /// Unmaps everything of one kind, and refuses new mappings of it.
    fn revoke(&self, kind: Kind) {
        let mut live = self.live(kind).lock();
        live.revoked = true;
        while live.pending > 0 {
            self.settled.wait(&mut live);
        }
        live.unmaps = RBTree::new();
    }
}

/// A mapping's entry in its domain. Dropping it unmaps, unless the unbind has done that already.
struct Tracked {
    domain: Arc<Domain>,
    kind: Kind,
    key: u64,
    segments: KVVec<Segment>,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let mut live = self.domain.live(self.kind).lock();
        // Unmapped under the lock, so that `revoke` cannot finish before it.
        drop(live.unmaps.remove(&self.key));
    }
}

/// Memory that a device can reach, and its owner.
///
/// Dropping a mapping of [`Pages`] may sleep but does not allocate. After an unbind the addresses
/// are no longer mapped, but the owner and its memory are still valid.
pub struct Mapping<T> {
    // Declared first, so that it unmaps before `owner` frees the memory.
    tracked: Tracked,
    owner: T,
}

impl<T> Mapping<T> {
    /// The owner of the memory.
    pub fn owner(&self) -> &T {
        &self.owner
    }

    /// The length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "a mapping is never empty")]
    pub fn len(&self) -> usize {
        self.segments().last().map_or(0, Segment::end)
    }

    /// The runs that are contiguous on the bus, in order.
    pub fn segments(&self) -> &[Segment] {
        &self.tracked.segments
    }

    /// The run from byte `offset` to the end of its segment.
    pub fn segment_at(&self, offset: usize) -> Option<Segment> {
        let segments = self.segments();
        let segment = segments.get(segments.partition_point(|s| s.end() <= offset))?;
        let skipped = offset.checked_sub(segment.offset)?;
        Some(Segment {
            offset,
            address: segment.address.checked_add(skipped as u64)?,
            len: segment.len.checked_sub(skipped)?,
        })
    }
}
