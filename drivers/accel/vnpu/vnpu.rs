// SPDX-License-Identifier: GPL-2.0

//! A DRM accel driver for the vnpu chip: the module's entry and its parameters.

mod bus;
mod chip;
mod clock;
mod context;
mod debugfs;
mod device;
mod file;
mod handles;
mod inject;
mod invariant;
mod ioctl;
mod memory;
mod report;
mod sched;
mod sysfs;

use accel::{pci::WithReset, pm::WithPower};
use kernel::{driver::Registration, pci, platform, prelude::*, InPlaceModule, ModuleMetadata};
use vnpu_hw::settings::Settings;

module! {
    type: Module,
    name: "vnpu",
    description: "DRM accel driver for the vnpu modelled NPU",
    license: "GPL",
    params: {
        devices: u16 {
            default: 1,
            description: "Soft chips to create, 0 to 16 (default 1)",
        },
        timeout_ms: u32 {
            default: 10000,
            description: "Engine time that a fenced job may use, in ms (default 10000)",
        },
    },
}

accel::text_parameters! {
    static SETTINGS for Module {
        compute_engines: "Compute engines of a soft chip, 1 to 8 (default 1)",
        copy_engines: "Copy engines of a soft chip, 1 to 8 (default 1)",
        local_mb: "Local memory of a soft chip in MiB, 0 for none (default 64)",
        preempt: "Where a soft chip can stop a job: tile (default), command or packet",
        fault: "What a soft chip's engine does in a page fault: switch (default) or stall",
        mmu: "A soft chip's address translation: device (default) or none",
        coherent: "0 gives a soft chip's engines write-back caches (default 1)",
        hw_sched: "1 has a soft chip switch between user queues by itself (default 0)",
        precision: "What runtimes compute f32 models in on a soft chip: f32 (default) or f16",
        shapes: "The shapes that runtimes give a soft chip: dynamic (default) or static",
    }
}

static_assert!(SETTINGS.len() == Settings::KEYS.len());

const MAX_SOFT_CHIPS: u16 = 16;

/// Reads the module's parameters as they are now, for a soft chip that is being probed.
fn soft_settings() -> Result<Settings> {
    let mut settings = Settings::SOFT;
    for parameter in SETTINGS {
        let value = parameter.value()?;
        let (key, value) = (parameter.name().to_str()?, value.to_str()?.trim());
        if !value.is_empty() {
            settings.set(key, value).map_err(|why| {
                pr_err!("{key}={value}: {}\n", format_args!("{why}"));
                EINVAL
            })?;
        }
    }
    settings.check().map_err(|why| {
        pr_err!("{}\n", format_args!("{why}"));
        EINVAL
    })?;
    Ok(settings)
}

/// Adds the platform devices of the soft chips, and checks that each one starts.
fn add_soft_chips() -> Result<KVec<soft::Slot>> {
    let count = module_parameters::devices.value();
    if count > MAX_SOFT_CHIPS {
        pr_err!("devices={count}: the value must be 0 to {MAX_SOFT_CHIPS}\n");
        return Err(EINVAL);
    }
    soft_settings()?;

    let mut slots = KVec::new();
    for index in 0..count {
        let slot = soft::Slot::new(Module::NAME, index)?;
        if !slot.is_bound() {
            pr_err!("soft chip {index} did not start; devices=0 loads the driver without any\n");
            return Err(ENODEV);
        }
        slots.push(slot, GFP_KERNEL)?;
    }
    Ok(slots)
}

#[pin_data]
struct Module {
    _soft_chips: KVec<soft::Slot>,
    #[pin]
    _soft: Registration<WithPower<platform::Adapter<bus::soft::Driver>>>,
    #[pin]
    _pci: Registration<WithReset<WithPower<pci::Adapter<bus::pci::Driver>>>>,
    /// The module's workqueues. This field is last, so that they are destroyed only after every
    /// chip has been unbound.
    _queues: accel::work::Queues,
}

impl InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _queues: accel::work::Queues::new(Self::NAME)?,
            _pci <- Registration::new(Self::NAME, module),
            _soft <- Registration::new(Self::NAME, module),
            _soft_chips: add_soft_chips()?,
        })
    }
}
