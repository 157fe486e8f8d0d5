// SPDX-License-Identifier: GPL-2.0

//! Passes injected hardware faults to the chip.

use super::{registers::Unit, reset::Mode, Chip};
use crate::{
    clock::Span,
    inject::{Event, Fault, Rule},
};
use kernel::prelude::*;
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
#[derive(Default)]
pub(super) struct Upsets {
    /// The bits of the `INJECT` register that make resets fail. Each is written just before its
    /// reset.
    failing_resets: u32,
    pub(super) overheated: bool,
}

impl<T: Copy> Chip<T> {
    /// Makes a fault happen now, or adds its rule to those that wait.
    pub(crate) fn inject(&mut self, rule: Rule) -> Result {
        match rule.event {
            None => self.upset(rule.fault),
            Some(_) => self.injector.add(rule)?,
        }
        self.ask_for_trouble();
        Ok(())
    }

    pub(crate) fn clear_injections(&mut self) {
        self.injector.clear();
        self.upsets = Upsets::default();
        self.ask_for_trouble();
    }

    /// Counts a job or a user queue that the current process adds, and says how it is to misbehave.
    #[inline]
    pub(crate) fn next_misbehaviour(&mut self) -> Option<Misbehaviour> {
        self.injector.has_rules().then(|| self.count_job())?
    }

    #[cold]
    fn count_job(&mut self) -> Option<Misbehaviour> {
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
                _ => self.upset(fault),
            });
        self.ask_for_trouble();
        misbehaviour
    }

    fn upset(&mut self, fault: Fault) {
        self.upsets.overheated |= fault == Fault::Overheat;
        if let Fault::Chip(bits) = fault {
            let at_once = bits & (regs::INJECT_SPURIOUS_INTERRUPT | regs::INJECT_ALL_ONES);
            self.upsets.failing_resets |= bits & !at_once;
            if at_once != 0 && self.mode == Mode::Running {
                self.registers.inject(at_once);
            }
        }
    }

    /// Makes the next reset of `unit` fail, if that has been asked for.
    pub(super) fn inject_before_reset(&mut self, unit: Unit) {
        let bit = match unit {
            Unit::Engine(_) => regs::INJECT_ENGINE_RESET_FAILS,
            Unit::Chip => regs::INJECT_RESET_FAILS,
        };
        if self.upsets.failing_resets & bit != 0 {
            self.upsets.failing_resets &= !bit;
            self.registers.inject(bit);
        }
    }

    /// Counts a resume, and makes its reset fail if that has been asked for.
    pub(super) fn inject_before_resume(&self) {
        if self.injector.strikes(Event::Resume) {
            self.registers.inject(regs::INJECT_RESET_FAILS);
        }
    }

    /// What the `TROUBLE` register should hold.
    pub(super) fn wanted_trouble(&self) -> u32 {
        let heat = match self.upsets.overheated {
            true => regs::TROUBLE_OVERHEAT,
            false => 0,
        };
        let add = |bits, rule: &Rule| match rule.event {
            Some(Event::MemoryError(error)) => bits | error,
            _ => bits,
        };
        self.injector.rules().iter().fold(heat, add)
    }

    /// Brings the `TROUBLE` register up to date.
    pub(super) fn ask_for_trouble(&mut self) {
        let wanted = self.wanted_trouble();
        if self.mode.is_set_up() && wanted != self.trouble {
            self.trouble = wanted;
            self.registers.set_trouble(wanted);
        }
    }
}
