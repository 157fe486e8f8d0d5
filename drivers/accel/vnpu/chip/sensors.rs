// SPDX-License-Identifier: GPL-2.0

//! The chip's sensors, which are read without ever waking it.

use super::Chip;
use crate::clock::Time;
use vnpu_hw::thermal::{settle, Readings, AMBIENT, CRITICAL};

/// The last temperature that the chip has reported, and when.
pub(super) struct LastTemperature(u32, Time);

impl Default for LastTemperature {
    fn default() -> Self {
        Self(AMBIENT, Time::default())
    }
}

impl<T: Copy> Chip<T> {
    /// What the sensors read. A chip that does not answer draws no power, and its temperature is
    /// worked out from the last one, by the data sheet's rate of cooling.
    pub(crate) fn read_sensors(&mut self, now: Time) -> Readings {
        let answer = self.mode.is_set_up().then(|| self.registers.sensors());
        if let Some(readings) = answer.flatten() {
            self.last_temperature = LastTemperature(readings.temperature, now);
            return readings;
        }
        let LastTemperature(last, then) = self.last_temperature;
        Readings {
            temperature: match self.upsets.overheated {
                true => CRITICAL,
                false => settle(last, AMBIENT, now.since(then).as_nanos()),
            },
            power: 0,
            frequency: 0,
        }
    }
}
