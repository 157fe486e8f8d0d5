// SPDX-License-Identifier: GPL-2.0

//! The soft bus's IOMMU: a table from bus address to memory.
//!
//! Each access holds the table's read lock, so removing an entry waits for the accesses in
//! progress. Addresses are handed out in rising order, with an unmapped page between neighbours. A
//! stale address or an overrun is then almost surely blocked, and does not land in another buffer.

use crate::{rwlock::RwLock, window::Window};
use accel::{
    bindings,
    dma::{Access, Attachment, DmaBuf, Mapped, Mapper, Segment},
};
use core::{cell::Cell, ops::Range, ptr};
use kernel::{
    dma::DataDirection,
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sizes::SZ_2M,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The bus addresses to hand out.
pub(crate) const ADDRESSES: Range<u64> = 1 << 32..1 << 46;

/// A period in which the CPU reads and writes a dma-buf, as its exporter has been told.
///
/// The soft chip's DMA is really CPU access. It cannot be announced for each job, because the
/// exporter may allocate and take the reservation lock, and a fence waits for the job. So the
/// period is the life of the mapping, as that of a DMA mapping is on a real bus.
struct CpuAccess(ARef<DmaBuf>);

impl CpuAccess {
    const DIRECTION: DataDirection = DataDirection::Bidirectional;

    fn begin(buffer: &DmaBuf) -> Result<Self> {
        // SAFETY: The buffer is valid.
        to_result(unsafe {
            bindings::dma_buf_begin_cpu_access_explicit(buffer.as_raw(), Self::DIRECTION.into())
        })?;
        Ok(Self(buffer.into()))
    }
}

impl Drop for CpuAccess {
    fn drop(&mut self) {
        // SAFETY: We hold the buffer, and `begin` began an access in this direction.
        unsafe { bindings::dma_buf_end_cpu_access(self.0.as_raw(), Self::DIRECTION.into()) };
    }
}

/// A dma-buf in the kernel's address space.
///
/// # Invariants
///
/// `map` came from `dma_buf_vmap()` of `buffer`.
struct Vmap {
    buffer: ARef<DmaBuf>,
    map: bindings::iosys_map,
}

impl Vmap {
    fn new(buffer: &DmaBuf) -> Result<Self> {
        let mut map = bindings::iosys_map::default();
        // SAFETY: Both are valid.
        to_result(unsafe { bindings::dma_buf_vmap_unlocked(buffer.as_raw(), &mut map) })?;
        let this = Self {
            buffer: buffer.into(),
            map,
        };
        if this.map.is_iomem {
            return Err(EOPNOTSUPP);
        }
        Ok(this)
    }

    fn start(&self) -> *mut u8 {
        // SAFETY: Both members of the union are pointers.
        unsafe { self.map.__bindgen_anon_1.vaddr.cast() }
    }
}

impl Drop for Vmap {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::dma_buf_vunmap_unlocked(self.buffer.as_raw(), &mut self.map) };
    }
}

enum Backing {
    /// The kernel address of each page.
    Pages(KVVec<*mut u8>),
    Import {
        _access: CpuAccess,
        map: Vmap,
    },
}

/// One mapping, from bus address `start` on.
///
/// # Invariants
///
/// `backing` is `len` bytes of memory that allow `access` as long as the entry is in a table.
struct Entry {
    start: u64,
    len: usize,
    access: Access,
    backing: Backing,
}

// SAFETY: The memory belongs to no thread.
unsafe impl Send for Entry {}
// SAFETY: The memory is reached only through a `Window`, which expects concurrent use.
unsafe impl Sync for Entry {}

impl Entry {
    #[inline]
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len as u64
    }

    /// The memory from `address` to where it stops being contiguous, if the entry holds that.
    #[inline]
    fn window(&self, address: u64) -> Option<Window<'_>> {
        self.holds(address).then_some(())?;
        let offset = address.wrapping_sub(self.start) as usize;
        let (start, skipped, len) = match &self.backing {
            Backing::Pages(pages) => (
                *pages.get(offset / PAGE_SIZE)?,
                offset % PAGE_SIZE,
                PAGE_SIZE,
            ),
            Backing::Import { map, .. } => (map.start(), offset, self.len),
        };
        let (len, writable) = (len.wrapping_sub(skipped), self.access == Access::ReadWrite);
        // SAFETY: The range is inside the backing. An entry is borrowed only through its table, so
        // by the invariant the memory allows `access` for as long as the window lasts.
        Some(unsafe { Window::new(start.add(skipped), len, writable) })
    }
}

/// How many entries a [`Recent`] has: enough for an engine's page tables, its commands and a tile's
/// operands.
const RECENT: usize = 8;

