// SPDX-License-Identifier: GPL-2.0

//! KUnit tests of mappings and blocks, on a faux device with a mapper that only counts.

use super::*;
use kernel::{
    faux,
    page::{Page, PAGE_SIZE},
    sync::atomic::{Atomic, Relaxed},
};

const BASE: u64 = 1 << 30;

/// Counts itself for as long as it lives.
struct Counted(Arc<Atomic<i32>>);

impl Counted {
    fn new(count: &Arc<Atomic<i32>>) -> Self {
        count.add(1, Relaxed);
        Self(count.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.add(-1, Relaxed);
    }
}

/// Gives each two pages a segment, `BASE` apart.
struct Counting(Arc<Atomic<i32>>);

impl Mapper for Counting {
    unsafe fn map_pages(&self, pages: &[*mut bindings::page], _: Access) -> Result<Mapped> {
        let mut segments = KVVec::new();
        for (index, pair) in pages.chunks(2).enumerate() {
            let segment = Segment {
                offset: index * 2 * PAGE_SIZE,
                address: (index as u64 + 1) * BASE,
                len: pair.len() * PAGE_SIZE,
            };
            segments.push(segment, GFP_KERNEL)?;
        }
        let unmap = KBox::new(Counted::new(&self.0), GFP_KERNEL)?;
        Ok(Mapped { segments, unmap })
    }

    unsafe fn map_import(&self, _: &Attachment) -> Result<Mapped> {
        Err(EOPNOTSUPP)
    }
}

/// One page, three times.
struct Thrice([*mut bindings::page; 3], #[expect(dead_code)] Page);

// SAFETY: The pointers are only handed on.
unsafe impl Send for Thrice {}
// SAFETY: As above.
unsafe impl Sync for Thrice {}

// SAFETY: It owns the page, and never looks at it.
unsafe impl Pages for Thrice {
    fn pages(&self) -> &[*mut bindings::page] {
        &self.0
    }

    fn access(&self) -> Access {
        Access::ReadWrite
    }
}

struct Fixture {
    device: faux::Registration,
    domain: Arc<Domain>,
    mapped: Arc<Atomic<i32>>,
}

impl Fixture {
    fn new() -> Result<Self> {
        let device = faux::Registration::new(c"accel-dma-test", None)?;
        let mapped = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let mapper = KBox::new(Counting(mapped.clone()), GFP_KERNEL)?;
        Ok(Self {
            domain: Domain::with_mapper(device.as_ref().as_ref(), mapper)?,
            device,
            mapped,
        })
    }
}

#[kunit_tests(accel_dma)]
mod cases {
    use super::*;

    #[test]
    fn an_unbind_unmaps_and_leaves_the_memory() -> Result {
        let Fixture {
            device,
            domain,
            mapped,
        } = Fixture::new()?;
        let (dropped, kept) = (domain.alloc(1)?, domain.alloc(1)?);
        assert_eq!(mapped.load(Relaxed), 2);
        drop(dropped);
        assert_eq!(mapped.load(Relaxed), 1);

        kept.write(8, &7u64)?;
        drop(device);
        assert_eq!(mapped.load(Relaxed), 0);
        assert_eq!(kept.words()[1].load(Relaxed), 7);
        assert_eq!(domain.alloc(1).err(), Some(ENODEV));
        drop(kept);
        assert_eq!(mapped.load(Relaxed), 0);
        Ok(())
    }

    #[test]
    fn offsets_find_their_segments() -> Result {
        let fixture = Fixture::new()?;
        let page = Page::alloc_page(GFP_KERNEL)?;
        let mapping = fixture.domain.map(Thrice([page.as_ptr(); 3], page))?;
        let at = |offset| mapping.segment_at(offset).map(|run| (run.address, run.len));
        assert_eq!(mapping.len(), 3 * PAGE_SIZE);
        assert_eq!(at(5), Some((BASE + 5, 2 * PAGE_SIZE - 5)));
        assert_eq!(at(2 * PAGE_SIZE), Some((2 * BASE, PAGE_SIZE)));
        assert_eq!(at(3 * PAGE_SIZE), None);
        Ok(())
    }

    #[test]
    fn a_block_checks_its_bounds() -> Result {
        let fixture = Fixture::new()?;
        let block = fixture.domain.alloc(PAGE_SIZE + 1)?;
        let last = block.len() - 4;
        assert_eq!((block.address(), block.len()), (BASE, 2 * PAGE_SIZE));
        assert_eq!(block.read::<u32>(last), Ok(0));
        assert_eq!(block.read::<u32>(last + 1), Err(EINVAL));
        assert_eq!(block.write(usize::MAX, &0u32), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn impossible_blocks_are_refused() -> Result {
        let fixture = Fixture::new()?;
        let scattered = 3 * PAGE_SIZE;
        for (len, error) in [
            (0, EINVAL),
            (usize::MAX, EINVAL),
            (1 << 40, ENOMEM),
            (scattered, ENOMEM),
        ] {
            assert_eq!(fixture.domain.alloc(len).err(), Some(error));
        }
        assert_eq!(fixture.mapped.load(Relaxed), 0);
        Ok(())
    }
}
