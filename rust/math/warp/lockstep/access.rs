// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loads and stores of a whole block at affine addresses, whose extremes check all threads at once.
//!
//! Device memory is used in place if the model has lent its page. Otherwise the model copies it to
//! or from a window beyond the kernel's shared memory.

use vnpu_hw::address::{LARGE_PAGE_SIZE, PAGE_SIZE};
use vnpu_hw::isa::{Access, Instruction, SHARED_WINDOW};
use vnpu_hw::loan::Loan;
use vnpu_hw::lockstep::{Affine, WINDOW, WINDOW_PER_THREAD};
use vnpu_hw::warp::Core;

use super::registers::{self, Block};
use super::transfer::{stores, transfer};
use crate::warp::simd::Simd;

/// The low words of the addresses of a load or a store, and the size of each access in bytes. `None`
/// unless they are affine and aligned, and the offset makes none of them wrap.
#[inline(always)]
fn addressed(core: &Core, instruction: Instruction) -> Option<(Affine, u32)> {
    let address = registers::get(core, instruction.operand(1), 0)?;
    let displaced = |word: u32| i64::from(word).wrapping_add(instruction.offset().into());
    let is_inside = (displaced(address.least) | displaced(address.most)) >> 32 == 0;
    let places = address.plus(instruction.offset() as u32);
    let size = Access::decode(instruction.modifier())?.bytes();
    let bits = places.base | (address.slopes[0] | address.slopes[1]) as u32;
    (is_inside && bits & size.wrapping_sub(1) == 0).then_some((places, size))
}

/// Runs an `lds` or an `sts`, if its addresses are affine and good.
#[inline(always)]
pub(super) fn shared<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    instruction: Instruction,
) -> Option<()> {
    let (places, size) = addressed(core, instruction)?;
    let is_inside = places.most.checked_add(size)? <= core.state.shared_bytes;
    is_inside.then(|| transfer(s, core, block, instruction, &places, None))
}

/// An `ld` or an `st` whose addresses are affine, aligned and in device memory.
pub(super) struct Global {
    instruction: Instruction,
    /// The low words of the addresses, and the size of each access in bytes.
    low: Affine,
    size: u32,
    /// The least address.
    start: u64,
}

impl Global {
    #[inline(always)]
    pub fn decode(core: &Core, instruction: Instruction) -> Option<Self> {
        let high = registers::get(core, instruction.operand(1), 1)?.constant()?;
        let (low, size) = addressed(core, instruction)?;
        (high < SHARED_WINDOW).then_some(Self {
            instruction,
            low,
            size,
            start: u64::from(high) << 32 | u64::from(low.least),
        })
    }

    /// The bytes that its threads ask for.
    #[inline(always)]
    pub fn asked(&self, core: &Core) -> u32 {
        core.state.threads.wrapping_mul(self.size)
    }

    /// Runs it, if it lies in one of `loans`, which are those of [`Core::pages`].
    #[inline(always)]
    pub fn run_in_place<S: Simd>(
        &self,
        s: S,
        core: &mut Core,
        block: &Block,
        loans: &[Loan<'_>],
    ) -> Option<()> {
        let (stores, low, size) = (stores(self.instruction), self.low, LARGE_PAGE_SIZE as u32);
        let index = core.pages.find(self.start)?;
        let loan = loans.get(index).filter(|_| low.least ^ low.most < size)?;
        if stores
            && (core.pages.writable.wrapping_shr(index as u32) & 1 == 0 || !loan.is_writable())
        {
            return None;
        }
        let places = low.plus((low.least & !(size - 1)).wrapping_neg());
        transfer(s, core, block, self.instruction, &places, Some(loan));
        let (asked, moved) = (self.asked(core), &mut core.pages.moved[usize::from(stores)]);
        *moved = moved.wrapping_add(asked);
        Some(())
    }

    /// Describes it in [`Core::runs`], if its addresses make runs.
    #[inline(always)]
    pub fn request<S: Simd>(&self, s: S, core: &mut Core, block: &Block) -> Option<()> {
        let (stores, low, size) = (stores(self.instruction), self.low, self.size);
        let [along, down] = low.slopes;
        let span = low.most.wrapping_sub(low.least).checked_add(size)?;
        let line = (along as u32).wrapping_mul(block.width.wrapping_sub(1));
        let line = line.wrapping_add(size);
        let (is_one_run, has_lines) = if stores {
            let is_dense = along as u32 == size;
            let is_one_line = block.height == 1 || down as u32 == line;
            (is_dense && is_one_line, is_dense)
        } else {
            // A load may also read the gaps between its threads, as long as it reads no other page.
            let is_close = along.unsigned_abs().max(down.unsigned_abs()) <= PAGE_SIZE as u32;
            let fits = span <= WINDOW_PER_THREAD.wrapping_mul(core.state.threads);
            (is_close && fits, along as u32 <= WINDOW_PER_THREAD)
        };
        let (asked, runs) = (self.asked(core), &mut core.runs);
        if is_one_run {
            (runs.count, runs.len, runs.pitch) = (1, span, 0);
            runs.places = low.plus(WINDOW.wrapping_sub(low.least));
        } else if has_lines && block.is_flat && block.height > 1 {
            (runs.count, runs.len, runs.pitch) = (block.height, line, down.try_into().ok()?);
            runs.places = block.affine(WINDOW, [along, line as i32])?;
        } else {
            return None;
        }
        (runs.address, runs.asked, runs.stores) = (self.start, asked, stores.into());
        if stores {
            let places = runs.places;
            transfer(s, core, block, self.instruction, &places, None);
        }
        Some(())
    }
}

/// Completes the instruction that asked for [`Core::runs`]. `None` if they were not served.
#[inline(always)]
pub(super) fn finish<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    instruction: Instruction,
) -> Option<()> {
    let places = (core.runs.is_served != 0).then_some(core.runs.places)?;
    if !stores(instruction) {
        transfer(s, core, block, instruction, &places, None);
    }
    Some(())
}