/// An IOTLB for one thread, which saves it the search of the table.
///
/// # Invariants
///
/// Each of `entries` is null, or is still in any table that has this `version`.
pub(crate) struct Recent {
    version: Cell<u64>,
    /// The most recently used first.
    entries: [Cell<*const Entry>; RECENT],
}

impl Recent {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            version: Cell::new(0),
            entries: [const { Cell::new(ptr::null()) }; RECENT],
        }
    }
}

/// A version that no table has had.
fn new_version() -> u64 {
    static NEXT: Atomic<u64> = Atomic::new(0);
    NEXT.fetch_add(1u64, Relaxed)
}

/// All that is mapped.
pub(crate) struct Table {
    /// Changes whenever an address stops being reachable, which invalidates every [`Recent`].
    version: u64,
    /// By their last address.
    entries: RBTree<u64, Entry>,
    addresses: Range<u64>,
    /// Where the search for free addresses starts.
    next: u64,
    enabled: bool,
}

impl Table {
    /// The first entry that ends at or above `address`.
    #[inline]
    fn at_or_above<R>(&self, address: u64, with: impl FnOnce(&Entry) -> Option<R>) -> Option<R> {
        with(self.entries.cursor_lower_bound(&address)?.current().1)
    }

    /// The memory from `address` to where it stops being contiguous.
    #[inline]
    pub(crate) fn window(&self, address: u64, recent: &Recent) -> Result<Window<'_>, Blocked> {
        if recent.version.get() == self.version {
            // SAFETY: By the invariant of `Recent` it is null or in this table, which is borrowed.
            let newest = unsafe { recent.entries[0].get().as_ref() };
            if let Some(window) = newest.and_then(|entry| entry.window(address)) {
                return Ok(window);
            }
        }
        self.look_up(address, recent)?
            .window(address)
            .ok_or(Blocked::Stray)
    }

    /// Finds the entry that holds `address`, and makes it the first of `recent`.
    #[inline(never)]
    fn look_up(&self, address: u64, recent: &Recent) -> Result<&Entry, Blocked> {
        if !self.enabled {
            return Err(Blocked::Disabled);
        }
        if recent.version.replace(self.version) != self.version {
            recent.entries.iter().for_each(|it| it.set(ptr::null()));
        }
        // Each entry that is passed moves one place back.
        let mut moving = ptr::null();
        let known = recent.entries.iter().find_map(|place| {
            moving = place.replace(moving);
            // SAFETY: As in `window`.
            unsafe { moving.as_ref() }.filter(|entry| entry.holds(address))
        });
        let search = || {
            let found = self.at_or_above(address, |entry| Some(ptr::from_ref(entry)))?;
            // SAFETY: It is in the table, which is borrowed. Only the cursor that found it has gone.
            Some(unsafe { &*found })
        };
        let entry = known.or_else(search).ok_or(Blocked::Stray)?;
        // The tree's nodes never move, and only a new version removes one.
        recent.entries[0].set(entry);
        Ok(entry)
    }

    /// The lowest free address from `from` on for `len` bytes and a guard page on either side. From
    /// 2 MiB up it is aligned, so that the driver can use large pages.
    fn find_room(&self, mut from: u64, len: u64) -> Option<u64> {
        let alignment = if len >= SZ_2M as u64 {
            SZ_2M
        } else {
            PAGE_SIZE
        } as u64;
        loop {
            let start = from.checked_next_multiple_of(alignment)?;
            let end = start.checked_add(len)?.checked_add(PAGE_SIZE as u64)?;
            if end > self.addresses.end {
                return None;
            }
            let past_obstacle = self.at_or_above(start.saturating_sub(PAGE_SIZE as u64), |entry| {
                let len = entry.len.saturating_add(PAGE_SIZE) as u64;
                (entry.start < end).then_some(entry.start.saturating_add(len))
            });
            match past_obstacle {
                Some(next) => from = next,
                None => return Some(start),
            }
        }
    }
}

/// Why an access did not happen.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Blocked {
    /// Nothing is mapped there, or not for this kind of access.
    Stray,
    /// The device is not a bus master.
    Disabled,
}

/// A reference to the IOMMU of one chip.
#[derive(Clone)]
pub(crate) struct Iommu(Arc<RwLock<Table>>);

/// Removes an entry when dropped.
struct Unmap {
    iommu: Iommu,
    last: u64,
}

impl Drop for Unmap {
    fn drop(&mut self) {
        let node = self.iommu.0.write(|table| {
            table.version = new_version();
            table.entries.remove_node(&self.last)
        });
        // Outside the lock, since releasing the backing may sleep.
        drop(node);
    }
}

impl Iommu {
    pub(crate) fn new(addresses: Range<u64>) -> Result<Self> {
        let table = Table {
            version: new_version(),
            entries: RBTree::new(),
            next: addresses.start,
            addresses,
            enabled: true,
        };
        Ok(Self(Arc::pin_init(RwLock::new(table), GFP_KERNEL)?))
    }

