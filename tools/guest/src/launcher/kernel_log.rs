// SPDX-License-Identifier: MIT

//! Judges the guest's console, line by line.

use std::collections::VecDeque;

use crate::wire::BOOTED;

/// What the first line of a kernel's report of a fault in itself holds.
const REPORTS: &[&str] = &[
    "WARNING:",
    "BUG:",
    "kernel BUG at",
    "Oops",
    "general protection fault",
    "Kernel panic",
    "rust_kernel: panicked",
    "UBSAN:",
    "DMA-API:",
    "INFO: trying to register non-static key",
];

/// The same for the kernel's watchdogs, which also fire when the host holds the machine up.
const STALLS: &[&str] = &[
    "BUG: soft lockup",
    "BUG: workqueue lockup",
    "INFO: task ",
    "detected stall",
    "expedited stalls",
];

/// Warnings that come from a busy host or from the way that guests are set up.
const HARMLESS: &[&str] = &[
    "loading out-of-tree module taints kernel",
    "hrtimer: interrupt took",
    "clocksource:",
    "hogged CPU for",
    "sched: DL replenish lagged",
    "sched: RT throttling activated",
    "DMA-API: preallocated",
    "DMA-API: debugging enabled",
    "DMA-API: dma_debug_entry pool grown",
];

/// A program writes this and some text to /dev/kmsg to allow later warnings that hold the text.
const EXPECT: &str = "vnpu-expect: ";

/// The syslog priority of a kernel warning. Lower is worse, and user space starts at 8.
const WARNING: u8 = 4;
const RECENT_LINES: usize = 40;

/// The verdict so far.
#[derive(Default)]
pub(super) struct KernelLog {
    strict: bool,
    booted: bool,
    paused: bool,
    /// Whether a watchdog has fired in this pause. Its report has many lines, all of them warnings.
    stalled: bool,
    expected: Vec<String>,
    recent: VecDeque<String>,
    fault: Option<String>,
}

impl KernelLog {
    /// A `strict` log takes any unexpected warning after the boot for a fault.
    pub(super) fn new(strict: bool) -> Self {
        Self {
            strict,
            ..Self::default()
        }
    }

    /// Takes no further warning for a fault, unless it starts a report.
    pub(super) fn relent(&mut self) {
        self.strict = false;
    }

    /// Says whether the next lines come during a pause of the machine, or just after one.
    pub(super) fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.stalled &= paused;
    }

    /// Takes a console line, and returns it without its priority.
    pub(super) fn take<'a>(&mut self, line: &'a str) -> &'a str {
        let (priority, line) = (line.strip_prefix('<').and_then(|rest| rest.split_once('>')))
            .and_then(|(priority, text)| Some((priority.parse().ok()?, text)))
            .unwrap_or((u8::MAX, line));
        if line.ends_with(BOOTED) {
            self.booted = true;
            self.recent.clear();
        } else if let Some((_, text)) = line.split_once(EXPECT) {
            self.expected.push(text.to_owned());
        } else {
            if self.fault.is_none() && self.is_fault(priority, line) {
                self.fault = Some(line.to_owned());
            }
            if self.recent.len() == RECENT_LINES {
                self.recent.pop_front();
            }
            self.recent.push_back(line.to_owned());
        }
        line
    }

    fn is_fault(&mut self, priority: u8, line: &str) -> bool {
        let holds = |texts: &[&str]| texts.iter().any(|text| line.contains(text));
        if holds(STALLS) {
            self.stalled = self.paused;
            return !self.paused;
        }
        let expected = || self.expected.iter().any(|text| line.contains(text));
        let noise =
            self.strict && self.booted && priority <= WARNING && !self.stalled && !expected();
        !holds(HARMLESS) && (holds(REPORTS) || noise)
    }

    /// The first line that failed the run.
    pub(super) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// Removes and returns the latest lines.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = String> + '_ {
        self.recent.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(strict: bool, lines: &[&str]) -> Option<String> {
        let mut log = KernelLog::new(strict);
        log.take("<4>[0.1] tsc: Unable to calibrate against PIT");
        log.take(&format!("<12>[1.0] {BOOTED}"));
        for line in lines {
            log.take(line);
        }
        log.fault().map(str::to_owned)
    }

    #[test]
    fn reports_always_fail() {
        for text in [
            "WARNING: lib/refcount.c:25 at refcount_warn_saturate+0x1/0x2, CPU#0: sh/1",
            "WARNING: possible circular locking dependency detected",
            "BUG: KASAN: slab-use-after-free in f+0x1/0x2",
            "BUG: sleeping function called from invalid context at mm/slub.c:1",
            "Oops: general protection fault, probably for non-canonical address",
            "rust_kernel: panicked at drivers/accel/vnpu/vm.rs:1:1:",
            "INFO: task sh:1 blocked for more than 120 seconds.",
            "DMA-API: vnpu 0000:01:00.0: device driver has pending DMA allocations",
        ] {
            let lines = [
                &format!("<12>[1.5] {EXPECT}{text}")[..],
                &format!("<4>[2.0] {text}"),
            ];
            assert_eq!(fault(false, &lines), Some(format!("[2.0] {text}")));
        }
    }

    #[test]
    fn a_pause_excuses_a_stall_and_its_trace_but_nothing_else() {
        let stall = "<0>[30.0] watchdog: BUG: soft lockup - CPU#0 stuck for 26s!";
        let (trace, report) = ("<4>[30.1] Call Trace:", "<4>[30.2] WARNING: mm/slub.c:1");
        let fails = |lines: &[(bool, &str)]| {
            let mut log = KernelLog::new(true);
            log.take(BOOTED);
            for &(paused, line) in lines {
                log.set_paused(paused);
                log.take(line);
            }
            log.fault().is_some()
        };
        assert!(!fails(&[(true, stall), (true, trace)]));
        assert!(fails(&[(false, stall)]) && fails(&[(true, trace)]));
        assert!(fails(&[(true, stall), (true, report)]));
        assert!(fails(&[(true, stall), (false, trace)]));
    }

    #[test]
    fn a_plain_warning_fails_only_a_strict_run() {
        let lines = ["<3>[2.0] vnpu: engine lost"];
        assert_eq!(fault(false, &lines), None);
        assert_eq!(fault(true, &lines).unwrap(), "[2.0] vnpu: engine lost");
    }

    #[test]
    fn a_strict_run_allows_the_boot_notices_programs_and_what_was_announced() {
        let lines = [
            "<4>[2.0] vnpu: loading out-of-tree module taints kernel.",
            "<6>[2.1] vnpu: reset",
            "<12>[2.2] kselftest: Running tests in vnpu",
            "<12>[2.3] vnpu-expect: DMAR:",
            "<3>[2.4] DMAR: [DMA Write NO_PASID] Request device [01:00.0] fault",
        ];
        assert_eq!(fault(true, &lines), None);
        assert!(fault(true, &[lines[4], lines[3]]).is_some());
    }
}
