// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the sensors read: figures between those of an idle and of a busy chip, by its recent load.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use vnpu_hw::thermal::{settle, Readings, CRITICAL, THROTTLE_FACTOR};

/// The load of an engine that has long been busy.
const FULL: u32 = u32::MAX;

/// A running average of how busy one engine is. Only that engine changes it. A reader may pair the
/// two words of different moments, which makes one reading inexact.
#[derive(Default)]
pub(crate) struct Load {
    /// Twice the time at which the engine last started or stopped, plus 1 if it started.
    changed: AtomicU64,
    /// The average at that time.
    level: AtomicU32,
}

impl Load {
    #[inline]
    pub(crate) fn at(&self, now: u64) -> u32 {
        let changed = self.changed.load(Relaxed);
        let target = if changed % 2 == 1 { FULL } else { 0 };
        let elapsed = now.saturating_sub(changed / 2);
        settle(self.level.load(Relaxed), target, elapsed)
    }

    #[inline]
    pub(crate) fn set_busy(&self, now: u64, busy: bool) {
        self.level.store(self.at(now), Relaxed);
        self.changed.store((now << 1) | u64::from(busy), Relaxed);
    }
}

/// The readings of a chip with this `load`.
pub(crate) fn read(load: u32, is_hot: bool) -> Readings {
    let (idle, busy) = (Readings::IDLE, Readings::BUSY);
    let between = |low: u32, high: u32| {
        low + (u64::from(high - low) * u64::from(load) / u64::from(FULL)) as u32
    };
    match is_hot {
        false => Readings {
            temperature: between(idle.temperature, busy.temperature),
            power: between(idle.power, busy.power),
            frequency: between(idle.frequency, busy.frequency),
        },
        true => Readings {
            temperature: CRITICAL,
            power: between(idle.power, busy.power / THROTTLE_FACTOR),
            frequency: busy.frequency / THROTTLE_FACTOR,
        },
    }
}
