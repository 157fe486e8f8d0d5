// SPDX-License-Identifier: GPL-2.0

//! Fault injection: the rules that users write to debugfs, and the choice of the jobs they apply
//! to.

use super::registers::{Registers, Unit};
use kernel::{fmt, prelude::*, task::Pid};
use vnpu_hw::{
    regs,
    slot::{Injection, Slot},
};

/// The most rules that can be pending.
const MAX_RULES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    /// The chosen job misbehaves.
    Job(Injection),
    /// The chip misbehaves once, by these bits of its `INJECT` register.
    Chip(u32),
}

/// Each fault's name, and its `value` if the rule gives none.
const FAULTS: &[(&str, Fault, u64)] = &[
    ("hang", Fault::Job(Injection::Hang), 0),
    (
        "ignore-preemption",
        Fault::Job(Injection::IgnorePreemption),
        0,
    ),
    ("lose-interrupt", Fault::Job(Injection::LoseInterrupt), 0),
    ("page-fault", Fault::Job(Injection::PageFault), 0),
    ("slow", Fault::Job(Injection::Slow), 1000),
    ("skip-invalidate", Fault::Job(Injection::SkipInvalidate), 0),
    ("skip-flush", Fault::Job(Injection::SkipFlush), 0),
    // The default is a bus address above any machine's RAM, so that the write is blocked.
    ("stray-dma", Fault::Job(Injection::StrayDma), 1 << 62),
    ("unknown-error", Fault::Job(Injection::UnknownError), 0xdead),
    ("bad-report", Fault::Job(Injection::BadReport), 0),
    (
        "interrupt-storm",
        Fault::Job(Injection::InterruptStorm),
        10_000,
    ),
    ("all-ones", Fault::Chip(regs::INJECT_ALL_ONES), 0),
    (
        "fail-engine-reset",
        Fault::Chip(regs::INJECT_ENGINE_RESET_FAILS),
        0,
    ),
    (
        "fail-device-reset",
        Fault::Chip(regs::INJECT_RESET_FAILS),
        0,
    ),
    (
        "spurious-interrupt",
        Fault::Chip(regs::INJECT_SPURIOUS_INTERRUPT),
        0,
    ),
];

/// One line of the form `NAME [job=N] [count=N] [pid=N] [value=N]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    name: &'static str,
    fault: Fault,
    value: u64,
    /// The first job to pick, counted from 1 for the next that is submitted. Zero means that the
    /// rule takes effect at once, and needs no job.
    job: u64,
    /// How many jobs are still to be picked.
    count: u64,
    /// The process whose jobs are counted, or zero for all.
    pid: Pid,
}

impl Rule {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut words = text.split_ascii_whitespace();
        let name = words.next().ok_or(EINVAL)?;
        let &(name, fault, value) = FAULTS.iter().find(|it| it.0 == name).ok_or(EINVAL)?;
        let mut rule = Self {
            name,
            fault,
            value,
            job: 0,
            count: 1,
            pid: 0,
        };
        for word in words {
            let (key, number) = word.split_once('=').ok_or(EINVAL)?;
            let number = match number.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16),
                None => number.parse(),
            };
            match (key, number.map_err(|_| EINVAL)?) {
                ("value", value) => rule.value = value,
                (_, 0) => return Err(EINVAL),
                ("job", job) => rule.job = job,
                ("count", count) => rule.count = count,
                ("pid", pid) => rule.pid = pid.try_into()?,
                _ => return Err(EINVAL),
            }
        }
        if matches!(fault, Fault::Job(_)) || rule.pid != 0 || rule.count > 1 {
            rule.job = rule.job.max(1);
        }
        Ok(rule)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} job={} count={}", self.name, self.job, self.count)?;
        if self.pid != 0 {
            write!(f, " pid={}", self.pid)?;
        }
        if self.value != 0 {
            write!(f, " value={}", self.value)?;
        }
        Ok(())
    }
}

/// The rules that wait for a job, oldest first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rules {
    rules: [Option<Rule>; MAX_RULES],
}

impl Rules {
    fn is_empty(&self) -> bool {
        self.rules[0].is_none()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().flatten()
    }

