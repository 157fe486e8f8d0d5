// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moves a value between every thread's registers and its place in a [`Space`].

use vnpu_hw::isa::{Access, Instruction, Opcode, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::loan::Loan;
use vnpu_hw::lockstep::Affine;
use vnpu_hw::warp::{part, wide, Core, Row, ROWS};

use super::registers::{self, Block};
use super::space::Space;
use crate::vector::prefetch;
use crate::warp::simd::Simd;

/// How many blocks ahead words are prefetched. A block is too short for the processor to do that.
const BLOCKS_AHEAD: usize = 2;

/// Whether the instruction reads its operand `d`.
#[inline(always)]
pub(super) fn stores(instruction: Instruction) -> bool {
    matches!(
        instruction.opcode(),
        Some(Opcode::Store | Opcode::StoreShared)
    )
}

/// Does a load or a store in every thread, on a `lent` page or else on [`Core::shared`]. `places`
/// are the threads' offsets there, and are known to be good.
#[inline(always)]
pub(super) fn transfer<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    instruction: Instruction,
    places: &Affine,
    lent: Option<&Loan<'_>>,
) {
    match stores(instruction) {
        true => s.apart(
            #[inline(always)]
            move || transfer_as::<S, true>(s, core, block, instruction, *places, lent),
        ),
        false => s.apart(
            #[inline(always)]
            move || transfer_as::<S, false>(s, core, block, instruction, *places, lent),
        ),
    }
}

#[inline(always)]
fn transfer_as<S: Simd, const STORES: bool>(
    s: S,
    core: &mut Core,
    block: &Block,
    instruction: Instruction,
    places: Affine,
    lent: Option<&Loan<'_>>,
) {
    let Some(access) = Access::decode(instruction.modifier()) else {
        return;
    };
    let (data, words) = (usize::from(instruction.operand(0).0), access.words());
    let lent = lent.map(Space::lent);
    if STORES {
        registers::write_out(s, core, data, words, block.warps);
    } else if let Some(place) = places.constant() {
        // A load of one place gives a uniform value.
        for first in (0..words.div_ceil(2)).map(|pair| pair << 1) {
            let space = lent.unwrap_or(Space::scratch(&mut core.shared));
            let bits = load(space, access, place.wrapping_add(u32::from(first) << 2));
            let d = data.wrapping_add(first.into());
            registers::set(core, block, d, Affine::uniform(bits as u32));
            if words > 1 {
                let high = Affine::uniform((bits >> 32) as u32);
                registers::set(core, block, d.wrapping_add(1), high);
            }
        }
        return;
    } else {
        registers::forget(core, data, words);
    }

    let distance = (block.width as usize).wrapping_mul(4 * BLOCKS_AHEAD);
    let reach = (places.most as usize).wrapping_add(size_of::<Row>());
    let mover = Mover::<STORES> {
        space: lent.unwrap_or(Space::scratch(&mut core.shared)),
        rows: &mut core.rows,
        threads: &core.threads,
        places,
        count: block.count,
        first: data,
        stride: block.stride(data),
        ahead: lent.and_then(|page| page.address(distance, reach)),
    };
    let [along, down] = places.slopes;
    let lines_join = block.is_flat && down == along.wrapping_mul(block.width as i32);
    let is_one_line = block.height == 1 || lines_join;
    if access != Access::B32 || along != 4 && (along != 0 || STORES) {
        mover.by_lane(access);
    } else if along == 4 && is_one_line {
        mover.by_row(4 * LANES as u32);
    } else if along == 4 && block.width == 32 {
        mover.by_row(down as u32);
    } else if is_one_line || block.width % 32 == 0 {
        mover.by_line::<32>();
    } else if block.width % 16 == 0 {
        mover.by_line::<16>();
    } else if block.width % 8 == 0 {
        mover.by_line::<8>();
    } else {
        mover.by_lane(access);
    }
}

/// What a load from `place` leaves in one register, or in two. Eight bytes are read at once, so that
/// nobody else's store can come between the halves.
#[inline(always)]
fn load(space: Space<'_>, access: Access, place: u32) -> u64 {
    let (mut byte, mut half, mut word, mut pair) = (0u8, 0u16, 0u32, 0u64);
    match access.bytes() {
        1 => space.read(place, &mut byte),
        2 => space.read(place, &mut half),
        4 => space.read(place, &mut word),
        _ => space.read(place, &mut pair),
    }
    pair | u64::from(access.extend(u32::from(byte) | u32::from(half) | word))
}

