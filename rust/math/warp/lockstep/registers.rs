// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers of a block in lockstep, each of which is either in its rows or known to be affine.

use vnpu_hw::isa::{Instruction, LaunchWord, Opcode, Operand, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::lockstep::{Affine, Known};
use vnpu_hw::warp::{members, part, Core, ROWS, SPARE_ROWS};

use super::transfer::stores;
use crate::warp::lanes::{self, All, Lanes, Mask};
use crate::warp::simd::Simd;

/// The shape of the block.
pub(super) struct Block {
    /// Threads along x, and lines of that many threads.
    pub width: u32,
    pub height: u32,
    /// Whether it has one thread along z. If not, the lines are not numbered by y alone, and no
    /// affine value has a slope along y.
    pub is_flat: bool,
    /// Its warps, as a number and as a mask.
    pub count: usize,
    pub warps: u32,
    registers: usize,
}

impl Block {
    #[inline(always)]
    pub fn of(core: &Core) -> Self {
        let size = |axis| {
            let Operand(row) = Operand::launch(LaunchWord::BlockSize, axis);
            core.rows[usize::from(row) % ROWS][0]
        };
        let count = core.state.threads.div_ceil(LANES as u32);
        Self {
            width: size(0),
            height: size(1).wrapping_mul(size(2)),
            is_flat: size(2) == 1,
            count: count as usize,
            warps: u32::MAX.wrapping_shr(u32::BITS.wrapping_sub(count)),
            registers: core.state.registers as usize,
        }
    }

    /// The row of a warp's register.
    #[inline(always)]
    pub fn row(&self, warp: usize, register: usize) -> usize {
        part(warp.wrapping_mul(self.registers), register)
    }

    /// The distance from one warp's row of an operand to the next warp's.
    #[inline(always)]
    pub fn stride(&self, operand: usize) -> usize {
        if operand < Operand::UNIFORM.into() {
            self.registers
        } else {
            0
        }
    }

    /// The value with this base and these slopes, unless it wraps within the block.
    #[inline(always)]
    pub fn affine(&self, base: u32, slopes: [i32; 2]) -> Option<Affine> {
        let change = |slope: i32, size: u32| i64::from(slope).wrapping_mul(i64::from(size) - 1);
        let (x, y) = (
            change(slopes[0], self.width),
            change(slopes[1], self.height),
        );
        let extreme = |x: i64, y| i64::from(base).wrapping_add(x).wrapping_add(y);
        let (least, most) = (extreme(x.min(0), y.min(0)), extreme(x.max(0), y.max(0)));
        ((least | most) >> 32 == 0).then_some(Affine {
            base,
            slopes,
            least: least as u32,
            most: most as u32,
        })
    }
}

#[inline(always)]
fn known(core: &mut Core, register: usize) -> &mut Known {
    &mut core.known[register % ROWS]
}

/// Word `word` of an operand, if it is known to be affine.
#[inline(always)]
pub(super) fn get(core: &Core, operand: Operand, word: usize) -> Option<Affine> {
    let known = &core.known[part(operand.0.into(), word)];
    (known.is_affine != 0).then_some(known.value)
}

/// The value of an operand, if it is known to be the same in every thread.
#[inline(always)]
pub(super) fn constant(core: &Core, operand: Operand) -> Option<u32> {
    get(core, operand, 0)?.constant()
}

/// Gives a register an affine value in every thread, and leaves its rows alone.
#[inline(always)]
pub(super) fn set(core: &mut Core, block: &Block, register: usize, value: Affine) {
    *known(core, register) = Known {
        is_affine: 1,
        unwritten: block.warps,
        value,
    };
}

/// Notes that `words` registers from `first` on are in their rows, or are about to be.
#[inline(always)]
pub(super) fn forget(core: &mut Core, first: usize, words: u8) {
    let mut forget = |word: usize| {
        let known = known(core, first.wrapping_add(word));
        (known.is_affine, known.unwritten) = (0, 0);
    };
    match words {
        1 => forget(0),
        _ => (0..words.into()).for_each(forget),
    }
}

/// Makes the rows of an operand of `words` words hold its value in `warps`.
#[inline(always)]
pub(super) fn write_out<S: Simd>(s: S, core: &mut Core, first: usize, words: u8, warps: u32) {
    if words > 1 || words == 1 && known(core, first).unwritten & warps != 0 {
        s.apart(
            #[inline(always)]
            move || (0..words.into()).for_each(|word| core.write_out(part(first, word), warps)),
        );
    }
}

/// Readies the rows for an instruction that is to run in some lanes of `warps`.
#[inline(always)]
pub(super) fn prepare<S: Simd>(
    s: S,
    core: &mut Core,
    warps: u32,
    instruction: Instruction,
    widths: [u8; 4],
) {
    let [d, a, b, c] = instruction.rebased(0);
    write_out(s, core, a, widths[1], warps);
    write_out(s, core, b, widths[2], warps);
    write_out(s, core, c, widths[3], warps);
    if stores(instruction) {
        write_out(s, core, d, widths[0], warps);
    } else {
        // The other threads keep what the result's register held.
        write_out(s, core, d, widths[0], u32::MAX);
        forget(core, d, widths[0]);
    }
}

/// Runs an instruction that only computes, in the active lanes of `warps`, whose rows are ready.
#[inline(always)]
pub(super) fn compute_some<S: Simd>(
    s: S,
    core: &mut Core,
    warps: u32,
    opcode: Opcode,
    instruction: Instruction,
) {
    s.apart(
        #[inline(always)]
        move || {
            let state = &core.state;
            let warps = members(warps).map(|index| {
                let base = index.wrapping_mul(state.registers as usize);
                (
                    Mask(state.warps[index % MAX_WARPS].active),
                    instruction.rebased(base),
                )
            });
            lanes::compute(s, &mut core.rows, opcode, instruction, warps)
        },
    );
}

/// Finds the first warp's row of source `field`, and the distance to the next warp's. A uniform
/// value is put in spare rows, which all the warps read.
#[inline(always)]
fn source<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    (instruction, widths): (Instruction, [u8; 4]),
    field: usize,
) -> (usize, usize) {
    let (operand, words) = (instruction.operand(field), widths[field % 4]);
    if words == 0 || operand.0 >= Operand::UNIFORM {
        return (operand.0.into(), 0);
    }
    let word = |index: u8| get(core, operand, index.into())?.constant();
    if let Some((low, high)) = word(0).and_then(|low| Some((low, word(words.wrapping_sub(1))?))) {
        let spare = part(SPARE_ROWS, field << 1);
        All.fill(s, &mut core.rows[spare], low);
        All.fill(s, &mut core.rows[part(spare, 1)], high);
        return (spare, 0);
    }
    write_out(s, core, operand.0.into(), words, block.warps);
    (operand.0.into(), block.registers)
}

