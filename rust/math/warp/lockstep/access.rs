// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loads and stores of a whole block, at affine addresses.
//!
//! The extremes of such an address check all threads at once. Device memory goes through a window
//! beyond the kernel's shared memory, so that the same code moves both to and from registers.

use vnpu_hw::address::PAGE_SIZE;
use vnpu_hw::isa::{Access, Instruction, Opcode, LANES, SHARED_WINDOW};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::lockstep::{Affine, WINDOW, WINDOW_PER_THREAD};
use vnpu_hw::warp::{Core, ROWS, SHARED_WORDS, SPARE_ROWS};

use super::registers::{self, Block};
use crate::warp::lanes::{vectors, All};
use crate::warp::memory::Transfer;
use crate::warp::simd::Simd;

/// Adds `offset` to the low word of an address. `None` if that wraps or is misaligned in any thread.
#[inline(always)]
fn displaced(address: Affine, offset: i32, access: Access) -> Option<Affine> {
    let base = address.base.wrapping_add_signed(offset);
    let bits = base | (address.slopes[0] | address.slopes[1]) as u32;
    (bits & access.bytes().wrapping_sub(1) == 0).then_some(Affine {
        base,
        slopes: address.slopes,
        least: address.least.checked_add_signed(offset)?,
        most: address.most.checked_add_signed(offset)?,
    })
}

/// Runs an `lds` or an `sts`, if its address is affine and good.
#[inline(always)]
pub(super) fn shared<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    opcode: Opcode,
    instruction: Instruction,
) -> Option<()> {
    let access = Access::decode(instruction.modifier())?;
    let address = registers::get(core, instruction.operand(1), 0)?;
    let places = displaced(address, instruction.offset(), access)?;
    (places.most.checked_add(access.bytes())? <= core.state.shared_bytes).then_some(())?;
    match opcode {
        Opcode::StoreShared => transfer::<S, true>(s, core, block, instruction, places),
        _ => transfer::<S, false>(s, core, block, instruction, places),
    }
    Some(())
}

/// Describes an `ld` or an `st` in [`Core::runs`], if its addresses make runs of device memory.
#[inline(always)]
pub(super) fn request<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    opcode: Opcode,
    instruction: Instruction,
) -> Option<()> {
    let (access, operand) = (
        Access::decode(instruction.modifier())?,
        instruction.operand(1),
    );
    let high = registers::get(core, operand, 1)?.constant()?;
    let low = registers::get(core, operand, 0)?;
    let low = displaced(low, instruction.offset(), access).filter(|_| high < SHARED_WINDOW)?;

    // A load may also read the gaps between its threads, as long as it reads no other page.
    let (size, stores, [along, down]) = (access.bytes(), opcode == Opcode::Store, low.slopes);
    let span = low.most.wrapping_sub(low.least).checked_add(size)?;
    let line = (along as u32).wrapping_mul(block.width.wrapping_sub(1));
    let line = line.wrapping_add(size);
    let (is_one_run, has_lines) = if stores {
        let is_dense = along as u32 == size;
        let is_one_line = block.height == 1 || down as u32 == line;
        (is_dense && is_one_line, is_dense)
    } else {
        let is_close = along.unsigned_abs().max(down.unsigned_abs()) <= PAGE_SIZE as u32;
        let fits = span <= WINDOW_PER_THREAD.wrapping_mul(core.state.threads);
        (is_close && fits, along as u32 <= WINDOW_PER_THREAD)
    };
    let runs = &mut core.runs;
    if is_one_run {
        let first = WINDOW.wrapping_add(low.base.wrapping_sub(low.least));
        (runs.count, runs.len, runs.pitch) = (1, span, 0);
        runs.places = block.affine(first, low.slopes)?;
    } else if has_lines && block.is_flat && block.height > 1 {
        (runs.count, runs.len, runs.pitch) = (block.height, line, down.try_into().ok()?);
        runs.places = block.affine(WINDOW, [along, line as i32])?;
    } else {
        return None;
    }
    runs.address = u64::from(high) << 32 | u64::from(low.least);
    (runs.asked, runs.stores) = (size.wrapping_mul(core.state.threads), stores.into());
    if stores {
        transfer::<S, true>(s, core, block, instruction, core.runs.places);
    }
    Some(())
}

/// Completes the instruction that asked for [`Core::runs`]. `None` if they were not served.
#[inline(always)]
pub(super) fn finish<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    instruction: Instruction,
) -> Option<()> {
    if core.runs.is_served == 0 {
        return None;
    } else if core.runs.stores == 0 {
        transfer::<S, false>(s, core, block, instruction, core.runs.places);
    }
    // An access to device memory ends a round.
    core.state.lockstep.loops = 0;
    Some(())
}

