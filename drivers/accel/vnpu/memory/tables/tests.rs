// SPDX-License-Identifier: GPL-2.0

//! KUnit tests of the page tables, which read them as the chip does.

use super::*;
use kernel::sync::Arc;

const MIB: u64 = 1 << 20;
/// Close to the end of a table of every level, so that ranges from here cross all of them.
const BASE: u64 = (1 << 39) - 4 * MIB;

/// A table in ordinary memory. `bus` counts the tables ever made, and then those alive.
struct FakePage {
    address: u64,
    entries: KVec<Atomic<u64>>,
    bus: Arc<[Atomic<u64>; 2]>,
}

impl TablePage for FakePage {
    fn address(&self) -> BusAddress {
        BusAddress(self.address)
    }

    fn entries(&self) -> &[Atomic<u64>] {
        &self.entries
    }
}

impl Drop for FakePage {
    fn drop(&mut self) {
        self.bus[1].store(self.bus[1].load(Relaxed) - 1, Relaxed);
    }
}

fn fake_page(bus: &Arc<[Atomic<u64>; 2]>) -> Result<FakePage> {
    let mut entries = KVec::with_capacity(ENTRIES, GFP_KERNEL)?;
    for _ in 0..ENTRIES {
        entries.push_within_capacity(Atomic::new(0))?;
    }
    bus[1].add(1, Relaxed);
    Ok(FakePage {
        address: (bus[0].fetch_add(1, Relaxed) + 1) * PAGE_SIZE,
        entries,
        bus: bus.clone(),
    })
}

/// Local memory in which each run of this length is followed by a gap as long.
struct Striped(u64);

impl Runs for Striped {
    fn run_at(&self, offset: u64) -> Option<(Location, u64)> {
        let within = offset % self.0;
        Some((Location::Local(2 * offset - within), self.0 - within))
    }
}

fn memory(runs: &Striped, offset: u64, writable: bool) -> MapTo<'_> {
    MapTo::Memory {
        runs,
        offset,
        writable,
    }
}

fn page(offset: u64, writable: bool) -> Entry {
    Entry::Page {
        location: Location::Local(offset),
        writable,
    }
}

struct Fixture {
    tables: PageTables<FakePage>,
    bus: Arc<[Atomic<u64>; 2]>,
}

impl Fixture {
    fn new() -> Result<Self> {
        let bus = Arc::new([Atomic::new(0), Atomic::new(0)], GFP_KERNEL)?;
        let tables = PageTables::new(fake_page(&bus)?)?;
        Ok(Self { tables, bus })
    }

    fn alive(&self) -> u64 {
        self.bus[1].load(Relaxed)
    }

    fn pin(&mut self, range: Range<u64>, target: MapTo<'_>) -> Result {
        let mut spares = Spares::new();
        for id in needed(range, target) {
            while let Err(missing) = self.tables.pin(id, &mut spares) {
                spares.fill(missing, || fake_page(&self.bus))?;
            }
        }
        Ok(())
    }

    /// Finishes a change that was pinned, and says whether it invalidated the TLB.
    fn finish(&mut self, range: Range<u64>, target: MapTo<'_>) -> bool {
        self.tables.write(range.clone(), target);
        needed(range, target).for_each(|id| self.tables.unpin(id));
        let mut invalidated = false;
        self.tables.flush(|| invalidated = true);
        invalidated
    }

    fn change(&mut self, range: Range<u64>, target: MapTo<'_>) -> Result<bool> {
        self.pin(range.clone(), target)?;
        Ok(self.finish(range, target))
    }

    /// What the chip finds for the page at `address`, and at which level. `None` if it would follow
    /// a pointer to something that is not the next table.
    fn walk(&self, address: u64) -> Option<(Entry, u32)> {
        let mut table = &*self.tables.root;
        loop {
            let index = table.index(address);
            match Entry::decode(table.page.entries[index].load(Relaxed), table.level) {
                Entry::Table(next) => {
                    let child = table.children[index].as_deref();
                    table = child.filter(|child| child.page.address() == next)?;
                }
                entry => {
                    let within = address % pte::span(table.level);
                    return Some((advance(entry, within), table.level));
                }
            }
        }
    }

    fn entry(&self, address: u64) -> Option<Entry> {
        Some(self.walk(address)?.0)
    }
}

#[kunit_tests(vnpu_page_tables)]
mod suite {
    use super::*;

    #[test]
    fn large_pages_are_used_where_both_sides_are_aligned() -> Result {
        let (mut f, runs) = (Fixture::new()?, Striped(64 * MIB));
        f.change(BASE + MIB..BASE + 7 * MIB, memory(&runs, MIB, true))?;
        assert_eq!(f.walk(BASE + MIB), Some((page(MIB, true), 0)));
        assert_eq!(f.walk(BASE + 3 * MIB), Some((page(3 * MIB, true), 1)));
        assert_eq!(f.walk(BASE + 4 * MIB), Some((page(4 * MIB, true), 1)));
        assert_eq!(f.walk(BASE + 6 * MIB), Some((page(6 * MIB, true), 0)));
        assert_eq!(f.entry(BASE + 7 * MIB), Some(Entry::Invalid));

        f.change(BASE..BASE + 4 * MIB, memory(&runs, PAGE_SIZE, false))?;
        let shifted = page(2 * MIB + PAGE_SIZE, false);
        assert_eq!(f.walk(BASE + 2 * MIB), Some((shifted, 0)));
        Ok(())
    }

