// SPDX-License-Identifier: GPL-2.0

//! A DRM accel driver for the vnpu chip: the module's entry and its parameters.

#![expect(dead_code)]

mod bus;

use kernel::prelude::*;

module! {
    type: Module,
    name: "vnpu",
    description: "DRM accel driver for the vnpu modelled NPU",
    license: "GPL",
}

struct Module;

impl kernel::Module for Module {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