    /// Blocks every access from now on, and waits for those in progress.
    pub(crate) fn disable(&self) {
        self.0
            .write(|table| (table.version, table.enabled) = (new_version(), false));
    }

    /// Calls `access`, which must not sleep, while no entry can be removed.
    #[inline]
    pub(crate) fn with_table<R>(&self, access: impl FnOnce(&Table) -> R) -> R {
        self.0.read(access)
    }

    /// # Safety
    ///
    /// `backing` must be `len` bytes that allow `access` until the result's `unmap` is dropped.
    unsafe fn insert(&self, backing: Backing, len: usize, access: Access) -> Result<Mapped> {
        if len == 0 || len % PAGE_SIZE != 0 {
            return Err(EINVAL);
        }
        // Allocate first: once the entry is in, nothing may fail.
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let unmap = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let mut segments = KVVec::with_capacity(1, GFP_KERNEL_ACCOUNT)?;

        let mut entry = Some(backing);
        let (address, last) = self
            .0
            .write(|table| {
                let start = table
                    .find_room(table.next, len as u64)
                    .or_else(|| table.find_room(table.addresses.start, len as u64))?;
                let end = start.checked_add(len as u64)?;
                let last = end.checked_sub(1)?;
                let backing = entry.take()?;
                table.entries.insert(node.into_node(
                    last,
                    Entry {
                        start,
                        len,
                        access,
                        backing,
                    },
                ));
                table.next = end;
                Some((start, last))
            })
            .ok_or(ENOSPC)?;

        let unmap: KBox<Unmap> = KBox::write(
            unmap,
            Unmap {
                iommu: self.clone(),
                last,
            },
        );
        segments.push_within_capacity(Segment {
            offset: 0,
            address,
            len,
        })?;
        Ok(Mapped { segments, unmap })
    }
}

impl Mapper for Iommu {
    unsafe fn map_pages(&self, pages: &[*mut bindings::page], access: Access) -> Result<Mapped> {
        let mut addresses = KVVec::with_capacity(pages.len(), GFP_KERNEL_ACCOUNT)?;
        for &page in pages {
            // SAFETY: The caller promises that the page is allocated.
            let address = unsafe { bindings::reachable_page_address(page) };
            if address.is_null() {
                return Err(EFAULT);
            }
            addresses.push(address.cast(), GFP_KERNEL_ACCOUNT)?;
        }
        // SAFETY: The caller keeps the pages fit for `access` until `unmap` is dropped.
        unsafe { self.insert(Backing::Pages(addresses), pages.len() << PAGE_SHIFT, access) }
    }

    unsafe fn map_import(&self, attachment: &Attachment) -> Result<Mapped> {
        let buffer = attachment.buffer();
        let backing = Backing::Import {
            map: Vmap::new(buffer)?,
            _access: CpuAccess::begin(buffer)?,
        };
        // SAFETY: The backing maps the whole buffer for reading and writing, and keeps it alive.
        unsafe { self.insert(backing, buffer.size(), Access::ReadWrite) }
    }
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(vnpu_soft_iommu)]
mod tests {
    use super::*;
    use kernel::page::Page;

    const PAGE: u64 = PAGE_SIZE as u64;

    /// Zeroed pages, and their mapping.
    struct Buffer {
        mapped: Mapped,
        _pages: KVec<Page>,
    }

    impl Buffer {
        fn new(iommu: &Iommu, count: usize, access: Access) -> Result<Self> {
            let (mut pages, mut raw) = (KVec::new(), KVec::new());
            for _ in 0..count {
                let page = Page::alloc_page(GFP_KERNEL | __GFP_ZERO)?;
                raw.push(page.as_ptr(), GFP_KERNEL)?;
                pages.push(page, GFP_KERNEL)?;
            }
            Ok(Self {
                // SAFETY: `mapped` is dropped before the pages, which nothing else uses.
                mapped: unsafe { iommu.map_pages(&raw, access) }?,
                _pages: pages,
            })
        }

        fn address(&self) -> u64 {
            self.mapped.segments[0].address
        }
    }

    fn read(iommu: &Iommu, address: u64) -> Result<u8, Blocked> {
        let mut byte = [0xff];
        iommu.with_table(|table| {
            table
                .window(address, &Recent::new())
                .map(|window| window.read(&mut byte))
        })?;
        Ok(byte[0])
    }

    fn write(iommu: &Iommu, address: u64, bytes: &[u8]) -> Result<usize, Blocked> {
        iommu.with_table(|table| {
            table
                .window(address, &Recent::new())?
                .write(bytes)
                .ok_or(Blocked::Stray)
        })
    }