    #[test]
    fn a_hole_splits_a_large_page() -> Result {
        let (mut f, runs) = (Fixture::new()?, Striped(2 * MIB));
        let hole = BASE + MIB..BASE + MIB + PAGE_SIZE;
        f.change(BASE..BASE + 2 * MIB, memory(&runs, 0, false))?;
        f.pin(hole.clone(), MapTo::Nothing)?;
        assert_eq!(f.walk(hole.start), Some((page(MIB, false), 1)));
        assert!(f.finish(hole.clone(), MapTo::Nothing));
        assert_eq!(f.entry(hole.start), Some(Entry::Invalid));
        assert_eq!(f.walk(hole.end), Some((page(MIB + PAGE_SIZE, false), 0)));
        assert_eq!(f.walk(BASE), Some((page(0, false), 0)));
        Ok(())
    }

    #[test]
    fn only_a_change_to_a_valid_entry_invalidates() -> Result {
        let (mut f, runs) = (Fixture::new()?, Striped(PAGE_SIZE));
        let [first, second] = [0, 1].map(|i| BASE + i * PAGE_SIZE..BASE + (i + 1) * PAGE_SIZE);
        assert!(!f.change(first.clone(), memory(&runs, 0, true))?);
        assert!(!f.change(second.clone(), MapTo::Nothing)?);
        assert!(!f.change(second, MapTo::Sparse)?);
        assert!(f.change(first, memory(&runs, 0, false))?);
        assert!(f.change(BASE..BASE + 2 * MIB, MapTo::Sparse)?);
        Ok(())
    }

    #[test]
    fn tables_are_freed_only_after_the_invalidation() -> Result {
        let mut f = Fixture::new()?;
        f.change(BASE..BASE + PAGE_SIZE, MapTo::Sparse)?;
        f.tables.write(0..1 << 48, MapTo::Nothing);
        let mut alive_meanwhile = 0;
        f.tables.flush(|| alive_meanwhile = f.bus[1].load(Relaxed));
        assert_eq!((alive_meanwhile, f.alive()), (4, 1));
        Ok(())
    }

    #[test]
    fn an_abandoned_change_leaves_nothing() -> Result {
        let (mut f, range) = (Fixture::new()?, BASE + MIB..BASE + 7 * MIB);
        f.pin(range.clone(), MapTo::Sparse)?;
        assert_eq!(f.alive(), 7);
        needed(range, MapTo::Sparse).for_each(|id| f.tables.unpin(id));
        f.tables.flush(|| ());
        assert_eq!(f.alive(), 1);
        Ok(())
    }

    #[test]
    fn tables_that_are_only_pinned_are_out_of_the_way() -> Result {
        let (mut f, range) = (Fixture::new()?, BASE..BASE + PAGE_SIZE);
        f.pin(range.clone(), MapTo::Sparse)?;
        f.change(range.clone(), MapTo::Sparse)?;
        assert!(f.change(BASE..BASE + MIB, MapTo::Nothing)?);
        assert_eq!(f.walk(BASE), Some((Entry::Invalid, ROOT_LEVEL)));
        assert_eq!(f.alive(), 4);

        f.finish(range, MapTo::Sparse);
        assert_eq!(f.walk(BASE), Some((Entry::Sparse, 0)));
        Ok(())
    }

    /// Each change is pinned before the one ahead of it is carried out, as with queued binds.
    #[test]
    fn random_changes_match_a_flat_table() -> Result {
        const GRAIN: u64 = MIB / 2;
        const GRAINS: u64 = 16;
        static STRIPES: [Striped; 2] = [Striped(MIB), Striped(4 * MIB)];

        let mut seed = 1_u64;
        let mut below = |limit: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % limit
        };
        let mut f = Fixture::new()?;
        let mut flat = [Entry::Invalid; GRAINS as usize];
        let mut queued = (BASE..BASE + GRAIN, MapTo::Nothing);
        f.pin(queued.0.clone(), queued.1)?;
        for _ in 0..48 {
            let first = below(GRAINS);
            let range = BASE + first * GRAIN..BASE + (first + 1 + below(GRAINS - first)) * GRAIN;
            let target = match below(4) {
                0 => MapTo::Nothing,
                1 => MapTo::Sparse,
                kind => memory(&STRIPES[kind as usize - 2], first * GRAIN, below(2) == 0),
            };
            f.pin(range.clone(), target)?;
            let (range, target) = core::mem::replace(&mut queued, (range, target));
            f.finish(range.clone(), target);

            for (entry, address) in flat.iter_mut().zip((BASE..).step_by(GRAIN as usize)) {
                *entry = match target {
                    _ if !range.contains(&address) => *entry,
                    MapTo::Nothing => Entry::Invalid,
                    MapTo::Sparse => Entry::Sparse,
                    MapTo::Memory { runs, writable, .. } => page(
                        runs.run_at(address - BASE).ok_or(EINVAL)?.0.address(),
                        writable,
                    ),
                };
                let last = GRAIN - PAGE_SIZE;
                assert_eq!(f.entry(address), Some(*entry));
                assert_eq!(f.entry(address + last), Some(advance(*entry, last)));
            }
        }
        f.finish(queued.0, queued.1);
        f.change(0..1 << 48, MapTo::Nothing)?;
        assert_eq!(f.alive(), 1);
        Ok(())
    }
}
