// SPDX-License-Identifier: MIT

//! What the checker remembers of a VM between launches: its buffers, and which of their bytes have
//! never been given a value.

use std::any::Any;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The unit in which the checker copies global memory and keeps its shadow.
pub const PAGE: usize = 4 << 10;

/// How many freed buffers are remembered, and how many bytes of memory they may hold between them.
const MAX_FREED: usize = 4096;
const MAX_HELD_BYTES: u64 = 256 << 20;

/// A range of addresses that the program has allocated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    /// The first address.
    pub start: u64,
    /// The size that the program asked for.
    pub size: u64,
    /// Whether kernels may only read it.
    pub is_read_only: bool,
    /// Whether it is the process's own memory in an SVA VM, and no buffer of the driver's.
    pub is_process_memory: bool,
    /// Whether the program has freed it.
    pub is_freed: bool,
    /// Whether the checker sees every write to it. Only then can it have undefined bytes.
    pub is_followed: bool,
}

impl Extent {
    /// The address after its last byte.
    pub fn end(&self) -> u64 {
        self.start + self.size
    }
}

/// The buffers of one VM. Any thread may use it.
#[derive(Debug, Default)]
pub struct Ledger(Mutex<Books>);

#[derive(Debug, Default)]
struct Books {
    extents: BTreeMap<u64, Extent>,
    /// The undefined bits of each page that has any, by its address. `None` stands for all of them.
    undefined: HashMap<u64, Option<Box<[u8; PAGE]>>>,
    /// Each freed extent, oldest first, with what keeps its addresses from being used again.
    quarantine: VecDeque<(Extent, Box<dyn Any + Send>)>,
    held_bytes: u64,
}

/// The pages that `range` touches, each with the part of it that is in the range.
fn pieces(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let pages = (range.start / PAGE as u64 * PAGE as u64..range.end).step_by(PAGE);
    pages.map(move |page| {
        let end = (range.end - page).min(PAGE as u64);
        (
            page,
            range.start.saturating_sub(page) as usize..end as usize,
        )
    })
}

impl Books {
    fn before(&self, address: u64) -> Option<Extent> {
        Some(*self.extents.range(..=address).next_back()?.1)
    }

    /// The part of `size` bytes at `address` that is in one followed extent.
    fn followed(&self, address: u64, size: u64) -> Range<u64> {
        let extent = self.before(address).filter(|extent| extent.is_followed);
        let end = extent.map_or(0, |extent| extent.end());
        address..address.saturating_add(size).min(end).max(address)
    }

    fn page(&mut self, page: u64) -> &mut [u8; PAGE] {
        let defined = || Some(Box::new([0; PAGE]));
        let bits = self.undefined.entry(page).or_insert_with(defined);
        bits.get_or_insert_with(|| Box::new([!0; PAGE]))
    }

    fn fill(&mut self, range: Range<u64>, is_undefined: bool) {
        for (page, part) in pieces(range).filter(|(_, part)| !part.is_empty()) {
            match (part.len() == PAGE, is_undefined) {
                (true, true) => _ = self.undefined.insert(page, None),
                (true, false) => _ = self.undefined.remove(&page),
                (false, true) => self.page(page)[part].fill(!0),
                (false, false) if self.undefined.contains_key(&page) => {
                    self.page(page)[part].fill(0);
                    self.tidy(page);
                }
                (false, false) => {}
            }
        }
    }

    /// Forgets a page that has become wholly defined.
    fn tidy(&mut self, page: u64) {
        if *self.page(page) == [0; PAGE] {
            self.undefined.remove(&page);
        }
    }

    /// Stops following the extent at `start`, which makes all of it defined.
    fn unfollow(&mut self, start: u64) {
        let range = self.followed(start, u64::MAX);
        self.fill(range, false);
        let extent = self.extents.entry(start);
        extent.and_modify(|extent| extent.is_followed = false);
    }
}

impl Ledger {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records an allocation, and forgets any that had its addresses before.
    pub fn add(&self, extent: Extent) {
        let mut books = self.books();
        let last = extent.end().saturating_sub(1);
        while let Some(old) = books.before(last).filter(|old| old.end() > extent.start) {
            books.unfollow(old.start);
            books.extents.remove(&old.start);
        }
        books.extents.insert(extent.start, extent);
    }

    /// Follows the writes to the buffer at `start`, which has had none yet.
    pub fn follow(&self, start: u64) {
        let mut books = self.books();
        let extent = books.extents.entry(start);
        extent.and_modify(|extent| extent.is_followed = true);
        let range = books.followed(start, u64::MAX);
        books.fill(range, true);
    }

    /// Takes the buffer at `start` as defined from now on, because others may write to it unseen.
    pub fn unfollow(&self, start: u64) {
        self.books().unfollow(start);
    }

    /// Records that the program has freed the allocation at `start`.
    pub fn free(&self, start: u64) {
        let mut books = self.books();
        books.unfollow(start);
        let extent = books.extents.entry(start);
        extent.and_modify(|extent| extent.is_freed = true);
    }

