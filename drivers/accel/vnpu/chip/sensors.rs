// SPDX-License-Identifier: GPL-2.0

//! The chip's sensors, which are read without ever waking it.

use super::registers::Registers;
use crate::clock::Time;
use vnpu_hw::thermal::{settle, Readings, AMBIENT, CRITICAL};

/// The last temperature that the chip has reported, and when.
pub(super) struct Sensors {
    temperature: u32,
    read_at: Time,
}

impl Sensors {
    pub(super) fn new() -> Self {
        Self {
            temperature: AMBIENT,
            read_at: Time::default(),
        }
    }

    /// What the sensors read. `registers` is `None` unless the chip is set up.
    ///
    /// A chip that does not answer draws no power, and its temperature is worked out from the last
    /// one, by the data sheet's rate of cooling. One that is `overheated` on demand does not cool.
    pub(super) fn read(
        &mut self,
        now: Time,
        registers: Option<&Registers>,
        overheated: bool,
    ) -> Readings {
        if let Some(readings) = registers.and_then(Registers::sensors) {
            (self.temperature, self.read_at) = (readings.temperature, now);
            return readings;
        }
        let elapsed = now.since(self.read_at).as_nanos();
        Readings {
            temperature: match overheated {
                true => CRITICAL,
                false => settle(self.temperature, AMBIENT, elapsed),
            },
            power: 0,
            frequency: 0,
        }
    }
}
