// SPDX-License-Identifier: GPL-2.0

//! The chip as a PCI function: registers in BAR 0, local memory in BAR 2, and one MSI vector.

use super::{Attachment, Bus};
use crate::device::Binding;
use accel::{aperture::Aperture, dma, irq, pci::BusMaster, pm};
use kernel::{
    device::Core,
    dma::DmaMask,
    io::Io,
    pci::{self, DevresBar},
    prelude::*,
    sync::Arc,
};
use vnpu_hw::regs;

const REGISTER_BAR: u32 = 0;
const LOCAL_BAR: u32 = 2;

struct PciBus {
    registers: DevresBar<{ regs::SIZE }>,
    local: Option<Arc<Aperture>>,
    dma: Arc<dma::Domain>,
    master: BusMaster,
    interrupt: Arc<irq::Line>,
    power: Arc<pm::Runtime>,
}

impl Bus for PciBus {
    fn read(&self, offset: usize) -> u32 {
        let registers = self.registers.try_access();
        let value = registers.and_then(|bar| bar.try_read32(offset).ok());
        value.unwrap_or(regs::GONE)
    }

    fn write(&self, offset: usize, value: u32) {
        if let Some(bar) = self.registers.try_access() {
            // This fails only for an offset outside the BAR, where there is no register to write.
            let _ = bar.try_write32(value, offset);
        }
    }

    fn dma(&self) -> &Arc<dma::Domain> {
        &self.dma
    }

    fn local_memory(&self) -> Option<&Arc<Aperture>> {
        self.local.as_ref()
    }

    fn interrupt(&self) -> &irq::Line {
        &self.interrupt
    }

    fn power(&self) -> &Arc<pm::Runtime> {
        &self.power
    }

    fn start_dma(&self) {
        self.master.start();
    }

    fn stop_dma(&self) {
        self.master.stop();
    }
}

pub(crate) struct Driver;

kernel::pci_device_table!(
    ID_TABLE,
    (),
    [(pci::DeviceId::from_id(VENDOR, regs::PCI_DEVICE as u32), ())]
);

const VENDOR: pci::Vendor = accel::pci::vendor(regs::PCI_VENDOR);

impl pci::Driver for Driver {
    type IdInfo = ();
    type Data<'bound> = Attachment;

    const ID_TABLE: pci::IdTable<()> = &ID_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        _info: Option<&'bound ()>,
    ) -> impl PinInit<Attachment, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            let dev = pdev.as_ref();
            // The driver core logs only the error number of a failed probe, so say which step
            // failed.
            let cannot = |what: &'static str| {
                move |error: &Error| dev_err!(dev, "cannot {what}: {error:?}\n")
            };
            let dma = accel::pci::enable(pdev, DmaMask::new::<64>())
                .inspect_err(cannot("enable the function for 64-bit DMA"))?;
            let awake = pm::Runtime::start(dev)?;
            let local = accel::pci::aperture(pdev, LOCAL_BAR, c"vnpu local memory")
                .inspect_err(cannot("claim BAR 2"))?;
            let bus = PciBus {
                registers: pdev
                    .iomap_region_sized(REGISTER_BAR, c"vnpu registers")
                    .inspect_err(cannot("map BAR 0"))?
                    .into_devres()?,
                local: local.map(|local| Arc::new(local, GFP_KERNEL)).transpose()?,
                dma,
                master: BusMaster::new(pdev)?,
                interrupt: accel::pci::request_msi(pdev, c"vnpu").inspect_err(cannot(
                    "get an MSI vector, the chip's only kind of interrupt",
                ))?,
                power: awake.runtime().clone(),
            };
            let binding = Binding::probe(dev, Arc::new(bus, GFP_KERNEL)?)?;
            // The PCI core moves the function to D3hot and back around the hooks.
            Attachment::new(awake, binding)
        })
    }

    fn unbind<'bound>(_pdev: &'bound pci::Device<Core<'_>>, attachment: Pin<&Attachment>) {
        attachment.detach();
    }
}
