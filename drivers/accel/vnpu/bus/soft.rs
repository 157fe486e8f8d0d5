// SPDX-License-Identifier: GPL-2.0

//! The chip in kernel threads, behind a platform device that the module itself registers.

use super::{Attachment, Bus};
use crate::device::Binding;
use accel::{aperture::Aperture, dma, irq, pm};
use kernel::{device::Core, platform, prelude::*, sync::Arc};

struct SoftBus {
    chip: Arc<soft::Chip>,
    power: Arc<pm::Runtime>,
}

impl Bus for SoftBus {
    fn read(&self, offset: usize) -> u32 {
        self.chip.read(offset)
    }

    fn write(&self, offset: usize, value: u32) {
        self.chip.write(offset, value);
    }

    fn dma(&self) -> &Arc<dma::Domain> {
        self.chip.dma()
    }

    fn local_memory(&self) -> Option<&Arc<Aperture>> {
        self.chip.local_memory()
    }

    fn interrupt(&self) -> &irq::Line {
        self.chip.interrupt()
    }

    fn power(&self) -> &Arc<pm::Runtime> {
        &self.power
    }

    /// There is nothing to do. A soft chip is made anew at each probe and holds no stale address,
    /// so its DMA is enabled from the start.
    fn start_dma(&self) {}

    fn stop_dma(&self) {
        self.chip.stop_dma();
    }
}

/// Switches the chip's power around the driver's hooks, as the PCI core does for a function.
struct PowerSwitch {
    binding: Binding,
    chip: Arc<soft::Chip>,
}

impl pm::Operations for PowerSwitch {
    fn runtime_suspend(&self) -> Result {
        self.binding.runtime_suspend()?;
        self.chip.power_off();
        Ok(())
    }

    fn runtime_resume(&self) -> Result {
        self.chip.power_on();
        self.binding.runtime_resume()
    }

    fn suspend(&self) -> Result {
        self.binding.suspend()?;
        self.chip.power_off();
        Ok(())
    }

    fn resume(&self) -> Result {
        self.chip.power_on();
        self.binding.resume()
    }
}

pub(crate) struct Driver;

impl platform::Driver for Driver {
    type IdInfo = ();
    type Data<'bound> = Attachment;

    fn probe<'bound>(
        pdev: &'bound platform::Device<Core<'_>>,
        _info: Option<&'bound ()>,
    ) -> impl PinInit<Attachment, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            let dev = pdev.as_ref();
            let awake = pm::Runtime::start(dev)?;
            let chip = soft::Chip::new(dev, crate::soft_settings()?)?;
            let bus = SoftBus {
                chip: chip.clone(),
                power: awake.runtime().clone(),
            };
            let binding = Binding::probe(dev, Arc::new(bus, GFP_KERNEL)?)?;
            Attachment::new(awake, PowerSwitch { binding, chip })
        })
    }

    fn unbind<'bound>(_pdev: &'bound platform::Device<Core<'_>>, attachment: Pin<&Attachment>) {
        attachment.detach();
    }
}