    #[test]
    fn only_mapped_bytes_are_reached() -> Result {
        let iommu = Iommu::new(ADDRESSES)?;
        let buffer = Buffer::new(&iommu, 2, Access::ReadWrite)?;
        let _neighbour = Buffer::new(&iommu, 1, Access::ReadWrite)?;
        let start = buffer.address();

        assert_eq!(write(&iommu, start + PAGE - 1, &[7, 8]), Ok(1));
        assert_eq!(read(&iommu, start + PAGE - 1), Ok(7));
        assert_eq!(read(&iommu, start + 2 * PAGE - 1), Ok(0));
        for address in [0, start - 1, start + 2 * PAGE, u64::MAX] {
            assert_eq!(read(&iommu, address), Err(Blocked::Stray));
        }
        drop(buffer);
        assert_eq!(read(&iommu, start), Err(Blocked::Stray));
        assert!(Buffer::new(&iommu, 2, Access::ReadWrite)?.address() != start);
        Ok(())
    }

    #[test]
    fn more_buffers_than_are_recent_take_turns() -> Result {
        let (iommu, recent) = (Iommu::new(ADDRESSES)?, Recent::new());
        let mut buffers = KVec::new();
        for mark in 0..2 * RECENT as u8 {
            let buffer = Buffer::new(&iommu, 1, Access::ReadWrite)?;
            assert_eq!(write(&iommu, buffer.address(), &[mark]), Ok(1));
            buffers.push(buffer, GFP_KERNEL)?;
        }
        for turn in 0..100 {
            let (index, mut byte) = (turn * turn % 31 % buffers.len(), [0xff]);
            let read = iommu.with_table(|table| {
                let window = table.window(buffers[index].address(), &recent);
                window.map(|window| window.read(&mut byte))
            });
            assert_eq!((read, byte), (Ok(1), [index as u8]));
        }
        Ok(())
    }

    #[test]
    fn read_only_memory_is_not_written() -> Result {
        let iommu = Iommu::new(ADDRESSES)?;
        let buffer = Buffer::new(&iommu, 1, Access::ReadOnly)?;
        assert_eq!(write(&iommu, buffer.address(), &[1]), Err(Blocked::Stray));
        let word = iommu.with_table(|table| {
            Ok::<_, Blocked>(
                table
                    .window(buffer.address(), &Recent::new())?
                    .writable_word()
                    .map(drop),
            )
        });
        assert_eq!(word, Ok(None));
        assert_eq!(read(&iommu, buffer.address()), Ok(0));
        Ok(())
    }

    #[test]
    fn a_recent_translation_ends_with_its_mapping() -> Result {
        let (iommu, recent) = (Iommu::new(ADDRESSES)?, Recent::new());
        let reach = |address| iommu.with_table(|table| table.window(address, &recent).map(drop));
        let kept = Buffer::new(&iommu, 1, Access::ReadWrite)?;
        let dropped = Buffer::new(&iommu, 1, Access::ReadWrite)?;
        let address = dropped.address();

        assert_eq!(reach(address), Ok(()));
        assert_eq!(reach(address + PAGE), Err(Blocked::Stray));
        drop(dropped);
        assert_eq!(reach(address), Err(Blocked::Stray));
        assert_eq!(reach(kept.address()), Ok(()));
        iommu.disable();
        assert_eq!(reach(kept.address()), Err(Blocked::Disabled));
        Ok(())
    }

    #[test]
    fn addresses_wrap_around_live_entries() -> Result {
        let iommu = Iommu::new(PAGE..7 * PAGE)?;
        let first = Buffer::new(&iommu, 1, Access::ReadWrite)?;
        let second = Buffer::new(&iommu, 1, Access::ReadWrite)?;
        let _third = Buffer::new(&iommu, 1, Access::ReadWrite)?;
        assert_eq!(
            Buffer::new(&iommu, 1, Access::ReadWrite).err(),
            Some(ENOSPC)
        );

        let freed = second.address();
        drop(second);
        assert_eq!(
            Buffer::new(&iommu, 2, Access::ReadWrite).err(),
            Some(ENOSPC)
        );
        assert_eq!(Buffer::new(&iommu, 1, Access::ReadWrite)?.address(), freed);
        assert_eq!(read(&iommu, first.address()), Ok(0));
        Ok(())
    }

    #[test]
    fn large_mappings_suit_large_pages() -> Result {
        let iommu = Iommu::new(ADDRESSES)?;
        let _small = Buffer::new(&iommu, 1, Access::ReadWrite)?;
        let large = Buffer::new(&iommu, SZ_2M / PAGE_SIZE, Access::ReadWrite)?;
        assert_eq!(large.address() % SZ_2M as u64, 0);
        Ok(())
    }
}
