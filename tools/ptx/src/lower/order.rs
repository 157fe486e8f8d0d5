// SPDX-License-Identifier: MIT

//! Lowers PTX's memory orderings to the chip's one fence.
//!
//! A launch runs on one engine, in order, so only other engines and the CPU need fences. The fence
//! flushes and invalidates the engine's cache. Atomics go past that cache, but loads and stores do
//! not: one that others may race with needs a fence even to reach memory.

use vnpu_hw::isa::Opcode;

use super::{Lowered, Lowering, Modifiers};
use crate::syntax::Space;

const ORDERINGS: [&str; 5] = ["volatile", "relaxed", "acquire", "release", "acq_rel"];
/// The scopes that end within a launch, and those that reach beyond it.
const NARROW_SCOPES: [&str; 2] = ["cta", "cluster"];
const WIDE_SCOPES: [&str; 3] = ["gpu", "gl", "sys"];
const CACHE_HINTS: [&str; 10] = [
    "weak", "mmio", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt",
];

/// What an access does to memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Load,
    Store,
    Update,
}

impl<'a> Lowering<'a> {
    /// Runs `access` between the fences that its modifiers ask for.
    pub fn ordered(
        &mut self,
        direction: Direction,
        space: Option<Space>,
        modifiers: &mut Modifiers<'a>,
        access: impl FnOnce(&mut Self) -> Lowered,
    ) -> Lowered {
        // With no scope, an atomic has that of the device, and `volatile` that of the system.
        let is_narrow = modifiers.one_of(&NARROW_SCOPES).is_some();
        let is_seen_outside = !is_narrow && matches!(space, None | Some(Space::Global));
        let ordering = modifiers.one_of(&ORDERINGS).filter(|_| is_seen_outside);
        modifiers.ignore(&WIDE_SCOPES);
        modifiers.ignore(&CACHE_HINTS);

        let is_strong = |kind| ordering.is_some() && direction == kind;
        if is_strong(Direction::Load) || matches!(ordering, Some("release" | "acq_rel")) {
            self.effect(Opcode::Fence, 0, &[]);
        }
        access(self)?;
        if is_strong(Direction::Store) || matches!(ordering, Some("acquire" | "acq_rel")) {
            self.effect(Opcode::Fence, 0, &[]);
        }
        Ok(())
    }

    pub fn fence(&mut self, modifiers: &mut Modifiers<'a>) -> Lowered {
        modifiers.ignore(&["sc", "acq_rel"]);
        modifiers.ignore(&NARROW_SCOPES);
        if modifiers.one_of(&WIDE_SCOPES).is_some() {
            self.effect(Opcode::Fence, 0, &[]);
        }
        Ok(())
    }
}
