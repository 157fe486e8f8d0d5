// SPDX-License-Identifier: MIT

//! What the checker knows of each register besides its value, and how arithmetic passes that on.
//!
//! A register has a mask of the bits that are *undefined*, because they depend on something that was
//! never initialised. It may also have a *tag*, which names the object that it points to.

use vnpu_hw::isa::{Compare, Form, Opcode, Operand, Shuffle, ARGUMENT_OPERANDS, LANES};
use vnpu_hw::warp::{members, Row, ROWS};

use crate::engine::Turn;
use crate::objects::Tag;

/// The values of the registers.
pub type Rows = [Row; ROWS];

/// Where undefined bits came from: a load or a shuffle, or else a register that was never written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Origin {
    /// The instruction and the thread that ran it.
    pub by: Option<(u32, u16)>,
    /// The size of the load.
    pub bytes: u8,
    pub object: Tag,
    pub address: u64,
    /// Whether the last load of the bits also read defined ones, as the copy of a structure does.
    pub is_partial: bool,
    /// Whether arithmetic has been done on them, beyond moving and masking whole bytes.
    pub is_computed: bool,
}

/// What is known of one word.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shadow {
    pub undefined: u32,
    pub origin: Origin,
    pub tag: Tag,
}

impl Shadow {
    /// Of a word that is wholly undefined.
    pub fn undefined(origin: Origin) -> Self {
        Self {
            undefined: u32::MAX,
            origin,
            tag: Tag::NONE,
        }
    }
}

/// The lanes of one register whose entries in the tables of [`Registers`] count.
#[derive(Clone, Copy, Default)]
struct Masks {
    /// Those that have undefined bits.
    undefined: u32,
    /// Those of them that were never written. They have no entry.
    unwritten: u32,
    tagged: u32,
}

pub struct Registers {
    masks: Vec<Masks>,
    tags: Vec<[u32; LANES]>,
    /// It grows to the highest row that has needed an entry.
    undefined: Vec<[(u32, Origin); LANES]>,
    /// The rows that belong to the block's threads.
    used: usize,
}

impl Registers {
    pub fn new(used: usize) -> Self {
        Self {
            masks: vec![Masks::default(); ROWS],
            tags: vec![[0; LANES]; ROWS],
            undefined: Vec::new(),
            used,
        }
    }

    pub fn start_block(&mut self) {
        self.masks[..self.used].fill(Masks {
            undefined: u32::MAX,
            unwritten: u32::MAX,
            tagged: 0,
        });
    }

    /// Tags a word of the argument bank.
    pub fn tag_argument(&mut self, word: usize, tag: Tag) {
        if word < ARGUMENT_OPERANDS as usize {
            let row = usize::from(Operand::argument(word as u16).0);
            (self.masks[row].tagged, self.tags[row]) = (u32::MAX, [tag.0; LANES]);
        }
    }

    /// The lanes in which any of `words` rows from `first` on has undefined bits.
    #[inline]
    pub fn undefined_lanes(&self, first: usize, words: usize) -> u32 {
        let masks = self.masks[first..first + words].iter();
        masks.fold(0, |lanes, masks| lanes | masks.undefined)
    }

    #[inline]
    pub fn tag(&self, row: usize, lane: usize) -> Tag {
        Tag(self.tags[row][lane] & (self.masks[row].tagged >> lane & 1).wrapping_neg())
    }

    /// The lanes in which any of `words` rows from `first` on has undefined bits or a tag.
    #[inline]
    pub fn marked_lanes(&self, first: usize, words: usize) -> u32 {
        let masks = self.masks[first..first + words].iter();
        masks.fold(0, |lanes, masks| lanes | masks.undefined | masks.tagged)
    }

    pub fn get(&self, row: usize, lane: usize) -> Shadow {
        let (masks, tag) = (self.masks[row], self.tag(row, lane));
        let (undefined, origin) = match (masks.undefined >> lane & 1, masks.unwritten >> lane & 1) {
            (0, _) => (0, Origin::default()),
            (_, 0) => self.undefined[row][lane],
            _ => (u32::MAX, Origin::default()),
        };
        Shadow {
            undefined,
            origin,
            tag,
        }
    }

    /// The first of `words` words from row `first` on that has undefined bits.
    pub fn first_undefined(&self, first: usize, words: usize, lane: usize) -> Option<Shadow> {
        let mut shadows = (first..first + words).map(|row| self.get(row, lane));
        shadows.find(|shadow| shadow.undefined != 0)
    }

    pub fn set(&mut self, row: usize, lane: usize, shadow: Shadow) {
        self.clear(row, 1, 1 << lane);
        if shadow.undefined != 0 {
            if self.undefined.len() <= row {
                self.undefined.resize(row + 1, Default::default());
            }
            self.masks[row].undefined |= 1 << lane;
            self.undefined[row][lane] = (shadow.undefined, shadow.origin);
        }
        if shadow.tag != Tag::NONE {
            self.masks[row].tagged |= 1 << lane;
            self.tags[row][lane] = shadow.tag.0;
        }
    }

