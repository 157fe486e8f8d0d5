// SPDX-License-Identifier: GPL-2.0

//! Faults on demand: the rules that users write to debugfs, and the choice of when each strikes.
//!
//! A [`Rule`] waits for the Nth [`Event`] of one kind. Whoever sees such an event counts it with
//! the [`Injector`], and acts out the faults of the rules that pick it.

mod rule;

pub(crate) use rule::{Call, Event, Fault, Rule};

use accel::task;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, Mutex,
    },
    task::Pid,
};

/// The most rules that can be pending.
const MAX_RULES: usize = 8;

/// The rules that have yet to strike, oldest first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rules([Option<Rule>; MAX_RULES]);

impl Rules {
    fn is_empty(&self) -> bool {
        self.0[0].is_none()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().flatten()
    }

    fn add(&mut self, rule: Rule) -> Result {
        let vacant = self.0.iter_mut().find(|slot| slot.is_none());
        *vacant.ok_or(ENOSPC)? = Some(rule);
        Ok(())
    }

    /// Counts an event of process `pid`, and calls `strike` for each fault that is due.
    fn count(&mut self, event: Event, pid: Pid, mut strike: impl FnMut(Fault)) {
        let mut kept = Self::default();
        let left = (self.iter()).filter_map(|rule| rule.after(event, pid, &mut strike));
        for (slot, rule) in kept.0.iter_mut().zip(left) {
            *slot = Some(rule);
        }
        *self = kept;
    }
}

/// One device's rules.
#[pin_data]
pub(crate) struct Injector {
    /// Whether there is any rule, so that an event usually costs one load.
    has_rules: AtomicFlag,
    /// This is taken under the scheduler's mutex, so nothing may be allocated under it.
    #[pin]
    rules: Mutex<Rules>,
}

impl Injector {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let injector = pin_init!(Self {
            has_rules: AtomicFlag::new(false),
            rules <- new_mutex!(Rules::default(), "vnpu::Injector"),
        });
        Arc::pin_init(injector, GFP_KERNEL)
    }

    #[inline]
    pub(crate) fn has_rules(&self) -> bool {
        self.has_rules.load(Relaxed)
    }

    pub(crate) fn rules(&self) -> Rules {
        *self.rules.lock()
    }

    fn change<R>(&self, change: impl FnOnce(&mut Rules) -> R) -> R {
        let mut rules = self.rules.lock();
        let result = change(&mut rules);
        self.has_rules.store(!rules.is_empty(), Relaxed);
        result
    }

    pub(crate) fn add(&self, rule: Rule) -> Result {
        self.change(|rules| rules.add(rule))
    }

    pub(crate) fn clear(&self) {
        self.change(|rules| *rules = Rules::default());
    }

    /// Counts an event of the current process, and calls `strike` for each fault that is due.
    #[inline]
    pub(crate) fn count(&self, event: Event, strike: impl FnMut(Fault)) {
        if self.has_rules() {
            self.change(|rules| rules.count(event, current!().tgid(), strike));
        }
    }

    /// Counts an event of the current process, and returns whether any fault is due.
    #[inline]
    pub(crate) fn strikes(&self, event: Event) -> bool {
        let mut struck = false;
        self.count(event, |_| struck = true);
        struck
    }

    /// Counts a call of the current process, and stalls or fails it if a rule says so.
    #[inline]
    pub(crate) fn intercept(&self, call: Call) -> Result {
        let (mut stall, mut error) = (0, None);
        self.count(Event::Call(call), |fault| {
            if let Fault::Call { errno, stall_ms } = fault {
                (stall, error) = (stall.max(stall_ms), error.or(errno));
            }
        });
        if stall > 0 {
            task::sleep_unless_killed(stall)?;
        }
        error.map_or(Ok(()), Err)
    }
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(vnpu_inject)]
mod tests {
    use super::*;

    /// Which of `events` the rule strikes at. It must be used up by them.
    fn strikes<const N: usize>(text: &str, events: [(Event, Pid); N]) -> Result<[bool; N]> {
        let mut rules = Rules::default();
        rules.add(Rule::parse(text)?)?;
        let struck = events.map(|(event, pid)| {
            let mut struck = false;
            rules.count(event, pid, |_| struck = true);
            struck
        });
        rules.is_empty().then_some(struck).ok_or(EBUSY)
    }

    #[test]
    fn a_rule_picks_its_jobs_of_its_process() -> Result {
        let jobs = [7, 8, 7, 8, 7, 7].map(|pid| (Event::Job, pid));
        let struck = strikes("slow job=2 count=2 pid=7 value=0x10", jobs)?;
        assert_eq!(struck, [false, false, true, false, true, false]);
        Ok(())
    }

    #[test]
    fn a_resume_can_be_chosen_by_the_job_before_it() -> Result {
        let (job, resume) = ((Event::Job, 7), (Event::Resume, 8));
        let struck = strikes("fail-resume job=2 pid=7", [job, resume, job, job, resume])?;
        assert_eq!(struck, [false, false, false, false, true]);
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
            "hang errno=5",
            "no-memory job=1",
            "ecc value=3",
            "overheat nth=2",
            "fail-ioctl errno=5",
            "fail-ioctl call=submit",
            "fail-ioctl call=submit errno=512",
        ] {
            assert_eq!(Rule::parse(text), Err(EINVAL));
        }
    }
}
