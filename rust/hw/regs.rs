// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers: 32 bits each, in BAR 0 of the PCI device.
//!
//! A register access is slow, so a job costs one write, to [`engine::DOORBELL`], and no read. All
//! that changes with each job is in memory, in the [`slot`](crate::slot) module. The chip has one
//! interrupt, which needs no acknowledgement. A reset or a loss of power sets every writable
//! register to zero. A chip that is gone reads as [`GONE`], and an unknown register as zero.

/// The PCI vendor: the number that QEMU's own emulated devices use.
pub const PCI_VENDOR: u16 = 0x1234;
/// The PCI device.
pub const PCI_DEVICE: u16 = 0x4e50;
/// The bytes of register space.
pub const SIZE: usize = 0x1000;
/// What every register of an unplugged or dead chip reads as.
pub const GONE: u32 = !0;
/// The value of [`VERSION`]: the major version in the upper half, and the minor in the lower. A
/// driver refuses another major version.
pub const CHIP_VERSION: u32 = (1 << 16) | 1;

/// Read-only: [`CHIP_VERSION`].
pub const VERSION: usize = 0x00;
/// Read-only: [`Settings::features`](crate::settings::Settings::features).
pub const FEATURES: usize = 0x04;
/// Read-only: the size of local memory in MiB.
pub const LOCAL_MB: usize = 0x08;
/// Read-only: the lower half of the chip's clock, which counts nanoseconds and never goes back.
pub const CLOCK_LOW: usize = 0x10;
/// Read-only: the upper half of the clock.
pub const CLOCK_HIGH: usize = 0x14;
/// Writing 1 resets the chip: each engine is reset, and local memory stays. Reads as
/// [`RESET_BUSY`] until no engine touches memory any more, then [`RESET_DONE`] or [`RESET_FAILED`].
pub const RESET: usize = 0x20;
/// Writing a new value makes every engine write back its dirty data and empty its TLB. An engine
/// does so between tiles at every preemption level, also when it is stalled or hung.
pub const INVALIDATE: usize = 0x24;
/// Read-only: equals [`INVALIDATE`] once no engine can use a translation from before that write.
pub const INVALIDATE_DONE: usize = 0x28;
/// Write-only: makes the chip misbehave once for each `INJECT_` bit. What is pending outlives a
/// reset, but not a loss of power.
pub const INJECT: usize = 0x2c;
/// Read-only: the accesses that the bus has refused since the chip was made. It wraps.
pub const STRAY_COUNT: usize = 0x30;
/// For a chip with no MMU: the page of local memory that device address 0 stands for.
pub const WINDOW_BASE: usize = 0x34;
/// For a chip with no MMU: how many pages from [`WINDOW_BASE`] on commands may reach.
pub const WINDOW_PAGES: usize = 0x38;
/// The lower half of the bus address of the user queues' [`Table`](crate::queue::Table).
pub const QUEUES_LOW: usize = 0x40;
/// The upper half.
pub const QUEUES_HIGH: usize = 0x44;
/// While this is 1, the monitor watches the doorbells that the table names.
pub const MONITOR: usize = 0x48;
/// The `ERROR_` bits of the errors that the chip has met. Writing a bit clears it.
pub const ERRORS: usize = 0x50;
/// Reads as the page of local memory that [`ERROR_UNCORRECTABLE`] is about. Writing a page's number
/// adds it to the *bad pages*, to which every access of a job fails. A reset forgets them.
pub const BAD_PAGE: usize = 0x54;
/// Makes the chip misbehave for as long as a bit is set. With [`ERROR_CORRECTED`] or
/// [`ERROR_UNCORRECTABLE`], a job's access to local memory meets that error, unless [`ERRORS`] has
/// it already. With [`TROUBLE_OVERHEAT`] the chip is too hot.
pub const TROUBLE: usize = 0x58;
/// Read-only: the temperature in thousandths of a degree Celsius.
pub const TEMPERATURE: usize = 0x60;
/// Read-only: the power that the chip draws, in milliwatts.
pub const POWER: usize = 0x64;
/// Read-only: the engines' clock in MHz.
pub const FREQUENCY: usize = 0x68;

