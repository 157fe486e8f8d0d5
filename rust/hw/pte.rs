// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Page tables: four levels of 512 entries, in system memory.
//!
//! Level 3 is the root and level 0 maps pages. An entry of level 1 may map a large page. The chip
//! reads an entry with one atomic load, and never keeps an invalid one in its TLB, so only a change
//! to a valid entry needs an invalidation.

use crate::address::{BusAddress, DeviceAddress, Location, PAGE_SIZE};

/// The number of levels.
pub const LEVELS: u32 = 4;
/// The entries in one table.
pub const ENTRIES: usize = 512;
/// The highest level whose entries may map memory.
pub const LARGE_PAGE_LEVEL: u32 = 1;

const KIND: u64 = 0b11;
const KIND_TABLE: u64 = 1;
const KIND_PAGE: u64 = 2;
const KIND_SPARSE: u64 = 3;
const WRITABLE: u64 = 1 << 2;
const LOCAL: u64 = 1 << 3;
const ADDRESS: u64 = !(PAGE_SIZE - 1);

#[inline]
const fn shift(level: u32) -> u32 {
    (level % LEVELS)
        .wrapping_mul(ENTRIES.ilog2())
        .wrapping_add(PAGE_SIZE.ilog2())
}

/// The bytes of address space under one entry of `level`.
#[inline]
pub const fn span(level: u32) -> u64 {
    1 << shift(level)
}

/// Which entry of a table of `level` leads to `address`.
#[inline]
pub const fn index(address: DeviceAddress, level: u32) -> usize {
    (address.0 >> shift(level)) as usize % ENTRIES
}

/// A page-table entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Any access faults.
    Invalid,
    /// The next level's table.
    Table(BusAddress),
    /// A page or a large page, aligned to its size.
    Page {
        /// Where it starts.
        location: Location,
        /// If not set, a write faults.
        writable: bool,
    },
    /// Reads give zero and writes are dropped.
    Sparse,
}

impl Entry {
    /// The entry as it stands in a table.
    #[inline]
    pub const fn encode(self) -> u64 {
        match self {
            Self::Invalid => 0,
            Self::Table(table) => (table.0 & ADDRESS) | KIND_TABLE,
            Self::Page { location, writable } => {
                let local = matches!(location, Location::Local(_));
                (location.address() & ADDRESS)
                    | KIND_PAGE
                    | if local { LOCAL } else { 0 }
                    | if writable { WRITABLE } else { 0 }
            }
            Self::Sparse => KIND_SPARSE,
        }
    }

    /// Reads an entry of a table of `level`. One that makes no sense at that level is invalid.
    #[inline]
    pub const fn decode(raw: u64, level: u32) -> Self {
        let address = raw & ADDRESS;
        match raw & KIND {
            KIND_TABLE if level > 0 => Self::Table(BusAddress(address)),
            KIND_PAGE if level <= LARGE_PAGE_LEVEL && address.trailing_zeros() >= shift(level) => {
                Self::Page {
                    location: if raw & LOCAL != 0 {
                        Location::Local(address)
                    } else {
                        Location::System(BusAddress(address))
                    },
                    writable: raw & WRITABLE != 0,
                }
            }
            KIND_SPARSE if level <= LARGE_PAGE_LEVEL => Self::Sparse,
            _ => Self::Invalid,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::LARGE_PAGE_SIZE;

    fn page(location: Location) -> Entry {
        Entry::Page {
            location,
            writable: true,
        }
    }

    #[test]
    fn entries_survive_encoding() {
        let read_only = Entry::Page {
            location: Location::System(BusAddress(LARGE_PAGE_SIZE)),
            writable: false,
        };
        let table = Entry::Table(BusAddress(0xffff_f000));
        let local = page(Location::Local(0));
        for entry in [Entry::Invalid, Entry::Sparse, table, local, read_only] {
            assert_eq!(Entry::decode(entry.encode(), 1), entry);
        }
    }

    #[test]
    fn an_entry_at_the_wrong_level_is_invalid() {
        for (entry, level) in [
            (Entry::Table(BusAddress(PAGE_SIZE)), 0),
            (page(Location::Local(PAGE_SIZE)), 1),
            (page(Location::Local(0)), 2),
            (Entry::Sparse, 3),
        ] {
            assert_eq!(Entry::decode(entry.encode(), level), Entry::Invalid);
        }
    }
}
