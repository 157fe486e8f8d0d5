// SPDX-License-Identifier: MIT

//! Notices when the host has held the machine up, by asking it for an answer every second.
//!
//! The guest's clock runs on while the machine is stopped, or waits for a device process that is.
//! Its kernel then reports a lock-up that is no fault. In a real one, the machine still answers.

use std::time::{Duration, Instant};

/// How often the machine is asked.
pub(super) const PERIOD: Duration = Duration::from_secs(1);
/// A silence that counts as a pause. The kernel's watchdogs need 20 s and more.
const PAUSE: Duration = Duration::from_secs(5);
/// How long after a pause the kernel may still be reporting it.
const AFTERMATH: Duration = Duration::from_secs(10);

/// The times of the machine's answers.
pub(super) struct Pulse {
    answered: Instant,
    is_asked: bool,
    pause_ended: Option<Instant>,
}

impl Pulse {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            answered: now,
            is_asked: false,
            pause_ended: None,
        }
    }

    /// Whether the caller is to ask the machine now.
    pub(super) fn take_turn(&mut self, now: Instant) -> bool {
        let is_due = !self.is_asked && now - self.answered >= PERIOD;
        self.is_asked |= is_due;
        is_due
    }

    /// Records an answer.
    pub(super) fn hear(&mut self, now: Instant) {
        if now - self.answered > PAUSE {
            self.pause_ended = Some(now);
        }
        (self.answered, self.is_asked) = (now, false);
    }

    /// Whether the machine is paused, or was a moment ago.
    pub(super) fn was_paused(&self, now: Instant) -> bool {
        now - self.answered > PAUSE || self.pause_ended.is_some_and(|end| now - end < AFTERMATH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_lasts_from_a_long_silence_until_a_while_after_the_answer() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut pulse = Pulse::new(start);
        assert!(pulse.take_turn(at(1)) && !pulse.take_turn(at(2)));
        assert!(!pulse.was_paused(at(2)) && pulse.was_paused(at(30)));
        for second in 30..50 {
            pulse.hear(at(second));
            assert_eq!(pulse.was_paused(at(second)), second < 40);
        }
    }
}