/// ECC has corrected a flipped bit in local memory.
pub const ERROR_CORRECTED: u32 = 1 << 0;
/// ECC has found an error that it cannot correct. Its page is one of the bad pages.
pub const ERROR_UNCORRECTABLE: u32 = 1 << 1;
/// A transfer over the link has failed, so what any engine has read or written may be wrong.
pub const ERROR_LINK: u32 = 1 << 2;
/// The chip throttles.
pub const TROUBLE_OVERHEAT: u32 = 1 << 8;
/// The most bad pages. With so many, no more uncorrectable errors happen.
pub const MAX_BAD_PAGES: usize = 64;

/// No reset is in progress, and the last one, if any, worked.
pub const RESET_DONE: u32 = 0;
/// A reset is in progress.
pub const RESET_BUSY: u32 = 1;
/// The last reset did not work. What it was meant for takes no entries until one does.
pub const RESET_FAILED: u32 = 2;

/// The next reset of an engine fails.
pub const INJECT_ENGINE_RESET_FAILS: u32 = 1 << 0;
/// The next reset of the chip fails.
pub const INJECT_RESET_FAILS: u32 = 1 << 1;
/// An interrupt comes at once, for no reason.
pub const INJECT_SPURIOUS_INTERRUPT: u32 = 1 << 2;
/// Every register but [`VERSION`] reads as all ones, until the chip loses power.
pub const INJECT_ALL_ONES: u32 = 1 << 3;

/// What an engine can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineKind {
    /// Runs every command.
    Compute,
    /// Runs the commands that only move bytes.
    Copy,
    /// Runs [`Move`](crate::slot::Move)s for the driver. There is one.
    Paging,
}

/// An engine's number. The compute engines come first, then the copy engines, then the paging
/// engine, with no gaps: see [`Settings::kind`](crate::settings::Settings::kind).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EngineIndex(pub u8);

/// The registers that each engine has.
pub mod engine {
    use super::EngineIndex;

    const BASE: usize = 0x100;
    const STRIDE: usize = 0x40;

    /// The lower half of the bus address of the engine's [`EnginePage`](crate::slot::EnginePage).
    pub const PAGE_LOW: usize = 0x00;
    /// The upper half. The driver writes both before the first doorbell.
    pub const PAGE_HIGH: usize = 0x04;
    /// Write-only: a [`Doorbell`].
    pub const DOORBELL: usize = 0x08;
    /// Writing 1 resets the engine. It drops both entries, with no report, and what its cache
    /// holds; its next entry is number 1 again, and it keeps its page. Reads as
    /// [`RESET`](super::RESET) does.
    pub const RESET: usize = 0x0c;
    /// Writing 1 makes an engine that is stalled on a page fault try again.
    pub const RETRY: usize = 0x10;

    /// The offset of one of `engine`'s registers.
    pub const fn offset(engine: EngineIndex, register: usize) -> usize {
        (engine.0 as usize)
            .wrapping_mul(STRIDE)
            .wrapping_add(BASE)
            .wrapping_add(register)
    }

    /// The engine and the register that `offset` would belong to.
    pub fn locate(offset: usize) -> Option<(EngineIndex, usize)> {
        let offset = offset.checked_sub(BASE)?;
        let engine = u8::try_from(offset / STRIDE).ok()?;
        Some((EngineIndex(engine), offset % STRIDE))
    }

    /// Hands entries to an engine, and asks it to give them back.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Doorbell {
        /// The number of the newest entry. Entries count from 1 and wrap, and entry `n` is in slot
        /// `n % 2`. At most two are unfinished.
        pub newest: u16,
        /// For each slot: stop the newest entry in it, as soon as the preemption level allows. The
        /// request stands until that entry ends, and never applies to a later one.
        pub stop: [bool; 2],
    }

    impl Doorbell {
        /// The register's value.
        pub fn encode(self) -> u32 {
            u32::from(self.newest)
                | (u32::from(self.stop[0]) << 16)
                | (u32::from(self.stop[1]) << 17)
        }

        /// Reads the register's value.
        pub fn decode(raw: u32) -> Self {
            Self {
                newest: raw as u16,
                stop: [raw & (1 << 16) != 0, raw & (1 << 17) != 0],
            }
        }
    }
}
