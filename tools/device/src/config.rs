// SPDX-License-Identifier: MIT

//! The function's configuration space: a PCI Express endpoint with power management, MSI and
//! advanced error reporting (AER).

use vnpu_hw::regs;

/// The length of the space.
pub const SIZE: usize = 4096;

const VENDOR: usize = 0x00;
const DEVICE: usize = 0x02;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const REVISION_AND_CLASS: usize = 0x08;
const BAR0: usize = 0x10;
const BAR2: usize = 0x18;
const SUBSYSTEM_VENDOR: usize = 0x2c;
const SUBSYSTEM: usize = 0x2e;
const FIRST_CAPABILITY: usize = 0x34;
const INTERRUPT_LINE: usize = 0x3c;

const PM: usize = 0x40;
const PM_CONTROL: usize = PM + 4;
const MSI: usize = 0x50;
const EXPRESS: usize = 0x60;
const DEVICE_CONTROL: usize = EXPRESS + 8;
const AER: usize = 0x100;

const COMMAND_MEMORY: u16 = 1 << 1;
const COMMAND_MASTER: u16 = 1 << 2;
/// Parity errors, SERR# and INTx disable: kept, with no effect.
const COMMAND_OTHERS: u16 = 1 << 6 | 1 << 8 | 1 << 10;
const STATUS_CAPABILITIES: u64 = 1 << 4;
const CLASS_ACCELERATOR: u64 = 0x12_00_00;
const BAR_64_BIT_PREFETCHABLE: u64 = 0b1100;
const POWER_STATE: u16 = 0b11;
const D0: u16 = 0;
const D3_HOT: u16 = 3;
const CAN_RESET_FUNCTION: u64 = 1 << 28;
/// Without this, Linux takes the function for one older than PCI Express 1.1.
const ROLE_BASED_ERRORS: u64 = 1 << 15;
const RESET_FUNCTION: u16 = 1 << 15;

/// What a write to the space does to the chip.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// It entered D3hot or was reset.
    LosesState,
}

pub struct Config {
    bytes: [u8; SIZE],
    at_reset: [u8; SIZE],
    writable: [u8; SIZE],
}

impl Config {
    /// The BAR sizes are powers of two. With a `local_bar` of zero there is no BAR 2.
    pub fn new(register_bar: u64, local_bar: u64) -> Self {
        let (mut bytes, mut writable) = ([0; SIZE], [0; SIZE]);
        let mut field = |offset: usize, len: usize, value: u64, mask: u64| {
            bytes[offset..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
            writable[offset..][..len].copy_from_slice(&mask.to_le_bytes()[..len]);
        };
        let capability = |id: u64, next: usize, flags: u64| id | (next as u64) << 8 | flags << 16;

        for (vendor, device) in [(VENDOR, DEVICE), (SUBSYSTEM_VENDOR, SUBSYSTEM)] {
            field(vendor, 2, regs::PCI_VENDOR.into(), 0);
            field(device, 2, regs::PCI_DEVICE.into(), 0);
        }
        field(
            COMMAND,
            2,
            0,
            (COMMAND_MEMORY | COMMAND_MASTER | COMMAND_OTHERS).into(),
        );
        field(STATUS, 2, STATUS_CAPABILITIES, 0);
        field(REVISION_AND_CLASS, 4, CLASS_ACCELERATOR << 8 | 1, 0);
        field(BAR0, 4, 0, !(register_bar - 1));
        if local_bar > 0 {
            field(BAR2, 8, BAR_64_BIT_PREFETCHABLE, !(local_bar - 1));
        }
        field(FIRST_CAPABILITY, 1, PM as u64, 0);
        field(INTERRUPT_LINE, 1, 0, 0xff);

        // Version 3, with only D0 and D3hot. No_Soft_Reset is clear: D3hot loses the state.
        field(PM, 4, capability(0x01, MSI, 3), 0);
        field(PM_CONTROL, 2, D0.into(), POWER_STATE.into());

        // One vector with a 64-bit address. QEMU acts on the enable bit, the address and the data.
        field(MSI, 4, capability(0x05, EXPRESS, 1 << 7), 1 << 16);
        field(MSI + 4, 8, 0, !0b11);
        field(MSI + 12, 2, 0, 0xffff);

        // A version 2 endpoint, on a link of one lane at 2.5 GT/s.
        field(EXPRESS, 4, capability(0x10, 0, 2), 0);
        field(EXPRESS + 4, 4, CAN_RESET_FUNCTION | ROLE_BASED_ERRORS, 0);
        field(DEVICE_CONTROL, 2, 0, 0xffff);
        field(EXPRESS + 12, 4, 0x11, 0);
        field(EXPRESS + 16, 4, 0x11 << 16, 0xff);

        // Version 2, and the last extended capability. The masks and the severities start as the
        // specification says. No status bit is ever set: Linux's aer_inject plays those itself.
        field(AER, 4, 0x01 | 2 << 16, 0);
        field(AER + 0x08, 4, 0, 0x001f_f010);
        field(AER + 0x0c, 4, 0x0006_2010, 0x001f_f010);
        field(AER + 0x14, 4, 0x2000, 0x31c1);

        Self {
            bytes,
            at_reset: bytes,
            writable,
        }
    }

    fn word(&self, offset: usize) -> u16 {
        u16::from_le_bytes([self.bytes[offset], self.bytes[offset + 1]])
    }

    fn power_state(&self) -> u16 {
        self.word(PM_CONTROL) & POWER_STATE
    }

    /// Whether the BARs answer.
    pub fn decodes_memory(&self) -> bool {
        self.power_state() == D0 && self.word(COMMAND) & COMMAND_MEMORY != 0
    }

    /// Whether the function may reach system memory, which includes sending an MSI.
    pub fn is_bus_master(&self) -> bool {
        self.power_state() == D0 && self.word(COMMAND) & COMMAND_MASTER != 0
    }

    pub fn reset(&mut self) {
        self.bytes = self.at_reset;
    }

    /// The range must be inside the space.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        into.copy_from_slice(&self.bytes[offset..][..into.len()]);
    }

    /// The range must be inside the space.
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Effect {
        let before = self.power_state();
        for (at, new) in (offset..).zip(from) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | new & self.writable[at];
        }
        if self.word(DEVICE_CONTROL) & RESET_FUNCTION != 0 {
            self.reset();
            return Effect::LosesState;
        }
        match (before, self.power_state()) {
            (D0, D3_HOT) => return Effect::LosesState,
            (D3_HOT, D0) => self.reset(),
            // No change, or a state that the function does not have.
            _ => self.bytes[PM_CONTROL] = before as u8,
        }
        Effect::None
    }
}
