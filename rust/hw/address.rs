// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The address spaces that the chip knows, as types that cannot be mixed up.

/// The size of a page, and of a page table.
pub const PAGE_SIZE: u64 = 1 << 12;
/// The size of a large page.
pub const LARGE_PAGE_SIZE: u64 = 1 << 21;
/// The width of a device address.
pub const ADDRESS_BITS: u32 = 48;

/// `address` rounded down to a multiple of `size`, which is a power of two.
#[inline]
pub const fn align_down(address: u64, size: u64) -> u64 {
    address & size.wrapping_neg()
}

/// An address in a VM: what commands hold, and what the MMU translates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceAddress(pub u64);

/// An address of system memory, as the chip puts it on the bus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BusAddress(pub u64);

/// Where a byte really is: the result of a translation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In system memory.
    System(BusAddress),
    /// In local memory, at this offset.
    Local(u64),
}

impl Location {
    /// The location `bytes` further on. It wraps, and whoever uses it checks the range.
    #[inline]
    pub const fn offset(self, bytes: u64) -> Self {
        match self {
            Self::System(address) => Self::System(BusAddress(address.0.wrapping_add(bytes))),
            Self::Local(offset) => Self::Local(offset.wrapping_add(bytes)),
        }
    }

    /// The address within its own space.
    #[inline]
    pub const fn address(self) -> u64 {
        match self {
            Self::System(BusAddress(address)) | Self::Local(address) => address,
        }
    }
}
