// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Accesses to shared memory and the argument bank, and the sorting of generic addresses.

use vnpu_hw::isa::{
    Access, Atomic, AtomicOp, Instruction, Opcode, Trap, LANES, MAX_ARGUMENT_WORDS, SHARED_WINDOW,
};
use vnpu_hw::warp::{members, part, wide, Core, Pattern, Row, ROWS, SHARED_WORDS};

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

/// The index of word `word` of the value at `address`.
#[inline(always)]
fn index(address: u32, word: usize) -> usize {
    (address as usize / 4).wrapping_add(word)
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
        match self.kind {
            Kind::Load => self.load_shared(s, core, mask),
            Kind::Store => self.store_shared(core, mask.bits()),
            Kind::Atomic(atomic) => self.update_shared(core, mask.bits(), atomic),
        }
        Ok(())
    }

    /// Runs a load or store of one word on shared memory, if the addresses follow each other from
    /// that of lane 0 on, and would all be good. Returns false, having changed nothing, if not.
    #[inline(always)]
    pub fn shared_row<S: Simd>(&self, s: S, core: &mut Core, mask: impl Lanes) -> bool {
        let (first, row) = (
            self.address(&core.rows, 0),
            &core.rows[self.operands[1] % ROWS],
        );
        let mut stray = s.splat(0);
        for at in vectors::<S>() {
            let steps = s.shl(s.load(&NUMBERS, at), s.splat(2));
            let apart = s.xor(s.load(row, at), s.add(s.splat(row[0]), steps));
            stray = s.or(stray, s.and(apart, mask.truth(s, at)));
        }
        let is_good =
            first % 4 == 0 && first.saturating_add(4 * LANES as u32) <= core.state.shared_bytes;
        let words = core
            .shared
            .get_mut(first as usize / 4..)
            .and_then(<[u32]>::first_chunk_mut);
        let Some(words) = words.filter(|_| is_good && s.is_zero(stray)) else {
            return false;
        };
        let row = &mut core.rows[self.operands[0] % ROWS];
        match self.kind {
            Kind::Load => mask.copy(s, row, words),
            _ => mask.copy(s, words, row),
        }
        true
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
                _ => s.merge(
                    &mut core.shared,
                    first,
                    mask.truth(s, at),
                    s.load(&core.rows[d], at),
                ),
            }
        }
        true
    }

    /// Whether the first two lanes have the same address, which suggests that their neighbours do.
    #[inline(always)]
    pub fn starts_level(&self, rows: &[Row; ROWS]) -> bool {
        self.address(rows, 0) == self.address(rows, 1)
    }

    #[inline(always)]
    fn load_shared<S: Simd>(&self, s: S, core: &mut Core, mask: impl Lanes) {
        let spare = s.splat(32u32.saturating_sub(self.access.bytes() << 3));
        for at in vectors::<S>() {
            let addresses = self.addresses(s, &core.rows, at);
            let indices = s.shr_u(addresses, s.splat(2));
            for word in 0..self.access.words() {
                let mut value = s.gather(&core.shared, s.add(indices, s.splat(word.into())));
                if self.access.bytes() < 4 {
                    let skipped = s.shl(s.and(addresses, s.splat(3)), s.splat(3));
                    let top = s.shl(s.shr_u(value, skipped), spare);
                    value = match self.access {
                        Access::S8 | Access::S16 => s.shr_s(top, spare),
                        _ => s.shr_u(top, spare),
                    };
                }
                mask.put(
                    s,
                    &mut core.rows[part(self.operands[0], word.into())],
                    at,
                    value,
                );
            }
        }
    }

    /// Replaces the bytes of a word of shared memory that the access at `address` covers.
    #[inline(always)]
    fn replace(&self, word: &mut u32, address: u32, value: u32) {
        let bits = u32::MAX.wrapping_shr(32u32.saturating_sub(self.access.bytes() << 3));
        *word ^= (*word ^ value.wrapping_shl(address << 3)) & bits.wrapping_shl(address << 3);
    }

    /// Lanes go in order, so the highest one's store to an address is the one that stays.
    #[inline(never)]
    fn store_shared(self, core: &mut Core, lanes: u32) {
        for word in 0..self.access.words().into() {
            let values = &core.rows[part(self.operands[0], word)];
            for lane in members(lanes) {
                let (address, value) = (self.address(&core.rows, lane), values[lane % LANES]);
                let memory = &mut core.shared[index(address, word) % SHARED_WORDS];
                match self.access.bytes() {
                    4.. => *memory = value,
                    _ => self.replace(memory, address, value),
                }
            }
        }
    }

    #[inline(never)]
    fn update_shared(self, core: &mut Core, lanes: u32, atomic: Atomic) {
        let [d, _, b, c] = self.operands;
        let is_count = atomic.op == AtomicOp::Add && !atomic.wide;
        for lane in members(lanes).map(|lane| lane % LANES) {
            let address = self.address(&core.rows, lane);
            let [low, high] = [0, 1].map(|word| index(address, word) % SHARED_WORDS);
            let old = core.shared[low];
            if is_count {
                core.shared[low] = old.wrapping_add(core.rows[b % ROWS][lane]);
                core.rows[d % ROWS][lane] = old;
                continue;
            }
            let old =
                u64::from(old.wrapping_shr(address << 3)) | u64::from(core.shared[high]) << 32;
            let new = atomic.apply(old, wide(&core.rows, b, lane), wide(&core.rows, c, lane));
            self.replace(&mut core.shared[low], address, new as u32);
            core.rows[d % ROWS][lane] = self.access.extend(old as u32);
            if atomic.wide {
                core.shared[high] = (new >> 32) as u32;
                core.rows[part(d, 1)][lane] = (old >> 32) as u32;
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
                let bytes = core.arguments[index(address, word) % MAX_ARGUMENT_WORDS as usize]
                    .wrapping_shr((address % 4) << 3);
                core.rows[part(self.operands[0], word)][lane] = self.access.extend(bytes);
            }
        }
        Ok(())
    }

    /// Of generic addresses: the lanes whose address is in shared memory, and how the addresses
    /// are related.
    #[inline(always)]
    pub fn sort<S: Simd>(&self, s: S, rows: &[Row; ROWS], mask: impl Lanes) -> (u32, Pattern) {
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
        let start = first.wrapping_add_signed(self.offset.into());
        if s.is_zero(stray) && !wraps(first) && !wraps(start) && start >> 32 != SHARED_WINDOW.into()
        {
            return (0, Pattern::CONTIGUOUS);
        }

        // Each lane's neighbour. That of lane 0 is of no account.
        let mut before = [[0; LANES]; 2];
        before[0][1..].copy_from_slice(&rows[a % ROWS][..LANES - 1]);
        before[1][1..].copy_from_slice(&rows[part(a, 1)][..LANES - 1]);
        let (mut shared, mut pattern) = (0, Pattern::SCATTERED);
        for at in vectors::<S>() {
            let (low, high) = (s.load(&rows[a % ROWS], at), s.load(&rows[part(a, 1)], at));
            let (low_before, high_before) = (s.load(&before[0], at), s.load(&before[1], at));
            let is_near = s.and(s.eq(high, high_before), s.eq(s.max_u(low, low_before), low));
            let step = s.sub(low, low_before);
            let follows = s.and(is_near, s.eq(step, s.splat(self.access.bytes())));
            let repeats = s.and(is_near, s.eq(step, s.splat(0)));
            pattern.follows |= s.signs(follows).wrapping_shl(at as u32);
            pattern.repeats |= s.signs(repeats).wrapping_shl(at as u32);
            let carry = s.gt_u(low, self.addresses(s, rows, at));
            let space = s.add(s.sub(high, carry), s.splat((self.offset >> 31) as u32));
            shared |= s
                .signs(s.eq(space, s.splat(SHARED_WINDOW)))
                .wrapping_shl(at as u32);
        }
        (shared & mask.bits(), pattern)
    }
}
