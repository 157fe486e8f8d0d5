// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Accesses to shared memory and the argument bank, and the sorting of generic addresses.

use vnpu_hw::isa::{
    Access, Atomic, Instruction, Opcode, Trap, LANES, MAX_ARGUMENT_WORDS, SHARED_WINDOW,
};
use vnpu_hw::warp::{members, part, wide, Core, Row, ROWS, SHARED_WORDS};

use super::lanes::{vectors, Lanes, NUMBERS};
use super::simd::Simd;

/// A load, store or atomic instruction, decoded.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    kind: Kind,
    access: Access,
    offset: i32,
    operands: [usize; 4],
}

#[derive(Clone, Copy)]
enum Kind {
    Load,
    Store,
    Atomic(Atomic),
}

impl Transfer {
    #[inline(always)]
    pub fn new(
        opcode: Opcode,
        instruction: Instruction,
        operands: [usize; 4],
    ) -> Result<Self, Trap> {
        let modifier = instruction.modifier();
        let (kind, access, offset) = match opcode {
            Opcode::Atomic | Opcode::AtomicShared => {
                let atomic = Atomic::decode(modifier).ok_or(Trap::Opcode)?;
                (Kind::Atomic(atomic), Some(atomic.access()), 0)
            }
            Opcode::Store | Opcode::StoreShared => {
                (Kind::Store, Access::decode(modifier), instruction.offset())
            }
            _ => (Kind::Load, Access::decode(modifier), instruction.offset()),
        };
        Ok(Self {
            kind,
            access: access.ok_or(Trap::Opcode)?,
            offset,
            operands,
        })
    }

    #[inline(always)]
    fn address(&self, rows: &[Row; ROWS], lane: usize) -> u32 {
        rows[self.operands[1] % ROWS][lane % LANES].wrapping_add_signed(self.offset)
    }

    /// The low words of the addresses of a vector of lanes.
    #[inline(always)]
    fn addresses<S: Simd>(&self, s: S, rows: &[Row; ROWS], at: usize) -> S::Vector {
        s.add(
            s.load(&rows[self.operands[1] % ROWS], at),
            s.splat(self.offset as u32),
        )
    }

    /// Checks that the lanes' addresses are aligned, and within a space of `bytes`.
    #[inline(always)]
    fn check<S: Simd>(
        &self,
        s: S,
        rows: &[Row; ROWS],
        mask: impl Lanes,
        bytes: u32,
        beyond: Trap,
    ) -> Result<(), Trap> {
        let size = self.access.bytes();
        let last = s.splat(bytes.checked_sub(size).ok_or(beyond)?);
        let (mut highest, mut bits) = (s.splat(0), s.splat(0));
        for at in vectors::<S>() {
            let addresses = s.and(self.addresses(s, rows, at), mask.truth(s, at));
            (highest, bits) = (s.max_u(highest, addresses), s.or(bits, addresses));
        }
        if s.signs(s.gt_u(highest, last)) != 0 {
            Err(beyond)
        } else if s.signs(s.sub(s.splat(0), s.and(bits, s.splat(size.wrapping_sub(1))))) != 0 {
            Err(Trap::Misaligned)
        } else {
            Ok(())
        }
    }

    /// Runs the instruction on shared memory.
    #[inline(always)]
    pub fn shared<S: Simd>(&self, s: S, core: &mut Core, mask: impl Lanes) -> Result<(), Trap> {
        self.check(
            s,
            &core.rows,
            mask,
            core.state.shared_bytes,
            Trap::SharedAddress,
        )?;
        if let (Kind::Load, Access::B32) = (self.kind, self.access) {
            for at in vectors::<S>() {
                let indices = s.shr_u(self.addresses(s, &core.rows, at), s.splat(2));
                let words = s.gather(&core.shared, indices);
                mask.put(s, &mut core.rows[self.operands[0] % ROWS], at, words);
            }
        } else {
            self.shared_by_lane(core, mask.bits());
        }
        Ok(())
    }

    /// Runs a load or store of one word on shared memory, if in each vector of lanes the addresses
    /// are `STEP` bytes apart. Returns false, having changed nothing, if not or if one is bad.
    #[inline(always)]
    pub fn shared_evenly<S: Simd, const STEP: u32>(
        &self,
        s: S,
        core: &mut Core,
        mask: impl Lanes,
    ) -> bool {
        let (d, row) = (self.operands[0] % ROWS, &core.rows[self.operands[1] % ROWS]);
        let steps = s.mul(s.load(&NUMBERS, 0), s.splat(STEP));
        let (mut stray, mut bits, mut highest) = (s.splat(0), 0, 0);
        let mut firsts = [0; LANES];
        for at in vectors::<S>() {
            let apart = s.xor(s.load(row, at), s.add(s.splat(row[at % LANES]), steps));
            stray = s.or(stray, s.and(apart, mask.truth(s, at)));
            let is_used = mask.bits().wrapping_shr(at as u32) << (LANES - S::WIDTH) != 0;
            let first = if is_used {
                self.address(&core.rows, at)
            } else {
                0
            };
            (bits, highest) = (bits | first, highest.max(first));
            firsts[at % LANES] = first as usize / 4 % SHARED_WORDS;
        }
        let end = u64::from(highest) + u64::from(STEP) * (S::WIDTH as u64 - 1) + 4;
        if !s.is_zero(stray) || bits % 4 != 0 || end > core.state.shared_bytes.into() {
            return false;
        }
        for at in vectors::<S>() {
            let first = firsts[at % LANES];
            match self.kind {
                Kind::Load if STEP == 0 => mask.put(
                    s,
                    &mut core.rows[d],
                    at,
                    s.splat(core.shared[first % SHARED_WORDS]),
                ),
                Kind::Load => mask.put(s, &mut core.rows[d], at, s.load(&core.shared, first)),
                _ => {
                    let words = s.select(
                        mask.truth(s, at),
                        s.load(&core.rows[d], at),
                        s.load(&core.shared, first),
                    );
                    s.store(&mut core.shared, first, words);
                }
            }
        }
        true
    }