    /// Frees the allocation at `start`, whose memory is gone. It is remembered for as long as
    /// `keeper` is kept, which must stop its addresses from being used again.
    pub fn retire(&self, start: u64, keeper: Option<Box<dyn Any + Send>>) {
        self.free(start);
        let mut books = self.books();
        let held = |extent: &Extent| extent.size * u64::from(extent.is_process_memory);
        match books.extents.get(&start).copied().zip(keeper) {
            Some(entry) => {
                books.held_bytes += held(&entry.0);
                books.quarantine.push_back(entry);
            }
            None => _ = books.extents.remove(&start),
        }
        while books.quarantine.len() > MAX_FREED || books.held_bytes > MAX_HELD_BYTES {
            if let Some((oldest, _keeper)) = books.quarantine.pop_front() {
                books.held_bytes -= held(&oldest);
                if books.before(oldest.start).is_some_and(|it| it.is_freed) {
                    books.extents.remove(&oldest.start);
                }
            }
        }
    }

    /// The allocation that holds `address`, or else one that it misses by less than a page.
    pub fn near(&self, address: u64) -> Option<Extent> {
        let books = self.books();
        let after = books.extents.range(address..).next().map(|(_, &it)| it);
        let distance =
            |it: &Extent| it.start.saturating_sub(address) + address.saturating_sub(it.end() - 1);
        let nearest = books
            .before(address)
            .into_iter()
            .chain(after)
            .min_by_key(distance);
        // Next to the process's own memory there may be more of it, which a kernel may use.
        nearest.filter(|it| distance(it) <= if it.is_process_memory { 0 } else { PAGE as u64 })
    }

    /// Records that `size` bytes at `address` have been given values.
    pub fn define(&self, address: u64, size: u64) {
        let mut books = self.books();
        let range = books.followed(address, size);
        books.fill(range, false);
    }

    /// Records that the whole buffer which holds `address` may have been given values.
    pub fn define_around(&self, address: u64) {
        if let Some(extent) = self.near(address) {
            self.define(extent.start, extent.size);
        }
    }

    /// Records that anything may have been given a value.
    pub fn define_all(&self) {
        self.books().undefined.clear();
    }

    /// Records a copy of `size` bytes, which carries undefined bits along.
    pub fn copy(&self, to: u64, from: u64, size: u64) {
        let mut books = self.books();
        let range = books.followed(to, size);
        let sources = pieces(books.followed(from, range.end - range.start));
        let sources = sources.filter_map(|(page, part)| {
            let start = page + part.start as u64 - from + to;
            let bits = books.undefined.get(&page)?.as_ref();
            let bits = bits.map(|bits| bits[part.clone()].to_vec());
            Some((start..start + part.len() as u64, bits))
        });
        let sources: Vec<_> = sources.collect();
        books.fill(range, false);
        for (range, bits) in sources {
            let Some(mut bits) = bits.as_deref() else {
                books.fill(range, true);
                continue;
            };
            for (page, part) in pieces(range) {
                let piece;
                (piece, bits) = bits.split_at(part.len());
                books.page(page)[part].copy_from_slice(piece);
                books.tidy(page);
            }
        }
    }

    /// The undefined bits of the page at `page`, or nothing if it has none.
    pub(crate) fn undefined(&self, page: u64) -> Vec<u8> {
        match self.books().undefined.get(&page) {
            None => Vec::new(),
            Some(None) => vec![!0; PAGE],
            Some(Some(bits)) => bits.to_vec(),
        }
    }

    /// Records the undefined bits that a launch has left in a page. Unless it `has_added` some,
    /// what other threads have defined meanwhile stays defined.
    pub(crate) fn set_undefined(&self, page: u64, bits: &[u8], has_added: bool) {
        let mut books = self.books();
        let range = books.followed(page, PAGE as u64);
        if let length @ 1.. = (range.end - range.start) as usize {
            for (old, &new) in books.page(page)[..length].iter_mut().zip(bits) {
                *old = if has_added { new } else { *old & new };
            }
            books.tidy(page);
        }
    }
}

#[test]
fn copies_and_writes_leave_the_bytes_that_a_plain_array_would() {
    const SIZE: usize = 5 * PAGE + 100;
    let (ledger, start) = (Ledger::default(), 1 << 20);
    let size = SIZE as u64;
    ledger.add(Extent {
        start,
        size,
        ..Extent::default()
    });
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        ledger.follow(start);
        let mut expected = vec![!0; SIZE];
        for _ in 0..6 {
            let length = random.usize(..3 * PAGE);
            let [to, from] = [(); 2].map(|()| {
                random.usize(..=SIZE - length) & !(PAGE * random.usize(..2)).saturating_sub(1)
            });
            if random.bool() {
                ledger.define(start + to as u64, length as u64);
                expected[to..][..length].fill(0);
            } else {
                ledger.copy(start + to as u64, start + from as u64, length as u64);
                expected.copy_within(from..from + length, to);
            }
        }
        for (page, expected) in (start..).step_by(PAGE).zip(expected.chunks(PAGE)) {
            let mut found = ledger.undefined(page);
            found.resize(expected.len(), 0);
            assert!(found == expected);
        }
    }
}
