// SPDX-License-Identifier: GPL-2.0

//! Memory mapped for a device, in mappings that may outlive its driver's binding.
//!
//! Open files keep their buffers after an unbind, while the DMA API may be used only until then. So
//! a [`Mapping`] owns the memory, and its [`Domain`] owns the means to unmap it. Whichever comes
//! first, the mapping's drop or the unbind, unmaps; the memory goes only with the mapping.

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

/// What a [`Mapper`] made.
pub struct Mapped {
    /// The segments, in order and without gaps in their offsets.
    pub segments: KVVec<Segment>,
    /// Unmaps when dropped. For pages, that must not allocate.
    pub unmap: KBox<dyn Send>,
}

/// The means by which a bus gives memory an address: the DMA API, or a software IOMMU.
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
    /// Calls of the mapper in progress. They allocate, so they run outside the lock.
    pending: usize,
    revoked: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Pages,
    Import,
}

/// A bound device's view of system memory.
#[pin_data]
pub struct Domain {
    dev: ARef<Device>,
    mapper: KBox<dyn Mapper>,
    /// Taken in reclaim and under reservation locks.
    #[pin]
    pages: Mutex<Live>,
    /// Apart from `pages`, because unmapping an import takes its reservation lock.
    #[pin]
    imports: Mutex<Live>,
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

    /// Calls `map` unless the device is unbound, and holds off the unbind meanwhile.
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

    fn revoke(&self, kind: Kind) {
        let mut live = self.live(kind).lock();
        live.revoked = true;
        while live.pending > 0 {
            self.settled.wait(&mut live);
        }
        live.unmaps = RBTree::new();
    }
}

/// One entry of a domain, which is unmapped by the time that this has been dropped.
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
/// lead nowhere, and the owner is intact.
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
