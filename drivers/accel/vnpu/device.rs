// SPDX-License-Identifier: GPL-2.0

//! One bound chip.

use crate::bus::Bus;
use accel::pm;
use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::Arc,
};
use vnpu_hw::{regs, settings::Settings};

pub(crate) struct Binding;

impl Binding {
    pub(crate) fn probe(parent: &Device<Bound>, bus: Arc<dyn Bus>) -> Result<Self> {
        let settings = Settings::from_registers(bus.read(regs::FEATURES), bus.read(regs::LOCAL_MB));
        dev_info!(parent, "{:?}\n", settings.ok_or(ENODEV)?);
        Ok(Self)
    }
}

impl pm::Operations for Binding {
    fn runtime_suspend(&self) -> Result {
        Ok(())
    }

    fn runtime_resume(&self) -> Result {
        Ok(())
    }

    fn suspend(&self) -> Result {
        Ok(())
    }

    fn resume(&self) -> Result {
        Ok(())
    }
}
