// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the chip needs of whatever hosts it: memory, a clock, an interrupt and arithmetic.

use vnpu_hw::{
    address::Location,
    loan::{Loan, Loans},
    regs::EngineIndex,
    tile::Call,
};

/// The bus refused an access: nothing is there, or it may not be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stray;

/// A range that a step wants to use in place, as one loan. It may cross multiples of 2 MiB.
#[derive(Clone, Copy)]
pub struct Extent {
    /// The first byte.
    pub at: Location,
    /// The number of bytes.
    pub len: u32,
    /// Whether the step writes them.
    pub writable: bool,
}

impl Extent {
    /// The most that one step uses.
    pub const MOST: usize = 4;
}

/// System and local memory, as one engine sees them for one tile.
///
/// No range crosses a multiple of 2 MiB. Others may use the same bytes at the same time.
pub trait Memory {
    /// Reads bytes.
    fn read(&mut self, at: Location, into: &mut [u8]) -> Result<(), Stray>;
    /// Writes bytes.
    fn write(&mut self, at: Location, from: &[u8]) -> Result<(), Stray>;
    /// Copies bytes. The ranges may overlap.
    fn copy(&mut self, to: Location, from: Location, len: usize) -> Result<(), Stray>;
    /// Loads a word that is aligned to 8, atomically and with acquire ordering.
    fn load(&mut self, at: Location) -> Result<u64, Stray>;
    /// Stores a word that is aligned to 8, atomically and with release ordering.
    fn store(&mut self, at: Location, value: u64) -> Result<(), Stray>;
    /// Atomically replaces a word that is aligned to 8 if it is `old`, and returns what it was.
    fn compare_exchange(&mut self, at: Location, old: u64, new: u64) -> Result<u64, Stray>;
    /// Calls `borrower` with loans of all the `ranges`, in order. It calls only [`Host::math`]. `None`
    /// if they cannot be lent, for whatever reason: the model then reads them.
    fn lend<R>(
        &mut self,
        ranges: impl Iterator<Item = (Location, usize)>,
        borrower: impl FnOnce(&Loans<'_>) -> R,
    ) -> Option<R>;
    /// As [`Memory::lend`], with exactly one loan for each of `extents`. Whether an extent can be
    /// lent must not change while the view lasts.
    fn lend_whole<R>(
        &mut self,
        _extents: &[Extent],
        _borrower: impl FnOnce(&[Loan<'_>]) -> R,
    ) -> Option<R> {
        None
    }
    /// The host's own address of `at`, if it wants the rest of that page to be prefetched. The
    /// address is never accessed, so it may be wrong or go stale.
    fn prefetch_address(&mut self, _at: Location) -> Option<usize> {
        None
    }
}

/// The world around the chip.
pub trait Host {
    /// A view of memory.
    type Memory<'a>: Memory
    where
        Self: 'a;

    /// Whether the chip may spend the host's time on looking at doorbells.
    const POLLS: bool = false;

    /// Opens memory for one tile. An engine holds one view at most, and while it does it calls
    /// only [`Host::now`] and [`Host::math`].
    fn memory(&self) -> Self::Memory<'_>;
    /// A clock in nanoseconds that never goes back.
    fn now(&self) -> u64;
    /// Raises the interrupt. The handler may use the registers from within this call.
    fn interrupt(&self);
    /// Ends the current or else the next [`Wait`](crate::Wait) of `engine`. Must not block.
    fn wake(&self, engine: EngineIndex);
    /// Hands `call` to `vnpu_math`, inside an FPU section if the host needs one.
    fn math(&self, call: &mut Call<'_>);
    /// Called between tiles, where the thread may give up the processor.
    fn relax(&self) {}
}
