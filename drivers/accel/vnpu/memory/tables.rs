// SPDX-License-Identifier: GPL-2.0

//! A VM's page tables: a tree of four levels that can be changed without allocating.
//!
//! Level 0 has the entries of 4 KiB pages. An entry of level 1 is either a *large page* of 2 MiB,
//! or points to a table of level 0.
//!
//! A change has three steps. First the tables that [`needed`] names are pinned, which allocates
//! those that are missing. Then, perhaps much later, [`PageTables::write`] stores the entries and
//! the pins are dropped. Last, [`PageTables::flush`] invalidates the TLB and frees the tables that
//! fell empty.
//!
//! The driver's tree can hold tables that the chip does not see. A pinned table is *linked*, which
//! means that its parent's entry points to it, only once something is mapped in it. Until then that
//! entry is invalid, or maps a large page that will be split into the table.

#[cfg(CONFIG_KUNIT)]
mod tests;

use core::ops::Range;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed, Release},
};
use vnpu_hw::{
    address::{align_down, BusAddress, DeviceAddress, Location, LARGE_PAGE_SIZE, PAGE_SIZE},
    pte::{self, Entry, ENTRIES, LARGE_PAGE_LEVEL, LEVELS},
};

const ROOT_LEVEL: u32 = LEVELS - 1;

/// The memory of one table: a page that the chip can read, and that starts zeroed. This is a trait
/// so that the KUnit tests need no device.
pub(super) trait TablePage {
    fn address(&self) -> BusAddress;
    fn entries(&self) -> &[Atomic<u64>];
}

impl TablePage for accel::dma::Block {
    fn address(&self) -> BusAddress {
        BusAddress(Self::address(self))
    }

    fn entries(&self) -> &[Atomic<u64>] {
        self.words()
    }
}

/// Memory that consists of one or more contiguous runs.
pub(super) trait Runs {
    /// Where byte `offset` is, and how many bytes are left of its run. `None` beyond the end.
    fn run_at(&self, offset: u64) -> Option<(Location, u64)>;
}

/// What the page table entries of a range are to point to.
#[derive(Clone, Copy)]
pub(super) enum MapTo<'a> {
    /// An access faults.
    Nothing,
    /// Reads give zero, and writes are dropped.
    Sparse,
    /// The bytes of `runs` from `offset` on.
    Memory {
        runs: &'a dyn Runs,
        offset: u64,
        writable: bool,
    },
}

/// Names a table by its level and the first address that it covers, whether it exists or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TableId {
    level: u32,
    address: u64,
}

impl TableId {
    fn new(level: u32, address: u64) -> Self {
        Self {
            level,
            address: align_down(address, pte::span(level).saturating_mul(ENTRIES as u64)),
        }
    }
}

/// Consecutive entries of one level that map contiguous memory with the same access.
pub(super) struct EntryRun {
    pub(super) range: Range<u64>,
    pub(super) level: u32,
    /// The entry at the start of `range`. The others follow from it.
    pub(super) first: Entry,
}

/// The entry that maps the memory `bytes` further on than `entry` does, with the same access.
fn advance(entry: Entry, bytes: u64) -> Entry {
    match entry {
        Entry::Page { location, writable } => Entry::Page {
            location: location.offset(bytes),
            writable,
        },
        other => other,
    }
}

