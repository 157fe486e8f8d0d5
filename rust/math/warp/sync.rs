// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `wsync`: lanes of one warp wait for each other, and exchange values when they have met.
//!
//! Lanes meet when all that a mask names, and that have not ended, wait with that same mask. They
//! need not wait at the same instruction, so each lane's is kept. Nothing changes the registers of
//! a lane that waits, so its operands are read when the meeting is complete.

use vnpu_hw::isa::{Atomic, Exchange, Instruction, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::warp::{members, part, wide, Core, Row, ROWS};

use super::lanes::{vectors, Lanes};
use super::scalar;
use super::simd::Simd;

/// The mask in `masks`, if all of `lanes` have the same one.
#[inline(always)]
pub(super) fn common_mask<S: Simd>(s: S, masks: &Row, lanes: impl Lanes) -> Option<u32> {
    let first = masks[lanes.bits().trailing_zeros() as usize % LANES];
    let mut differing = s.splat(0);
    for at in vectors::<S>() {
        let difference = s.xor(s.load(masks, at), s.splat(first));
        differing = s.or(differing, s.and(difference, lanes.truth(s, at)));
    }
    s.is_zero(differing).then_some(first)
}

/// Gives each lane of `group` its result. `wait_of` has the `wsync` that a lane is at.
#[inline(always)]
fn exchange(
    rows: &mut [Row; ROWS],
    base: usize,
    group: u32,
    wait_of: impl Fn(usize) -> Instruction,
) {
    // All values are read first, since a result may take the register of one.
    let (mut values, mut votes) = ([0; LANES], 0);
    for lane in members(group).map(|lane| lane % LANES) {
        values[lane] = rows[wait_of(lane).rebased(base)[2] % ROWS][lane];
        votes |= (values[lane] >> 31) << lane;
    }
    // The last reduction that was worked out, which is nearly always the one that all lanes want.
    let mut reduced = None;
    for lane in members(group).map(|lane| lane % LANES) {
        let [d, a, _, c] = wait_of(lane).rebased(base);
        rows[d % ROWS][lane] = match Exchange::decode(wait_of(lane).modifier()) {
            Some(Exchange::Nothing) | None => continue,
            Some(Exchange::Ballot) => votes & rows[a % ROWS][lane],
            Some(Exchange::Match) => {
                let equal = members(group).filter(|other| values[other % LANES] == values[lane]);
                equal.fold(0, |mask, other| mask | 1u32.wrapping_shl(other as u32))
            }
            Some(Exchange::Reduce(op)) => match reduced {
                Some((known, result)) if known == op => result,
                _ => {
                    let combine = |a, b| Atomic { op, wide: false }.apply(a, b, 0);
                    let all = members(group).map(|other| values[other % LANES].into());
                    reduced
                        .insert((op, all.reduce(combine).unwrap_or(0) as u32))
                        .1
                }
            },
            Some(Exchange::Shuffle(mode)) => {
                let choice = wide(rows, c, lane);
                let source = mode.source(lane as u32, choice as u32, (choice >> 32) as u32);
                let source = source.filter(|&source| group.wrapping_shr(source) & 1 != 0);
                values[source.map_or(lane, |source| source as usize) % LANES]
            }
        };
    }
}

/// Completes a meeting of `lanes`, which have all come to `instruction` together, with one mask.
#[inline(always)]
pub(super) fn meet_at_once<S: Simd>(
    s: S,
    rows: &mut [Row; ROWS],
    base: usize,
    lanes: impl Lanes,
    instruction: Instruction,
) {
    let [d, a, b, c] = instruction.rebased(base);
    match Exchange::decode(instruction.modifier()) {
        Some(Exchange::Nothing) => {}
        Some(Exchange::Ballot) => {
            let named = rows[a % ROWS][lanes.bits().trailing_zeros() as usize % LANES];
            let votes = lanes.ballot(s, &rows[b % ROWS]) & named;
            lanes.fill(s, &mut rows[d % ROWS], votes);
        }
        Some(Exchange::Shuffle(mode)) => {
            scalar::shuffle(s, rows, lanes.bits(), mode, [d, b, c, part(c, 1)])
        }
        _ => exchange_at(rows, base, lanes.bits(), instruction),
    }
}

#[inline(never)]
fn exchange_at(rows: &mut [Row; ROWS], base: usize, lanes: u32, instruction: Instruction) {
    exchange(rows, base, lanes, |_| instruction);
}

/// Makes ready the waiting lanes of the current warp whose meetings are complete. The warp has no
/// active lanes.
#[inline(never)]
pub(super) fn settle(core: &mut Core, base: usize) {
    let index = core.state.current as usize % MAX_WARPS;
    let (warp, waits) = (&mut core.state.warps[index], &core.state.waits[index]);
    let wait_of = |lane: usize| Instruction(waits[lane % LANES]);
    let alive = warp.ready | warp.at_sync | warp.at_barrier;

    let (mut unseen, mut last) = (warp.at_sync, 0);
    while let Some(first) = members(unseen).next() {
        let mask_of = |lane: usize| core.rows[wait_of(lane).rebased(base)[1] % ROWS][lane % LANES];
        let mask = mask_of(first);
        let alike = members(unseen).filter(|&lane| mask_of(lane) == mask);
        last = alike.fold(0, |group, lane| group | 1u32.wrapping_shl(lane as u32));
        unseen &= !last;
        if mask & alive & !last == 0 {
            exchange(&mut core.rows, base, last, wait_of);
            (warp.ready, warp.at_sync) = (warp.ready | last, warp.at_sync & !last);
        }
    }
    if warp.ready == 0 {
        // No lane is left that could complete a meeting. PTX leaves that undefined, and one group
        // goes on without its missing lanes.
        exchange(&mut core.rows, base, last, wait_of);
        (warp.ready, warp.at_sync) = (last, warp.at_sync & !last);
    }
}