    /// Whether the first two lanes have the same address, which suggests that their neighbours do.
    #[inline(always)]
    pub fn starts_level(&self, rows: &[Row; ROWS]) -> bool {
        self.address(rows, 0) == self.address(rows, 1)
    }

    /// Lanes go in order, so the highest one's store to an address is the one that stays.
    #[inline(never)]
    fn shared_by_lane(self, core: &mut Core, lanes: u32) {
        let [d, _, b, c] = self.operands;
        let words = usize::from(self.access.words());
        let bits = u32::MAX.wrapping_shr(32u32.saturating_sub(self.access.bytes() << 3));
        for lane in members(lanes).map(|lane| lane % LANES) {
            let address = self.address(&core.rows, lane);
            let index = |word: usize| (address as usize / 4).wrapping_add(word) % SHARED_WORDS;
            let shift = (address % 4) << 3;
            let mut updated = [0; 2];
            if let Kind::Atomic(atomic) = self.kind {
                let old = u64::from(core.shared[index(0)]) | u64::from(core.shared[index(1)]) << 32;
                let new = atomic.apply(
                    old.wrapping_shr(shift),
                    wide(&core.rows, b, lane),
                    wide(&core.rows, c, lane),
                );
                updated = [new as u32, (new >> 32) as u32];
            }
            for word in 0..words {
                let (memory, register) = (
                    &mut core.shared[index(word)],
                    &mut core.rows[part(d, word)][lane],
                );
                let (old, new) = (
                    *memory,
                    match self.kind {
                        Kind::Store => *register,
                        _ => updated[word % 2],
                    },
                );
                if !matches!(self.kind, Kind::Load) {
                    *memory ^= (old ^ new.wrapping_shl(shift)) & bits.wrapping_shl(shift);
                }
                if !matches!(self.kind, Kind::Store) {
                    *register = self.access.extend(old.wrapping_shr(shift));
                }
            }
        }
    }

    /// Runs the instruction, a load, on the argument bank.
    #[inline(always)]
    pub fn argument<S: Simd>(&self, s: S, core: &mut Core, mask: impl Lanes) -> Result<(), Trap> {
        self.check(
            s,
            &core.rows,
            mask,
            core.state.argument_words << 2,
            Trap::ArgumentAddress,
        )?;
        for lane in members(mask.bits()).map(|lane| lane % LANES) {
            let address = self.address(&core.rows, lane);
            for word in 0..self.access.words().into() {
                let index = (address as usize / 4).wrapping_add(word) % MAX_ARGUMENT_WORDS as usize;
                let bytes = core.arguments[index].wrapping_shr((address % 4) << 3);
                core.rows[part(self.operands[0], word)][lane] = self.access.extend(bytes);
            }
        }
        Ok(())
    }

    /// Of generic addresses: the lanes whose address is in shared memory, and whether each lane's
    /// address follows the one before.
    #[inline(always)]
    pub fn sort<S: Simd>(&self, s: S, rows: &[Row; ROWS], mask: impl Lanes) -> (u32, bool) {
        let a = self.operands[1];
        let first = wide(rows, a, 0);
        let mut stray = s.splat(0);
        for at in vectors::<S>() {
            let (low, high) = (s.load(&rows[a % ROWS], at), s.load(&rows[part(a, 1)], at));
            let step = s.shl(
                s.load(&NUMBERS, at),
                s.splat(self.access.bytes().trailing_zeros()),
            );
            let apart = s.xor(low, s.add(s.splat(first as u32), step));
            let apart = s.or(apart, s.xor(high, s.splat((first >> 32) as u32)));
            stray = s.or(stray, s.and(apart, mask.truth(s, at)));
        }
        let wraps = |address: u64| (address as u32).checked_add(LANES as u32 * 16).is_none();
        let contiguous = !wraps(first) && s.is_zero(stray);
        let start = first.wrapping_add_signed(self.offset.into());
        if contiguous && !wraps(start) && start >> 32 != SHARED_WINDOW.into() {
            return (0, true);
        }

        let mut shared = 0;
        for at in vectors::<S>() {
            let (low, high) = (s.load(&rows[a % ROWS], at), s.load(&rows[part(a, 1)], at));
            let carry = s.gt_u(low, self.addresses(s, rows, at));
            let space = s.add(s.sub(high, carry), s.splat((self.offset >> 31) as u32));
            shared |= s
                .signs(s.eq(space, s.splat(SHARED_WINDOW)))
                .wrapping_shl(at as u32);
        }
        (shared & mask.bits(), contiguous)
    }
}
