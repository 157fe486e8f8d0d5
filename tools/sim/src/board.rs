// SPDX-License-Identifier: MIT

//! The chip's host: flat memory, a clock that can skip, and a count of interrupts.

use std::{
    cell::{Cell, RefCell, RefMut},
    ops::Range,
    time::Instant,
};
use vnpu_hw::{
    address::{Location, LARGE_PAGE_SIZE},
    loan::{Loan, Loans},
    regs::EngineIndex,
    tile::{Call, Step},
};
use vnpu_math::Simd;
use vnpu_model::{Extent, Host, Memory, Stray};

/// System memory from bus address 0, and local memory after it.
pub struct Ram {
    bytes: Vec<u8>,
    /// Where bus address 0 is in `bytes`, so that pages are aligned as real ones.
    base: usize,
    system_size: usize,
    local_size: usize,
}

impl Ram {
    #[inline]
    fn range(&self, at: Location, len: usize) -> Result<Range<usize>, Stray> {
        let (base, size) = match at {
            Location::System(_) => (self.base, self.system_size),
            Location::Local(_) => (self.base + self.system_size, self.local_size),
        };
        let (start, large) = (at.address() as usize, LARGE_PAGE_SIZE as usize);
        assert!(
            start % large + len <= large,
            "an access crosses a large page"
        );
        (start < size && len <= size - start)
            .then(|| base + start..base + start + len)
            .ok_or(Stray)
    }
}

/// Memory while an engine or a test has it.
pub struct View<'a>(RefMut<'a, Ram>);

