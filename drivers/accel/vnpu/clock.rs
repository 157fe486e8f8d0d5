// SPDX-License-Identifier: GPL-2.0

//! Durations, points in time and deadlines.
//!
//! A virtual machine can be stopped for any length of time: its host is busy or asleep, or a
//! register read waits for a device process that is. The monotonic clock runs on meanwhile, so a
//! watchdog that used it would take the pause for a hang. Deadlines and the scheduling policy use a
//! *steady clock* instead, which advances by at most [`MAX_STEP`] between two readings. Whoever has
//! a deadline pending reads the clock at least that often, so it loses only the time for which the
//! machine did not run.
//!
//! `kernel::time::Delta` is not used because its arithmetic panics on overflow, and some of these
//! values come from the chip. Everything here saturates.

use accel::alarm;

/// The most that the steady clock advances between two readings.
pub(crate) const MAX_STEP: Span = Span::from_millis(100);

/// A length of time.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(u64);

impl Span {
    pub(crate) const ZERO: Self = Self(0);

    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub(crate) const fn from_micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    pub(crate) const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    pub(crate) const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1_000_000_000))
    }

    pub(crate) const fn as_nanos(self) -> u64 {
        self.0
    }

    pub(crate) const fn as_micros(self) -> u64 {
        self.0 / 1_000
    }

    pub(crate) const fn as_millis(self) -> u64 {
        self.0 / 1_000_000
    }

    pub(crate) const fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The difference, or zero if `other` is longer.
    pub(crate) const fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub(crate) const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    /// One of `parts` equal shares. With no parts, this is the whole.
    pub(crate) fn share(self, parts: u64) -> Self {
        self.0.checked_div(parts).map_or(self, Self)
    }
}

/// A point in time, as the monotonic clock and the steady clock read it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time {
    monotonic: u64,
    steady: u64,
}

impl Time {
    /// The present, on a new steady clock.
    pub(crate) fn start() -> Self {
        Self::default().tick()
    }

    /// The present, on the steady clock whose last reading was `self`.
    pub(crate) fn tick(self) -> Self {
        self.advanced_to(alarm::now())
    }

    fn advanced_to(self, monotonic: u64) -> Self {
        let step = monotonic.saturating_sub(self.monotonic).min(MAX_STEP.0);
        Self {
            monotonic,
            steady: self.steady.saturating_add(step),
        }
    }

    /// The real time since `earlier`, pauses included.
    pub(crate) fn since(self, earlier: Self) -> Span {
        Span(self.monotonic.saturating_sub(earlier.monotonic))
    }

    /// The time since `earlier` for which the machine has been running.
    pub(crate) fn steady_since(self, earlier: Self) -> Span {
        Span(self.steady.saturating_sub(earlier.steady))
    }

    /// The deadline that is reached when the machine has run for `span` more.
    pub(crate) fn after(self, span: Span) -> Deadline {
        Deadline(self.steady.saturating_add(span.0))
    }

    pub(crate) fn has_reached(self, deadline: Deadline) -> bool {
        self.steady >= deadline.0
    }

    /// How long it is until `deadline`, if the machine does not pause.
    pub(crate) fn until(self, deadline: Deadline) -> Span {
        Span(deadline.0.saturating_sub(self.steady))
    }

    /// The reading of `CLOCK_MONOTONIC`, in nanoseconds.
    pub(crate) fn monotonic_nanos(self) -> u64 {
        self.monotonic
    }

    /// The reading of the steady clock, in nanoseconds.
    pub(crate) fn steady_nanos(self) -> u64 {
        self.steady
    }
}

/// A point on the steady clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(u64);

impl Deadline {
    /// Has been reached at any time.
    pub(crate) const PAST: Self = Self(0);
    /// Is never reached.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// The point at which [`Time::steady_nanos`] is `nanos`.
    pub(crate) fn from_steady_nanos(nanos: u64) -> Self {
        Self(nanos)
    }
}

#[cfg(CONFIG_KUNIT)]
#[kernel::macros::kunit_tests(vnpu_clock)]
mod tests {
    use super::*;

    fn later(time: Time, span: Span) -> Time {
        time.advanced_to(time.monotonic + span.0)
    }

    #[test]
    fn a_pause_counts_as_one_step() {
        let start = Time::start();
        let deadline = start.after(MAX_STEP.times(3));
        let woken = later(start, Span::from_secs(60));
        assert!(woken.since(start) == Span::from_secs(60));
        assert!(woken.steady_since(start) == MAX_STEP);

        let next = later(woken, MAX_STEP);
        assert!(!next.has_reached(deadline));
        assert!(later(next, MAX_STEP).has_reached(deadline));
    }
}
