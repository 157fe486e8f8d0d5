// SPDX-License-Identifier: MIT

//! Moves one thread's value between registers and memory, with its undefined bits and its tag.

use vnpu_hw::isa::{Atomic, AtomicOp};
use vnpu_hw::warp::wide;

use crate::access::Target;
use crate::engine::Turn;
use crate::memory::Region;
use crate::objects::{Area, Objects, Tag};
use crate::registers::{Origin, Shadow};
use crate::rehearsal::Block;
use crate::site::Site;

/// The bytes that an access reaches.
pub struct Cell<'a> {
    pub site: &'a Site,
    pub target: &'a Target,
    pub region: &'a mut Region,
    pub offset: usize,
    pub objects: &'a Objects,
}

/// A mask of this many low bytes.
fn ones(bytes: usize) -> u128 {
    u128::MAX >> (128 - 8 * bytes)
}

impl Cell<'_> {
    /// Where the undefined bits of a word of the cell came from.
    fn origin(&self, word: usize) -> Origin {
        let stored = self.region.origins.get(&(self.offset + 4 * word));
        stored.copied().unwrap_or_else(|| self.target.origin())
    }

    /// Puts `value`, which the cell holds, in the registers from row `d` on.
    #[inline]
    pub fn load(&self, value: u128, d: usize, block: &mut Block<'_, '_>) {
        let (lane, words) = (self.target.lane, self.site.words());
        let word_of = |bits: u128, word: usize| self.site.size.extend((bits >> (32 * word)) as u32);
        (0..words).for_each(|word| block.values[d + word][lane] = word_of(value, word));

        let undefined = self.region.undefined(self.offset, self.site.bytes());
        if undefined == 0 && !self.region.has_tags() {
            return block.registers.clear(d, words, 1 << lane);
        }
        for word in 0..words {
            let mut shadow = Shadow {
                undefined: word_of(undefined, word),
                tag: self.region.tag(self.offset + 4 * word),
                ..Shadow::default()
            };
            if shadow.undefined != 0 {
                shadow.origin = Origin {
                    is_partial: undefined != ones(self.site.bytes()),
                    ..self.origin(word)
                };
            }
            if self.site.bytes() < 4 {
                shadow.tag = Tag::NONE;
            }
            block.registers.set(d + word, lane, shadow);
        }
    }

    /// Whether the undefined `bits` of a value of `size` bytes may be stored to global memory as
    /// they are. A structure is copied with its padding, and a bit-field is set among unset ones.
    fn may_be_padding(&self, bits: u128, size: usize, origin: Origin) -> bool {
        let is_copied = match origin.by {
            Some(_) => origin.is_partial || origin.address == self.target.address,
            None => bits
                .to_le_bytes()
                .iter()
                .all(|byte| matches!(byte, 0 | 0xff)),
        };
        is_copied && !origin.is_computed && bits != ones(size)
    }

    /// Stores the registers from row `d` on, and returns their value.
    #[inline]
    pub fn store(&mut self, d: usize, is_opencl: bool, block: &mut Block<'_, '_>) -> u128 {
        let (lane, words, bytes) = (self.target.lane, self.site.words(), self.site.bytes());
        let join = |word: &dyn Fn(usize) -> u32| {
            (0..words)
                .rev()
                .fold(0, |high, it| high << 32 | u128::from(word(it)))
                & ones(bytes)
        };
        let value = join(&|word| block.values[d + word][lane]);
        if block.registers.marked_lanes(d, words) >> lane & 1 == 0 {
            self.region.store(self.offset, bytes, value, 0);
            return value;
        }

        let shadows: [_; 4] =
            std::array::from_fn(|word| block.registers.get(d + word.min(words - 1), lane));
        let mut undefined = join(&|word| shadows[word].undefined);
        let elements = usize::from(self.site.note.elements);
        let size = (bytes / elements).max(1);
        // OpenCL stores a vector of three as one of four, with anything in the last place.
        let has_filler = is_opencl && (elements == 4 || (elements, size) == (2, 8));
        if has_filler && shadows[words - 1].origin.by.is_none() && undefined & ones(size) == 0 {
            undefined &= ones(bytes - size);
        }
        if self.target.area == Area::Global {
            let culprit = (0..bytes).step_by(size).find_map(|at| {
                let bits = undefined >> (8 * at) & ones(size);
                let origin =
                    shadows[(at + bits.trailing_zeros() as usize / 8).min(bytes - 1) / 4].origin;
                (bits != 0 && !self.may_be_padding(bits, size, origin)).then_some(origin)
            });
            if let Some(origin) = culprit {
                (block.reporter).undefined(self.target.deed, origin, self.objects);
                undefined = 0;
            }
        }

        self.region.store(self.offset, bytes, value, undefined);
        for (at, shadow) in (self.offset..).step_by(4).zip(&shadows[..words]) {
            if self.target.area == Area::Global {
                break;
            } else if shadow.undefined != 0 {
                // An array that is filled from an unassigned register is the better origin itself.
                let is_fill = shadow.origin.by.is_none()
                    && self.site.is_in_source
                    && self.target.area == Area::Private;
                self.region
                    .origins
                    .extend((!is_fill).then_some((at, shadow.origin)));
            } else if shadow.tag != Tag::NONE && bytes >= 4 {
                self.region.set_tag(at, shadow.tag);
            }
        }
        value
    }

    /// Does an atomic update of the value `old`. Returns the new value, unless it only reads: as a
    /// compare-and-swap that fails does, and an or with zero, which is how OpenCL's `atomic_load` works.
    pub fn update(
        &mut self,
        atomic: Atomic,
        old: u128,
        turn: &Turn,
        block: &mut Block<'_, '_>,
    ) -> Option<u128> {
        let (lane, words, bytes) = (self.target.lane, self.site.words(), self.site.bytes());
        let [d, _, b, c] = turn.rows;
        let operand = [b, c].into_iter().find_map(|row| {
            let shadow = block.registers.first_undefined(row, words, lane)?;
            (u128::from(shadow.undefined) & ones(bytes) != 0).then_some(shadow.origin)
        });
        let [b, c] = [b, c].map(|row| wide(block.values, row, lane) & ones(bytes) as u64);
        let is_read = match atomic.op {
            AtomicOp::CompareExchange | AtomicOp::CompareExchange16 => old != b.into(),
            AtomicOp::Or => b == 0,
            _ => false,
        };
        let is_combined = atomic.op != AtomicOp::Exchange;
        let was_undefined = is_combined && self.region.undefined(self.offset, bytes) != 0;
        let mut origin = operand.or(was_undefined.then(|| self.origin(0)));

        let new = if self.target.area == Area::Shared {
            atomic.apply(old as u64, b, c)
        } else {
            atomic.apply_in_device_memory(old as u64, b, c)
        };
        let new = u128::from(new) & ones(bytes);
        if let Some(origin) = origin.take_if(|_| self.target.area == Area::Global) {
            (block.reporter).undefined(self.target.deed, origin, self.objects);
            self.region.store(self.offset, bytes, old, 0);
        }
        self.load(old, d, block);
        (self.region).store(self.offset, bytes, new, origin.map_or(0, |_| ones(bytes)));
        self.region
            .origins
            .extend(origin.map(|origin| (self.offset, origin)));
        (!is_read).then_some(new)
    }
}
