// SPDX-License-Identifier: GPL-2.0

//! Passes injected hardware faults to the chip.

use super::{
    errors::MEMORY_ERRORS,
    registers::{Registers, Unit},
    reset::Mode,
};
use crate::{
    clock::Span,
    inject::{Event, Fault, Injector, Rule},
};
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::{
    regs,
    slot::{Injection, Slot},
};

/// How one job, or each entry of one user queue, is to misbehave.
#[derive(Clone, Copy)]
pub(crate) struct Misbehaviour {
    injection: Injection,
    argument: u64,
}

impl Misbehaviour {
    /// Whether the work never ends by itself.
    pub(crate) fn is_hang(&self) -> bool {
        matches!(
            self.injection,
            Injection::Hang | Injection::IgnorePreemption
        )
    }

    /// The time after which the watchdogs fire, for a hang whose rule gives one.
    pub(crate) fn timeout(&self) -> Option<Span> {
        (self.is_hang() && self.argument > 0).then(|| Span::from_millis(self.argument))
    }

    /// Writes the injected fault into the work's slot, from which the chip acts it out.
    pub(crate) fn apply(&self, slot: &mut Slot) {
        slot.injection = self.injection as u32;
        slot.argument = self.argument;
    }
}

/// The faults that are in force. They are kept here and written to the chip when they are due,
/// because it loses them in a suspend.
pub(super) struct Upsets {
    /// The rules that wait for their events.
    injector: Arc<Injector>,
    /// The bits of the `INJECT` register that make resets fail. Each is written just before its
    /// reset.
    failing_resets: u32,
    overheated: bool,
    /// What the `TROUBLE` register holds, while the chip is set up.
    trouble: u32,
}

impl Upsets {
    pub(super) fn new(injector: Arc<Injector>) -> Self {
        Self {
            injector,
            failing_resets: 0,
            overheated: false,
            trouble: 0,
        }
    }

    pub(super) fn is_overheated(&self) -> bool {
        self.overheated
    }

    /// Whether the chip has been asked for an error of its memory.
    pub(super) fn expects_memory_error(&self) -> bool {
        self.trouble & MEMORY_ERRORS != 0
    }

    /// Makes a fault happen now, or adds its rule to those that wait.
    pub(super) fn add(&mut self, registers: &Registers, mode: Mode, rule: Rule) -> Result {
        match rule.event {
            None => self.upset(registers, mode, rule.fault),
            Some(_) => self.injector.add(rule)?,
        }
        self.update_trouble_in(mode, registers);
        Ok(())
    }

    pub(super) fn clear(&mut self, registers: &Registers, mode: Mode) {
        self.injector.clear();
        (self.failing_resets, self.overheated) = (0, false);
        self.update_trouble_in(mode, registers);
    }

    #[inline]
    pub(super) fn has_rules(&self) -> bool {
        self.injector.has_rules()
    }

    /// Counts a job or a user queue that the current process adds, and says how it is to misbehave.
    #[cold]
    pub(super) fn count_job(&mut self, registers: &Registers, mode: Mode) -> Option<Misbehaviour> {
        let mut misbehaviour = None;
        self.injector
            .clone()
            .count(Event::Job, |fault| match fault {
                Fault::Job(injection, argument) => {
                    misbehaviour = Some(Misbehaviour {
                        injection,
                        argument,
                    });
                }
                _ => self.upset(registers, mode, fault),
            });
        self.update_trouble_in(mode, registers);
        misbehaviour
    }

    /// Counts an error that the chip has reported against the rule that asked for it.
    pub(super) fn count_memory_error(&self, error: u32) {
        self.injector.strikes(Event::MemoryError(error));
    }

    fn upset(&mut self, registers: &Registers, mode: Mode, fault: Fault) {
        self.overheated |= fault == Fault::Overheat;
        if let Fault::Chip(bits) = fault {
            let at_once = bits & (regs::INJECT_SPURIOUS_INTERRUPT | regs::INJECT_ALL_ONES);
            self.failing_resets |= bits & !at_once;
            if at_once != 0 && mode == Mode::Running {
                registers.inject(at_once);
            }
        }
    }

    /// Makes the next reset of `unit` fail, if that has been asked for.
    pub(super) fn before_reset(&mut self, registers: &Registers, unit: Unit) {
        let bit = match unit {
            Unit::Engine(_) => regs::INJECT_ENGINE_RESET_FAILS,
            Unit::Chip => regs::INJECT_RESET_FAILS,
        };
        if self.failing_resets & bit != 0 {
            self.failing_resets &= !bit;
            registers.inject(bit);
        }
    }

    /// Counts a resume, and makes its reset fail if that has been asked for.
    pub(super) fn before_resume(&self, registers: &Registers) {
        if self.injector.strikes(Event::Resume) {
            registers.inject(regs::INJECT_RESET_FAILS);
        }
    }

    /// Writes the `TROUBLE` register again, which a reset of the chip has cleared.
    pub(super) fn after_reset(&mut self, registers: &Registers) {
        self.trouble = 0;
        self.update_trouble(registers);
    }

    /// Brings the `TROUBLE` register of a chip that is set up in line with the faults and rules.
    pub(super) fn update_trouble(&mut self, registers: &Registers) {
        let heat = match self.overheated {
            true => regs::TROUBLE_OVERHEAT,
            false => 0,
        };
        let add = |bits, rule: &Rule| match rule.event {
            Some(Event::MemoryError(error)) => bits | error,
            _ => bits,
        };
        let wanted = self.injector.rules().iter().fold(heat, add);
        if core::mem::replace(&mut self.trouble, wanted) != wanted {
            registers.set_trouble(wanted);
        }
    }

    /// A chip that is not set up gets its `TROUBLE` from [`Upsets::after_reset`].
    fn update_trouble_in(&mut self, mode: Mode, registers: &Registers) {
        if mode.is_set_up() {
            self.update_trouble(registers);
        }
    }
}