    fn add(&mut self, rule: Rule) -> Result {
        let vacant = self.rules.iter_mut().find(|slot| slot.is_none());
        *vacant.ok_or(ENOSPC)? = Some(rule);
        Ok(())
    }

    /// Counts a job that process `pid` submits, and calls `apply` for each rule that picks it.
    fn count_job(&mut self, pid: Pid, mut apply: impl FnMut(&Rule)) {
        let mut kept = Self::default();
        let mut vacant = kept.rules.iter_mut();
        for mut rule in self.iter().copied() {
            match rule.job {
                _ if rule.pid != 0 && rule.pid != pid => {}
                2.. => rule.job = rule.job.saturating_sub(1),
                _ => {
                    apply(&rule);
                    rule.count = rule.count.saturating_sub(1);
                }
            }
            if let Some(slot) = (rule.count > 0).then(|| vacant.next()).flatten() {
                *slot = Some(rule);
            }
        }
        *self = kept;
    }
}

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

    /// Writes the injected fault into the work's slot, from which the chip acts it out.
    pub(crate) fn apply(&self, slot: &mut Slot) {
        slot.injection = self.injection as u32;
        slot.argument = self.argument;
    }
}

/// The faults that have been asked for and have not happened yet.
///
/// The methods that take an `Option<&Registers>` get `None` while the chip is not running.
#[derive(Default)]
pub(super) struct Injector {
    rules: Rules,
    /// The bits of the `INJECT` register that make resets fail. The chip would forget them when it
    /// sleeps, so they are written just before the reset.
    failing_resets: u32,
}

impl Injector {
    pub(super) fn rules(&self) -> Rules {
        self.rules
    }

    pub(super) fn add(&mut self, rule: Rule, registers: Option<&Registers>) -> Result {
        match rule.fault {
            Fault::Chip(bits) if rule.job == 0 => self.upset_chip(bits, registers),
            _ => self.rules.add(rule)?,
        }
        Ok(())
    }

    /// Counts a job of the current process, and applies the rules that pick it.
    #[inline]
    pub(super) fn count_job(&mut self, registers: Option<&Registers>) -> Option<Misbehaviour> {
        if self.rules.is_empty() {
            return None;
        }
        let (mut bits, mut misbehaviour) = (0, None);
        let apply = |rule: &Rule| match rule.fault {
            Fault::Chip(more) => bits |= more,
            Fault::Job(injection) => {
                misbehaviour = Some(Misbehaviour {
                    injection,
                    argument: rule.value,
                });
            }
        };
        self.rules.count_job(current!().tgid(), apply);
        self.upset_chip(bits, registers);
        misbehaviour
    }

    /// Makes the next reset of `unit` fail, if that has been asked for.
    pub(super) fn before_reset(&mut self, unit: Unit, registers: &Registers) {
        let bit = match unit {
            Unit::Engine(_) => regs::INJECT_ENGINE_RESET_FAILS,
            Unit::Chip => regs::INJECT_RESET_FAILS,
        };
        if self.failing_resets & bit != 0 {
            self.failing_resets &= !bit;
            registers.inject(bit);
        }
    }

    fn upset_chip(&mut self, bits: u32, registers: Option<&Registers>) {
        let at_once = bits & (regs::INJECT_SPURIOUS_INTERRUPT | regs::INJECT_ALL_ONES);
        self.failing_resets |= bits & !at_once;
        if let Some(registers) = registers.filter(|_| at_once != 0) {
            registers.inject(at_once);
        }
    }
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(vnpu_inject)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_picks_its_jobs_of_its_process() -> Result {
        let mut rules = Rules::default();
        rules.add(Rule::parse("slow job=2 count=2 pid=7 value=0x10")?)?;
        let mut picked = [0; 6];
        for (pid, picked) in [7, 8, 7, 8, 7, 7].into_iter().zip(&mut picked) {
            rules.count_job(pid, |rule| *picked = rule.value);
        }
        assert_eq!(picked, [0, 0, 16, 0, 16, 0]);
        assert!(rules.is_empty());
        Ok(())
    }

    #[test]
    fn bad_text_is_refused() {
        for text in [
            "",
            "explode",
            "hang 3",
            "hang job=0",
            "hang job=x",
            "hang size=1",
        ] {
            assert_eq!(Rule::parse(text), Err(EINVAL));
        }
    }
}