    /// Makes `words` rows from `first` on defined and untagged in `lanes`.
    #[inline]
    pub fn clear(&mut self, first: usize, words: usize, lanes: u32) {
        for masks in &mut self.masks[first..first + words] {
            masks.undefined &= !lanes;
            masks.unwritten &= !lanes;
            masks.tagged &= !lanes;
        }
    }

    /// Follows an instruction that only computes, before it runs. `widths` are its operands'.
    #[inline]
    pub fn compute(&mut self, turn: &Turn, opcode: Opcode, widths: [u8; 4], values: &Rows) {
        let (mut undefined, mut tagged) = (0, 0);
        for (&row, &width) in turn.rows.iter().zip(&widths).skip(1) {
            if width > 0 {
                undefined |= self.undefined_lanes(row, width.into());
                tagged |= self.masks[row].tagged;
            }
        }
        let (d, words) = (turn.rows[0], widths[0].into());
        if (undefined | tagged) & turn.lanes == 0 {
            return self.clear(d, words, turn.lanes);
        }

        // The result may take the register of an operand, so all lanes are read first.
        let mut tags = [0; LANES];
        let mut pointers = 0;
        for lane in members(tagged & turn.lanes) {
            tags[lane] = self.tag_of_result(turn, opcode, lane, values).0;
            pointers |= u32::from(tags[lane] != 0) << lane;
        }
        let crosses_lanes = opcode == Opcode::Ballot || opcode.form() == Form::Shuffle;
        let tainted = match undefined & turn.lanes {
            1.. if crosses_lanes => turn.lanes,
            lanes => lanes,
        };
        let results =
            members(tainted).map(|lane| self.undefined_result(turn, widths, lane, values));
        let results: Vec<_> = results.collect();

        self.clear(d, words, turn.lanes);
        for (lane, (bits, origin)) in members(tainted).zip(results) {
            for word in 0..words {
                let shadow = Shadow {
                    undefined: (bits >> (word.min(1) * 32)) as u32,
                    origin,
                    tag: Tag::NONE,
                };
                self.set(d + word, lane, shadow);
            }
        }
        self.masks[d].tagged |= pointers;
        members(pointers).for_each(|lane| self.tags[d][lane] = tags[lane]);
    }

    /// A pointer keeps its tag through what can move it within its object.
    #[inline]
    fn tag_of_result(&self, turn: &Turn, opcode: Opcode, lane: usize, values: &Rows) -> Tag {
        use Opcode::*;
        let tag = |field: usize| self.tag(turn.rows[field], lane);
        let value = |field: usize| values[turn.rows[field]][lane];
        let is_alignment = |field| value(field) >> 16 == 0xffff;
        match opcode {
            Mov => tag(1),
            Add | Add64 | Or | Xor => tag(1).plus(tag(2)),
            Mad | MadWideU | MadWideS if value(2) == 1 => tag(1).plus(tag(3)),
            Mad | MadWideU | MadWideS => tag(3),
            Select if value(3) == 0 => tag(2),
            Select => tag(1),
            And if tag(2) == Tag::NONE && is_alignment(2) => tag(1),
            And if tag(1) == Tag::NONE && is_alignment(1) => tag(2),
            Sub | Sub64 if tag(1) == tag(2) => Tag::NONE,
            // What is subtracted may be a pointer that was loaded from global memory.
            Sub64 if values[turn.rows[2] + 1][lane].wrapping_add(1) > 1 => Tag::MIXED,
            Sub | Sub64 if tag(2) == Tag::NONE => tag(1),
            Sub | Sub64 => Tag::MIXED,
            _ => Tag::NONE,
        }
    }

