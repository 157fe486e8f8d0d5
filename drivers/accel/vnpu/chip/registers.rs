// SPDX-License-Identifier: GPL-2.0

//! The registers, with a type for each value. `vnpu_hw::regs` says what they do.
//!
//! The kernel's `register!` macro is not used: it needs a mapped BAR, which the soft bus does not
//! have, and the offsets are already defined for the chip's model.

use crate::bus::Bus;
use kernel::{device::Device, prelude::*, sync::Arc};
use vnpu_hw::{
    address::BusAddress,
    regs::{self, engine, EngineIndex},
    settings::Settings,
    thermal::Readings,
};

/// Reads the chip's version and how it is built, or logs why the driver cannot use it.
pub(crate) fn identify(parent: &Device, bus: &dyn Bus) -> Result<(u32, Settings)> {
    Settings::identify(|offset| bus.read(offset)).map_err(|why| {
        dev_err!(parent, "{}\n", format_args!("{why}"));
        ENODEV
    })
}

/// Something that can be reset.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Engine(EngineIndex),
    Chip,
}

impl Unit {
    fn reset_register(self) -> usize {
        match self {
            Self::Engine(index) => engine::offset(index, engine::RESET),
            Self::Chip => regs::RESET,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ResetStatus {
    Busy,
    Done,
    Failed,
}

/// On the PCI back end each access is a round trip to another process, so use them sparingly.
pub(super) struct Registers {
    bus: Arc<dyn Bus>,
}

impl Registers {
    pub(super) fn new(bus: Arc<dyn Bus>) -> Self {
        Self { bus }
    }

    /// Whether the chip is there. A chip that has gone may read as all ones, or as zero if it died
    /// while its BAR was switched off, so this looks for the one value that is right.
    pub(super) fn answer(&self) -> bool {
        self.bus.read(regs::VERSION) >> 16 == regs::CHIP_VERSION >> 16
    }

    /// The chip's clock in nanoseconds, or `None` if it reads as all ones.
    pub(super) fn clock(&self) -> Option<u64> {
        let before = self.bus.read(regs::CLOCK_HIGH);
        let low = self.bus.read(regs::CLOCK_LOW);
        let high = self.bus.read(regs::CLOCK_HIGH);
        // If the lower half wrapped between the reads, then it was zero at some time between them.
        let low = if high == before { low } else { 0 };
        (high != regs::GONE).then_some((u64::from(high) << 32) | u64::from(low))
    }

    pub(super) fn reset(&self, unit: Unit) {
        self.bus.write(unit.reset_register(), 1);
    }

    pub(super) fn reset_status(&self, unit: Unit) -> ResetStatus {
        match self.bus.read(unit.reset_register()) {
            regs::RESET_BUSY => ResetStatus::Busy,
            regs::RESET_DONE => ResetStatus::Done,
            _ => ResetStatus::Failed,
        }
    }

    /// Lets the chip reach system memory.
    pub(super) fn start_dma(&self) {
        self.bus.start_dma();
    }

    /// Takes system memory away from the chip. This needs no help from the chip.
    pub(super) fn stop_dma(&self) {
        self.bus.stop_dma();
    }

    /// `bits` are some of `regs::INJECT_*`.
    pub(super) fn inject(&self, bits: u32) {
        self.bus.write(regs::INJECT, bits);
    }

    pub(super) fn set_trouble(&self, bits: u32) {
        self.bus.write(regs::TROUBLE, bits);
    }

    /// Reads a register. `None` for all ones, which means that the chip is gone or broken.
    fn read_valid(&self, offset: usize) -> Option<u32> {
        Some(self.bus.read(offset)).filter(|&value| value != regs::GONE)
    }

    /// Some of `regs::ERROR_*`.
    pub(super) fn errors(&self) -> u32 {
        self.read_valid(regs::ERRORS).unwrap_or(0)
    }

    pub(super) fn clear_errors(&self, errors: u32) {
        self.bus.write(regs::ERRORS, errors);
    }

    /// The page of the uncorrectable error.
    pub(super) fn bad_page(&self) -> u32 {
        self.bus.read(regs::BAD_PAGE)
    }

    pub(super) fn add_bad_page(&self, page: u32) {
        self.bus.write(regs::BAD_PAGE, page);
    }

    pub(super) fn sensors(&self) -> Option<Readings> {
        Some(Readings {
            temperature: self.read_valid(regs::TEMPERATURE)?,
            power: self.read_valid(regs::POWER)?,
            frequency: self.read_valid(regs::FREQUENCY)?,
        })
    }

    pub(super) fn invalidate(&self, serial: u32) {
        self.bus.write(regs::INVALIDATE, serial);
    }

    /// The serial number of the last invalidation that every engine has acted on.
    pub(super) fn invalidated(&self) -> u32 {
        self.bus.read(regs::INVALIDATE_DONE)
    }

    /// The window always starts at the beginning of local memory, as a reset leaves it.
    pub(super) fn set_window(&self, pages: u32) {
        self.bus.write(regs::WINDOW_PAGES, pages);
    }

    pub(super) fn set_queue_table(&self, table: BusAddress) {
        self.write_address([regs::QUEUES_LOW, regs::QUEUES_HIGH], table);
    }

    pub(super) fn set_monitor(&self, on: bool) {
        self.bus.write(regs::MONITOR, on.into());
    }

    pub(super) fn set_engine_page(&self, index: EngineIndex, page: BusAddress) {
        let halves = [engine::PAGE_LOW, engine::PAGE_HIGH];
        self.write_address(halves.map(|half| engine::offset(index, half)), page);
    }

    pub(super) fn ring(&self, index: EngineIndex, doorbell: engine::Doorbell) {
        (self.bus).write(engine::offset(index, engine::DOORBELL), doorbell.encode());
    }

    pub(super) fn retry(&self, index: EngineIndex) {
        self.bus.write(engine::offset(index, engine::RETRY), 1);
    }

    fn write_address(&self, [low, high]: [usize; 2], address: BusAddress) {
        self.bus.write(low, address.0 as u32);
        self.bus.write(high, (address.0 >> 32) as u32);
    }
}