/// Loads or stores operand `d` of every thread, at its place in [`Core::shared`].
#[inline(always)]
fn transfer<S: Simd, const STORES: bool>(
    s: S,
    core: &mut Core,
    block: &Block,
    instruction: Instruction,
    places: Affine,
) {
    s.apart(
        #[inline(always)]
        || {
            let Some(access) = Access::decode(instruction.modifier()) else {
                return;
            };
            let d = usize::from(instruction.operand(0).0);
            if STORES {
                registers::write_out(core, instruction.operand(0), access.words(), block.warps);
            } else if let Some(place) = places.constant() {
                return load_uniform(core, block, d, access, place);
            } else {
                registers::forget(core, d, access.words());
            }

            let [along, down] = places.slopes;
            let is_one_line = block.is_flat && down == along.wrapping_mul(block.width as i32);
            if access != Access::B32 {
                by_address::<S, STORES>(s, core, block, instruction, places);
            } else if is_one_line && along == 4 {
                by_row::<S, STORES>(s, core, block, d, places.base);
            } else if is_one_line || block.width as usize % LANES == 0 {
                by_line::<S, STORES>(s, core, block, d, places, LANES);
            } else if block.width as usize % S::WIDTH == 0 {
                by_line::<S, STORES>(s, core, block, d, places, S::WIDTH);
            } else {
                by_address::<S, STORES>(s, core, block, instruction, places);
            }
        },
    );
}

/// A load of one place gives a uniform value.
#[inline(always)]
fn load_uniform(core: &mut Core, block: &Block, d: usize, access: Access, place: u32) {
    for word in 0..access.words().into() {
        let bytes = core.shared[(place as usize / 4).wrapping_add(word) % SHARED_WORDS];
        let value = Affine::uniform(access.extend(bytes.wrapping_shr(place << 3)));
        registers::set(core, block, d.wrapping_add(word), value);
    }
}

/// The row of operand `d`, which for a store may be a uniform word.
#[inline(always)]
fn data_row(block: &Block, warp: usize, d: usize) -> usize {
    block.row(if d < ROWS / 2 { warp } else { 0 }, d)
}

/// Moves words that follow each other from the place `first` on.
#[inline(always)]
fn by_row<S: Simd, const STORES: bool>(s: S, core: &mut Core, block: &Block, d: usize, first: u32) {
    let words = core
        .shared
        .get_mut(first as usize / 4..)
        .unwrap_or_default();
    for (warp, words) in words.chunks_exact_mut(LANES).take(block.count).enumerate() {
        let row = &mut core.rows[data_row(block, warp, d) % ROWS];
        for at in vectors::<S>() {
            match STORES {
                true => s.store(words, at, s.load(row, at)),
                false => s.store(row, at, s.load(words, at)),
            }
        }
    }
}

/// Moves words, where each group of `lanes` lanes has its places at equal distances.
#[inline(always)]
fn by_line<S: Simd, const STORES: bool>(
    s: S,
    core: &mut Core,
    block: &Block,
    d: usize,
    places: Affine,
    lanes: usize,
) {
    /// Runs `$body` for each vector of lanes, with the index of its group's first word.
    macro_rules! each {
        (|$row:ident, $at:ident, $first:ident, $lane:ident| $body:expr) => {
            for warp in 0..block.count {
                let $row = &mut core.rows[data_row(block, warp, d) % ROWS];
                let [xs, ys, ..] = &core.threads[warp % MAX_WARPS];
                let mut start = 0;
                while start < LANES {
                    let $first = places.at(xs[start], ys[start]) as usize / 4 % SHARED_WORDS;
                    let mut $lane = 0;
                    while $lane < lanes {
                        let $at = start.wrapping_add($lane);
                        $body;
                        $lane = $lane.wrapping_add(S::WIDTH);
                    }
                    start = start.wrapping_add(lanes);
                }
            }
        };
    }
    let shared = &mut core.shared;
    match places.slopes[0] {
        4 if STORES => each!(|row, at, first, lane| {
            s.store(shared, first.wrapping_add(lane), s.load(row, at))
        }),
        4 => each!(|row, at, first, lane| {
            s.store(row, at, s.load(shared, first.wrapping_add(lane)))
        }),
        0 if !STORES => each!(|row, at, first, lane| s.store(row, at, s.splat(shared[first]))),
        along => each!(|row, at, first, lane| for next in 0..S::WIDTH {
            let distance = lane.wrapping_add(next).wrapping_mul((along >> 2) as usize);
            let word = &mut shared[first.wrapping_add(distance) % SHARED_WORDS];
            let register = &mut row[at.wrapping_add(next) % LANES];
            if STORES {
                *word = *register;
            } else {
                *register = *word;
            }
        }),
    }
}

/// Moves values of any size, by working out each lane's address.
#[inline(always)]
fn by_address<S: Simd, const STORES: bool>(
    s: S,
    core: &mut Core,
    block: &Block,
    instruction: Instruction,
    places: Affine,
) {
    let (Some(access), d) = (
        Access::decode(instruction.modifier()),
        instruction.operand(0),
    ) else {
        return;
    };
    for warp in 0..block.count {
        core.rows[SPARE_ROWS] = places.row(&core.threads[warp % MAX_WARPS]);
        let rows = [data_row(block, warp, d.0.into()), SPARE_ROWS];
        Transfer::plain(STORES, access, rows).shared_unchecked(s, core, All);
    }
}
