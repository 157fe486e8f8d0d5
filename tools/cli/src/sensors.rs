// SPDX-License-Identifier: MIT

//! A device's temperature, power and frequency, from its hwmon device.

use std::path::Path;
use std::{fmt, fs};

use libvnpu::Node;
use serde::Serialize;

#[derive(Serialize)]
pub struct Sensors {
    celsius: f64,
    watts: f64,
    megahertz: f64,
    throttled: bool,
}

impl Sensors {
    /// `None` in a kernel that has no hwmon.
    pub fn read(node: &Node) -> Option<Self> {
        let devices = format!("/sys/class/accel/accel{}/device/hwmon", node.index);
        let folder = fs::read_dir(devices).ok()?.next()?.ok()?.path();
        let number = |name| -> Option<f64> {
            let text = fs::read_to_string(Path::join(&folder, name)).ok()?;
            text.trim().parse().ok()
        };
        Some(Self {
            celsius: number("temp1_input")? / 1e3,
            watts: number("power1_input")? / 1e6,
            megahertz: number("freq1_input")? / 1e6,
            throttled: number("temp1_crit_alarm")? != 0.0,
        })
    }
}

impl fmt::Display for Sensors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let alarm = if self.throttled { ", THROTTLED" } else { "" };
        let (celsius, watts, megahertz) = (self.celsius, self.watts, self.megahertz);
        write!(f, "{celsius:.1} °C, {watts:.1} W, {megahertz} MHz{alarm}")
    }
}