/// Runs an instruction that only computes, in every thread. If all its operands are uniform, so
/// is its result, and one warp's worth of work finds it.
#[inline(always)]
pub(super) fn compute<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    opcode: Opcode,
    instruction: Instruction,
    widths: [u8; 4],
) {
    let a = source(s, core, block, (instruction, widths), 1);
    let b = source(s, core, block, (instruction, widths), 2);
    let c = source(s, core, block, (instruction, widths), 3);
    let result = usize::from(instruction.operand(0).0);
    let is_uniform = a.1 | b.1 | c.1 == 0 && opcode != Opcode::ShuffleOk;
    let (d, count) = match is_uniform {
        true => ((SPARE_ROWS, 0), 1),
        false => ((result, block.registers), block.count),
    };
    let rows = &mut core.rows;
    s.apart(
        #[inline(always)]
        move || {
            let mut next = [d, a, b, c];
            let warps = (0..count).map(move |_| {
                let [d, a, b, c] = next;
                let step = |(row, stride): (usize, usize)| (row.wrapping_add(stride), stride);
                next = [step(d), step(a), step(b), step(c)];
                (All, [d.0, a.0, b.0, c.0])
            });
            lanes::compute(s, rows, opcode, instruction, warps)
        },
    );

    if !is_uniform {
        return forget(core, result, widths[0]);
    }
    for word in 0..widths[0].into() {
        let value = Affine::uniform(core.rows[part(SPARE_ROWS, word)][0]);
        set(core, block, result.wrapping_add(word), value);
    }
}