/// The two sides of a [`transfer`].
struct Mover<'a, const STORES: bool> {
    space: Space<'a>,
    rows: &'a mut [Row; ROWS],
    threads: &'a [[Row; 4]; MAX_WARPS],
    places: Affine,
    /// How many warps there are, the first one's row, and the distance to the next one's.
    count: usize,
    first: usize,
    stride: usize,
    /// In device memory, what to add to a place to get the host's address of the words that a later
    /// block is likely to use.
    ahead: Option<usize>,
}

impl<const STORES: bool> Mover<'_, STORES> {
    /// Given that this block moves `N` words at `place`, prefetches those that the block
    /// [`BLOCKS_AHEAD`] later will probably move.
    #[inline(always)]
    fn look_ahead<const N: usize>(&self, place: u32) {
        if let Some(ahead) = self.ahead {
            for line in 0..N.div_ceil(16) {
                prefetch(ahead.wrapping_add(place as usize).wrapping_add(line << 6));
            }
        }
    }

    /// Moves words, where a warp has consecutive places, `step` bytes on from the warp before.
    #[inline(always)]
    fn by_row(self, step: u32) {
        let (mut place, mut row) = (self.places.base, self.first);
        for _ in 0..self.count {
            self.look_ahead::<LANES>(place);
            match &mut self.rows[row % ROWS] {
                words if STORES => self.space.write(place, *words),
                words => self.space.read(place, words),
            }
            (place, row) = (place.wrapping_add(step), row.wrapping_add(self.stride));
        }
    }

    /// Moves words, where each `N` lanes have consecutive places or, in a load, the same one.
    #[inline(always)]
    fn by_line<const N: usize>(self) {
        let (space, is_level, mut row) = (self.space, self.places.slopes[0] == 0, self.first);
        for [xs, ys, ..] in self.threads.iter().take(self.count) {
            for lane in (0..LANES / N).map(|line| line.wrapping_mul(N) % LANES) {
                let place = self.places.at(xs[lane], ys[lane]);
                self.look_ahead::<N>(place);
                match self.rows[row % ROWS][lane..].first_chunk_mut::<N>() {
                    Some(words) if STORES => space.write(place, *words),
                    Some(words) if is_level => *words = [load(space, Access::B32, place) as u32; N],
                    Some(words) => space.read(place, words),
                    None => {}
                }
            }
            row = row.wrapping_add(self.stride);
        }
    }

    /// Moves values of any size. Lanes go in order, so the last one's store to a place stays.
    #[inline(always)]
    fn by_lane(self, access: Access) {
        let (space, mut row) = (self.space, self.first);
        for threads in self.threads.iter().take(self.count) {
            let places = self.places.row(threads);
            let lanes = self.rows[row % ROWS].iter_mut().zip(&places);
            match (STORES, access.bytes()) {
                (true, 1) => lanes.for_each(|(it, &at)| space.write(at, *it as u8)),
                (true, 2) => lanes.for_each(|(it, &at)| space.write(at, *it as u16)),
                (true, 4) => lanes.for_each(|(it, &at)| space.write(at, *it)),
                (false, 4) => lanes.for_each(|(it, &at)| space.read(at, it)),
                (false, 1 | 2) => lanes.for_each(|(it, &at)| *it = load(space, access, at) as u32),
                _ => {
                    for word in (0..access.words() / 2).map(|pair| usize::from(pair) << 1) {
                        let (low, high) = (part(row, word), part(row, word | 1));
                        for (lane, place) in (0..LANES).zip(places) {
                            let at = place.wrapping_add((word as u32) << 2);
                            if STORES {
                                space.write(at, wide(self.rows, low, lane));
                            } else {
                                let bits = load(space, Access::B64, at);
                                self.rows[low][lane] = bits as u32;
                                self.rows[high][lane] = (bits >> 32) as u32;
                            }
                        }
                    }
                }
            }
            row = row.wrapping_add(self.stride);
        }
    }
}