    /// The undefined bits of the result in one lane, and their origin.
    #[cold]
    fn undefined_result(
        &self,
        turn: &Turn,
        widths: [u8; 4],
        lane: usize,
        values: &Rows,
    ) -> (u64, Origin) {
        let (modifier, rows) = (turn.instruction.modifier(), turn.rows);
        let operand = |field: usize| {
            let words = (rows[field]..)
                .take(widths[field].min(2).into())
                .zip([0, 32]);
            words.fold(Bits::default(), |bits, (row, shift)| Bits {
                value: bits.value | u64::from(values[row][lane]) << shift,
                undefined: bits.undefined | u64::from(self.get(row, lane).undefined) << shift,
            })
        };
        let [a, b, c] = [1, 2, 3].map(operand);
        let mut undefined =
            (1..4).map(|it| self.first_undefined(rows[it], widths[it].into(), lane));
        let origin = undefined.find_map(|it| it).unwrap_or_default().origin;
        match turn.instruction.opcode() {
            Some(Opcode::Ballot) => {
                let lanes = self.undefined_lanes(rows[1], 1) & turn.lanes;
                let first = self.get(rows[1], lanes.trailing_zeros() as usize);
                (lanes.into(), first.origin)
            }
            Some(Opcode::Shuffle) if b.undefined | c.undefined == 0 => {
                let source = |mode: Shuffle| mode.source(lane as u32, b.value as _, c.value as _);
                let source = Shuffle::decode(modifier).and_then(source);
                let shadow = self.get(rows[1], source.map_or(lane, |it| it as usize));
                (shadow.undefined.into(), shadow.origin)
            }
            Some(opcode) => {
                let is_computed = origin.is_computed || !only_moves(opcode, b.value);
                (
                    spread(opcode, modifier, [a, b, c]),
                    Origin {
                        is_computed,
                        ..origin
                    },
                )
            }
            None => (0, origin),
        }
    }
}

/// Whether an instruction whose second operand is `b` is one that packs or unpacks a structure.
fn only_moves(opcode: Opcode, b: u64) -> bool {
    use Opcode::*;
    matches!(opcode, Mov | And | Or | Xor | Select | Permute)
        || matches!(opcode, Shl | ShrU | ShrS | Shl64 | ShrU64 | ShrS64) && b.is_multiple_of(8)
}

/// An operand of one or two words.
#[derive(Clone, Copy, Default)]
struct Bits {
    value: u64,
    undefined: u64,
}

impl Bits {
    /// The least and the greatest value that it may have, once `sign` is flipped.
    fn range(self, sign: u64) -> [u64; 2] {
        let value = self.value ^ sign;
        [value & !self.undefined, value | self.undefined]
    }
}

/// The bits of a result that depend on the undefined bits of its operands. This is exact for what
/// compilers do to values that are only partly initialised, and otherwise errs towards undefined.
fn spread(opcode: Opcode, modifier: u8, [a, b, c]: [Bits; 3]) -> u64 {
    use Opcode::*;
    let all_if = |undefined: u64| if undefined == 0 { 0 } else { u64::MAX };
    // A carry can reach every bit above an undefined one.
    let upwards = |undefined: u64| undefined | undefined.wrapping_neg();
    let is_zero = |bits: Bits| bits.value | bits.undefined == 0;
    let by = b.value.min(64) as u32;
    match opcode {
        Mov | Xor => a.undefined | b.undefined,
        And => a.undefined & (b.value | b.undefined) | b.undefined & a.value,
        Or => a.undefined & (!b.value | b.undefined) | b.undefined & !a.value,
        Select => {
            let differing = a.value ^ b.value | a.undefined | b.undefined;
            a.undefined & c.value | b.undefined & !c.value | c.undefined & differing
        }
        Add | Sub | Add64 | Sub64 => upwards(a.undefined | b.undefined),
        Mad | MadWideU | MadWideS if is_zero(a) || is_zero(b) => c.undefined,
        Mad | MadWideU | MadWideS => upwards(a.undefined | b.undefined | c.undefined),
        Shl | Shl64 => a.undefined.unbounded_shl(by) | all_if(b.undefined),
        ShrU | ShrU64 => a.undefined.unbounded_shr(by) | all_if(b.undefined),
        ShrS => (a.undefined as i32).unbounded_shr(by) as u64 | all_if(b.undefined),
        ShrS64 => (a.undefined as i64).unbounded_shr(by) as u64 | all_if(b.undefined),
        Permute if c.undefined == 0 => {
            let bytes = (b.undefined << 32 | a.undefined).to_le_bytes();
            let chosen = [0, 4, 8, 12].map(|at| match (c.value >> at) as usize & 15 {
                choice @ ..8 => bytes[choice],
                choice => (bytes[choice & 7] as i8 >> 7) as u8,
            });
            u32::from_le_bytes(chosen).into()
        }
        SetU | SetS | SetU64 | SetS64 => {
            let sign = u64::from(opcode == SetS) << 31 | u64::from(opcode == SetS64) << 63;
            let ([a_least, a_most], [b_least, b_most]) = (a.range(sign), b.range(sign));
            let may_be_equal = (a.value ^ b.value) & !(a.undefined | b.undefined) == 0;
            let possible = (u8::from(a_least < b_most) * Compare::LT.0)
                | (u8::from(may_be_equal) * Compare::EQ.0)
                | (u8::from(a_most > b_least) * Compare::GT.0);
            all_if((possible & modifier).min(possible & !modifier).into())
        }
        ShuffleOk => all_if(b.undefined | c.undefined),
        _ => all_if(a.undefined | b.undefined | c.undefined),
    }
}
