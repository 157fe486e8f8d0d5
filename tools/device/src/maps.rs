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
use std::sync::Arc;

/// Bounds the memory that a guest can make the table take: 16 GiB in single pages.
const MAX_MAPS: usize = 1 << 22;

/// A range of bus addresses that leads to a range of one file.
#[derive(Clone)]
pub struct Map {
    pub addresses: Range<u64>,
    pub file: Arc<Shared>,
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

    /// Adds `map`, in place of whatever it overlaps.
    pub fn insert(&mut self, map: Map) -> Result<()> {
        if self.0.len() >= MAX_MAPS {
            return Err(Errno::NOSPC);
        }
        self.remove(map.addresses.clone());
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

/// The files that maps lead to, each mapped into the process once, however many maps it has.
#[derive(Default)]
pub struct Files(HashMap<(u64, u64), Arc<Shared>>);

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
            |known: &&Arc<Shared>| known.len() as u64 >= len && (known.is_writable() || !writable);
        if let Some(known) = self.0.get(&key).filter(serves) {
            return Ok(known.clone());
        }
        // A file outlasts its last map until another comes: an IOMMU often leaves RAM with none.
        self.0.retain(|_, known| Arc::strong_count(known) > 1);
        let writable = writable || fcntl_getfl(file)?.contains(OFlags::RDWR);
        let shared = Arc::new(Shared::map(file, size as usize, writable)?);
        self.0.insert(key, shared.clone());
        Ok(shared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_changes_match_a_flat_table() {
        const SPACE: u64 = 64;
        let file = Arc::new(Shared::create("test", 4096).unwrap().0);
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
            for address in addresses.clone() {
                flat[address as usize] = offset.map(|offset| offset + address - start);
            }
            match offset {
                Some(offset) => maps
                    .insert(Map {
                        addresses,
                        file: file.clone(),
                        offset,
                        readable: true,
                        writable: true,
                    })
                    .unwrap(),
                None => maps.remove(addresses),
            }
            for address in 0..SPACE {
                let found = maps.find(address).map(|map| map.offset_of(address));
                assert_eq!(found, flat[address as usize]);
            }
        }
    }
}
