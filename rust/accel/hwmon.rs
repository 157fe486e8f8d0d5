// SPDX-License-Identifier: GPL-2.0

//! A hwmon device with one temperature, one power and one frequency, which `sensors` shows.
//!
//! # Examples
//!
//! ```
//! use accel::hwmon::{Readings, Registration, Sensors};
//! use kernel::{device::Device, sync::Arc};
//!
//! struct Npu;
//!
//! impl Sensors for Npu {
//!     fn read(&self) -> Readings {
//!         Readings {
//!             millidegrees: 41_000,
//!             critical_millidegrees: 95_000,
//!             microwatts: 2_500_000,
//!             hertz: 900_000_000,
//!         }
//!     }
//! }
//!
//! /// Keep the result until the driver is unbound.
//! fn probe(parent: &Device, npu: Arc<Npu>) -> Result<Registration> {
//!     Registration::new(parent, c"mine", npu)
//! }
//! ```

use crate::{bindings, raw_device};
use core::ptr;
use kernel::{device::Device, error::from_err_ptr, prelude::*, sync::Arc};

/// What the sensors read.
pub struct Readings {
    /// The temperature, in thousandths of a degree Celsius.
    pub millidegrees: i64,
    /// The temperature from which on the alarm is raised.
    pub critical_millidegrees: i64,
    /// The power that the device draws.
    pub microwatts: i64,
    /// Its clock.
    pub hertz: i64,
}

/// A device's sensors.
pub trait Sensors: Send + Sync + 'static {
    /// Reads them. Any user may ask for this at any rate, so it should not wake the device.
    fn read(&self) -> Readings;
}

#[repr(C)]
struct Data {
    raw: bindings::accel_sensors,
    sensors: Arc<dyn Sensors>,
}

/// A hwmon device, which exists until this is dropped. A kernel without hwmon gets none.
///
/// # Invariants
///
/// `dev` is what `hwmon_add` returned for a pointer to all of `_data`.
pub struct Registration {
    dev: *mut bindings::device,
    _data: KBox<Data>,
}

// SAFETY: Any thread may remove the device, and the sensors are `Send`.
unsafe impl Send for Registration {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for Registration {}

impl Registration {
    /// Adds the device `name` below `parent`.
    pub fn new(parent: &Device, name: &'static CStr, sensors: Arc<dyn Sensors>) -> Result<Self> {
        let raw = bindings::accel_sensors { read: Some(read) };
        let data = KBox::new(Data { raw, sensors }, GFP_KERNEL)?;
        let whole = ptr::from_ref::<Data>(&data).cast_mut().cast();
        // SAFETY: The parent is valid and the name is static. `data` starts with the C struct, is
        // only read, and is freed after the device has been removed.
        let dev = unsafe { bindings::hwmon_add(raw_device(parent), name.as_char_ptr(), whole) };
        Ok(Self {
            dev: from_err_ptr(dev)?,
            _data: data,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. This waits for the reads in progress.
        unsafe { bindings::hwmon_remove(self.dev) }
    }
}

/// # Safety
///
/// `raw` is the start of the `Data` of a device that is being read.
unsafe extern "C" fn read(
    raw: *const bindings::accel_sensors,
    sensor: bindings::accel_sensor,
) -> c_long {
    // SAFETY: By the function's contract.
    let now = unsafe { &*raw.cast::<Data>() }.sensors.read();
    (match sensor {
        bindings::accel_sensor_ACCEL_CRITICAL_TEMPERATURE => now.critical_millidegrees,
        bindings::accel_sensor_ACCEL_THROTTLING => {
            (now.millidegrees >= now.critical_millidegrees).into()
        }
        bindings::accel_sensor_ACCEL_POWER => now.microwatts,
        bindings::accel_sensor_ACCEL_FREQUENCY => now.hertz,
        _ => now.millidegrees,
    }) as c_long
}