impl Memory for View<'_> {
    #[inline]
    fn read(&mut self, at: Location, into: &mut [u8]) -> Result<(), Stray> {
        into.copy_from_slice(&self.0.bytes[self.0.range(at, into.len())?]);
        Ok(())
    }

    #[inline]
    fn write(&mut self, at: Location, from: &[u8]) -> Result<(), Stray> {
        let range = self.0.range(at, from.len())?;
        self.0.bytes[range].copy_from_slice(from);
        Ok(())
    }

    fn copy(&mut self, to: Location, from: Location, len: usize) -> Result<(), Stray> {
        let (to, from) = (self.0.range(to, len)?, self.0.range(from, len)?);
        self.0.bytes.copy_within(from, to.start);
        Ok(())
    }

    fn lend<R>(
        &mut self,
        ranges: impl Iterator<Item = (Location, usize)>,
        borrower: impl FnOnce(&Loans<'_>) -> R,
    ) -> Option<R> {
        let mut loans = Loans::default();
        for (at, len) in ranges {
            let first = self.0.range(at, len).ok()?.start;
            // SAFETY: The range is within the bytes, which `self` holds until the borrower returns.
            loans.push(unsafe { Loan::new(self.0.bytes.as_mut_ptr().add(first), len, true) })?;
        }
        Some(borrower(&loans))
    }

    fn lend_whole<R>(
        &mut self,
        extents: &[Extent],
        borrower: impl FnOnce(&[Loan<'_>]) -> R,
    ) -> Option<R> {
        let (mut loans, ram) = ([Loan::EMPTY; Extent::MOST], self.0.bytes.as_mut_ptr());
        for (loan, extent) in loans.iter_mut().zip(extents) {
            let last = extent.at.offset(u64::from(extent.len).checked_sub(1)?);
            let [first, last] = [extent.at, last].map(|at| self.0.range(at, 1).ok());
            let range = first?.start..last?.end;
            // SAFETY: The range is within `bytes`, which nothing else can reach during this call.
            *loan = unsafe { Loan::new(ram.add(range.start), range.len(), extent.writable) };
        }
        Some(borrower(loans.get(..extents.len())?))
    }

    #[inline]
    fn prefetch_address(&mut self, at: Location) -> Option<usize> {
        Some(self.0.bytes.as_ptr().addr() + self.0.range(at, 1).ok()?.start)
    }

    fn load(&mut self, at: Location) -> Result<u64, Stray> {
        assert_eq!(at.address() % 8, 0, "a misaligned load");
        let mut word = [0; 8];
        self.read(at, &mut word).map(|()| u64::from_le_bytes(word))
    }

    fn store(&mut self, at: Location, value: u64) -> Result<(), Stray> {
        assert_eq!(at.address() % 8, 0, "a misaligned store");
        self.write(at, &value.to_le_bytes())
    }

    fn compare_exchange(&mut self, at: Location, old: u64, new: u64) -> Result<u64, Stray> {
        let found = self.load(at)?;
        self.store(at, if found == old { new } else { found })
            .map(|()| found)
    }
}

/// A [`Host`] for one thread, which runs each engine by hand.
pub struct Board {
    ram: RefCell<Ram>,
    started: Instant,
    /// Nanoseconds that the clock has skipped.
    pub skipped: Cell<u64>,
    /// Interrupts so far.
    pub interrupts: Cell<u32>,
    /// A bit for each engine that has been woken.
    pub woken: Cell<u32>,
    /// The instruction set that the engines compute with.
    pub simd: Cell<Simd>,
    /// If set, a block's warps never run in lockstep. Tests compare the two ways.
    pub takes_turns: Cell<bool>,
    /// If set, the next step of arithmetic ends by filling scratch memory with this byte.
    pub soil: Cell<Option<u8>>,
    /// Called whenever an engine opens memory, which it does for each tile.
    #[allow(clippy::type_complexity)]
    pub(crate) on_tile: RefCell<Option<Box<dyn FnMut(&Board)>>>,
}

impl Board {
    pub(crate) fn new(system_size: usize, local_size: usize) -> Self {
        let large = LARGE_PAGE_SIZE as usize;
        let bytes = vec![0; large + system_size + local_size];
        let base = bytes.as_ptr().align_offset(large);
        Self {
            ram: RefCell::new(Ram {
                bytes,
                base,
                system_size,
                local_size,
            }),
            started: Instant::now(),
            skipped: Cell::new(0),
            interrupts: Cell::new(0),
            woken: Cell::new(0),
            simd: Cell::new(Simd::best()),
            takes_turns: Cell::new(false),
            soil: Cell::new(None),
            on_tile: RefCell::new(None),
        }
    }

    /// Asks the host for huge pages, as the PCI device does. They are quicker to use, but take more
    /// memory and time where little of each is touched.
    pub fn prefer_huge_pages(&self) {
        let mut ram = self.ram.borrow_mut();
        let base = ram.base;
        let pages = &mut ram.bytes[base..];
        // SAFETY: The range is ours, and the advice changes no contents.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
    }

    /// Memory, for the test's own use.
    pub fn ram(&self) -> View<'_> {
        View(self.ram.borrow_mut())
    }
}

impl Host for Board {
    type Memory<'a> = View<'a>;

    fn memory(&self) -> View<'_> {
        if let Some(on_tile) = self.on_tile.borrow_mut().as_mut() {
            on_tile(self);
        }
        self.ram()
    }

    fn now(&self) -> u64 {
        (self.started.elapsed().as_nanos() as u64).saturating_add(self.skipped.get())
    }

    fn interrupt(&self) {
        assert!(
            self.ram.try_borrow().is_ok(),
            "an interrupt with memory open"
        );
        self.interrupts.set(self.interrupts.get() + 1);
    }

    fn wake(&self, engine: EngineIndex) {
        self.woken.set(self.woken.get() | 1 << engine.0);
    }

    fn math(&self, call: &mut Call<'_>) {
        match *call.step {
            Step::Warps { budget, .. } if self.takes_turns.get() => {
                let lockstep = false;
                let mut in_turns = Call {
                    scratch: call.scratch,
                    carry: call.carry,
                    step: &Step::Warps { budget, lockstep },
                    ..*call
                };
                self.simd.get().run(&mut in_turns);
                call.done = in_turns.done;
            }
            _ => self.simd.get().run(call),
        }
        if let Some(byte) = self.soil.take() {
            call.scratch.fill(byte);
        }
    }
}
