// SPDX-License-Identifier: MIT

//! The bus addresses that the device may reach, and the memory behind them.
//!
//! The device holds the descriptor of all guest RAM even behind an IOMMU, so this table is all that
//! enforces the IOMMU's maps.

use crate::shared::Shared;
use rustix::fs::{fcntl_getfl, fstat, OFlags};
use rustix::io::{Errno, Result};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};

/// Bounds the memory that a guest can make the table take: 16 GiB in single pages.
pub const MAX_MAPS: usize = 1 << 22;

/// A range of bus addresses that leads to a range of one file.
#[derive(Clone)]
pub struct Map {
    pub addresses: Range<u64>,
    /// `None` for memory that the client has not shared, which the device cannot reach.
    pub file: Option<Arc<Shared>>,
    /// Where `addresses.start` is in the file.
    pub offset: u64,
    pub readable: bool,
    pub writable: bool,
}

impl Map {
    /// Where `address`, which must be in the map, is in the file.
    #[inline]
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.addresses.start)
    }
}

/// Maps that do not overlap, by their first address.
#[derive(Default)]
pub struct Maps(BTreeMap<u64, Map>);

impl Maps {
    pub fn find(&self, address: u64) -> Option<&Map> {
        let (_, map) = self.0.range(..=address).next_back()?;
        map.addresses.contains(&address).then_some(map)
    }

    /// Adds `map`, unless it overlaps another.
    pub fn insert(&mut self, map: Map) -> Result<()> {
        let last = self.0.range(..map.addresses.end).next_back();
        if last.is_some_and(|(_, last)| last.addresses.end > map.addresses.start) {
            return Err(Errno::EXIST);
        }
        if self.0.len() >= MAX_MAPS {
            return Err(Errno::NOSPC);
        }
        self.0.insert(map.addresses.start, map);
        Ok(())
    }

    /// Removes whatever is mapped in `addresses`, and keeps the parts that stick out.
    pub fn remove(&mut self, addresses: Range<u64>) {
        if addresses.is_empty() {
            return;
        }
        self.split(addresses.start);
        self.split(addresses.end);
        while let Some((&start, _)) = self.0.range(addresses.clone()).next() {
            self.0.remove(&start);
        }
    }

    /// Makes `address` a boundary between maps.
    fn split(&mut self, address: u64) {
        let before = self.0.range_mut(..address).next_back();
        if let Some((_, head)) = before.filter(|(_, map)| map.addresses.end > address) {
            let tail = Map {
                addresses: address..head.addresses.end,
                offset: head.offset_of(address),
                ..head.clone()
            };
            head.addresses.end = address;
            self.0.insert(address, tail);
        }
    }
}

/// The files that maps lead to, each mapped into the process once, however many maps it has, and
/// unmapped with the last of them.
#[derive(Default)]
pub struct Files(HashMap<(u64, u64), Weak<Shared>>);

impl Files {
    /// The mapping of `file`, which must have at least `len` bytes and allow the access.
    pub fn get(&mut self, file: BorrowedFd<'_>, len: u64, writable: bool) -> Result<Arc<Shared>> {
        let status = fstat(file)?;
        let size = u64::try_from(status.st_size).unwrap_or(0);
        if len > size {
            return Err(Errno::INVAL);
        }
        let key = (status.st_dev, status.st_ino);
        let serves =
            |known: &Arc<Shared>| known.len() as u64 >= len && (known.is_writable() || !writable);
        if let Some(known) = self.0.get(&key).and_then(Weak::upgrade).filter(serves) {
            return Ok(known);
        }
        self.0.retain(|_, known| known.strong_count() > 0);
        let writable = writable || fcntl_getfl(file)?.contains(OFlags::RDWR);
        let shared = Arc::new(Shared::map(file, size as usize, writable)?);
        self.0.insert(key, Arc::downgrade(&shared));
        Ok(shared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_changes_match_a_flat_table() {
        const SPACE: u64 = 64;
        let mut maps = Maps::default();
        let mut flat = [None; SPACE as usize];
        let mut state = 1u64;
        let mut below = |limit: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) % limit
        };
        for _ in 0..10_000 {
            let start = below(SPACE);
            let addresses = start..start + 1 + below((SPACE - start).min(12));
            let offset = (below(3) > 0).then(|| below(1000));
            let entries = &mut flat[addresses.start as usize..addresses.end as usize];
            if let Some(offset) = offset {
                let inserted = maps.insert(Map {
                    addresses,
                    file: None,
                    offset,
                    readable: true,
                    writable: true,
                });
                if entries.iter().any(Option::is_some) {
                    assert_eq!(inserted, Err(Errno::EXIST));
                } else {
                    inserted.unwrap();
                    for (entry, offset) in entries.iter_mut().zip(offset..) {
                        *entry = Some(offset);
                    }
                }
            } else {
                maps.remove(addresses);
                entries.fill(None);
            }
            for address in 0..SPACE {
                let found = maps.find(address).map(|map| map.offset_of(address));
                assert_eq!(found, flat[address as usize]);
            }
        }
    }
}