/// The entries that point `range` at `to`, in runs that each lie within one table. They are large
/// pages wherever both the device address and the memory are aligned to one.
fn steps(range: Range<u64>, to: MapTo<'_>) -> impl Iterator<Item = EntryRun> + '_ {
    let mut address = range.start;
    core::iter::from_fn(move || {
        let left = range.end.saturating_sub(address);
        let (first, len, aligned) = match to {
            MapTo::Nothing => return None,
            MapTo::Sparse => (Entry::Sparse, left, true),
            MapTo::Memory {
                runs,
                offset,
                writable,
            } => {
                let (location, len) =
                    runs.run_at(offset.checked_add(address.abs_diff(range.start))?)?;
                let aligned = location.address() % LARGE_PAGE_SIZE == 0;
                (Entry::Page { location, writable }, len.min(left), aligned)
            }
        };
        let large = aligned && address % LARGE_PAGE_SIZE == 0 && len >= LARGE_PAGE_SIZE;
        let level = if large { LARGE_PAGE_LEVEL } else { 0 };
        let span = pte::span(level);
        let table = TableId::new(level, address).address;
        let table_end = table.saturating_add(span.saturating_mul(ENTRIES as u64));
        let range = address..align_down(address.saturating_add(len), span).min(table_end);
        address = range.end;
        (!range.is_empty()).then_some(EntryRun {
            level,
            range,
            first,
        })
    })
}

/// The tables that must be pinned before `range` can be pointed at `to`.
pub(super) fn needed(range: Range<u64>, to: MapTo<'_>) -> impl Iterator<Item = TableId> + '_ {
    // Clearing needs a table only where it may have to split a large page.
    let edges = [range.start, range.end]
        .into_iter()
        .filter(move |edge| matches!(to, MapTo::Nothing) && edge % LARGE_PAGE_SIZE != 0)
        .map(|edge| TableId::new(0, edge));
    let mut last = None;
    let inner = steps(range, to).map(|step| TableId::new(step.level, step.range.start));
    Iterator::chain(inner, edges).filter(move |&id| last.replace(id) != Some(id))
}

/// A bitmap with one bit for each entry of a table.
#[derive(Default)]
struct EntrySet([u64; ENTRIES / 64]);

impl EntrySet {
    fn has(&self, index: usize) -> bool {
        (self.0.get(index / 64)).is_some_and(|word| word & (1 << (index % 64)) != 0)
    }

    fn set(&mut self, index: usize, member: bool) {
        if let Some(word) = self.0.get_mut(index / 64) {
            *word = (*word & !(1 << (index % 64))) | (u64::from(member) << (index % 64));
        }
    }

    /// The first member from `index` on.
    fn first_from(&self, mut index: usize) -> Option<usize> {
        loop {
            match self.0.get(index / 64)? >> (index % 64) {
                0 => index = (index | 63).checked_add(1)?,
                rest => return index.checked_add(rest.trailing_zeros() as usize),
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }
}

/// One table, with the driver's own record of its entries. The chip can write to the page, so the
/// driver finds its way through the tree by this record, and never follows a pointer in the page.
///
/// # Invariants
///
/// - `links` is a subset of `valid`, and each entry in `links` has a child.
/// - A child is linked only while it maps something. Clearing visits only valid entries, so its
///   time depends on how much is mapped, and not on the size of the range or on how many tables are
///   pinned.
pub(super) struct Table<P> {
    page: P,
    level: u32,
    /// The entries that are not invalid.
    valid: EntrySet,
    /// The valid entries that point to a table.
    links: EntrySet,
    /// The table below each entry, whether it is linked or only pinned. Empty at level 0.
    children: KVec<Option<KBox<Self>>>,
    child_count: u32,
    /// How many prepared changes need this table.
    pins: u64,
    /// The link in [`Pending::retired`].
    next_retired: Option<KBox<Self>>,
}

impl<P: TablePage> Table<P> {
    fn new(page: P, level: u32) -> Result<KBox<Self>> {
        let count = if level == 0 { 0 } else { ENTRIES };
        let mut children = KVec::with_capacity(count, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..count {
            children.push_within_capacity(None)?;
        }
        let table = Self {
            page,
            level,
            valid: EntrySet::default(),
            links: EntrySet::default(),
            children,
            child_count: 0,
            pins: 0,
            next_retired: None,
        };
        Ok(KBox::new(table, GFP_KERNEL_ACCOUNT)?)
    }

    fn index(&self, address: u64) -> usize {
        pte::index(DeviceAddress(address), self.level)
    }

    fn child(&mut self, index: usize) -> Option<&mut Self> {
        self.children.get_mut(index)?.as_deref_mut()
    }

    fn is_unused(&self) -> bool {
        self.pins == 0 && self.child_count == 0 && self.valid.is_empty()
    }

    fn store(&mut self, index: usize, entry: Entry) {
        self.valid.set(index, entry != Entry::Invalid);
        self.links.set(index, matches!(entry, Entry::Table(_)));
        if let Some(word) = self.page.entries().get(index) {
            word.store(entry.encode(), Release);
        }
    }

    /// Points entry `index` at its child, and returns that. If the entry was a large page, the
    /// child gets the same memory in small pages. `None` if there is no child.
    fn link(&mut self, index: usize) -> Option<&mut Self> {
        if !self.links.has(index) {
            let mut old = match self.valid.has(index) {
                true => Entry::decode(self.page.entries().get(index)?.load(Relaxed), self.level),
                false => Entry::Invalid,
            };
            let child = self.child(index)?;
            if child.level == 0 {
                for index in 0..ENTRIES {
                    child.store(index, old);
                    old = advance(old, PAGE_SIZE);
                }
            }
            let entry = Entry::Table(child.page.address());
            self.store(index, entry);
        }
        self.child(index)
    }

    /// Overwrites entry `index`, and retires its child unless that is pinned. The child must map
    /// nothing, or be of level 0.
    fn replace(&mut self, index: usize, entry: Entry, pending: &mut Pending<P>) {
        pending.stale |= self.valid.has(index);
        self.store(index, entry);
        if let Some(child) = self.child(index) {
            // The chip may be walking the child until the next flush, so leave its page alone and
            // only forget the entries. `link` rewrites them all if the child is used again.
            child.valid = EntrySet::default();
            self.prune(index, pending);
        }
    }

    /// Takes the child of entry `index` out of the tree if it is unused. The next flush frees it.
    fn prune(&mut self, index: usize, pending: &mut Pending<P>) {
        let slot = self.children.get_mut(index);
        let Some(mut child) = slot.and_then(|slot| slot.take_if(|child| child.is_unused())) else {
            return;
        };
        if self.links.has(index) {
            self.store(index, Entry::Invalid);
            pending.stale = true;
        }
        self.child_count = self.child_count.saturating_sub(1);
        child.next_retired = pending.retired.take();
        pending.retired = Some(child);
    }

    /// Writes the entries of `step`, in this table or in one below it.
    fn set(&mut self, step: &EntryRun, pending: &mut Pending<P>) -> Result<(), NotPinned> {
        let first = self.index(step.range.start);
        if self.level > step.level {
            return self.link(first).ok_or(NotPinned)?.set(step, pending);
        }
        let mut entry = step.first;
        for index in first..=self.index(step.range.end.saturating_sub(1)) {
            self.replace(index, entry, pending);
            entry = advance(entry, pte::span(self.level));
        }
        Ok(())
    }

    /// Makes the entries of `range` invalid. The range lies within this table.
    fn clear(&mut self, range: Range<u64>, pending: &mut Pending<P>) {
        let span = pte::span(self.level);
        let base = TableId::new(self.level, range.start).address;
        let mut next = self.index(range.start);
        while let Some(index) = self.valid.first_from(next) {
            next = index.saturating_add(1);
            let [start, end] =
                [index, next].map(|it| base.saturating_add(span.saturating_mul(it as u64)));
            let part = start.max(range.start)..end.min(range.end);
            if part.is_empty() {
                return;
            }
            let whole = self.level <= LARGE_PAGE_LEVEL && part == (start..end);
            // To clear a part of an entry, go down into its child. If a large page has no child to
            // be split into, all of it is cleared: the job then faults, but reaches nothing stale.
            if let Some(child) = (!whole).then(|| self.link(index)).flatten() {
                child.clear(part, pending);
                if !child.valid.is_empty() {
                    continue;
                }
            }
            self.replace(index, Entry::Invalid, pending);
        }
    }

    /// Calls `visit` on each entry that maps something, in order. The table starts at `base`.
    fn walk(&self, base: u64, visit: &mut impl FnMut(EntryRun)) {
        let (level, span) = (self.level, pte::span(self.level));
        for (index, word) in self.page.entries().iter().enumerate() {
            let start = base.saturating_add(span.saturating_mul(index as u64));
            if self.valid.has(index) && !self.links.has(index) {
                visit(EntryRun {
                    range: start..start.saturating_add(span),
                    level,
                    first: Entry::decode(word.load(Relaxed), level),
                });
            } else if let Some(Some(child)) = self.children.get(index) {
                child.walk(start, visit);
            }
        }
    }

    fn unpin(&mut self, id: TableId, pending: &mut Pending<P>) {
        let index = self.index(id.address);
        if self.level == id.level {
            self.pins = self.pins.saturating_sub(1);
        } else if let Some(child) = self.child(index) {
            child.unpin(id, pending);
            self.prune(index, pending);
        }
    }
}

/// A table that a change needs is not in the tree, because the change did not pin it.
struct NotPinned;

/// What the next flush must do.
struct Pending<P> {
    /// Whether an entry has changed that the chip may have cached.
    stale: bool,
    /// A list of the tables that have left the tree, but that the chip may still be walking.
    retired: Option<KBox<Table<P>>>,
}

/// Tables that were allocated outside the VM's lock, for [`PageTables::pin`] to add under it. There
/// is room for one of each level below the root.
pub(super) struct Spares<P>([Option<KBox<Table<P>>>; ROOT_LEVEL as usize]);

/// The levels at which [`PageTables::pin`] lacked a table.
pub(super) struct Missing(Range<u32>);

impl<P: TablePage> Spares<P> {
    pub(super) fn new() -> Self {
        Self([const { None }; ROOT_LEVEL as usize])
    }

    /// Allocates what was missing.
    pub(super) fn fill(&mut self, missing: Missing, page: impl Fn() -> Result<P>) -> Result {
        for level in missing.0 {
            if let Some(spare @ None) = self.0.get_mut(level as usize) {
                *spare = Some(Table::new(page()?, level)?);
            }
        }
        Ok(())
    }

    /// Takes the spare of the highest of `levels`, but only if there are spares for all of them. So
    /// `pin` either adds a whole path of tables, or leaves the tree as it was.
    fn take(&mut self, levels: &Range<u32>) -> Option<KBox<Table<P>>> {
        let spares = self.0.get_mut(levels.start as usize..levels.end as usize)?;
        let complete = spares.iter().all(Option::is_some);
        spares.last_mut()?.take_if(|_| complete)
    }
}

/// The tree of tables of one VM.
pub(super) struct PageTables<P> {
    root: KBox<Table<P>>,
    pending: Pending<P>,
}

impl<P: TablePage> PageTables<P> {
    pub(super) fn new(root: P) -> Result<Self> {
        Ok(Self {
            root: Table::new(root, ROOT_LEVEL)?,
            pending: Pending {
                stale: false,
                retired: None,
            },
        })
    }

    /// Keeps table `id` in the tree until [`Self::unpin`], making it from `spares` if need be.
    pub(super) fn pin(&mut self, id: TableId, spares: &mut Spares<P>) -> Result<(), Missing> {
        let mut table = &mut *self.root;
        while table.level > id.level {
            let (index, levels) = (table.index(id.address), id.level..table.level);
            if let Some(child @ None) = table.children.get_mut(index) {
                *child = Some(spares.take(&levels).ok_or(Missing(levels.clone()))?);
                table.child_count = table.child_count.saturating_add(1);
            }
            table = table.child(index).ok_or(Missing(levels))?;
        }
        table.pins = table.pins.saturating_add(1);
        Ok(())
    }

    pub(super) fn unpin(&mut self, id: TableId) {
        self.root.unpin(id, &mut self.pending);
    }

    /// Points `range` at `to`. The tables that [`needed`] names must be pinned, unless the
    /// range is cleared and cuts no large page.
    pub(super) fn write(&mut self, range: Range<u64>, to: MapTo<'_>) {
        let mut done = range.start;
        for step in steps(range.clone(), to) {
            if self.root.set(&step, &mut self.pending).is_err() {
                break;
            }
            done = step.range.end;
        }
        if done < range.end && !matches!(to, MapTo::Nothing) {
            crate::invariant::broken("a mapping has all its page tables and its memory");
        }
        // Clear what was not written: all of it for `Nothing`, or the rest after a failure.
        self.root.clear(done..range.end, &mut self.pending);
    }

    /// Calls `visit` on all that is mapped, in order, in as few runs as possible.
    pub(super) fn for_each_run(&self, mut visit: impl FnMut(EntryRun)) {
        let mut open: Option<EntryRun> = None;
        self.root.walk(0, &mut |next| match &mut open {
            Some(run)
                if (run.range.end, run.level) == (next.range.start, next.level)
                    && advance(run.first, run.range.end.abs_diff(run.range.start))
                        == next.first =>
            {
                run.range.end = next.range.end;
            }
            _ => open.replace(next).into_iter().for_each(&mut visit),
        });
        open.into_iter().for_each(visit);
    }

    /// Calls `invalidate` if the TLB may hold an entry that has changed since the last flush, and
    /// then frees the retired tables.
    pub(super) fn flush(&mut self, invalidate: impl FnOnce()) {
        if core::mem::take(&mut self.pending.stale) {
            invalidate();
        }
        while let Some(mut table) = self.pending.retired.take() {
            self.pending.retired = table.next_retired.take();
        }
    }
}
