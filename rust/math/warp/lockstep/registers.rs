// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers of a block in lockstep, each of which is either in its rows or known to be affine.

use vnpu_hw::isa::{Instruction, LaunchWord, Opcode, Operand, LANES};
use vnpu_hw::lockstep::{Affine, Known};
use vnpu_hw::warp::{part, Core, ROWS, SPARE_ROWS};

use crate::warp::lanes::{self, All, Lanes};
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
    for word in 0..words.into() {
        let known = known(core, first.wrapping_add(word));
        (known.is_affine, known.unwritten) = (0, 0);
    }
}

/// Makes the rows of an operand of `words` words hold its value in `warps`.
#[inline(always)]
pub(super) fn write_out(core: &mut Core, operand: Operand, words: u8, warps: u32) {
    for word in 0..words.into() {
        core.write_out(usize::from(operand.0).wrapping_add(word), warps);
    }
}

/// Readies the rows for an instruction that is to run in some lanes of `warps`.
#[inline(always)]
pub(super) fn prepare(core: &mut Core, warps: u32, instruction: Instruction, widths: [u8; 4]) {
    let writes = !matches!(
        instruction.opcode(),
        Some(Opcode::Store | Opcode::StoreShared)
    );
    for (field, words) in widths.into_iter().enumerate() {
        // The other threads keep what the result's register held.
        let warps = if field == 0 && writes { !0 } else { warps };
        write_out(core, instruction.operand(field), words, warps);
    }
    if writes {
        forget(core, instruction.operand(0).0.into(), widths[0]);
    }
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
    // The first warp's row of each operand, and the distance to the next warp's.
    let (mut firsts, mut strides) = ([SPARE_ROWS; 4], [0; 4]);
    for field in 1..4 {
        let (operand, words) = (instruction.operand(field), widths[field]);
        if words == 0 || operand.0 >= Operand::UNIFORM {
            firsts[field] = operand.0.into();
            continue;
        }
        let word = |index: u8| get(core, operand, index.into())?.constant();
        if let (Some(low), Some(high)) = (word(0), word(words.wrapping_sub(1))) {
            firsts[field] = part(SPARE_ROWS, field << 1);
            All.fill(s, &mut core.rows[firsts[field] % ROWS], low);
            All.fill(s, &mut core.rows[part(firsts[field], 1)], high);
        } else {
            write_out(core, operand, words, block.warps);
            (firsts[field], strides[field]) = (operand.0.into(), block.registers);
        }
    }
    let d = usize::from(instruction.operand(0).0);
    let is_uniform = strides[1] | strides[2] | strides[3] == 0 && opcode != Opcode::ShuffleOk;
    if !is_uniform {
        (firsts[0], strides[0]) = (d, block.registers);
        forget(core, d, widths[0]);
    }

    let row = |field: usize, warp: usize| {
        firsts[field % 4].wrapping_add(warp.wrapping_mul(strides[field % 4]))
    };
    let warps = (0..if is_uniform { 1 } else { block.count })
        .map(|warp| [row(0, warp), row(1, warp), row(2, warp), row(3, warp)]);
    s.apart(
        #[inline(always)]
        || lanes::compute(s, &mut core.rows, All, opcode, instruction, warps),
    );

    if is_uniform {
        for word in 0..widths[0].into() {
            let value = Affine::uniform(core.rows[part(SPARE_ROWS, word)][0]);
            set(core, block, d.wrapping_add(word), value);
        }
    }
}
